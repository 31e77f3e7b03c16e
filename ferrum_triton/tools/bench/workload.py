"""A workload: one call, described without its data. `docs/cli.md` has the file format."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ...core.call import ArrayInfo
from ...core.dtypes import DTYPES, FLOAT64, INT64, UINT64, DType
from ...core.jsonfile import InputError, check_schema, read_json, write_json
from ...layout.overlap import overlaps_itself
from ...layout.strides import dense_strides, offset_range
from ...ops.topk import MOST_K
from ...runtime.arguments import Arguments
from ...runtime.op import Op
from ..functions import Function, function_names
from . import spelling
from .custom import EXAMPLES

SCHEMA = 1

_MOST_AXES = 32  # NumPy 1 takes no more
_MOST_ELEMENTS = 2**59  # so that their bytes have 64-bit addresses

# The fields that only some functions take, each with the keyword that it stands for.
_KEYWORDS = {
    "out_dtype": "dtype",
    "in_place": "out",
    "soft_targets": "targets",
    "trained": "q",
    **{
        name: name
        for name in (
            "ord",
            "mask",
            "scale",
            "softcap",
            "temperature",
            "weight",
            "beta",
            "tokens",
            "with_entropy",
            "label_smoothing",
            "reduction",
            "k",
            "largest",
        )
    },
}
_PLAIN_KEYWORDS = ("ord", "softcap", "with_entropy", "label_smoothing", "reduction", "largest", "beta")

# What x holds: normal noise, rising runs of a slice's length, zeros, or that noise cut to whole numbers.
VALUES = ("normal", "sorted", "constant", "tied")


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str = ""
    group: str = ""
    op: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # in elements; None is row-major
    offset: int = 0  # elements past an aligned address
    axis: tuple[int, ...] | None = (-1,)
    dtype: str = "float32"
    out_dtype: str | None = None
    ord: float = 2
    mask: tuple[int, ...] | None = None  # its shape
    scale: float | str | None = None  # a number, or "rows" for an array with a value per slice
    softcap: float | None = None
    temperature: float | str | None = None  # as `scale`
    in_place: bool = False
    tokens: int = 1  # for each row
    with_entropy: bool = False
    label_smoothing: float = 0
    reduction: str = "mean"  # of a loss over its rows
    weight: bool = False  # for each class
    soft_targets: bool = False
    beta: float = 0.5
    trained: str = "q"  # the argument of a divergence that x is
    k: int = 1
    largest: bool = True
    values: str = "normal"
    backward: bool = False  # measured with its backward too
    count: int = 1
    origin: str = ""  # "from" in the file
    custom: Any = None  # a user's, which stands in for `op`; no file can hold one

    @property
    def label(self) -> str:
        if self.name:
            return self.name
        axis = "all" if self.axis is None else "axis" + ",".join(map(str, self.axis))
        layout = ["strided"] if self.strides else []
        layout += ["weighted"] * self.weight + ["soft"] * self.soft_targets + ["by_p"] * (self.trained == "p")
        layout += [f"k{self.k}"] * (self.k > 1) + [self.values] * (self.values != "normal")
        return "_".join([self.op, "x".join(map(str, self.shape)), axis, self.dtype, *layout])

    @property
    def function(self) -> Function:
        return _function_named(self.op) if self.custom is None else Function(self.custom, (self.custom._op,))

    @property
    def keywords(self) -> dict[str, Any]:
        """Those of the call, but for its axis, its dtype and its arrays."""
        given = {name: getattr(self, name) for name in _PLAIN_KEYWORDS}
        given = {name: value for name, value in given.items() if value != getattr(Workload, name)}
        return {**given, "k": self.k} if self.function.ranks else given

    @property
    def operation(self) -> Op:
        return self.function.op_for(self.keywords)

    @property
    def has_pair(self) -> bool:
        """Whether it takes another array of x's shape."""
        return self.soft_targets or self.function.compares

    @property
    def has_tokens(self) -> bool:
        return self.function.tokens and not self.soft_targets

    @property
    def elementwise(self) -> bool:
        return self.function.primitive.elementwise

    @property
    def axes(self) -> tuple[int, ...]:
        rank = len(self.shape)
        return tuple(range(rank)) if self.axis is None else tuple(sorted(axis % rank for axis in self.axis))

    @property
    def axis_argument(self) -> int | tuple[int, ...] | None:
        return None if self.axis is None else self.axes[0] if len(self.axes) == 1 else self.axes

    @property
    def element(self) -> DType:
        return DTYPES[self.dtype]

    @property
    def result_dtype(self) -> DType:
        return (
            DTYPES[self.out_dtype] if self.out_dtype else self.function.primitive.default_result(self.element)
        )

    @property
    def result_dtypes(self) -> list[DType]:
        return (
            [self.result_dtype, INT64]
            if self.function.ranks
            else [self.result_dtype] * len(self.result_shapes)
        )

    @property
    def x_strides(self) -> tuple[int, ...]:
        return self.strides or dense_strides(self.shape)

    @property
    def span(self) -> int:
        """The elements of storage behind x."""
        return self.offset + offset_range(self.shape, self.x_strides)[1] + 1

    @property
    def reduced_count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.shape) if axis not in self.axes)

    @property
    def per_slice_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    @property
    def token_shape(self) -> tuple[int, ...]:
        return (*self.kept_shape, self.tokens) if self.tokens > 1 else self.kept_shape

    @property
    def _arguments(self) -> Arguments:
        """As far as an op needs them to say what it gives."""
        tokens = ArrayInfo("", "", INT64, self.token_shape, ())
        operands = {"mask": self.mask, "scale": self.scale, "softcap": self.softcap, "tokens": tokens}
        shape, axes = self.shape, self.axes
        if self.function.tokens:  # whose ops have the classes last
            shape, axes = (*self.kept_shape, self.reduced_count), (len(shape) - 1,)
        return Arguments(operands, axes, False, None, shape, self.element, self.result_dtype)

    @property
    def result_shapes(self) -> list[tuple[int, ...]]:
        return list(self.operation.result_shapes(self._arguments))

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.result_shapes[0]

    @property
    def share_of_slice(self) -> float | None:
        """Where the result is a loss's mean or sum over all slices: the weight of each."""
        reduction = self.reduction if self.takes("reduction") else "none"
        return {"mean": 1 / math.prod(self.kept_shape), "sum": 1.0}.get(reduction)

    @property
    def divides_by_weight(self) -> bool:
        """Whether that share is instead the inverse of the targets' total weight."""
        return self.weight and self.has_tokens and self.reduction == "mean"

    @property
    def gradient_is_view(self) -> bool:
        """A broadcast of the upstream gradient."""
        return bool(self.operation.fused(self._arguments)) and not self.has_gradient_kernel

    @property
    def has_gradient_kernel(self) -> bool:
        op, args = self.operation, self._arguments
        return bool(op.fused(args)) and (op.reads_results or op.reads_x(args.operands))

    @property
    def fused(self) -> bool:
        changed = self.mask or self.scale is not None or self.softcap or self.temperature is not None
        return bool(changed or self.in_place or self.weight or self.has_pair)

    def takes(self, field: str) -> bool:
        return _takes(self.function, field)

    def to_json(self) -> dict[str, Any]:
        entry = {
            _key(field.name): getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) != field.default or field.name in ("axis", "dtype")
        }
        if self.axis is not None and len(self.axis) == 1:
            entry["axis"] = self.axis[0]
        if self.ord == math.inf:
            entry["ord"] = "inf"
        return {"name": self.label, **entry}


def _function_named(name: str) -> Function:
    return EXAMPLES.get(name) or Function.named(name)


def _takes(function: Function, field: str) -> bool:
    if field == "backward":
        return function.differentiable
    for_peers = field == "out_dtype" and function.primitive.result_rule == "wide"  # ours has no choice
    return for_peers or _KEYWORDS[field] in function.keywords


def _key(field: str) -> str:
    return "from" if field == "origin" else field


def _per_slice(name: str, value: object) -> float | str:
    return "rows" if value == "rows" else spelling.number(f'{name}, unless it is "rows",', value)


_PARSERS: dict[str, Any] = {
    "name": str,
    "group": str,
    "origin": str,
    "op": lambda value: spelling.choice(
        "op", str(value).strip().replace("-", "_"), (*function_names(), *EXAMPLES)
    ),
    "shape": spelling.shape,
    "strides": lambda value: spelling.integers("strides", value, "8192,2", least=0),
    "offset": lambda value: spelling.integer("offset", value, least=0),
    "axis": spelling.axes,
    "dtype": spelling.dtype,
    "out_dtype": spelling.dtype,
    "ord": lambda value: float(spelling.choice("ord", str(value).removesuffix(".0"), ("1", "2", "inf"))),
    "mask": lambda value: spelling.shape(value, "mask"),
    "scale": lambda value: _per_slice("scale", value),
    "temperature": lambda value: _per_slice("temperature", value),
    "weight": lambda value: spelling.flag("weight", value),
    "soft_targets": lambda value: spelling.flag("soft_targets", value),
    "beta": lambda value: spelling.number("beta", value),
    "trained": lambda value: spelling.choice("trained", value, ("p", "q")),
    "softcap": lambda value: spelling.number("softcap", value),
    "in_place": lambda value: spelling.flag("in_place", value),
    "tokens": lambda value: spelling.integer("tokens", value, least=1),
    "with_entropy": lambda value: spelling.flag("with_entropy", value),
    "label_smoothing": lambda value: spelling.number("label_smoothing", value),
    "reduction": lambda value: spelling.choice("reduction", value, ("mean", "sum", "none")),
    "k": lambda value: spelling.integer("k", value, least=1),
    "largest": lambda value: spelling.flag("largest", value),
    "values": lambda value: spelling.choice("values", value, VALUES),
    "backward": lambda value: spelling.flag("backward", value),
    "count": lambda value: spelling.integer("count", value, least=1),
}
_FIELDS = {_key(field): field for field in _PARSERS}


def parse_workload(entry: object) -> Workload:
    if not isinstance(entry, Mapping):
        raise InputError(f'a workload must be an object with "op" and "shape"; got {entry!r:.60}')
    values = {}
    for key, value in entry.items():
        field = _FIELDS[spelling.choice("field", key, _FIELDS)]
        if value is not None or field == "axis":
            values[field] = _PARSERS[field](value)
    for field in ("op", "shape"):
        if field not in values:
            raise InputError(f'"{field}" is missing')
    values.setdefault("axis", _function_named(values["op"]).default_axis)
    workload = Workload(**values)
    _check_layout(workload)
    _check_arguments(workload)
    return workload


def _check_layout(workload: Workload) -> None:
    shape, rank = workload.shape, len(workload.shape)
    if not shape or workload.axis == ():
        raise InputError("shape and axis need at least one number each")
    for field in ("shape", "strides", "axis", "mask"):
        if (length := len(getattr(workload, field) or ())) > _MOST_AXES:
            raise InputError(f"{field} has {length} numbers, and an array has at most {_MOST_AXES} axes")
    for axis in workload.axis or ():
        if not -rank <= axis < rank:
            raise InputError(f"axis {axis} is out of range for shape {shape}; use {-rank} to {rank - 1}")
    if len(set(workload.axes)) < len(workload.axes):
        raise InputError(f"axis {workload.axis} names an axis twice")
    if workload.strides is not None and len(workload.strides) != rank:
        raise InputError(f"strides {workload.strides} must have one number for each axis of shape {shape}")
    sizes = workload.span, math.prod(shape), math.prod(workload.token_shape), *workload.x_strides
    if max(sizes) >= _MOST_ELEMENTS:
        raise InputError(f"shape {shape}, as it is laid out, is beyond what 64-bit addresses reach")
    mask = workload.mask or ()
    if len(mask) > rank or any(a not in (1, b) for a, b in zip(mask[::-1], shape[::-1], strict=False)):
        raise InputError(f"mask {mask} must be a shape that broadcasts to {shape}")


def _check_arguments(workload: Workload) -> None:
    op, element, result = workload.op, workload.element, workload.result_dtype
    function, rule = workload.function, workload.function.primitive.result_rule
    for field in (*_KEYWORDS, "backward"):
        if getattr(workload, field) != getattr(Workload, field) and not workload.takes(field):
            takers = [name for name in function_names() if _takes(Function.named(name), field)]
            raise InputError(f"{op} takes no {field}; these do: {', '.join(takers)}")
    if (function.ranks or function.tokens) and (workload.axis is None or len(workload.axis) > 1):
        raise InputError(f"{op} takes one axis; got {workload.axis or 'all'}")
    if workload.k > min(MOST_K, workload.reduced_count):
        raise InputError(
            f"k must be at most {MOST_K} and the axis's length, {workload.reduced_count}; got {workload.k}"
        )
    if function.one_axis and workload.axis and len(workload.axis) > 1:
        raise InputError(f"{op} takes one axis, or all; got {workload.axis}")
    if function.last_axis and workload.axes != (len(workload.shape) - 1,):
        raise InputError(f"{op} takes its classes on the last axis; got axis {workload.axis}")
    if not element.is_float and (workload.backward or not function.integers):
        what = "backward" if workload.backward else op
        raise InputError(f"{what} needs float16, bfloat16, float32 or float64; got {element}")
    takes_integers = rule == "total" and not element.is_float and result.kind != "bool"
    if workload.out_dtype and not result.is_float and not takes_integers:
        raise InputError(f"out_dtype for {op} of {element} must be a float type; got {result}")
    if rule == "wide" and result is FLOAT64 and element is not FLOAT64:
        raise InputError(f"{op} of {element} gives float32; for a float64 result, make the dtype float64")
    if function.primitive.definition and element is UINT64:
        raise InputError(f"{op} computes on int64, which cannot hold uint64")
    if workload.softcap is not None and workload.softcap <= 0:
        raise InputError(f"softcap must be above zero; got {workload.softcap}")
    if isinstance(workload.temperature, float) and workload.temperature <= 0:
        raise InputError(f"temperature must be above zero; got {workload.temperature}")
    if not 0 < workload.beta < 1:
        raise InputError(f"beta must be strictly between 0 and 1; got {workload.beta}")
    if not 0 <= workload.label_smoothing <= 1:
        raise InputError(f"label_smoothing must be between 0 and 1; got {workload.label_smoothing}")
    if workload.in_place and (workload.backward or result is not element):
        raise InputError("in_place goes with no backward and no other out_dtype")
    if workload.in_place and overlaps_itself(workload.shape, workload.x_strides):
        raise InputError(f"in_place needs elements that share no memory; got strides {workload.x_strides}")


def load_workloads(path: Path) -> list[Workload]:
    """Reads a list of workloads, a single one, or `{"schema": 1, "workloads": [...]}`."""
    document = read_json(path)
    place = str(path)
    try:
        if isinstance(document, dict) and "op" in document:
            document = [document]
        elif isinstance(document, dict) and "workloads" in document:
            check_schema({"schema": SCHEMA, **document}, SCHEMA)
            document = document["workloads"]
        if not isinstance(document, list):
            raise InputError('not a workload file, which is a list of objects with "op" and "shape"')
        if not document:
            raise InputError("holds no workloads")
        workloads = []
        for number, entry in enumerate(document, 1):
            name = f" ({entry['name']!r:.60})" if isinstance(entry, dict) and "name" in entry else ""
            place = f"{path}: workload {number}{name}"
            workloads.append(parse_workload(entry))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return with_unique_names(workloads)


def with_unique_names(workloads: Iterable[Workload]) -> list[Workload]:
    """Results are keyed by name, so repeats get a number."""
    named: dict[str, Workload] = {}
    repeats: dict[str, int] = {}
    for workload in workloads:
        name = workload.label
        while name in named:
            repeats[workload.label] = repeats.get(workload.label, 1) + 1
            name = f"{workload.label}_{repeats[workload.label]}"
        named[name] = replace(workload, name=name)
    return list(named.values())


def save_workloads(path: Path, workloads: Iterable[Workload]) -> None:
    write_json(path, [workload.to_json() for workload in with_unique_names(workloads)])
