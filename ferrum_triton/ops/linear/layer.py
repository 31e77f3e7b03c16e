"""A call of an output layer, on any framework: its arguments, their checks, and its blocks of rows."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...arrays.adapters import framework_of
from ...arrays.interface import type_name
from ...core.call import Array, Arrays, Shape
from ...layout.alignment import align_up
from ...layout.strides import cdiv
from ...runtime.checks import broadcasts
from ..cross_entropy import cross_entropy
from ..token_logprobs import token_logprobs

Block = tuple[slice, ...]  # of the leading axes

FACTORS = ("x", "linear_weight", "linear_bias")

_FUNCTIONS: dict[str, Callable[..., Any]] = {"cross_entropy": cross_entropy, "token_logprobs": token_logprobs}
_PRODUCT_TILE = 128  # rows


class Layer(NamedTuple):
    """The function's options are only passed on. One that is an array broadcasts to the logits.

    Attributes:
        function: the name of the function of logits.
        arrays: the `FACTORS`, "tokens" and those options, less any that is None.
        constants: the other options.
        summed: the result is the sum of the rows' results.
    """

    function: str
    arrays: Mapping[str, Array]
    constants: Mapping[str, Any]
    summed: bool = False

    @property
    def rows(self) -> Shape:
        return tuple(self.arrays["x"].shape[:-1])

    @property
    def classes(self) -> int:
        count: int = self.arrays["linear_weight"].shape[0]
        return count

    @property
    def options(self) -> dict[str, Array]:
        return {name: array for name, array in self.arrays.items() if name not in (*FACTORS, "tokens")}

    @property
    def result_shapes(self) -> tuple[Shape, ...]:
        """Before any sum."""
        return (tuple(self.arrays["tokens"].shape), self.rows)[
            : 2 if self.constants.get("with_entropy") else 1
        ]

    def with_arrays(self, arrays: Mapping[str, Array]) -> "Layer":
        return Layer(self.function, {**self.arrays, **arrays}, self.constants, self.summed)

    def of_block(self, block: Block) -> "Layer":
        """The same call on some of the rows. Every array is a view."""
        options = {name: part_of(array, block, len(self.rows)) for name, array in self.options.items()}
        return self.with_arrays({**options, **{name: self.arrays[name][block] for name in ("x", "tokens")}})

    def logits(self) -> Array:
        product = self.arrays["x"] @ self.arrays["linear_weight"].T
        return product + self.arrays["linear_bias"] if "linear_bias" in self.arrays else product

    def of_logits(self, logits: Array) -> Arrays:
        """The results of each row."""
        unreduced = {"reduction": "none"} if self.function == "cross_entropy" else {}
        function, tokens = _FUNCTIONS[self.function], self.arrays["tokens"]
        results = function(logits, tokens, **self.options, **self.constants, **unreduced)
        return results if isinstance(results, tuple) else (results,)


def part_of(array: Array, block: Block, row_axes: int) -> Array:
    """Of an array that broadcasts to the logits."""
    own = zip(block[row_axes + 1 - array.ndim :], array.shape, strict=False)
    index = tuple(slice(None) if size == 1 else rows for rows, size in own)
    return array[index] if index else array


def blocks(rows: Shape, limit: int) -> list[Block]:
    """The fewest of about one size, with up to `limit` rows each. Flattening the rows could copy an array."""
    limit = max(limit, 1)
    if math.prod(rows) <= limit:
        return [(...,)] if not rows else [(slice(None),)]  # type: ignore[list-item]
    axis = next(axis for axis in range(len(rows)) if math.prod(rows[axis + 1 :]) <= limit)
    most = limit // math.prod(rows[axis + 1 :])
    step = cdiv(rows[axis], cdiv(rows[axis], most))
    if axis == len(rows) - 1:
        step = min(align_up(step, _PRODUCT_TILE), most)
    steps = zip(rows, [1] * axis + [step], strict=False)
    return list(itertools.product(*([slice(at, at + by) for at in range(0, size, by)] for size, by in steps)))


def check(layer: Layer, mixed_types: bool = False) -> None:
    """What the function of logits cannot see in a block. It checks the rest."""
    arrays, framework = layer.arrays, framework_of(layer.arrays["x"])
    labels = {name: name for name in arrays} | (
        {"tokens": "targets"} if layer.function == "cross_entropy" else {}
    )
    for name, array in arrays.items():
        if framework_of(array, labels[name]) is not framework:
            raise TypeError(
                f"{labels[name]} must be a {framework.name} array, as x is; got {type_name(array)}"
            )
    described = {name: framework.describe(array, labels[name]) for name, array in arrays.items()}
    x, weight, bias = map(described.get, FACTORS)
    assert x is not None
    assert weight is not None
    for name, array in described.items():
        if array.device != x.device:
            raise ValueError(f"{labels[name]} must be on x's device, {x.device}; got {array.device}")
        if name in FACTORS and not array.dtype.is_float:
            raise TypeError(f"{name} must be floating-point; got {array.dtype}")
        if name in FACTORS and array.dtype is not x.dtype and not mixed_types:
            raise TypeError(f"{name} must have x's dtype, {x.dtype}, outside autocast; got {array.dtype}")
    if not x.shape:
        raise ValueError("x must have a last axis of features; got a 0-d array")
    if weight.shape[1:] != x.shape[-1:]:
        raise ValueError(
            f"linear_weight must have shape (classes, {x.shape[-1]}) for x of shape {x.shape}; "
            f"got shape {weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"linear_bias must have a value per class, {weight.shape[:1]}; got shape {bias.shape}"
        )

    rows, tokens, several = layer.rows, described["tokens"], layer.function == "token_logprobs"
    if tokens.dtype.kind not in ("int", "uint"):
        raise TypeError(f"{labels['tokens']} must be class indices, of an integer type; got {tokens.dtype}")
    if tokens.shape != rows and not (several and tokens.shape[:-1] == rows):
        raise ValueError(
            f"{labels['tokens']} must have x's shape without its last axis, {rows}"
            f"{', or that plus (k,)' * several}; got shape {tokens.shape}"
        )
    for name in layer.options:
        shape, whole = described[name].shape, (*rows, layer.classes if name == "mask" else 1)
        if name == "weight" and shape != weight.shape[:1]:
            raise ValueError(
                f"weight must have a value for each class, {weight.shape[:1]}; got shape {shape}"
            )
        if name != "weight" and not broadcasts(shape, whole):
            what = "the logits' shape" if name == "mask" else "a value for each row of the logits"
            raise ValueError(f"{name} must broadcast to {what}, {whole}; got shape {shape}")
