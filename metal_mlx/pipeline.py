"""The one or two kernels of a call, from its arrays to its results.

All that depends only on shapes is worked out once, so that a call is little more than MLX's own.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import mlx.core as mx

from . import kernel as kernels
from .kernel import Kernel, Source, source_of
from .launch import Launch, Tiling, topk_slots
from .operands import ROLES, integers, numbers
from .ops import MetalOp, metal_type

# MLX puts a smaller input in the `constant` address space, and a 0-d one comes with no shape at all. Such an
# input gets a leading broadcast axis, which no kernel walks, so that it needs no kernels of its own.
_SMALLEST_DEVICE_ARRAY = 8

# By variant, and whether the op is rowwise.
_BODIES = {
    ("stream", False): ("reduce",),
    ("split", False): ("partial", "merge"),
    ("stream", True): ("softmax_stream",),
    ("split", True): ("partial", "softmax_split"),
    ("resident", True): ("softmax_resident",),
}


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: mx.Dtype


class Dispatch(NamedTuple):
    """A kernel with all of its arguments that are the same in every call."""

    source: Source
    constants: list[mx.array]
    shapes: list[tuple[int, ...]]
    dtypes: list[mx.Dtype]
    grid: tuple[int, int, int]
    threadgroup: tuple[int, int, int]

    def run(self, inputs: list[mx.array]) -> list[mx.array]:
        source, constants, shapes, dtypes, grid, threadgroup = self
        return kernels.compiled(source)(
            inputs=inputs + constants,
            output_shapes=shapes,
            output_dtypes=dtypes,
            grid=grid,
            threadgroup=threadgroup,
        )


class Pipeline:
    """An op over `axes` of an x that is not empty. Making one compiles nothing.

    `operands` describes the arrays of every call, in order, under their names in `ROLES`. Those with a value
    for each element or slice broadcast to x.
    """

    def __init__(
        self,
        op: MetalOp,
        operands: Mapping[str, Operand],
        axes: tuple[int, ...],
        result_shapes: Sequence[tuple[int, ...]],
        variant: str,
        tiling: Tiling,
    ) -> None:
        shape = operands["x"].shape
        launch = launch_over(shape, axes, tiling)
        bodies = (op.own_body,) if op.own_body else _BODIES[variant, op.rowwise]
        slots = 0
        if bodies == ("softmax_resident",):
            op, slots = op.in_registers(), launch.slots

        tokens = operands.get("tokens")
        self._token_count = tokens.shape[-1] if tokens else None
        if bodies == ("topk",):
            slots = topk_slots(launch.reduced_count, operands["x"].dtype.size)
            self._token_count = result_shapes[0][axes[0]]
        given = (*operands, "numbers", *([] if self._token_count is None else ["integers"]))
        inputs = {"merge": ("numbers", "partials"), "softmax_split": (*given, "partials")}
        token_type = metal_type(tokens.dtype if tokens else mx.int32)
        self.launches = [launch.merging() if body == "merge" else launch for body in bodies]
        self.kernels = [
            Kernel(
                body,
                each.tiling.walk,
                each.tiling.slices_per_thread,
                op,
                inputs.get(body, given),
                token_type,
                launch.index_type,
                slots,
            )
            for body, each in zip(bodies, self.launches, strict=True)
        ]
        self.partial_words = launch.kept_count * launch.parts * op.state_words if "partial" in bodies else 0

        self._result_shapes = list(result_shapes)
        names = list(operands)
        sorts = op.own_body == "logits_backward" and (self._token_count or 0) > 1
        self._to_sort = (names.index("tokens"), names.index("token_weights")) if sorts else ()
        self._count = 0 if op.counts else launch.reduced_count
        self._corrected = op.corrected
        views = (_view(name, operand.shape, shape) for name, operand in operands.items())
        self._views = [(index, view) for index, view in enumerate(views) if view]
        self._partials_view = broadcaster((self.partial_words,), on_device((self.partial_words,)))

    def run(
        self,
        arrays: list[mx.array],
        scale: float,
        softcap: float | None,
        correction: float,
        ignore_index: int,
    ) -> list[mx.array]:
        """Adds the kernels to the graph, on the current stream. It takes over the list."""
        if self._to_sort:  # so that a thread passes each token once
            order = mx.argsort(arrays[self._to_sort[0]].astype(mx.int64))
            for index in self._to_sort:
                arrays[index] = mx.take_along_axis(arrays[index], order, -1)
        for index, view in self._views:
            arrays[index] = view(arrays[index])
        arrays.append(numbers(scale, softcap, self._count - correction if self._corrected else self._count))
        if self._token_count is not None:
            arrays.append(integers(self._token_count, ignore_index))
        dispatches = self._dispatches
        if self.partial_words:
            (partials,) = dispatches[0].run(arrays)
            partials = self._partials_view(partials) if self._partials_view else partials
            arrays = [arrays[-1], partials] if self.launches[1].merges else [*arrays, partials]
        return dispatches[-1].run(arrays)

    @cached_property
    def _dispatches(self) -> Sequence[Dispatch]:
        dispatches = []
        for kernel, launch in zip(self.kernels, self.launches, strict=True):
            dtypes = list(kernel.outputs.values())
            shapes: list[tuple[int, ...]] = (
                [(self.partial_words,)] if kernel.body == "partial" else self._result_shapes
            )
            threadgroup = (launch.tiling.threads, 1, 1)
            dispatches.append(
                Dispatch(source_of(kernel), launch.arguments(), shapes, dtypes, launch.grid, threadgroup)
            )
        return dispatches


_View = Callable[[mx.array], mx.array]


def _view(name: str, shape: tuple[int, ...], x_shape: tuple[int, ...]) -> _View | None:
    """What makes an operand as the kernels expect it, or None if it is so already."""
    if ROLES[name] != "table":
        return broadcaster(shape, on_device(x_shape))
    # MLX copies only an array that is not row-major already.
    pad = broadcaster(shape, on_device(shape))
    return (lambda array: pad(mx.contiguous(array))) if pad else mx.contiguous


def broadcaster(shape: tuple[int, ...], wanted: tuple[int, ...]) -> _View | None:
    return None if shape == wanted else lambda array: mx.broadcast_to(array, wanted)


def on_device(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if math.prod(shape) >= _SMALLEST_DEVICE_ARRAY else (_SMALLEST_DEVICE_ARRAY, *shape)


def launch_over(shape: tuple[int, ...], axes: tuple[int, ...], tiling: Tiling) -> Launch:
    """For operands that have been broadcast to `on_device(shape)`."""
    padding = len(on_device(shape)) - len(shape)
    return Launch((1,) * padding + shape, tuple(padding + axis for axis in axes), tiling)
