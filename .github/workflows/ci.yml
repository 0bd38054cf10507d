name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  all:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  other-systems:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'macOS'
        run: brew install libomp # for LightGBM and XGBoost
      - run: python dev.py demo
      - run: python dev.py test

  nightly:
    name: scikit-learn's nightly build
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install
        run: python dev.py test --version
      - name: Replace scikit-learn
        env:
          # Set this repository variable to the index of nightly wheels that scikit-learn's
          # installation guide gives. Without it, the same code is built from its main branch.
          NIGHTLY_INDEX: ${{ vars.NIGHTLY_INDEX }}
        run: |
          if [ -n "$NIGHTLY_INDEX" ]; then
            .venv/bin/pip install --pre --upgrade --extra-index-url "$NIGHTLY_INDEX" scikit-learn
          else
            .venv/bin/pip install --upgrade git+https://github.com/scikit-learn/scikit-learn
          fi
      - name: Test
        run: python dev.py test
