"""Our functions as `torch.autograd.Function`s, for autograd, forward mode and `torch.func`."""

from typing import Any

import torch
from torch.autograd import forward_ad

from ..core.call import Array
from ..runtime import invariance
from . import rules, torch_sealed
from .function import Arrays, Function, Inputs, Tape
from .torch_namespace import TorchOperations

in_torch_func = torch._C._are_functorch_transforms_active


def differentiate(function: Function, inputs: Inputs) -> Arrays:
    """Runs a function so that whatever is tracking its inputs can follow."""
    results: Arrays
    if in_torch_func():
        results = _Transformable.apply(_Opaque(function), *inputs)  # type: ignore[no-untyped-call]
    elif _is_tracked(inputs.x, inputs.scale) and rules.is_differentiable(XP, function, inputs):
        results = _Fused.apply(function, *inputs)  # type: ignore[no-untyped-call]
    else:
        results = _evaluate(function, inputs)
    return results


def differentiate_flat(x: Array, mask: Array, scale: Array, tokens: Array, *options: Any) -> list[Array]:
    """`differentiate`, with the arguments of a node in a graph."""
    count = len(Function._fields)
    function = torch_sealed.function_of(*options[:count])
    invariant = options[count] if options[count:] else None
    return list(invariance.run_in(invariant, differentiate, function, Inputs(x, mask, scale, tokens)))


def _evaluate(function: Function, inputs: Inputs) -> Arrays:
    if torch_sealed.is_needed(inputs.x):
        return torch_sealed.forward(function, inputs, with_state=False)[0]
    return rules.evaluate(XP, function, inputs)


def _is_tracked(x: Array, scale: Array) -> bool:
    if x.requires_grad or getattr(scale, "requires_grad", False):
        return torch.is_grad_enabled() or forward_ad._current_level >= 0
    return forward_ad._current_level >= 0


class TorchNamespace(TorchOperations):
    def call(self, function: Function, inputs: Inputs) -> Arrays:
        return differentiate(function, inputs)


XP = TorchNamespace()


class _Fused(torch.autograd.Function):
    """The usual route. It has no `setup_context`, which costs more host time than a small kernel takes."""

    @staticmethod
    def forward(ctx: Any, function: Function, *arrays: Array) -> Arrays:
        inputs = Inputs(*arrays)
        if torch_sealed.is_needed(inputs.x):
            results, state = torch_sealed.forward(function, inputs, with_state=True)
        else:
            results, state = rules.forward(XP, function, inputs)
        results = _own(results)
        _record(ctx, function, inputs, results, state, forward_ad._current_level >= 0)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> tuple[Array | None, ...]:
        if torch.compiler.is_dynamo_compiling():  # compiled autograd, after a forward that was eager
            return torch.compiler.disable(invariance.run_in)(ctx.invariant, _backward, ctx, *grads)  # type: ignore[no-untyped-call, no-any-return]
        return invariance.run_in(ctx.invariant, _backward, ctx, *grads)

    @staticmethod
    def jvp(ctx: Any, _: None, dx: Array, dmask: Array, dscale: Array | None, dtokens: Array) -> Arrays:
        tangents: Arrays = ()
        if ctx.differentiable:
            # torch switches forward mode off here, so an enclosing jvp would take this one for a constant.
            with forward_ad._set_fwd_grad_enabled(True):
                tape = _tape(ctx)
                inputs = tape.inputs._replace(x=_primal(tape.inputs.x), scale=_primal(tape.inputs.scale))
                tangents = rules.jvp(XP, tape._replace(inputs=inputs), dx, dscale)
        return (*tangents, *[None] * (ctx.result_count - len(tangents)))


class _Opaque:
    """Keeps `torch.func` from taking a `Function` apart, as it would any tuple."""

    def __init__(self, function: Function) -> None:
        self.function = function


class _Transformable(torch.autograd.Function):
    """The route inside `torch.func`, which differentiates every backward, so none can be fused."""

    @staticmethod
    def forward(opaque: _Opaque, x: Array, mask: Array, scale: Array, tokens: Array) -> Arrays:
        return _own(_evaluate(opaque.function, Inputs(x, mask, scale, tokens)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Arrays) -> None:
        _record(ctx, inputs[0].function, Inputs(*inputs[1:]), output, (), for_jvp=True)

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> tuple[Array | None, ...]:
        return invariance.run_in(ctx.invariant, _composite_backward, ctx, *grads)

    jvp = _Fused.jvp

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[int | None, ...], opaque: _Opaque, *arrays: Array
    ) -> tuple[Arrays, Any]:
        results = rules.vmap(XP, opaque.function, Inputs(*arrays), in_dims[1:])
        return results, (0,) * len(results)


def _own(results: Arrays) -> Arrays:
    """Autograd would forbid `loss /= n` on a result that is a view, even of an array that is ours alone."""
    return tuple(result.detach() if result._is_view() else result for result in results)


def _record(
    ctx: Any, function: Function, inputs: Inputs, results: Arrays, state: Arrays, for_jvp: bool
) -> None:
    rule = rules.RULES[function.name]
    ctx.call = function, tuple(inputs.x.shape), XP.dtype(inputs.x)
    ctx.differentiable = rules.is_differentiable(XP, function, inputs)
    ctx.result_count, ctx.invariant = len(results), invariance.is_on()
    ctx._materialize_non_diff_grads = False  # or each backward fills a tensor with zeros for `counted`
    ctx.mark_non_differentiable(*(r for r in results if not (ctx.differentiable and r.is_floating_point())))
    x = inputs.x if rule.reads_x(function, inputs) else None
    ctx.save_for_backward(x, *inputs[1:], *(r if rule.reads_results else None for r in results), *state)
    if for_jvp:
        ctx.save_for_forward(*inputs, *results)


def _tape(ctx: Any) -> Tape:
    (function, shape, element), saved, end = ctx.call, ctx.saved_tensors, 4 + ctx.result_count
    return Tape(function, Inputs(*saved[:4]), shape, element, saved[4:end], saved[end:])


def _backward(ctx: Any, *grads: Array) -> tuple[Array | None, ...]:
    watched = torch.is_grad_enabled() or forward_ad._current_level >= 0 or in_torch_func()
    if watched or not all(grad is None or _has_storage(grad) for grad in grads):
        return _composite_backward(ctx, *grads)
    if torch_sealed.is_needed(grads[0]):
        dx, dscale = torch_sealed.backward(_tape(ctx), grads, to_scale=ctx.needs_input_grad[3])
        return None, dx, None, dscale, None
    if ctx.needs_input_grad[3]:
        return _composite_backward(ctx, *grads)
    return None, rules.backward(XP, _tape(ctx), grads), None, None, None


def _composite_backward(ctx: Any, *grads: Array) -> tuple[Array | None, ...]:
    dx, dscale = rules.vjp(XP, _tape(ctx), grads, to_scale=ctx.needs_input_grad[3])
    return None, dx, None, dscale, None


def _primal(array: Array) -> Array:
    """Without the tangent of the innermost jvp. `forward_ad` loses track of the level in a compiled graph."""
    return None if array is None else torch._unpack_dual(array, 0)[0]


def _has_storage(grad: Array) -> bool:
    """A batch of gradients has none, nor has the zero that autograd sometimes passes."""
    return torch._C._has_storage(grad) and not grad._is_zerotensor()
