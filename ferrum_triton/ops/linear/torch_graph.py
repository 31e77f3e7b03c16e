"""An output layer as one autograd node, and as ops in torch's graphs.

`ferrum_triton::linear` is a whole call, which torch.compile and torch.export capture. It opens into the node,
whose sweeps are each a `ferrum_triton::linear_sweep`. Options go by name, so a new one changes no schema.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...arrays.torch_private import has_storage, in_forward_mode, in_torch_func
from ...core.call import Arrays
from ...integrations.torch import schemas
from ...integrations.torch.launch_op import is_traced
from ...runtime import checks, pipeline
from ..common.affine import AFFINE
from ..sums import sum as our_sum
from .layer import FACTORS, Layer, check
from .torch_sweep import has_room_for_wide, sweep, wide_dtype, x_gradient_dtype


def differentiate(layer: Layer, dtype: torch.dtype) -> Arrays:
    wanted = [name for name, array in layer.arrays.items() if array.requires_grad and torch.is_grad_enabled()]
    if not wanted:
        return _summed(layer, _sweep(layer, dtype, (), ())[0])
    results: Arrays = _Node.apply(layer, dtype, wanted, *layer.arrays.values())  # type: ignore[no-untyped-call]
    return results


def by_definition(layer: Layer, dtype: torch.dtype) -> Arrays:
    """With all the logits at once. Every transform can follow this."""
    x, weight, bias = (layer.arrays[name].to(dtype) if name in layer.arrays else None for name in FACTORS)
    return _summed(layer, layer.of_logits(torch.nn.functional.linear(x, weight, bias)))  # type: ignore[arg-type]


def _summed(layer: Layer, results: Sequence[Tensor]) -> Arrays:
    return (our_sum(results[0]),) if layer.summed else tuple(results)


class _Node(torch.autograd.Function):
    """The forward makes the gradients too, from the same logits, where the backward need only scale them."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, dtype: torch.dtype, wanted: list[str], *arrays: Tensor) -> Arrays:
        shapes, x = layer.result_shapes, layer.arrays["x"]
        one_per_row = len(shapes) == 1 and (len(shapes[0]) < x.ndim or _is_one(shapes[0][-1]))
        early = layer.summed or (one_per_row and wanted == ["x"])
        results, gradients = _for_ones(layer, dtype, wanted) if early else _sweep(layer, dtype, (), ())
        ctx.names, ctx.layer, ctx.dtype = list(layer.arrays), layer._replace(arrays={}), dtype
        ctx.early, ctx.is_spent = list(gradients), False
        ctx.save_for_backward(*arrays, *gradients.values())
        ctx.set_materialize_grads(False)
        return tuple(result.detach() for result in _summed(layer, results))

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: Tensor | None) -> Arrays:
        saved = ctx.saved_tensors
        layer = ctx.layer.with_arrays(dict(zip(ctx.names, saved, strict=False)))
        wanted = [name for name, needed in zip(ctx.names, ctx.needs_input_grad[3:], strict=True) if needed]
        given = [grad for grad in grads if grad is not None]
        if not given:
            gradients = {}
        elif (
            torch.is_grad_enabled()
            or in_forward_mode()
            or in_torch_func()
            or not all(map(has_storage, given))
        ):
            gradients = _composite(layer, ctx.dtype, grads, wanted)
        elif ctx.early:
            gradients = dict(zip(ctx.early, saved[len(ctx.names) :], strict=True))
            if ctx.is_spent:  # by an earlier backward
                gradients = _for_ones(layer, ctx.dtype, wanted)[1]
            in_place = not is_traced([*saved, *given])
            ctx.is_spent |= in_place
            gradients = _scaled(layer, {name: gradients[name] for name in wanted}, given[0], in_place)
        else:
            gradients = _sweep(layer, ctx.dtype, grads[:1] if grads[-1] is None else grads, wanted)[1]
        return None, None, None, *map(gradients.get, ctx.names)


def _for_ones(
    layer: Layer, dtype: torch.dtype, wanted: Collection[str]
) -> tuple[list[Tensor], dict[str, Tensor]]:
    x = layer.arrays["x"]
    return _sweep(layer, dtype, [x.new_ones((), dtype=wide_dtype(dtype))], wanted, has_room_for_wide(x))


def _is_one(size: int) -> bool:
    return type(size) is int and size == 1


def _scaled(layer: Layer, gradients: Mapping[str, Tensor], grad: Tensor, in_place: bool) -> dict[str, Tensor]:
    scaled = {}
    for name, gradient in gradients.items():
        dtype = layer.arrays[name].dtype
        # A 0-d factor would first be rounded to the gradient's type.
        factor = grad.reshape((1,) * gradient.ndim if layer.summed else (*layer.rows, 1))
        if not in_place:
            scaled[name] = (gradient * factor).to(dtype)
        elif gradient.dtype is dtype:  # through `data`, or autograd would refuse a second backward
            scaled[name] = gradient.data.mul_(factor)
        else:
            scaled[name] = _rounded_product(gradient, factor, dtype)
        if not layer.summed:  # a row that the caller has dropped may be NaN
            scaled[name].masked_fill_(factor == 0, 0)
    return scaled


def _rounded_product(gradient: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    """In one pass of whole vectors. torch's kernel takes single elements where it changes the type."""
    rows = gradient if gradient.ndim else gradient[None]
    weight = factor.to(rows.dtype).expand(*rows.shape[:-1], 1).contiguous()
    product: Tensor = pipeline.launch(AFFINE, (rows.ndim - 1,), True, dtype, x=rows, weight=weight)[0]
    return product.view(gradient.shape)


def _composite(
    layer: Layer, dtype: torch.dtype, grads: Sequence[Tensor | None], wanted: Sequence[str]
) -> dict[str, Tensor]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, since the gradient by a weight itself would take in its share through an x that it made.
        inputs = {name: layer.arrays[name].view_as(layer.arrays[name]) for name in wanted}
        results = by_definition(layer.with_arrays(inputs), dtype)
    outputs, given = zip(
        *(pair for pair in zip(results, grads, strict=True) if pair[1] is not None), strict=True
    )
    found = torch.autograd.grad(outputs, list(inputs.values()), given, create_graph=create_graph)
    return dict(zip(wanted, found, strict=True))


def _sweep(
    layer: Layer,
    dtype: torch.dtype,
    upstream: Sequence[Tensor | None],
    wanted: Collection[str],
    wide_x: bool = False,
) -> tuple[list[Tensor], dict[str, Tensor]]:
    if "group" in layer.constants or not is_traced([*layer.arrays.values(), *upstream]):
        return sweep(layer, dtype, upstream, wanted, wide_x)
    outputs = _SWEEP(*spelled(layer), dtype, list(upstream), " ".join(wanted), wide_x)
    count = len(outputs) - len(wanted)
    return outputs[:count], dict(zip(wanted, outputs[count:], strict=True))


# The ops

_LAYER = (
    "Tensor[] arrays, float[] floats, int[] integers, str names, str function, bool summed, ScalarType dtype"
)


def spelled(layer: Layer) -> tuple[Any, ...]:
    """The arguments of `_LAYER` before the dtype."""
    integers = {name: int(value) for name, value in layer.constants.items() if isinstance(value, int)}
    floats = {
        name: checks.number(name, value) for name, value in layer.constants.items() if name not in integers
    }
    values = (list(each.values()) for each in (layer.arrays, floats, integers))
    return *values, " ".join([*layer.arrays, *floats, *integers]), layer.function, layer.summed


def _read(
    arrays: list[Tensor], floats: list[float], integers: list[int], names: str, function: str, summed: bool
) -> Layer:
    constants = dict(zip(names.split()[len(arrays) :], [*floats, *integers], strict=True))
    return Layer(function, dict(zip(names.split(), arrays, strict=False)), constants, summed)


def _run_sweep(*arguments: Any) -> list[Tensor]:
    layer, (dtype, upstream, wanted, wide_x) = _read(*arguments[:6]), arguments[6:]
    check(layer, mixed_types=True)  # sizes that depend on data are known only now
    results, gradients = sweep(layer, dtype, upstream, wanted.split(), wide_x)
    return [*(result.contiguous() for result in results), *(gradients[name] for name in wanted.split())]


def _describe_sweep(*arguments: Any) -> list[Tensor]:
    layer, (dtype, upstream, wanted, wide_x) = _read(*arguments[:6]), arguments[6:]
    x, wide = layer.arrays["x"], wide_dtype(dtype)
    dtypes = {"x": x_gradient_dtype(x, wide_x)}
    return [
        *(x.new_empty(shape, dtype=wide) for shape in layer.result_shapes[: len(upstream) or None]),
        *(x.new_empty(layer.arrays[name].shape, dtype=dtypes.get(name, wide)) for name in wanted.split()),
    ]


def _run_linear(*arguments: Any) -> list[Tensor]:
    return list(differentiate(_read(*arguments[:6]), *arguments[6:]))


_SWEEP = schemas.define_opaque(
    "linear_sweep",
    f"({_LAYER}, Tensor?[] upstream, str wanted, bool wide_x) -> Tensor[]",
    _run_sweep,
    _describe_sweep,
)
schemas.LIBRARY.define(  # type: ignore[no-untyped-call]
    f"linear({_LAYER}) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,)
)
schemas.LIBRARY.impl("linear", _run_linear, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
LINEAR = torch.ops.ferrum_triton.linear.default
