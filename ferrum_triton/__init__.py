"""Reductions and softmax at the memory roofline, for PyTorch, MLX and NumPy.

The names in `__all__` are the public API. So are those of `language`, `layout` and `math`, and importing
`torch_ops`. Every other module is private.
"""

from . import math
from .api.custom import Reduction, reduction
from .api.explanation import Explanation, explain
from .api.logits import cross_entropy, entropy, token_logprobs
from .api.reductions import (
    all,
    any,
    argmax,
    argmin,
    logsumexp,
    max,
    mean,
    min,
    norm,
    prod,
    std,
    sum,
    var,
    var_mean,
)
from .api.softmaxes import log_softmax, softmax
from .core.config import Config, use_config
from .core.errors import AxisError, BackendError, ConfigError
from .dropin import TakeoverReport, disable, enable, enabled
from .runtime.invariance import batch_invariant

__version__ = "0.1.0"

__all__ = [
    "AxisError",
    "BackendError",
    "Config",
    "ConfigError",
    "Explanation",
    "Reduction",
    "TakeoverReport",
    "all",
    "any",
    "argmax",
    "argmin",
    "batch_invariant",
    "cross_entropy",
    "disable",
    "enable",
    "enabled",
    "entropy",
    "explain",
    "log_softmax",
    "logsumexp",
    "math",
    "max",
    "mean",
    "min",
    "norm",
    "prod",
    "reduction",
    "softmax",
    "std",
    "sum",
    "token_logprobs",
    "use_config",
    "var",
    "var_mean",
]
