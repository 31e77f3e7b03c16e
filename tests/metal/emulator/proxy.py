"""A stand-in for Apple's compiler: the emulator's clang builds a kernel for an AMD GPU, and reports on it.

That GPU has 32 lanes and 32-bit registers, as Apple's have. Its figures compare kernels with one another.
They are no measurement of an Apple GPU.
"""

import re
from typing import NamedTuple

from . import toolchain
from .kernel_source import translate

_TARGET = ("--target=amdgcn-amd-amdhsa", "-mcpu=gfx1030", "-nogpulib", "-O2", "-S", "-o", "-")
_ARITHMETIC = ("-cl-denorms-are-zero", "-cl-fp32-correctly-rounded-divide-sqrt")  # as in Metal's safe mode
_POSITIONS = {
    "thread_index_in_threadgroup": "__builtin_amdgcn_workitem_id_x()",
    "thread_position_in_threadgroup": "__builtin_amdgcn_workitem_id_x()",
    "thread_index_in_simdgroup": "__builtin_amdgcn_workitem_id_x() % 32",
    "simdgroup_index_in_threadgroup": "__builtin_amdgcn_workitem_id_x() / 32",
    "threads_per_threadgroup": "__builtin_amdgcn_workgroup_size_x()",
    "threadgroup_position_in_grid": "__builtin_amdgcn_workgroup_id_{}()",
    "threadgroups_per_grid": "__builtin_amdgcn_grid_size_{}()",
}


class Footprint(NamedTuple):
    code_bytes: int
    registers: int  # of each thread
    stack_bytes: int  # what did not stay in registers
    calls: int  # that were not inlined


def _compile(source, *options):
    kernel = translate(source)
    buffers, arguments = [], []
    for kind, name, attribute in kernel.parameters:
        if attribute == "buffer":  # Metal's buffers may not overlap
            buffers.append(f"{kind[:-1]}* __restrict {name}")
            arguments.append(f"*{name}" if "&" in kind else name)
        else:
            words = (_POSITIONS[attribute].format(axis) for axis in ("xyz" if kind == "uint3" else "x"))
            arguments.append(f"{kind}{{{', '.join(words)}}}")
    text = kernel.source.replace("[[kernel]]", "METAL_FUNC")
    text += f"__kernel void proxy({', '.join(buffers)}) {{ {kernel.function}({', '.join(arguments)}); }}\n"
    flags = (*toolchain.LANGUAGE, *_TARGET, *_ARITHMETIC, "-w", *options)
    return toolchain.clang("-x", "clcpp", *flags, "-include", "prelude.h", "-", source=text)


def footprint(source):
    """Of the source that MLX generates for a dispatch."""
    assembly = _compile(source)
    report = assembly[assembly.index("; Kernel info:") :]
    figures = (
        re.search(rf"; {name}\D*(\d+)", report)[1] for name in ("codeLenInByte", "NumVgprs", "ScratchSize")
    )
    return Footprint(*map(int, figures), assembly.count("s_swappc"))


def multiply_adds(source):
    """The fused ones, from a compiler that also fuses across statements."""
    return len(re.findall(r"v_fmac?_f32", _compile(source, "-Xclang", "-ffp-contract=fast-honor-pragmas")))


def flat_path(source):
    """The same kernel with its general path left out. It must have been traced with `full_names`."""
    assert "if(flat){" in source or "Strided" not in source
    return source.replace("if(flat){", "if(true){")


def divisions_in_loops(source):
    """The divisions of integers, and the exact ones of floats, that optimisation leaves in any loop."""
    code = re.search(r"@proxy\(.*?\n}", _compile(source, "-emit-llvm"), re.S)[0]
    _, *labelled = re.split(r"^([\w.]+):", code, flags=re.M)
    blocks = dict(zip(labelled[::2], labelled[1::2], strict=True))

    def in_loop(start):
        seen, pending = set(), [start]
        while pending:
            following = set(re.findall(r"label %([\w.]+)", blocks[pending.pop()])) - seen
            seen |= following
            pending += following
        return start in seen

    divisions = {label: len(re.findall(r"= (?:[usf]div|[us]rem) ", text)) for label, text in blocks.items()}
    return sum(count for label, count in divisions.items() if count and in_loop(label))
