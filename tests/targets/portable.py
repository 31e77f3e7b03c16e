"""The portable path, in each framework that is installed."""

from . import MLXArrays, NumPyArrays, Target, TorchArrays, installed

TARGETS = [
    Target(arrays.framework, arrays, "cpu")
    for arrays in (NumPyArrays(), TorchArrays(), MLXArrays())
    if installed(arrays.framework)
]
