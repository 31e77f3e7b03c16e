"""A call on Metal under one config, held to the oracle."""

from ..targets import MLXArrays, Target


def check(config, fn, x, *args, **kwargs):
    return Target("forced", MLXArrays(), "metal", config).check(fn, x, *args, **kwargs)
