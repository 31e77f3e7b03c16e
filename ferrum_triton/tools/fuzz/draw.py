"""Random cases. A seed and a largest size always give the same one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from ...core.config import VARIANTS, Config, Variant
from ...layout.strides import next_power_of_2
from ...ops.topk import MOST_K
from .case import Case, View
from .ops import OPS, OPTIONS

# The softmaxes have the most kernels, and half types the most ways to load.
_OPS = tuple(
    name
    for name, op in OPS.items()
    for _ in range(1 + 4 * op.primitive.elementwise + (op.last_axis or op.tokens))
)
_FLOATS = ("bfloat16", "bfloat16", "float16", "float32", "float32", "float64")
_INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")


def draw(seed: int, largest: int) -> Case:
    """A case of up to about `largest` elements."""
    random = Random(seed)
    name = random.choice(_OPS)
    op, shape = OPS[name], draw_shape(random, largest)
    is_float = not op.integers or op.primitive.monoid == "multiply" or random.random() < 0.75
    keywords = [each for each in op.keywords if random.random() < (0.5 if each == "reduction" else 0.25)]
    options = {keyword: random.choice(OPTIONS[keyword]) for keyword in keywords if keyword in OPTIONS}
    axes = (len(shape) - 1,) if op.last_axis else draw_axes(random, len(shape), op.one_axis)
    if op.ranks or op.tokens:
        axes = axes[-1:]
    if op.ranks:
        options["k"] = min(round(MOST_K ** random.random()), shape[axes[0]])
    case = Case(
        name,
        random.choice(_FLOATS if is_float else _INTEGERS),
        draw_view(random, shape),
        axes,
        options,
        gradient=is_float and op.differentiable and "out" not in keywords and random.random() < 0.35,
        strided_upstream=random.random() < 0.5,
        invariant=random.random() < 0.15,
        seed=seed,
    )
    if "mask" in keywords:
        case = replace(case, mask=draw_view(random, [random.choice((size, size, 1)) for size in shape]))
    per_slice, views = [1 if axis in axes else size for axis, size in enumerate(shape)], dict[str, Any]()
    for keyword in "scale", "temperature":
        if keyword in keywords and random.random() < 0.5:
            del options[keyword]
            views[keyword] = draw_view(random, per_slice)
    if "weight" in keywords:
        views["weight"] = draw_view(random, [case.reduced_count])
    if op.compares or "targets" in keywords:
        views["other"] = draw_view(random, shape)
    case = replace(case, **views, trained=random.choice("pq") if op.compares else "q")
    if "out" in keywords:
        options.pop("dtype", None)
        in_place = random.random() < 0.6
        case = replace(case, in_place=in_place, out=None if in_place else draw_view(random, shape))
    elif "mask" not in keywords and random.random() < 0.08:
        case = replace(case, x=_broadcast(random, case.x))
    return replace(case, config=_config(random, case)) if random.random() < 0.3 else case


def draw_shape(random: Random, largest: int) -> list[int]:
    elements = largest ** random.uniform(0.45, 1)
    shares = [random.random() ** 2 + 0.01 for _ in range(random.choice((1, 2, 2, 2, 3, 3, 4)))]
    sizes = [round(elements ** (share / sum(shares))) for share in shares]
    # Sizes at and just past a power of two are where tiles end.
    return [
        2 ** round(math.log2(n)) + random.choice((0, 0, 1)) if random.random() < 0.4 else n for n in sizes
    ]


def draw_axes(random: Random, rank: int, one_axis: bool) -> tuple[int, ...]:
    if random.random() < 0.25:
        return tuple(sorted(random.sample(range(rank), rank if one_axis else random.randint(1, rank))))
    return (rank - 1 if random.random() < 0.4 else random.randrange(rank),)


def draw_view(random: Random, shape: Sequence[int]) -> View:
    """Maybe permuted, stepped, padded or misaligned. Its elements never overlap."""
    rank = len(shape)
    order = random.sample(range(rank), rank) if random.random() < 0.3 else range(rank)
    strides, step = [0] * rank, 2 if random.random() < 0.12 else 1
    for axis in reversed(order):
        strides[axis] = step
        step = step * shape[axis] + random.choice((0, 0, 0, 0, 1, 3, 8, -step * shape[axis] % 16))
    return View(tuple(shape), tuple(strides), random.choice((0, 0, 0, 1, 3, 4)), random.choice((0, 16)))


def _broadcast(random: Random, view: View) -> View:
    repeated = random.randrange(len(view.shape))
    return view._replace(strides=tuple(0 if axis == repeated else s for axis, s in enumerate(view.strides)))


def _config(random: Random, case: Case) -> Config:
    """One that a tuner might try, in any variant. It need not fit."""
    variants = VARIANTS if "out" in OPS[case.op].keywords else ("stream", "split", "packed")
    return draw_blocks(random, variants, case.reduced_count)


def draw_blocks(random: Random, variants: Sequence[Variant], length: int) -> Config:
    warps = random.choice((1, 2, 4, 8))
    along = next_power_of_2(length // random.choice((8, 32, 128)))
    reduced = min(along, 32 * warps)
    return Config(
        variant=random.choice(variants),
        block_kept=32 * warps // reduced * random.choice((1, 1, 2)),
        block_reduced=reduced,
        unroll=random.choice((1, 2, 4)),
        vector=random.choice((1, 4, 16, 16)),
        warps=warps,
        split=random.choice((2, 3, 7, 16)),
    )
