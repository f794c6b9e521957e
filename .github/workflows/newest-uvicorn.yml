# web/ builds on uvicorn's insides, so pyproject.toml caps its version. While this passes, the cap can be raised.
name: Newest uvicorn

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  web:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install the project, and then the newest uvicorn in spite of the cap
        run: |
          .ci/venv dev
          .venv/bin/pip install --upgrade uvicorn
      # Without CI, a test that needs a browser or Prometheus is skipped.
      - run: env --unset=CI ./run-tests tests/web
