"""An output layer on MLX.

MLX does not tell a forward whether a gradient will follow, so the gradient's rule makes the logits again. The
graph is lazy, and would hold many blocks at once, so each is made to depend on what the last one gave.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import mlx.core as mx

from ...core.call import Array, Arrays
from ..sums import sum as our_sum
from .layer import FACTORS, Block, Layer, blocks

BLOCK_BYTES = 256 * 2**20
_BYTES_PER_LOGIT = 8  # with its gradient, in float32


def apply(layer: Layer) -> Arrays:
    names, blank = list(layer.arrays), layer._replace(arrays={})
    floats = [name for name in names if mx.issubdtype(layer.arrays[name].dtype, mx.floating)]
    wanted: set[str] = set()

    def of(arrays: Sequence[Array]) -> Layer:
        return blank.with_arrays(dict(zip(names, arrays, strict=True)))

    def vjp(arrays: list[Array], cotangents: list[Array], _: object) -> list[Array]:
        gradients = _gradients(of(arrays), cotangents, floats, wanted or floats)
        return [gradients.get(name, mx.zeros_like(array)) for name, array in zip(names, arrays, strict=True)]

    def jvp(arrays: list[Array], tangents: list[Array]) -> list[Array]:
        moving = {name: each for name, each in zip(names, tangents, strict=True) if name in floats}
        moving = {name: each for name, each in moving.items() if each is not None}
        whole = of(arrays)
        primals = [whole.arrays[name] for name in moving]
        return list(mx.jvp(_function_of(whole, list(moving)), primals, list(moving.values()))[1])

    forward: Any = mx.custom_function(lambda arrays: _results(of(arrays)))
    forward.vjp(vjp)
    forward.jvp(jvp)
    first, *others = forward(list(layer.arrays.values()))
    for name in floats:
        first = first + _noting(wanted, name, first.dtype)(layer.arrays[name])
    return (our_sum(first),) if layer.summed else (first, *others)


def _noting(wanted: set[str], name: str, dtype: mx.Dtype) -> Callable[[Array], Array]:
    """A zero whose rule notes that this array's gradient is wanted, which MLX does not tell the layer's own.

    It runs before that one, being later in the graph. The note decides only what the next block waits for.
    """

    def note(array: Array, *_: object) -> Array:
        wanted.add(name)
        return mx.zeros_like(array)

    zero: Any = mx.custom_function(lambda array: mx.zeros((), dtype))
    zero.vjp(note)
    return zero  # type: ignore[no-any-return]


def _function_of(layer: Layer, names: Sequence[str]) -> Callable[..., list[Array]]:
    def results(*arrays: Array) -> list[Array]:
        changed = layer.with_arrays(dict(zip(names, arrays, strict=True)))
        return list(changed.of_logits(changed.logits()))

    return results


def _blocks(layer: Layer) -> list[Block]:
    return blocks(layer.rows, BLOCK_BYTES // (_BYTES_PER_LOGIT * max(layer.classes, 1)))


# The first of some arrays, once all have been computed. `mx.depends` alone lacks the transforms.
_first_of: Any = mx.custom_function(lambda arrays: mx.depends(arrays[0], arrays[1:]))
_first_of.vjp(lambda arrays, cotangent, _: [cotangent, *map(mx.zeros_like, arrays[1:])])
_first_of.jvp(lambda arrays, tangents: mx.zeros_like(arrays[0]) if tangents[0] is None else tangents[0])
_first_of.vmap(lambda arrays, axes: (_first_of(arrays), axes[0]))


def _after(layer: Layer, earlier: list[Array]) -> Layer:
    return layer.with_arrays({"x": _first_of([layer.arrays["x"], *earlier])}) if earlier else layer


def _joined(parts: Sequence[Array], shape: Sequence[int]) -> Array:
    """Blocks are in row-major order."""
    return mx.concatenate([part.reshape(-1) for part in parts]).reshape(shape)


def _results(layer: Layer) -> list[Array]:
    parts: list[list[Array]] = [[]]
    for block in _blocks(layer):
        part = _after(layer.of_block(block), parts[-1])
        parts.append(list(part.of_logits(part.logits())))
    return [_joined(*pair) for pair in zip(zip(*parts[1:], strict=True), layer.result_shapes, strict=True)]


def _gradients(
    layer: Layer, cotangents: list[Array], floats: Sequence[str], wanted: Collection[str]
) -> dict[str, Array]:
    """Of all the float arrays. One that nobody asks for is never computed."""
    weight, options = layer.arrays["linear_weight"], [name for name in floats if name not in FACTORS]
    wide = mx.float64 if weight.dtype == mx.float64 else mx.float32
    totals = {name: mx.zeros(layer.arrays[name].shape, wide) for name in floats if name != "x"}
    of_x: list[Array] = []
    latest: list[Array] = []
    for block in _blocks(layer):
        part = _after(layer.of_block(block), latest)

        def of_logits(logits: Array, *arrays: Array, block: Block = block) -> list[Array]:
            return list(
                layer.with_arrays(dict(zip(options, arrays, strict=True))).of_block(block).of_logits(logits)
            )

        primals = [part.logits(), *(layer.arrays[name] for name in options)]
        gradient, *others = mx.vjp(of_logits, primals, [each[block] for each in cotangents])[1]
        count = math.prod(part.rows)
        flat, x = gradient.reshape(count, layer.classes), part.arrays["x"].reshape(count, weight.shape[1])
        of_x.append(flat @ weight)
        terms = {"linear_bias": our_sum(flat, 0, dtype=wide), **dict(zip(options, others, strict=True))}
        for name, total in totals.items():
            is_weight = name == "linear_weight"
            totals[name] = (
                mx.addmm(total, flat.astype(wide).T, x.astype(wide)) if is_weight else total + terms[name]
            )
        latest = [of_x[-1] if name == "x" else totals[name] for name in wanted]
    rounded = {name: total.astype(layer.arrays[name].dtype) for name, total in totals.items()}
    return {"x": _joined(of_x, layer.arrays["x"].shape), **rounded}
