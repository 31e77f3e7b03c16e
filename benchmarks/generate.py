"""Writes workload files that nothing was tuned for.

python benchmarks/generate.py draw --seed 1 -o draw.json    random ops, dtypes, shapes and strides
python benchmarks/generate.py widths -o widths.json         softmax and sum at widths from 1 to 2**20
python benchmarks/generate.py extras -o extras.json         fused arguments, integers and float64
"""

import argparse
import itertools
import math
import random
from pathlib import Path

from ferrum_triton.core.dtypes import DTYPES
from ferrum_triton.layout.strides import dense_strides
from ferrum_triton.tools.bench.floor import LARGE_BYTES, input_bytes
from ferrum_triton.tools.bench.workload import INDEX_OPS, SOFTMAXES, Workload, save_workloads

_DRAWN_OPS = (*SOFTMAXES, "softmax", "sum", "sum", "mean", "max", "min", "argmax", "var", "norm", "logsumexp")
_SWEEP_BYTES = 256 * 2**20


def _draw_shape(rng: random.Random, elements: float) -> tuple[int, ...]:
    """Splits the logarithm of the size at random, and rounds half of the axes to a multiple of 8."""
    cuts = sorted([0, 1, *(rng.random() for _ in range(rng.choice((0, 1, 1, 1, 2, 2, 3, 4))))])
    sizes = [max(round(elements ** (high - low)), 2) for low, high in itertools.pairwise(cuts)]
    return tuple(size + -size % 8 if size > 4 and rng.random() < 0.5 else size for size in sizes)


def _draw_one(rng: random.Random) -> Workload:
    op, dtype = rng.choice(_DRAWN_OPS), rng.choice(("bfloat16", "bfloat16", "float16", "float32"))
    shape = _draw_shape(rng, LARGE_BYTES * 2 ** rng.uniform(0, 2.5) / DTYPES[dtype].size)
    rank = len(shape)
    axis_count = 1 if op in (*SOFTMAXES, *INDEX_OPS) or rng.random() < 0.6 else rng.randint(1, rank)
    order, parent = list(range(rank)), list(shape)
    if rng.random() < 0.35:
        rng.shuffle(order)
    if rng.random() < 0.3:  # a slice of a larger array
        parent[rng.randrange(rank)] += rng.choice((1, 3, 8, 64))
    strides = dense_strides(parent, order)
    return Workload(
        group="draw",
        op=op,
        shape=shape,
        strides=None if strides == dense_strides(shape) else strides,
        offset=rng.randint(1, 7) if rng.random() < 0.2 else 0,
        axis=tuple(sorted(rng.sample(range(rank), axis_count))),
        dtype=dtype,
    )


def draw(seed: int, count: int) -> list[Workload]:
    def is_large_but_modest(workload: Workload) -> bool:
        return input_bytes(workload) >= LARGE_BYTES and workload.span * workload.element.size <= 2**30

    rng = random.Random(seed)
    return list(itertools.islice(filter(is_large_but_modest, iter(lambda: _draw_one(rng), None)), count))


def _next_prime(start: int) -> int:
    return next(n for n in itertools.count(start) if all(n % d for d in range(2, math.isqrt(n) + 1)))


def widths(dtype: str, every: int) -> list[Workload]:
    """Each power of two; and for one in `every` of them, its two neighbours and a prime near 1.5 times it."""
    chosen = {2**power for power in range(21)}
    for power in range(2, 21, every):
        chosen |= {2**power - 1, 2**power + 1, _next_prime(3 * 2**power // 2)}
    elements = _SWEEP_BYTES // DTYPES[dtype].size
    return [
        Workload(name=f"{op}_{width}", group="widths", op=op, shape=(elements // width, width), dtype=dtype)
        for op in ("softmax", "sum")
        for width in sorted(chosen)
        if width <= 2**20
    ]


def extras() -> list[Workload]:
    scores, logits, matrix = (8, 16, 1024, 1024), (1024, 128256), (8192, 4096)
    half = {"dtype": "bfloat16"}
    described = {
        "softmax_causal_mask": {
            "op": "softmax",
            "shape": scores,
            "mask": (1024, 1024),
            "scale": 0.125,
            **half,
        },
        "softmax_full_mask": {"op": "softmax", "shape": scores, "mask": scores, **half},
        "softmax_softcap": {"op": "softmax", "shape": scores, "softcap": 50.0, **half},
        "softmax_in_place": {"op": "softmax", "shape": scores, "in_place": True, **half},
        "softmax_temperatures": {"op": "softmax", "shape": logits, "scale": "rows", **half},
        "softmax_allowed_tokens": {"op": "softmax", "shape": logits, "mask": logits, **half},
        "log_softmax_softcap": {"op": "log_softmax", "shape": logits, "softcap": 30.0, **half},
        "masked_mean_pool": {
            "op": "mean",
            "shape": (256, 512, 768),
            "axis": (1,),
            "mask": (256, 512, 1),
            **half,
        },
        "sum_int8": {"op": "sum", "shape": (65536, 4096), "dtype": "int8"},
        "sum_int32_columns": {"op": "sum", "shape": matrix, "axis": (0,), "dtype": "int32"},
        "max_int64": {"op": "max", "shape": matrix, "dtype": "int64"},
        "sum_float64": {"op": "sum", "shape": matrix, "dtype": "float64"},
        "var_float64": {"op": "var", "shape": matrix, "dtype": "float64"},
    }
    return [Workload(name=name, group="extras", **values) for name, values in described.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=("draw", "widths", "extras"))
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0, help="draw: the seed")
    parser.add_argument("--count", type=int, default=40, help="draw: how many")
    parser.add_argument(
        "--dtype", choices=("bfloat16", "float16", "float32"), default="bfloat16", help="widths"
    )
    parser.add_argument(
        "--every", type=int, choices=(1, 2, 3), default=1, help="widths: thin out the odd ones"
    )
    options = parser.parse_args()
    makers = {
        "draw": lambda: draw(options.seed, options.count),
        "widths": lambda: widths(options.dtype, options.every),
        "extras": extras,
    }
    save_workloads(options.output, makers[options.kind]())


if __name__ == "__main__":
    main()
