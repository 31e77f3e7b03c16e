"""What the tools know of a function. All of it comes from its signature and its ops."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..core.call import Call
from ..core.primitive import Primitive
from ..ops import topk
from ..runtime.op import FUNCTIONS, OPS, Op

_signature = functools.lru_cache(maxsize=256)(inspect.signature)


class Function(NamedTuple):
    call: Callable[..., Any]
    ops: tuple[Op, ...]

    @classmethod
    def named(cls, name: str) -> "Function":
        return cls(*FUNCTIONS[name])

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
        """Whether they are its second argument. It then reduces the last axis."""
        return any(operand.role == "token" for operand in self.ops[0].operands)

    @property
    def ranks(self) -> bool:
        """Whether it takes a k, and gives the best k of each slice with their indices."""
        return self.primitive.family == "topk"

    @property
    def last_axis(self) -> bool:
        """Whether that is the only one that the tools give it."""
        return self.tokens or "axis" not in self.keywords

    @property
    def one_axis(self) -> bool:
        """Or, unless it ranks, all of them."""
        return self.primitive.result_rule == "index" or self.ranks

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
