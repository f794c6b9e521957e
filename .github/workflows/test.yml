# The linters, and the tests on the oldest and the newest Python that we support. A release needs it.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: .ci/lint

  tests:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.14"]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/install needs Debian 12. The tests make namespaces, and run Podman with its store in /tmp.
    container:
      image: docker.io/library/python:${{ matrix.python }}-bookworm
      options: --privileged --init --volume /tmp
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: git config --global --add safe.directory '*'
      - run: .ci/install
      - run: ./run-tests
