"""The one or two kernels of a call, from its arrays to its results."""

import math
from collections.abc import Mapping

import mlx.core as mx

from .kernel import INTEGERS, NUMBERS, Kernel
from .launch import Launch, Tiling
from .ops import MetalOp

# MLX puts a smaller input in the `constant` address space, and a 0-d one comes with no shape at all.
_SMALLEST_DEVICE_ARRAY = 8

# Beyond this, or its inverse, float32 could not hold the cap, or a logit divided by it.
_WIDEST_CAP = 1e30

_MAX_RANK = 62  # the kernels take sets of axes as the bits of an int64

# The extras that have x's shape. The others are small, and the kernels index them as row-major.
_FULL_SIZE = ("grad", "logits")

# By variant, and whether the op is rowwise.
_BODIES = {
    ("stream", False): ("reduce",),
    ("split", False): ("partial", "merge"),
    ("stream", True): ("softmax_stream",),
    ("split", True): ("partial", "softmax_split"),
    ("resident", True): ("softmax_resident",),
}


class Pipeline:
    """An op over `axes` of arrays of one shape, which is not empty. Making one compiles nothing."""

    def __init__(
        self, op: MetalOp, shape: tuple[int, ...], axes: tuple[int, ...], variant: str, tiling: Tiling
    ) -> None:
        self._shape = shape
        self._dropped = [a for a, size in enumerate(shape) if size == 1] if len(shape) > _MAX_RANK else []
        seen = [axis for axis in range(len(shape)) if axis not in self._dropped]

        # A small input gets a leading broadcast axis, which no kernel walks. Every array is then in
        # `device` memory, and small inputs need no kernels of their own.
        padding = (1,) if math.prod(shape) < _SMALLEST_DEVICE_ARRAY else ()
        launch = Launch(
            padding + tuple(shape[axis] for axis in seen),
            tuple(len(padding) + index for index, axis in enumerate(seen) if axis in axes),
            tiling,
        )
        self.launches = [launch.merging() if body == "merge" else launch for body in _bodies(op, variant)]
        self.kernels = [
            Kernel(body, each.tiling.walk, op)
            for body, each in zip(_bodies(op, variant), self.launches, strict=True)
        ]
        self.partial_words = launch.kept_count * launch.parts * op.state_words if variant == "split" else 0

    def __call__(
        self,
        x: mx.array,
        result_shape: tuple[int, ...],
        *,
        mask: mx.array | None = None,
        scale: mx.array | float = 1.0,
        softcap: float | None = None,
        correction: float = 0.0,
        extras: Mapping[str, mx.array] | None = None,
        ignore_index: int = 0,
    ) -> list[mx.array]:
        """The results, lazily. `mask` and an array `scale` broadcast to x.

        `extras` has a primitive's further arrays, under their names in `ferrum_triton.core.call.Extras`.
        """
        corrected = self.kernels[0].op.monoid.startswith("Moments")
        divisor = self.launches[0].reduced_count - (correction if corrected else 0)
        values = {
            "scale": 1.0 if isinstance(scale, mx.array) else scale,
            "softcap": 0.0 if softcap is None else min(max(softcap, 1 / _WIDEST_CAP), _WIDEST_CAP),
            "divisor": divisor if divisor > 0 else math.nan,
        }
        numbers = {"numbers": mx.array([values[name] for name in NUMBERS], mx.float32)}
        arrays = {"x": x, "mask": mask, "scales": scale}
        inputs = {name: self._view(array) for name, array in arrays.items() if isinstance(array, mx.array)}
        for name, array in (extras or {}).items():
            # MLX copies only an array that is not row-major already.
            inputs[name] = self._view(array) if name in _FULL_SIZE else _on_device(mx.contiguous(array))
        if "tokens" in inputs:
            integers = {"token_count": inputs["tokens"].shape[-1], "ignore_index": ignore_index}
            inputs["integers"] = mx.array([integers[name] for name in INTEGERS], mx.int64)
        inputs |= numbers

        if self.partial_words:
            folded = {name: array for name, array in inputs.items() if name != "logits"}
            (partials,) = self.kernels[0](self.launches[0], folded, (self.partial_words,))
            inputs = {**(numbers if self.launches[1].merges else inputs), "partials": _on_device(partials)}
        return self.kernels[-1](self.launches[-1], inputs, result_shape)

    def _view(self, array: mx.array) -> mx.array:
        """An operand with the shape that the kernels expect. Nothing here copies."""
        if array.shape != self._shape:
            array = mx.broadcast_to(array, self._shape)
        return _on_device(mx.squeeze(array, self._dropped) if self._dropped else array)


def _bodies(op: MetalOp, variant: str) -> tuple[str, ...]:
    return (op.own_body,) if op.own_body else _BODIES[variant, op.rowwise]


def _on_device(array: mx.array) -> mx.array:
    if array.size >= _SMALLEST_DEVICE_ARRAY:
        return array
    return mx.broadcast_to(array, (_SMALLEST_DEVICE_ARRAY, *array.shape))
