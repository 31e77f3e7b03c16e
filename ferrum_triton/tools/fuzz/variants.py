"""Fixed cases that run every Triton kernel, in rows and columns, on permuted, stepped and misaligned x."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from ...core.config import Config, Variant
from ...layout.strides import dense_strides
from .case import Case, View
from .ops import OPS
from .programs import VARIANTS, FusedCase

_LAYOUTS = ("permuted", "stepped", "misaligned")

# The op, its type, the variant, the lanes along a row, and the most parts.
_KERNELS: tuple[tuple[str, str, Variant, int, int], ...] = (
    ("var", "float32", "stream", 64, 1),
    ("argmax", "bfloat16", "split", 64, 3),
    ("cross_entropy", "bfloat16", "stream", 128, 1),
    ("softmax", "bfloat16", "resident", 32, 1),
    ("log_softmax", "float32", "stream", 128, 1),
    ("softmax", "float32", "split", 64, 2),
    ("log_softmax", "float16", "split", 2, 3),  # with more parts than lanes, a third launch merges them
    ("softmax", "bfloat16", "cluster", 64, 3),
    ("log_softmax", "bfloat16", "relay", 64, 1),
)

_JOINED = (("softmax", (0,)), ("multiply", (3, 1)), ("sum", (4,)))

_SHARED_MEMORY = Config(variant="cluster", block_kept=64, block_reduced=8, vector=4, warps=16, split=16)

# Layouts that have gone wrong on a GPU. They are kept small, since racecheck is slow.
_REGRESSIONS = {
    "argmax of padded rows": Case("argmax", "bfloat16", View((17, 1, 48, 128), (6200, 6192, 129, 1)), (0,)),
    "sum that ends inside a vector": Case("sum", "bfloat16", View.dense(33, 2049), (1,)),
}
_LARGE_REGRESSIONS: dict[str, Case | FusedCase] = {
    "cross_entropy of one class": Case(
        "cross_entropy", "bfloat16", View((5, 21, 110, 1), (2331, 111, 1, 1), 1), (3,)
    ),
    "sum with a transposed result": Case(
        "sum", "bfloat16", View((2, 4, 128, 128), (2**18, 2**16, 1, 512)), (1,)
    ),
    "cross_entropy of short columns": Case(
        "cross_entropy", "bfloat16", View.dense(2, 19, 7301), (1,), weight=View.dense(19), gradient=True
    ),
    "softmax of a vocabulary": Case("softmax", "bfloat16", View.dense(7, 50257), (1,), gradient=True),
    "cluster with much shared memory": Case(
        "softmax", "float32", View.dense(1, 1024, 260), (1,), config=_SHARED_MEMORY
    ),
    "fuse with a tally of short columns": FusedCase(
        (View.dense(3, 5, 21849), View.dense(1, 1, 1)),
        ("bfloat16", "bool"),
        (1,),
        (("logsumexp", (0,)),),
        results=(2,),
        trained=(0,),
        averaged=True,
    ),
}


def variant_cases(interpreted: bool, clusters: bool = True) -> dict[str, Case | FusedCase]:
    """By name. The interpreter gets few slices, since it runs one program at a time."""
    batch = 1 if interpreted else 19
    cases: dict[str, Case | FusedCase] = {**dict(_each_variant(batch)), **dict(_fused(batch)), **_REGRESSIONS}
    cases |= {} if interpreted else _LARGE_REGRESSIONS
    return {
        name: case
        for name, case in cases.items()
        if clusters or case.config is None or case.config.variant != "cluster"
    }


def _each_variant(batch: int) -> Iterator[tuple[str, Case]]:
    for (op, dtype, variant, lanes, split), columns, layout in product(_KERNELS, (False, True), _LAYOUTS):
        odd = layout != "permuted"  # which so takes the aligned paths
        lanes = min(lanes, 4) if columns else lanes
        vector = 1 if columns or layout == "stepped" else 4 if dtype == "float32" else 8
        length = 5 * lanes * vector + odd  # two and a half steps
        shape = (2 * batch, length, 24 + odd) if columns else (batch, 2, length)
        case = _laid_out(op, dtype, shape, 1 if columns else 2, layout)
        config = Config(variant=variant, block_kept=256 // lanes, block_reduced=lanes, unroll=2, split=split)
        name = f"{op} {variant}{f' in {split}' * (split > 1)}, {layout} {'columns' if columns else 'rows'}"
        yield name, replace(case, config=config)
    for layout in _LAYOUTS:  # long enough to go by blocks, and with too many tokens to compare
        odd = layout != "permuted"
        for op, shape, axis in (
            ("topk_logprobs", (batch, 2, 4160 + odd), 2),
            ("topk", (batch, 4160, 8 + odd), 1),
        ):
            case = _laid_out(op, "bfloat16", shape, axis, layout)
            yield f"{op}, {layout}", replace(case, options={"k": 9}, gradient=op != "topk")
    for op, layout in product(("sum", "softmax"), ("permuted", "misaligned")):  # packed rows have no steps
        case = _laid_out(op, "bfloat16", (99 * batch, 13), 1, layout)
        yield f"{op} packed, {layout} rows", replace(case, config=Config(variant="packed", block_kept=64))


def _laid_out(op: str, dtype: str, shape: tuple[int, ...], axis: int, layout: str) -> Case:
    """`shape` and `axis` are in the order of memory."""
    order = list(range(len(shape)))[:: -1 if layout == "permuted" else 1]
    if OPS[op].last_axis or OPS[op].tokens:
        order.sort(key=lambda each: each == axis)
    strides = [stride * (2 if layout == "stepped" else 1) for stride in dense_strides(shape)]
    x = View(tuple(shape[a] for a in order), tuple(strides[a] for a in order), int(layout == "misaligned"))
    masked = layout == "misaligned" and "mask" in OPS[op].keywords
    in_place = layout == "stepped" and "out" in OPS[op].keywords
    return Case(
        op,
        dtype,
        x,
        (order.index(axis),),
        mask=x._replace(offset=3) if masked else None,
        in_place=in_place,
        gradient=OPS[op].differentiable and not in_place,
    )


def _fused(batch: int) -> Iterator[tuple[str, FusedCase]]:
    """Three stages. The weight's gradient is a total across slices, which a cluster does not keep."""
    steps = (
        ("multiply", (0, 1)),
        ("log_softmax", (3,)),
        ("var", (4,)),
        ("divide", (4, 5)),
        ("masked mean", (6, 2)),
    )
    for (place, variant), columns in product(enumerate(VARIANTS), (False, True)):
        layout, lanes = _LAYOUTS[(place + 2 * columns + 2) % 3], 4 if columns else 16
        length = 5 * lanes * (1 if columns or layout == "stepped" else 8) + (layout != "permuted")
        like = _laid_out(
            "sum", "bfloat16", (2 * batch, length, 24) if columns else (batch, 2, length), 2 - columns, layout
        )
        weight = View.dense(*(size if axis in like.axes else 1 for axis, size in enumerate(like.x.shape)))
        case = FusedCase(
            (like.x, weight, like.x._replace(offset=3)),
            ("bfloat16", "bfloat16", "bool"),
            like.axes,
            steps,
            results=(6, 7),
            trained=(0,) if variant == "cluster" else (0, 1),
            best=True,
            config=Config(variant=variant, block_kept=8, block_reduced=lanes, unroll=2, split=3),
        )
        name = f"{variant}, {layout} {'columns' if columns else 'rows'}"
        yield f"fuse {name}", case
        if variant in ("stream", "split") and columns == (variant == "split"):
            yield f"fuse joined {name}", replace(case, steps=_JOINED, results=(5,), trained=(), best=False)
