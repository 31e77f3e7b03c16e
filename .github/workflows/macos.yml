name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  metal:
    runs-on: macos-15 # Apple silicon, with a paravirtual GPU: good for results, not for timings
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Run the tests
        run: scripts/test -q

      - name: Check that Metal ran them, with neither torch nor Triton installed
        if: ${{ !cancelled() }}
        run: |
          .venv-test/bin/python - <<'PYTHON'
          from importlib.util import find_spec

          import mlx.core as mx

          import ferrum_triton as ft

          assert ft.explain(ft.sum, mx.ones(100)).backend == "metal"
          assert not find_spec("torch") and not find_spec("triton")
          PYTHON

      - name: Check the kernels against float64
        if: ${{ !cancelled() }}
        run: .venv-test/bin/ferrum-triton check
