"""Pickles name modules. Those of release 0.1.0 find what they name here, under its old address."""

import sys
from types import ModuleType

from .core import config, dtypes, errors
from .ops import (
    cross_entropy,
    custom,
    entropy,
    extrema,
    logsumexp,
    moments,
    norms,
    products,
    softmax,
    sums,
    token_logprobs,
    truths,
)
from .runtime import invariance
from .trace import definition, graph

_HOMES = {
    "api": (),
    "api.custom": (custom,),
    "api.logits": (cross_entropy, entropy, token_logprobs),
    "api.reductions": (extrema, logsumexp, moments, norms, products, sums, truths),
    "api.softmaxes": (softmax,),
    "config": (config,),
    "custom": (),
    "custom.definition": (definition,),
    "custom.graph": (graph,),
    "dtypes": (dtypes,),
    "errors": (errors,),
    "invariance": (invariance,),
}

for _old, _homes in _HOMES.items():
    _module = sys.modules[f"{__package__}.{_old}"] = ModuleType(f"{__package__}.{_old}")
    for _home in _homes:
        vars(_module).update(
            {name: value for name, value in vars(_home).items() if not name.startswith("__")}
        )
