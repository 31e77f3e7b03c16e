"""One kernel: a body from kernels/, specialised for an op, a walk and its inputs, and handed to MLX."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, cast

import mlx.core as mx

from .launch import LAUNCH_INPUTS, Walk
from .minify import compact, shorten
from .operands import INTEGERS, NUMBERS, ROLES
from .ops import MetalOp
from .sources import body, declarations_for, without_comments

# These have no flat path beside the general one.
_ONE_PATH = ("merge", "pick", "topk")

# MLX adds these to a kernel's parameters when its body names them.
_POSITIONS = (
    "thread_index_in_threadgroup",
    "threads_per_threadgroup",
    "threadgroup_position_in_grid",
    "threadgroups_per_grid",
)


class Kernel(NamedTuple):
    """All that a kernel's source depends on."""

    body: str  # a .metal file's stem
    walk: Walk
    slices_per_thread: int
    op: MetalOp
    inputs: tuple[str, ...]  # those before the launch's own
    token_type: str
    index_type: str
    slots: int  # the steps that registers hold, or the candidates of a top-k

    @property
    def name(self) -> str:
        return self.body if self.body in _ONE_PATH else f"{self.body}_{self.walk}"

    @property
    def outputs(self) -> dict[str, mx.Dtype]:
        if self.body == "partial":
            return {"partials": mx.uint32}
        return {f"result{index}": dtype for index, dtype in enumerate(self.op.results)}


class Source(NamedTuple):
    """The first arguments of `mx.fast.metal_kernel`, with the names that kernels/ has."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    body: str
    header: str


@cache
def source_of(kernel: Kernel) -> Source:
    op = kernel.op
    strides = [f"{name}_strides" for name in kernel.inputs if ROLES.get(name) == "element"]
    if op.elementwise and kernel.body != "partial":
        strides.append("RowMajor{}")
    words = {
        "BODY": f"{kernel.body}.metal",
        "EVERY_OPERAND_FITS": " && ".join(f"Flat::fits(launch, {each})" for each in strides),
        "RESULTS": ", ".join(kernel.outputs),
        "FOLDS": bool(op.monoid),
        "STATE_WORDS": op.state_words,
        "SLOTS": kernel.slots,
        "MOST_CHOSEN": min(kernel.slots, 1024),
        "LARGEST": int(op.finish == "largest"),
        "SCALES": bool(op.scaling),
        **{f"HAS_{name.upper()}": True for name in kernel.inputs},
        **{name.upper(): index for names in (NUMBERS, INTEGERS) for index, name in enumerate(names)},
    }
    code = body(f"{kernel.body}.metal" if kernel.body in _ONE_PATH else "paths.metal", words)

    types = {
        "Flat": flat_walk(kernel.walk, kernel.slices_per_thread),
        "Monoid": op.monoid,
        "T": op.element,
        "Map": op.map,
        "Scaling": op.scaling,
        "Finish": op.finish,
        "Token": kernel.token_type,
    }
    parameters = kernel.inputs, tuple(kernel.outputs)
    return assembled(kernel.name, *parameters, code, types, op.declarations, kernel.index_type)


def flat_walk(walk: Walk, slices_per_thread: int) -> str:
    return "Rows" if walk == "rows" else f"Columns<{slices_per_thread}>"


def assembled(
    name: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    code: str,
    types: Mapping[str, str],
    declarations: str,
    index_type: str,
) -> Source:
    """A body, with the `declarations` that were generated for it and those that it needs of the headers."""
    # A kernel names only the types that it uses, so that ops share what they can: var and std one partial.
    used = set(re.findall(r"\w+", code))
    aliases = "".join(f"using {alias} = {type};" for alias, type in types.items() if alias in used)
    code = compact(f"using namespace ferrum;{aliases}{code}")
    declarations = without_comments(declarations)
    header = compact(declarations_for(declarations + code, index_type) + declarations)

    # Each source has its own name, by which MLX and a profile tell them apart.
    digest = hashlib.sha256((header + code).encode()).hexdigest()[:12]
    return Source(f"ferrum_{name}_{digest}", (*inputs, *LAUNCH_INPUTS), tuple(outputs), code, header)


@cache
def compiled(source: Source) -> Callable[..., list[mx.array]]:
    name, inputs, outputs, code, header = source
    parameters = {*inputs, *outputs, *(f"{each}_strides" for each in inputs), *_POSITIONS}
    header, code = shorten(header, code, frozenset(parameters))
    function = mx.fast.metal_kernel(name, inputs, outputs, code, header, ensure_row_contiguous=False)
    return cast(Callable[..., list[mx.array]], function)
