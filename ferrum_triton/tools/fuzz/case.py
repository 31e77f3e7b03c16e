"""One call, described without its values. Those follow from its seed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.config import Config
from ...layout.strides import dense_strides, offset_range


class View(NamedTuple):
    """Where an array lies in a parent of its own, which ends `slack` elements after it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    slack: int = 0

    @classmethod
    def dense(cls, *shape: int, offset: int = 0) -> "View":
        return cls(shape, dense_strides(shape), offset)

    @property
    def parent_size(self) -> int:
        return self.offset + offset_range(self.shape, self.strides)[1] + 1 + self.slack

    def __str__(self) -> str:
        return f"{list(self.shape)} strides {list(self.strides)} offset {self.offset}"


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    x: View
    axes: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # keywords that are not arrays
    mask: View | None = None
    scale: View | None = None
    temperature: View | None = None
    weight: View | None = None
    other: View | None = None  # soft targets, or the other logits of a divergence
    trained: str = "q"  # the argument of a divergence that x is
    out: View | None = None
    in_place: bool = False
    gradient: bool = False
    strided_upstream: bool = False  # or the upstream gradient lies as the result does
    invariant: bool = False
    config: Config | None = None
    seed: int = 0

    @property
    def reduced_count(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    def __str__(self) -> str:
        names = "mask", "scale", "temperature", "weight", "other", "out", "config"
        more = {name: getattr(self, name) for name in names}
        flags = {"in place": self.in_place, "with gradient": self.gradient, "batch-invariant": self.invariant}
        flags["x as p"] = self.trained == "p"
        return ", ".join(
            [
                f"{self.op} of {self.dtype} {self.x} over {list(self.axes)}",
                *(f"{name}={value!r}" for name, value in self.options.items()),
                *(f"{name} {value}" for name, value in more.items() if value is not None),
                *(name for name, is_set in flags.items() if is_set),
            ]
        )
