"""Random fused programs. Each step is spelled twice: in our functions, and in torch's for the reference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

import torch

import ferrum_triton as ft
from ferrum_triton import math as fm

from ...core.config import Config, Variant
from .case import View
from .draw import draw_axes, draw_blocks, draw_shape, draw_view


class Spelling(NamedTuple):
    """Both take the axes and then the operands."""

    operands: str  # for each: any float "v"alue, the "f"ull-size one, an "a"rgument, or the bool "m"ask
    ours: Callable[..., Any]
    torch: Callable[..., Any]


def _alike(operands: str, function: Callable[..., Any]) -> Spelling:
    """For a function of a module that is `ft.math` or torch, and of the operands."""
    return Spelling(
        operands, lambda _, *given: function(fm, *given), lambda _, *given: function(torch, *given)
    )


def _fold(name: str, operands: str = "f", theirs: str = "", **options: Any) -> Spelling:
    return Spelling(
        operands,
        lambda axes, x: getattr(ft, name)(x, axes, keepdims=True, **options),
        lambda axes, x: getattr(torch, theirs or name)(x, axes, keepdim=True, **options),
    )


def _log_softmax(axes: tuple[int, ...], x: Any) -> Any:
    return x - x.logsumexp(axes, keepdim=True)


def _masked_mean(axes: tuple[int, ...], x: Any, keep: Any) -> Any:
    return x.where(keep, 0).sum(axes, keepdim=True) / keep.expand(x.shape).sum(axes, keepdim=True)


def _clip(x: Any, low: float, high: float) -> Any:
    """On a bound, torch's own passes the gradient in 2.13 and none in 2.16."""
    return x.where(x >= low, low).where(x <= high, high)


def _positions(axes: tuple[int, ...], x: Any) -> Any:
    shape = [size if axis == axes[0] else 1 for axis, size in enumerate(x.shape)]
    return torch.arange(shape[axes[0]], device=x.device, dtype=x.dtype).view(shape).expand(x.shape)


# Whatever has a kink or a jump takes an argument, which has one value in every precision.
SPELLINGS = {
    "add": _alike("vv", lambda _, a, b: a + b),
    "subtract": _alike("vv", lambda _, a, b: a - 0.5 * b),
    "multiply": _alike("vv", lambda _, a, b: a * b),
    "divide": _alike("vv", lambda _, a, b: a / (1 + b * b)),
    "sigmoid": _alike("v", lambda lib, x: lib.sigmoid(x)),
    "expm1": _alike("v", lambda lib, x: lib.expm1(lib.tanh(x))),
    "log1p": _alike("v", lambda lib, x: lib.log1p(x * x)),
    "rsqrt": _alike("v", lambda lib, x: lib.rsqrt(x * x + 1)),
    "logaddexp": _alike("vv", lambda lib, a, b: lib.logaddexp(a, b)),
    "maximum": _alike("aa", lambda lib, a, b: lib.maximum(abs(a), b)),
    "clip": Spelling(
        "a",
        lambda _, x: fm.clip(x, -1.0, 0.5) + fm.round(x) * fm.sign(x),
        lambda _, x: _clip(x, -1.0, 0.5) + x.round() * x.sign(),
    ),
    "where": _alike("avv", lambda lib, x, a, b: lib.where(x > 0, a, b)),
    "indices": Spelling(
        "f", lambda axes, x: x + fm.indices(x, axes[0]) % 3, lambda axes, x: x + _positions(axes, x) % 3
    ),
    "sum": _fold("sum"),
    "mean": _fold("mean"),
    "var": _fold("var", correction=0),
    "logsumexp": _fold("logsumexp"),
    "max": _fold("max", "x", "amax"),
    "norm": Spelling(
        "f",
        lambda axes, x: ft.norm(x * x + 1, axes, keepdims=True),
        lambda axes, x: (x * x + 1).square().sum(axes, keepdim=True).sqrt(),
    ),
    "masked mean": Spelling(
        "fm", lambda axes, x, keep: ft.mean(x, axes, keepdims=True, mask=keep), _masked_mean
    ),
    "softmax": Spelling("f", lambda axes, x: ft.softmax(x, axes), lambda *given: _log_softmax(*given).exp()),
    "log_softmax": Spelling("f", lambda axes, x: ft.log_softmax(x, axes), _log_softmax),
}
VARIANTS: tuple[Variant, ...] = ("stream", "split", "resident", "cluster")
_FOLDS = ("sum", "mean", "var", "logsumexp", "max", "norm", "masked mean")
_DRAWN = (*SPELLINGS, *_FOLDS, *("add", "multiply") * 4)


@dataclass(frozen=True)
class FusedCase:
    """Values are numbered: the arguments, of which the last is a mask, and then the steps."""

    views: tuple[View, ...]
    dtypes: tuple[str, ...]
    axes: tuple[int, ...]
    steps: tuple[tuple[str, tuple[int, ...]], ...]
    results: tuple[int, ...]
    trained: tuple[int, ...] = ()
    averaged: bool = False  # the last result, which has a value for each slice, over them all
    best: bool = False  # one more result: the first argument's argmax, along the one axis
    invariant: bool = False
    config: Config | None = None
    seed: int = 0

    @property
    def length(self) -> int:
        return math.prod(self.views[0].shape[axis] for axis in self.axes)

    def compute(self, ours: bool, *arguments: Any) -> tuple[Any, ...]:
        values = list(arguments)
        for name, operands in self.steps:
            spelling = SPELLINGS[name]
            values.append(
                (spelling.ours if ours else spelling.torch)(self.axes, *(values[n] for n in operands))
            )
        results = [values[each] for each in self.results]
        lib: Any = ft if ours else torch
        if self.averaged:
            results[-1] = lib.mean(results[-1])
        return *results, *([lib.argmax(values[0], self.axes[0])] if self.best else [])

    def __str__(self) -> str:
        arguments = (f"{dtype} {view}" for dtype, view in zip(self.dtypes, self.views, strict=True))
        steps = (
            f"v{n} = {name}{list(operands)}" for n, (name, operands) in enumerate(self.steps, len(self.views))
        )
        flags = {name: getattr(self, name) for name in ("trained", "averaged", "best", "invariant", "config")}
        return (
            f"a fused function over {list(self.axes)} of {'; '.join(arguments)}, with {', '.join(steps)}, "
            f"giving {list(self.results)}"
            + "".join(f", {name}={each}" for name, each in flags.items() if each)
        )


def draw_program(seed: int, largest: int) -> FusedCase:
    random = Random(seed)
    shape = draw_shape(random, largest)
    axes = draw_axes(random, len(shape), one_axis=False)

    def broadcast() -> list[int]:
        kept = random.choice(
            ((), axes, range(len(shape)), range(len(shape)), random.sample(range(len(shape)), 1))
        )
        kept = kept or [axis for axis in range(len(shape)) if axis not in axes]
        return [size if axis in kept else 1 for axis, size in enumerate(shape)]

    shapes = [shape, *(broadcast() for _ in range(random.choice((1, 2, 2, 3, 4))))]
    floats = random.choice((("float32",), ("bfloat16",), ("bfloat16", "float32"), ("float16",), ("float64",)))
    steps, is_full = _steps(random, [each == shape for each in shapes[:-1]])
    last, first = len(is_full) - 1, len(shapes)
    case = FusedCase(
        tuple(draw_view(random, each) for each in shapes),
        (*(random.choice(floats) for _ in shapes[:-1]), "bool"),
        axes,
        steps,
        (*random.sample(range(first, last), min(random.choice((0, 0, 1, 2)), last - first)), last),
        tuple(place for place in range(first - 1) if random.random() < 0.6),
        averaged=steps[-1][0] in _FOLDS and random.random() < 0.4,
        best=len(axes) == 1 and random.random() < 0.2,
        invariant=random.random() < 0.15,
        seed=seed,
    )
    if random.random() < 0.5:
        return case
    return replace(case, config=draw_blocks(random, VARIANTS, case.length))


def _steps(random: Random, arguments: Sequence[bool]) -> tuple[Any, list[bool | None]]:
    """`arguments` says of each float whether it has the full size. That of every value is returned too."""
    is_full: list[bool | None] = [*arguments, None]
    steps = []
    for _ in range(random.randint(2, 9)):
        floats = [place for place, each in enumerate(is_full) if each is not None]
        choices = {
            "v": [*floats, *floats[-1:] * 3],  # mostly the latest, so that steps build on each other
            "f": [place for place in floats if is_full[place]][-2:],
            "a": list(range(len(arguments))),
            "x": [0],
            "m": [len(arguments)],
        }
        name = random.choice(_DRAWN)
        steps.append((name, tuple(random.choice(choices[kind]) for kind in SPELLINGS[name].operands)))
        is_full.append(name not in _FOLDS and any(is_full[each] for each in steps[-1][1]))
    return tuple(steps), is_full
