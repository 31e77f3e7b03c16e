"""The launch choices of one call, and how a caller overrides them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields

from ..layout.swizzle import Swizzle
from .errors import ConfigError

VARIANTS = ("stream", "split", "resident", "relay", "packed", "cluster")


@dataclass(frozen=True, kw_only=True)
class Config:
    """How a kernel covers its input. A slice is the set of elements that reduce to one result.

    Blocks count lanes, each of which loads one vector at a time. They are upper bounds: a block shrinks
    to fit a smaller input, so one config serves a range of shapes.

    Attributes:
        variant: `"stream"`: one program loops over each slice, and softmax loops again to write.
            `"split"`: programs share a slice and a second launch merges their states.
            `"resident"` (softmax): one program holds the slice in registers.
            `"cluster"` (softmax on Triton, compute capability 9.0 and up): up to 16 programs hold it.
            `"relay"` (softmax on Triton): any number of programs share a slice within one launch.
            `"packed"` (Triton): a thread takes each of many short rows that lie back to back.
        block_kept: lanes across slices, a power of two.
        block_reduced: lanes along a slice, a power of two.
        unroll: vectors that a lane loads per step. `"resident"` and `"cluster"` take what the slice needs.
        vector: the most elements in one load, a power of two. Loads never exceed 16 bytes.
        warps: groups of 32 threads in a program: warps on NVIDIA, simdgroups on Apple GPUs.
        split: the most parts that `"split"` and `"cluster"` cut a slice into.
        swizzle: (Metal) the swizzle of the tile through which column kernels transpose their states.
            None takes the one that has no bank conflicts.
    """

    variant: str = "stream"
    block_kept: int = 1
    block_reduced: int = 128
    unroll: int = 4
    vector: int = 16
    warps: int = 4
    split: int = 1
    swizzle: Swizzle | None = None

    def __post_init__(self) -> None:
        if self.variant not in VARIANTS:
            raise ConfigError(f"variant must be one of {', '.join(VARIANTS)}; got {self.variant!r}")
        for name in ("block_kept", "block_reduced", "unroll", "vector", "warps", "split"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise ConfigError(f"{name} must be a positive integer; got {value!r}")
            if name not in ("warps", "split") and value & (value - 1):
                raise ConfigError(f"{name} must be a power of two; got {value}")
        if self.swizzle is not None and not isinstance(self.swizzle, Swizzle):
            raise ConfigError(f"swizzle must be a Swizzle or None; got {self.swizzle!r}")

    def __str__(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return " ".join(f"{name}={value}" for name, value in values if value is not None)


def distance(a: Config, b: Config, weights: Mapping[str, float]) -> float:
    """A weighted sum of the doublings between two configs' numbers. Any other field differs by 1 or by 0."""

    def apart(x: object, y: object) -> float:
        return abs(math.log2(x / y)) if isinstance(x, int) and isinstance(y, int) else x != y

    return sum(weight * apart(getattr(a, name), getattr(b, name)) for name, weight in weights.items())


OVERRIDE: ContextVar[Config | None] = ContextVar("ferrum_triton_config", default=None)


@contextmanager
def use_config(config: Config | None) -> Iterator[None]:
    """Runs this thread's GPU kernels with `config`, or with the usual lookup for None.

    A call that the config does not fit raises `ConfigError`. The portable path has no configs.
    """
    if config is not None and not isinstance(config, Config):
        raise TypeError(f"config must be a ferrum_triton.Config or None; got {config!r}")
    token = OVERRIDE.set(config)
    try:
        yield
    finally:
        OVERRIDE.reset(token)
