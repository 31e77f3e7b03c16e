"""Configs for problems that no table covers. The thresholds come from sweeps on an H100 and an H200."""
