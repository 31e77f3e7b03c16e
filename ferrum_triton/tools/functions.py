"""What the tools know of a function. All of it comes from its signature and its ops."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..core.call import Call
from ..core.primitive import Primitive
from ..ops import divergences, topk
from ..runtime.op import FUNCTIONS, OPS, Op
from .divergences import Divergence

_DIVERGENCES = {
    each.__name__: (each, (Divergence(each.__name__),))
    for each in (divergences.kl_divergence, divergences.js_divergence)
}

_signature = functools.lru_cache(maxsize=256)(inspect.signature)


def function_names() -> list[str]:
    return sorted([*FUNCTIONS, *_DIVERGENCES])


class Function(NamedTuple):
    call: Callable[..., Any]
    ops: tuple[Op, ...]

    @classmethod
    def named(cls, name: str) -> "Function":
        return cls(*(FUNCTIONS.get(name) or _DIVERGENCES[name]))

    @property
    def keywords(self) -> Mapping[str, inspect.Parameter]:
        return _signature(self.call).parameters

    @property
    def primitive(self) -> Primitive:
        return self.ops[0].primitive

    @property
    def differentiable(self) -> bool:
        return self.ops[0].differentiable

    @property
    def tokens(self) -> bool:
        """Whether they are its second argument. It then reduces one axis."""
        return any(operand.role == "token" for operand in self.ops[0].operands)

    @property
    def compares(self) -> bool:
        """Whether it takes two arrays of logits."""
        return isinstance(self.ops[0], Divergence)

    @property
    def ranks(self) -> bool:
        """Whether it takes a k, and gives the best k of each slice with their indices."""
        return self.primitive.family == "topk"

    @property
    def last_axis(self) -> bool:
        """Whether that is the only one that the tools give it."""
        return "axis" not in self.keywords

    @property
    def one_axis(self) -> bool:
        """Or, if it gives an index alone, all of them."""
        return self.primitive.result_rule == "index" or self.ranks or self.tokens

    @property
    def integers(self) -> bool:
        """Whether it takes them, and booleans."""
        return self.primitive.result_rule not in ("floating", "wide")

    @property
    def default_axis(self) -> tuple[int, ...] | None:
        axis = -1 if self.last_axis else self.keywords["axis"].default.value
        return None if axis is None else (axis,)

    def op_for(self, keywords: Mapping[str, Any]) -> Op:
        """The first that these do not rule out."""
        if self.ranks:
            order = self.primitive.finish if keywords.get("largest", True) else "smallest"
            return topk.op_for(order, keywords.get("k", 1), False)
        return next(op for op in self.ops if all(keywords.get(k, v) == v for k, v in op.chosen_by.items()))


def function_behind(op: Op, call: Call) -> dict[str, Any] | None:
    """The name, as "op", and the keywords of a function whose pass over x is this call of `op`'s.

    A compiled graph and a sharded tensor launch their steps one by one. Such a step has no op of its own,
    and stands for the first that has it as its pass.
    """
    if call.primitive.family == "topk":
        op = topk.op_for(call.primitive.finish, call.primitive.k, False)
        return {"op": op.name, **op.chosen_by} if call.primitive.k else None
    for each in (op,) if op in OPS.values() else OPS.values():
        keywords = {each.primitive: {}, **each.other_passes}.get(call.primitive, {} if each is op else None)
        if keywords is not None and {*call.arrays, *call.numbers} <= set(each.names):
            return {"op": each.name, **each.chosen_by, **keywords}
    return None


def fused_call_behind(fused: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
    """x, and the fields of a workload, for a call that `run_fused` shows."""
    given: dict[str, Any] = dict(_signature(fused).bind(*args).arguments)
    if "key" in given:  # an op with a temperature that no primitive takes
        op = OPS[given["key"]]
        given |= dict(zip(op.names, given["values"], strict=True))
        fields = {"op": op.name, **op.chosen_by, "result": given["dtype"]}
    elif "targets" in given:
        fields = {
            "op": "cross_entropy",
            "reduction": given["reduction"],
            "weight": given["weight"] is not None,
        }
        fields |= {"soft_targets": given["targets"].ndim == given["x"].ndim}
        fields |= {"label_smoothing": None if given["smoothing"] is None else 0.1}
    else:
        trained = "p" if _is_tracked(given["p"]) and not _is_tracked(given["q"]) else "q"
        fields = {"op": "kl_divergence" if given["beta"] is None else "js_divergence", "trained": trained}
        fields |= {"beta": given["beta"]}
        given |= {
            "x": given[trained],
            "temperature": 1 / given["gain"] if given["gain"] else given["temperature"],
        }
    for name in "scale", "softcap", "temperature":
        fields[name] = "rows" if hasattr(given.get(name), "shape") else given.get(name)
    mask = None if given["mask"] is None else list(given["mask"].shape) or [1]
    return given["x"], {**fields, "axis": given["axis"], "mask": mask, "backward": _is_tracked(given["x"])}


def _is_tracked(array: Any) -> bool:
    return bool(getattr(array, "requires_grad", False))
