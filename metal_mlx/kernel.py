"""One kernel: a body from kernels/, specialised for an op and a walk, and handed to MLX."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import mlx.core as mx

from .launch import RESIDENT_ELEMENTS, Launch, Walk
from .ops import MetalOp, metal_type
from .sources import header, read_source

NUMBERS = ("scale", "softcap", "divisor")  # the run-time floats, in the order of the input `numbers`
INTEGERS = ("token_count", "ignore_index")  # and of `integers`, which comes with tokens

# A body tests for these as HAS_MASK and so on.
_OPTIONAL_INPUTS = ("mask", "scales", "grad", "logits", "tokens", "centre", "log_weight", "offset")


class Kernel(NamedTuple):
    body: str  # a .metal file's stem
    walk: Walk
    op: MetalOp

    @property
    def name(self) -> str:
        return self.body if self.body in ("merge", "pick") else f"{self.body}_{self.walk}"

    def __call__(
        self, launch: Launch, inputs: Mapping[str, mx.array], shape: Sequence[int]
    ) -> list[mx.array]:
        """Adds the kernel to the graph, on the current stream. Each output has `shape`."""
        inputs = {**inputs, **launch.arguments}
        dtypes = (mx.uint32,) if self.body == "partial" else self.op.results
        token = inputs["tokens"].dtype if "tokens" in inputs else mx.int32
        outputs: list[mx.array] = compiled(self, tuple(inputs), metal_type(token))(
            inputs=list(inputs.values()),
            grid=launch.grid,
            threadgroup=(launch.tiling.threads, 1, 1),
            output_shapes=[shape] * len(dtypes),
            output_dtypes=dtypes,
        )
        return outputs


@cache
def compiled(kernel: Kernel, inputs: tuple[str, ...], token_type: str) -> Callable[..., Any]:
    op = kernel.op
    outputs = ["partials"] if kernel.body == "partial" else [f"result{i}" for i in range(len(op.results))]

    # A kernel names only the types that it uses, so that ops share what they can: var and std one partial.
    types = {"Walk": kernel.walk.capitalize(), "Monoid": op.monoid}
    if "x" in inputs:
        types |= {"T": op.element, "Map": op.map}
    if kernel.body != "partial":
        types |= {"Finish": op.finish, "R": metal_type(op.results[0])}
    if kernel.body == "logits_backward":
        types["Token"] = token_type
    macros = {
        "RESULTS": ", ".join(outputs),
        "STATE_WORDS": op.state_words,
        "RESIDENT_ELEMENTS": RESIDENT_ELEMENTS,
        "TAKES_LOGITS": int(op.takes_logits),
        **{f"HAS_{name.upper()}": int(name in inputs) for name in _OPTIONAL_INPUTS},
        **{name.upper(): index for names in (NUMBERS, INTEGERS) for index, name in enumerate(names)},
    }
    source = "\n".join(
        [
            "using namespace ferrum;",
            *(f"using {alias} = {name};" for alias, name in types.items() if name),
            *(f"#define {name} {value}" for name, value in macros.items()),
            read_source(f"{kernel.body}.metal"),
        ]
    )
    # MLX caches compiled kernels by name, so each source needs its own.
    digest = hashlib.sha256((op.declarations + source).encode()).hexdigest()[:12]
    declared = header() + op.declarations
    function = mx.fast.metal_kernel(
        f"ferrum_{kernel.name}_{digest}", list(inputs), outputs, source, declared, ensure_row_contiguous=False
    )
    return cast(Callable[..., Any], function)
