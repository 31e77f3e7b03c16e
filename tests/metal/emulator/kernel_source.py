"""The source that MLX generates for a launch, and the few changes that let clang compile it."""

import re
from typing import NamedTuple

import mlx.core as mx

# In the order of `Attribute` in machine.h.
_ATTRIBUTES = (
    "thread_position_in_grid",
    "thread_position_in_threadgroup",
    "threadgroup_position_in_grid",
    "threads_per_threadgroup",
    "threadgroups_per_grid",
    "threads_per_grid",
    "thread_index_in_threadgroup",
    "thread_index_in_simdgroup",
    "simdgroup_index_in_threadgroup",
    "simdgroups_per_threadgroup",
    "threads_per_simdgroup",
)
_SIGNATURE = re.compile(r"(?:^template <.*>\n)?^\[\[kernel\]\] void (\w+)\((.*?\]\])\) \{", re.M | re.S)
_PARAMETER = re.compile(r"\s*(?P<type>.*) (?P<name>\w+) \[\[(?P<attribute>\w+).*")
_INSTANTIATION = re.compile(r"^template \[\[host_name.*decltype\((.*?)\).*", re.M)
_THREADGROUP_VARIABLE = re.compile(r"^\s*threadgroup ([\w:<>]+) (\w+)((?:\[[^\]]*\])*);", re.M)


class Primitive(NamedTuple):
    name: str
    arguments: list


def trace(function, *arrays):
    """The primitives of `function(*arrays)`. Only while MLX exports does it take Metal kernels on Linux."""
    events = []
    mx.export_function(events.append, function, *arrays)
    return [Primitive(event["name"], event["arguments"]) for event in events if event["type"] == "primitive"]


class Dispatch(NamedTuple):
    """What MLX would hand to Metal."""

    name: str
    source: str
    grid: tuple[int, int, int]
    threadgroup: tuple[int, int, int]
    copies_inputs: bool  # where they are not row-major


def dispatches(primitives):
    kernels = (primitive.arguments for primitive in primitives if primitive.name == "CustomKernel")
    found = []
    for name, source, *rest in kernels:
        # The sizes come just before the one list, which says what each input's shape parameters are.
        at = next(index for index, value in enumerate(rest) if isinstance(value, list))
        found.append(
            Dispatch(name, source, tuple(rest[at - 6 : at - 3]), tuple(rest[at - 3 : at]), rest[at + 1])
        )
    return found


class Translation(NamedTuple):
    header: str
    body: str  # the kernel, and `emulator_entry` to call it
    buffers: tuple[str, ...]  # the names of its buffer parameters, in order


def translate(source):
    start = source.index("[[kernel]] void")
    signature = _SIGNATURE.search(source, source.rfind("\n", 0, max(start - 1, 0)) + 1)
    body = source[signature.start() :]
    instance = _INSTANTIATION.search(body)

    # OpenCL allows a threadgroup variable only in its own kind of kernel, so the runtime provides it.
    body = _THREADGROUP_VARIABLE.sub(
        r"threadgroup \1 (&\2)\3 = *(threadgroup \1 (*)\3)"
        r"emulator_threadgroup_memory(__COUNTER__, sizeof(\1\3));",
        _INSTANTIATION.sub("", body),
    )
    buffers, arguments = [], []
    for parameter in map(_PARAMETER.match, signature[2].split(",")):
        kind = parameter["type"]
        if parameter["attribute"] == "buffer":
            address = f"buffers[{len(buffers)}]"
            arguments.append(f"*({kind[:-1]}*){address}" if "&" in kind else f"BufferAddress{{{address}}}")
            buffers.append(parameter["name"])
        else:
            first = 3 * _ATTRIBUTES.index(parameter["attribute"])
            words = (f"position[{first + axis}]" for axis in range(3 if kind == "uint3" else 1))
            arguments.append(f"{kind}{{{', '.join(words)}}}")
    entry = (
        'extern "C" UNCHECKED void emulator_entry(thread ulong* buffers, thread uint* position) {\n'
        f"  [[clang::noinline]] {instance[1] if instance else signature[1]}({', '.join(arguments)});\n}}\n"
    )
    return Translation(source[: signature.start()], body + entry, tuple(buffers))
