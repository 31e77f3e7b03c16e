"""The source that MLX generates for a launch, and the few changes that let clang compile it."""

import functools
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
_SIGNATURE = re.compile(r"\[\[kernel\]\] void (\w+)\((.*?\]\])\) \{", re.S)
_PARAMETER = re.compile(r"\s*(?P<type>.*) (?P<name>\w+) \[\[(?P<attribute>\w+).*")
_INSTANTIATION = re.compile(r"^template \[\[host_name.*decltype\((.*?)\).*", re.M)
_ABBREVIATION = re.compile(r"^#define ([a-zA-Z]\d*) ([\w:]+)$", re.M)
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


class Parameter(NamedTuple):
    type: str
    name: str
    attribute: str  # "buffer", or the position that it takes


class Translation(NamedTuple):
    source: str
    function: str  # the kernel
    parameters: tuple[Parameter, ...]

    @property
    def buffers(self):
        return tuple(parameter.name for parameter in self.parameters if parameter.attribute == "buffer")

    def with_entry(self):
        """The source, and `emulator_entry` to call it."""
        arguments = []
        for kind, name, attribute in self.parameters:
            if attribute == "buffer":
                address = f"buffers[{self.buffers.index(name)}]"
                arguments.append(
                    f"*({kind[:-1]}*){address}" if "&" in kind else f"BufferAddress{{{address}}}"
                )
            else:
                first = 3 * _ATTRIBUTES.index(attribute)
                words = (f"position[{first + axis}]" for axis in range(3 if kind == "uint3" else 1))
                arguments.append(f"{kind}{{{', '.join(words)}}}")
        return self.source + (
            'extern "C" UNCHECKED void emulator_entry(thread ulong* buffers, thread uint* position) {\n'
            f"  [[clang::noinline]] {self.function}({', '.join(arguments)});\n}}\n"
        )


def without_threadgroup_variables(source):
    """OpenCL allows one only in its own kind of kernel, so the runtime provides it."""
    return _THREADGROUP_VARIABLE.sub(
        r"threadgroup \1 (&\2)\3 = *(threadgroup \1 (*)\3)"
        r"emulator_threadgroup_memory(__COUNTER__, sizeof(\1\3));",
        source,
    )


def _expanded(source):
    """Without the macros that stand for one word, so that a pattern finds the words."""
    words = dict(_ABBREVIATION.findall(source))
    return re.sub(r"\d[\w.]*|\w+", lambda word: words.get(word[0], word[0]), _ABBREVIATION.sub("", source))


@functools.cache
def translate(source):
    source = _expanded(source)
    signature, instance = _SIGNATURE.search(source), _INSTANTIATION.search(source)
    return Translation(
        without_threadgroup_variables(_INSTANTIATION.sub("", source)),
        (instance or signature)[1],
        tuple(Parameter(*_PARAMETER.match(each).groups()) for each in signature[2].split(",")),
    )
