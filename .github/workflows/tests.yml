name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  WANDB_MODE: offline
  WANDB_ERROR_REPORTING: "false"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -c constraints.txt -e ".[dev]"
      - run: python -m pytest -n auto
      - if: runner.os == 'Linux'
        run: ruff check . && ruff format --check . && mypy
