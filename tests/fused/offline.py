"""`python -m tests.fused.offline CAPABILITY [FIRST_SEED COUNT]` compiles fused kernels, and prints facts.

With no seeds it takes the fuzzer's fixed cases and a few of our own functions.
"""

import json
import sys
from functools import partial

import torch

import ferrum_triton as ft
from ferrum_triton.backends.interface import Problem
from ferrum_triton.integrations.route import intercepted
from ferrum_triton.runtime.fused import fused_op
from ferrum_triton.runtime.pipeline import prepare
from ferrum_triton.runtime.sweeps import sizes_by_label
from ferrum_triton.tools.fuzz.programs import FusedCase, draw_program
from ferrum_triton.tools.fuzz.variants import variant_cases

from ..custom.definitions import census
from ..triton.offline import facts
from ..triton.problems import GPUS, program_of, shaped


def trained(*shape, **options):
    return shaped(*shape, **options).requires_grad_()


@ft.fuse
def unusual(x, k):
    whole = ft.math.round(x * 3).astype("int8") + ft.math.indices(x, 0) // k
    return (
        *census(x, -1),
        ft.argmin(whole, -1),
        ft.prod(ft.math.expm1(x), -1),
        whole.astype("uint8"),
        x.astype("float16") ** x > 0,
    )


# Aligned, and with the heuristic's configs.
ALIGNED = {
    "layer_norm": (ft.layer_norm, trained(131072, 768), trained(768), trained(768)),
    "rms_norm of long rows": (ft.rms_norm, trained(64, 2**20), trained(2**20)),
    "two stages in a cluster": (
        ft.fuse(lambda p, q: ft.sum(ft.softmax(p) * q, -1)),
        *[shaped(2048, 151936)] * 2,
    ),
    "no stage": (ft.fuse(lambda x, s: ft.math.sigmoid(x) * 2**s), shaped(4096, 4096), 2.0),
}
OTHERS = {
    "unusual": (unusual, shaped(65536, 300, dtype=torch.float64), 3),
    "fuse with a picked class": (
        lambda x, targets, weight: ft.cross_entropy(x, targets, 1, weight=weight),
        trained(8, 19, 2**19),
        shaped(8, 2**19, dtype=torch.int64),
        shaped(19, dtype=torch.float32),
    ),
}


def problems(capability, function, *arguments):
    """Those of the forward and of the backward."""
    op, values, *_ = intercepted(function, *arguments)
    forward, backward = op.with_state(values) if op.wanted else (op.program, None)
    sizes, runs = sizes_by_label(forward, values), [(forward, values)]
    if backward:
        others = list(zip(backward.shapes, backward.arguments, strict=False))[len(values) :]
        given = (
            torch.empty([*map(sizes.get, shape)], dtype=getattr(torch, dtype), device="meta")
            for shape, dtype in others
        )
        runs.append((backward, [*values, *given]))
    for program, given in runs:
        for launch in prepare(fused_op(program), given, ()).record("evaluate")[0].launches:
            yield Problem(launch.call, launch.plan, GPUS[capability])


def kernels_of(problem, config=None):
    try:
        program = program_of(problem, config)
    except ft.ConfigError:
        program = program_of(problem)
    return [facts(kernel) for kernel in program.launches]


def problems_of_case(capability, case):
    given = [
        shaped(view.parent_size, dtype=getattr(torch, dtype)).as_strided(
            view.shape, view.strides, view.offset
        )
        for view, dtype in zip(case.views, case.dtypes, strict=True)
    ]
    given = [each.requires_grad_(place in case.trained) for place, each in enumerate(given)]
    with ft.batch_invariant(case.invariant):
        return list(problems(capability, ft.fuse(partial(case.compute, True)), *given))


def of_case(capability, case):
    found = problems_of_case(capability, case)
    return [
        kernel for problem in found for kernel in kernels_of(problem, None if case.invariant else case.config)
    ]


def main(capability, first=0, count=0):
    if count:
        return {seed: of_case(capability, draw_program(seed, 10**7)) for seed in range(first, first + count)}
    *cases, tallied = (each for each in variant_cases(False).items() if isinstance(each[1], FusedCase))
    joined = [each for each in cases if "joined" in each[0]]
    staged = [each for each in cases if each not in joined]
    report = {name: of_case(capability, case) for name, case in (*staged[1::3], *joined, tallied)}
    for name, call in (ALIGNED | OTHERS).items():
        report[name] = [kernel for problem in problems(capability, *call) for kernel in kernels_of(problem)]
    return report


if __name__ == "__main__":
    print(json.dumps(main(*map(int, sys.argv[1:]))))
