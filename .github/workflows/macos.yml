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

defaults:
  run:
    shell: bash # named, it fails a pipeline when any of its commands does

jobs:
  metal:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-26] # MLX picks the Metal language's version by the system's
    runs-on: ${{ matrix.os }} # Apple silicon, with a paravirtual GPU: good for results, not for timings
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Check the kernels against float64
        run: |
          mkdir reports
          scripts/check 2>&1 | tee reports/check.txt

      - name: Run the tests
        if: ${{ !cancelled() }}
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

      - name: Measure host time
        if: ${{ !cancelled() }}
        run: .venv-test/bin/python -m benchmarks.metal --host 2>&1 | tee reports/host.md

      - name: Run the benchmark
        if: ${{ !cancelled() }}
        timeout-minutes: 25 # results are saved as they arrive
        continue-on-error: true # the largest workloads may not fit the runner's memory
        run: |
          .venv-test/bin/pytest benchmarks --pass forward --results reports/benchmark.json --benchmark-quiet \
            2>&1 | tee reports/benchmark.txt

      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ matrix.os }}
          path: reports
