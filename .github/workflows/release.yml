# Publishes a tag such as v1.2.3: the wheel on its GitHub release, and the image and the chart on ghcr.io.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/test.yml

  wheel:
    needs: test
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: names
        name: Name the version, and the registry in lower case
        run: |
          echo "version=${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"
      - name: Refuse a tag that is not the version of the package and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { grep --quiet --line-regexp --fixed-strings "$1" "$2" || { echo "::error::$2 lacks: $1"; exit 1; }; }
          expect "__version__ = \"$version\"" nvgpu_exporter/__init__.py
          expect "version: $version" deploy/helm/nvgpu-exporter/Chart.yaml
          expect "appVersion: $version" deploy/helm/nvgpu-exporter/Chart.yaml
      - name: Build the wheel, and try it
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" wheel --no-deps --wheel-dir dist .
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/venv/bin/nvgpu-exporter" check --demo
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error

  image:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ needs.wheel.outputs.registry }}/nvgpu-exporter:${{ needs.wheel.outputs.version }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ needs.wheel.outputs.version }}

  # Last, so that nothing is announced whose image is missing.
  chart-and-release:
    needs: [wheel, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.wheel.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - name: Package the chart with this release's image and runbooks
        run: |
          sed --in-place \
            -e "s|^  repository: \"\"|  repository: $REGISTRY/nvgpu-exporter|" \
            -e "s|^  runbookUrl: \"\"|  runbookUrl: $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs|" \
            deploy/helm/nvgpu-exporter/values.yaml
          helm package deploy/helm/nvgpu-exporter --destination dist
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push dist/*.tgz "oci://$REGISTRY/charts"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
