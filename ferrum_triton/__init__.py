"""Reductions and softmax at the memory roofline, for PyTorch, MLX and NumPy.

The names in `__all__` are the public API. So are those of `language`, `layout` and `math`, and importing
`torch_ops`. Every other module is private.
"""

from typing import Any as _Any

from . import _moved, math  # noqa: F401
from .core.config import Config, use_config
from .core.errors import AxisError, BackendError, ConfigError
from .core.version import __version__ as __version__
from .dropin import TakeoverReport, disable, enable, enabled
from .explanation import Explanation, explain
from .ops.cross_entropy import cross_entropy
from .ops.custom import Reduction, reduction
from .ops.divergences import js_divergence, kl_divergence
from .ops.entropy import entropy
from .ops.extrema import argmax, argmin, max, min
from .ops.fuse import fuse
from .ops.linear import linear_cross_entropy, linear_token_logprobs
from .ops.logsumexp import logsumexp
from .ops.moments import std, var, var_mean
from .ops.normalisation import layer_norm, rms_norm
from .ops.norms import norm
from .ops.products import prod
from .ops.softmax import log_softmax, softmax
from .ops.sums import mean, sum
from .ops.token_logprobs import token_logprobs
from .ops.topk import topk, topk_logprobs
from .ops.truths import all, any
from .patching import patch
from .runtime import pipeline as _pipeline
from .runtime.invariance import batch_invariant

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
    "fuse",
    "js_divergence",
    "kl_divergence",
    "layer_norm",
    "linear_cross_entropy",
    "linear_token_logprobs",
    "log_softmax",
    "logsumexp",
    "math",
    "max",
    "mean",
    "min",
    "norm",
    "patch",
    "prod",
    "reduction",
    "rms_norm",
    "softmax",
    "std",
    "sum",
    "token_logprobs",
    "topk",
    "topk_logprobs",
    "use_config",
    "var",
    "var_mean",
]


def _tune_on_first_use(*call: _Any) -> bool:
    from .tools.tuning.first_use import tune_now  # which takes long to import

    return tune_now(*call)


_pipeline.TUNERS.append(_tune_on_first_use)
