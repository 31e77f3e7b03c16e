"""Pickles name modules. Those of release 0.1.0 find here what they name, under its old address."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from .core import call, config, dtypes, errors, plan
from .explanation import Explanation, explain, explanation_of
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
from .runtime.launches import Launch
from .runtime.op import PRIMITIVES
from .trace import definition, graph


class _Record:
    """Takes whatever fields a class had that is gone."""

    def __new__(cls, *fields: object) -> "_Record":
        return super().__new__(cls)


class _Dim:
    def __new__(cls, size: int, x: int, *others: int) -> Any:
        return plan.Dim(size, {"x": x}) if size > 1 else plan.UNIT


class _Prepared:
    """An `Explanation` held this, and now holds the text that it gives."""

    def explanation(self, kernels: tuple[str, ...], name: str) -> Explanation:
        old, was = SimpleNamespace(**vars(self)), vars(self)["call"]
        definition = was.op.definition
        primitive = (
            custom.Custom(definition).primitive if definition else PRIMITIVES[was.op.name + was.op.variant]
        )
        now = call.Call(primitive, {"x": was.x}, was.axes, was.result_dtype, was.keepdims)
        program: Any = SimpleNamespace(kernels=kernels)
        return explanation_of(
            Launch(now, old.backend, program, old.plan, old.config, old.config_source), name=name
        )


def _names(*modules: ModuleType) -> dict[str, Any]:
    return {
        name: value for each in modules for name, value in vars(each).items() if not name.startswith("__")
    }


_OLD_MODULES = {
    "api": {},
    "api.custom": _names(custom),
    "api.explanation": {"explain": explain, "Explanation": Explanation},
    "api.logits": _names(cross_entropy, entropy, token_logprobs),
    "api.reductions": _names(extrema, logsumexp, moments, norms, products, sums, truths),
    "api.softmaxes": _names(softmax),
    "call": {"ArrayInfo": call.ArrayInfo, "Call": _Record, "Extras": _Record},
    "config": _names(config),
    "custom": {},
    "custom.definition": _names(definition),
    "custom.graph": _names(graph),
    "dispatch": {"Prepared": _Prepared, "_EmptyInput": _Record},
    "dtypes": _names(dtypes),
    "errors": _names(errors),
    "invariance": _names(invariance),
    "plan": {"Plan": plan.Plan, "Dim": _Dim},
}

for _old, _members in _OLD_MODULES.items():
    sys.modules[f"{__package__}.{_old}"] = ModuleType(f"{__package__}.{_old}")
    vars(sys.modules[f"{__package__}.{_old}"]).update(_members)
