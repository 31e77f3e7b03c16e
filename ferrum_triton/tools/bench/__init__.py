"""Workloads, and how they are run, checked and timed. The CLI, the tuner and `benchmarks/` share this."""
