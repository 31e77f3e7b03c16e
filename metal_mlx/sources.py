"""The Metal source under kernels/. MLX takes source as strings, so includes are resolved here."""

import re
from functools import cache
from pathlib import Path

_FOLDER = Path(__file__).parent / "kernels"
_INCLUDE = re.compile(r'^#include "([\w.]+)"\n', re.MULTILINE)
_EXPORTED = (
    "warp_reduce",
    "warp_reduce_sum",
    "warp_reduce_max",
    "block_reduce",
    "block_reduce_sum",
    "block_reduce_max",
    "block_reduce_softmax",
    "softmax_state",
    "softmax_combine",
    "softmax_logsumexp",
    "softmax_probability",
    "unravel",
    "strided_offset",
    "swizzle",
)


@cache
def read_source(name: str) -> str:
    """A file with everything that it includes, each file once."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        return _INCLUDE.sub(lambda match: expand(match[1]), (_FOLDER / file).read_text(encoding="utf-8"))

    return expand(name)


@cache
def header() -> str:
    """Our device functions, as the `header` argument of `mx.fast.metal_kernel`.

    It declares the names of `ferrum_triton.language`, which docs/kernels.md describes. All else is in the
    namespace `ferrum`.
    """
    return read_source("all.h") + "".join(f"using ferrum::{name};\n" for name in _EXPORTED)
