"""Compiles kernels with no GPU and prints what came out, as JSON.

The interpreter and the compiler cannot share a process, so the tests run this as a program:
`python -m tests.triton.offline CAPABILITY`.
"""

import json
import math
import re
import struct
import subprocess
import sys
import tempfile

import torch
import triton

import ferrum_triton as ft
from ferrum_triton.kernels.versions import INSTALLED
from ferrum_triton.tools.bench.custom import value_range

from ..custom.definitions import REDEFINED, census, operations
from .primitive_cases import Case
from .problems import parameter_codes, primitive_problem, problem_of, program_of, shaped

F32, F64 = torch.float32, torch.float64
_LONG, _MASK, _SCALE = shaped(512, 131072), shaped(4096, dtype=torch.bool), shaped(512, 1, dtype=F32)
_ROWS, _LONGER = shaped(512, 4096), shaped(512, 2**19 + 1)

# Each has the heuristic's config. Between them: every kernel, in rows and columns, aligned and ragged.
VARIANTS = {
    "sum of rows": (ft.sum, shaped(32768, 4096), -1, {}),
    "sum of ragged rows": (ft.sum, shaped(32768, 2049), -1, {}),
    "sum of one row": (ft.sum, shaped(2**27), 0, {}),
    "sum of a middle axis": (ft.sum, shaped(8192, 8, 2048), 1, {}),
    "sum of tall columns": (ft.sum, shaped(2**22, 32), 0, {}),
    "resident rows": (ft.softmax, _ROWS, -1, {}),
    "resident ragged rows": (ft.log_softmax, shaped(2**20, 197), -1, {}),
    "packed rows": (ft.log_softmax, shaped(2**20, 13), -1, {}),
    "variance of packed rows": (ft.var, shaped(2**20, 13), -1, {}),
    "resident columns": (ft.softmax, shaped(8, 19, 2**19, dtype=F32), 1, {}),
    "streamed rows": (ft.softmax, shaped(4096, 8192, dtype=F64), -1, {}),
    "clustered ragged rows": (ft.log_softmax, shaped(2048, 50257), -1, {}),
    "clustered columns": (ft.softmax, shaped(16, 2048, 1024, dtype=F32), 1, {}),
    "split row": (ft.softmax, shaped(1, 2**20, dtype=F32), -1, {}),
    "split columns": (ft.softmax, shaped(2**20, 64, dtype=F32), 0, {}),
    "relayed rows": (ft.softmax, shaped(512, 2**19, dtype=F32), -1, {}),
    "relayed in place": (ft.softmax, _LONGER, -1, {"out": _LONGER}),
}

# The other monoids, options and types, which do not depend on the architecture.
OPS = {
    **{
        fn.__name__: (fn, _LONG, -1, {})
        for fn in (ft.prod, ft.max, ft.argmin, ft.any, ft.var_mean, ft.norm, ft.logsumexp)
    },
    "mask along columns": (ft.sum, shaped(256, 512, 768), 1, {"mask": shaped(256, 512, 1, dtype=torch.bool)}),
    "masked mean": (ft.mean, _ROWS, -1, {"mask": _MASK}),
    "fused softmax": (ft.softmax, _ROWS, -1, {"mask": _MASK, "scale": _SCALE, "softcap": 30.0}),
    "float64 softmax": (ft.log_softmax, shaped(512, 1024, dtype=F64), -1, {"scale": 0.5, "softcap": 30.0}),
    "min of int8": (ft.min, shaped(512, 4096, dtype=torch.int8), -1, {}),
    "all of bool columns": (ft.all, shaped(4096, 4096, dtype=torch.bool), 0, {}),
    "std of int64": (ft.std, shaped(512, 4096, dtype=torch.int64), -1, {}),
    "64-bit offsets": (ft.argmax, shaped(2**16, 2**16), -1, {}),
    "transposed result": (ft.sum, shaped(16, 4, 128, 4096).transpose(2, 3), 1, {}),
    "eight dims": (ft.sum, shaped(*[3] * 7, 8192)[(slice(2),) * 7], (1, 3, 5, 7), {}),
    "custom columns": (value_range, shaped(32768, 4096), 0, {}),
    "custom ragged rows": (REDEFINED[ft.logsumexp], shaped(32768, 2049), -1, {}),
    "custom state of three types": (census, shaped(2**20), 0, {}),
    "every traced operation": (operations, _ROWS, -1, {}),
}

# Batch-invariant. Aligned, so that their loads are vectors too.
INVARIANT = {
    "invariant variance": (ft.var, shaped(64, 151936), -1, {}),
    "invariant softmax": (ft.softmax, _ROWS, -1, {}),
    "invariant custom": (census, _ROWS, -1, {}),
}

# Two operands of one type that lie differently. Neither may be loaded by the other's code.
_TRUTHS = shaped(512, 4096, dtype=torch.bool)
MIXED = {
    "mixed with a broadcast mask": (ft.max, _TRUTHS, -1, {"mask": _TRUTHS[:, :1]}),
    "mixed with a shifted mask": (ft.max, _TRUTHS, -1, {"mask": shaped(512, 4100, dtype=torch.bool)[:, :-4]}),
}

# These load 4 or 8 bytes at a time. Each ends with a whole word, so it loads nothing singly.
NARROW = {
    "narrow prefetched columns": (ft.softmax, shaped(128, 1024, 1024), 1, {}),
    "narrow shifted columns": (ft.sum, shaped(8191, 7203)[:, :-1], 0, {}),
    "narrow single columns": (ft.var, shaped(4352, 2054, 9, dtype=F32), 1, {}),
    "narrow shifted short rows": (ft.max, shaped(2**20, 31, dtype=torch.int8)[:, :27], -1, {}),
}

# These end inside a vector or a word, and so are loaded with care there.
UNEVEN = {
    "uneven ragged rows": (ft.logsumexp, shaped(4095, 50257), -1, {}),
    "uneven short rows": (ft.sum, shaped(2**20 + 1, 197), -1, {}),
    "uneven mask": (ft.max, _TRUTHS, -1, {"mask": shaped(512, 4097, dtype=torch.bool)[:, :-1]}),
    "uneven packed rows": (ft.softmax, shaped(2**20 + 1, 49), -1, {}),
}

_GPT2 = Case("ragged rows", (8192, 50257), (1,), torch.bfloat16)
_LLAMA = Case("rows past 2**31", (32768, 128256), (1,), torch.bfloat16)
_FUSED = Case("fused", (512, 2048), (1,), tokens=3, fused={"scale": "rows", "softcap": 30.0, "mask": True})

# The primitives of the logits functions and of the gradients. The first two serve every architecture.
PRIMITIVES = [
    ("stats", _GPT2),
    ("loss_backward", _GPT2),
    ("stats_entropy", _LLAMA),
    ("stats_mean_log", _GPT2),
    ("stats_logsumexp", _FUSED),
    ("pick", _FUSED),
    ("pick_loss", _LLAMA),
    ("loss_backward", _FUSED),
    ("loss_backward", Case("many tokens", (2048, 151936), (1,), torch.bfloat16, tokens=64)),
    ("entropy_backward", _LLAMA),
    ("affine", Case("columns", (128, 3136, 384), (1,), torch.bfloat16)),
    ("softmax_backward", _FUSED),
    ("softmax_backward", Case("float32 rows", (2048, 32768), (1,))),
    ("softmax_backward", Case("streamed rows", (4096, 16384), (1,), torch.bfloat16)),
    ("log_softmax_backward", _GPT2),
    ("log_softmax_backward", Case("one row", (1, 128256), (1,), F64)),
]


# The second argument is k. These choose among blocks, among vectors, and among the maxima of maxima.
TOPK = {
    "likeliest of a vocabulary": (ft.topk_logprobs, shaped(2048, 151936), 64, {}),
    "best of short rows": (ft.topk, shaped(65536, 128), 8, {}),
    "least of tall columns": (
        ft.topk,
        shaped(2**19, 64, dtype=torch.int32),
        3,
        {"axis": 0, "largest": False},
    ),
}


def cases(capability):
    return VARIANTS | OPS | INVARIANT | NARROW | MIXED | UNEVEN | TOPK if capability == 90 else VARIANTS


def thread_order(ir):
    """The axes of the largest load, from the one that neighbouring threads follow."""
    loads = re.findall(r"tt\.load .* tensor<([\dx]+)x!tt\.ptr<\w+>, (#blocked\d*)>", ir)
    if not loads:  # as in a gradient that is all 0
        return None
    _, layout = max(loads, key=lambda load: math.prod(map(int, load[0].split("x"))))
    order = json.loads(re.search(rf"{layout} = .*order = (\[.*?\])", ir)[1])
    return [len(order) - 1 - axis for axis in order] if INSTALLED < (3, 7) else order  # it is shown a mirror


def facts(kernel):
    compiled = kernel.compile()
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    entry = re.search(rf"\.entry {kernel.binary().name}\((.*?)\)", compiled.asm["ptx"], re.DOTALL)[1]
    return {
        "thread_order": thread_order(compiled.asm["ttgir"]),
        "name": kernel.name,
        "hints": sorted(set(re.findall(r"tt\.(contiguity|constancy|divisibility)\b", compiled.asm["ttir"]))),
        "polls": compiled.asm["ttgir"].count("isVolatile = true"),
        "accesses": sorted(
            set(re.findall(r"\b(?:ld|st|atom|red)\.[\w.:]*global[\w.:]*", compiled.asm["ptx"]))
        ),
        "parameter_bytes": [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", entry)],
        "passed_bytes": list(map(struct.calcsize, parameter_codes(kernel))),
        "pointers": ["ptr" in line for line in re.findall(r"\.param .*", entry)][:-2],
        "passed_pointers": [code == "Q" for code in parameter_codes(kernel)][:-2],
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
    }


if __name__ == "__main__":
    capability = int(sys.argv[1])
    report = {}
    for name, (fn, x, axis, options) in cases(capability).items():
        with ft.batch_invariant(name in INVARIANT):
            program = program_of(problem_of(fn, x, axis, capability=capability, **options))
        report[name] = [facts(kernel) for kernel in program.launches]
    for name, case in PRIMITIVES if capability == 90 else PRIMITIVES[:2]:
        program = program_of(primitive_problem(name, case, capability))
        report[f"{name} of {case}"] = [facts(kernel) for kernel in program.launches]
    print(json.dumps(report))
