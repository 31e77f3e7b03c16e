"""A call as one `torch.autograd.Function`, for autograd, forward mode and `torch.func`."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from ...arrays import torch_private
from ...arrays.torch_private import in_forward_mode, in_torch_func, is_view, is_watched
from ...arrays.torch_tensors import TORCH
from ...core.call import Array, Arrays
from ...runtime import invariance, transforms
from ...runtime.checked import Checked
from ...runtime.fused import FusedOp
from ...runtime.op import Gradients, Op
from ...runtime.pipeline import Prepared
from . import opaque_ops
from .launch_op import TorchNamespace, is_traced
from .traced import UNTRACKED, Traced, prepared_or_traced, traced


def differentiate(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    """Runs an op so that whatever is tracking its operands can follow."""
    results: Arrays
    if in_torch_func():
        results = _Transformable.apply(traced(op, values, axis, keepdims, dtype), *values)  # type: ignore[no-untyped-call]
        return results
    if isinstance(op, FusedOp) and 0 in (axes := [0 if _is_batch(value) else None for value in values]):
        given = [torch_private.without_batch(value) if _is_batch(value) else value for value in values]
        return tuple(map(torch_private.as_batch, op.vmap(XP, given, axes)))
    call = prepared_or_traced(op, values, axis, keepdims, dtype)
    if call.differentiable and (in_forward_mode() or wants_gradient(values)):
        results = Node.apply(call, *values)  # type: ignore[no-untyped-call]
        return results
    return _evaluate(call, values)


XP = TorchNamespace(TORCH, differentiate)


def _is_batch(value: Any) -> bool:
    """Only the rules of a fused function pass such a tensor to a kernel."""
    return isinstance(value, torch.Tensor) and torch_private.is_batch_of_gradients(value)


def wants_gradient(values: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values)


def _is_opaque(call: Checked) -> bool:
    return type(call) is Traced and _needs_hiding(call)


def _needs_hiding(call: Checked) -> bool:
    """A fused function has no arithmetic between its launches for a compiler to round its own way."""
    return call.invariant and not isinstance(call.op, FusedOp)


def _evaluate(call: Prepared | Traced, values: Sequence[Any]) -> Arrays:
    return opaque_ops.forward(call, values, with_state=False) if _is_opaque(call) else call.evaluate(values)


class Node(torch.autograd.Function):
    """The usual one. It has no `setup_context`, which costs more host time than a small kernel takes."""

    @staticmethod
    def forward(ctx: Any, call: Prepared | Traced, *values: Any) -> Arrays:
        if _is_opaque(call):
            outputs = opaque_ops.forward(call, values, with_state=True)
        else:
            outputs = call.forward(values)
        results = _own(outputs[: call.result_count])
        _save(ctx, call, values, results, outputs[call.result_count :], in_forward_mode())
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> Arrays:
        if torch.compiler.is_dynamo_compiling():  # compiled autograd, after a forward that was eager
            return torch.compiler.disable(_backward)(ctx, grads)  # type: ignore[no-untyped-call, no-any-return]
        call = ctx.call
        if (
            type(call) is not Prepared
            or torch.is_grad_enabled()
            or is_watched()
            or not all(map(_is_plain, grads))
        ):
            return _backward(ctx, grads)
        arrange = call.arrangements.get(ctx.needs_input_grad) or _arrangement(ctx)
        if arrange is None:
            return _backward(ctx, grads)
        saved = invariance.run_in(call.invariant, getattr, ctx, "saved_tensors")  # a checkpoint may run here
        return arrange((*call.backward(saved, grads, ctx.numbers), None))  # type: ignore[no-any-return]

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Array) -> Arrays:
        call, tangents = ctx.call, ()
        if call.differentiable:
            # torch switches forward mode off here, so an enclosing jvp would take this one for a constant.
            with torch_private.forward_mode_enabled(True):
                tangents = _jvp(call, ctx.saved_tensors, ctx.numbers, given)
        return (*tangents, *[None] * (call.result_count - len(tangents)))


apply_node = torch_private.bare_apply(Node)


def _is_plain(grad: Array) -> bool:
    return type(grad) is torch.Tensor and torch_private.has_storage(grad)


def _arrangement(ctx: Any) -> Any:
    """Picks what autograd wants from the fused gradients and a last None, if those are all it wants."""
    call = ctx.call
    if not _wanted(ctx).issubset(call.fused):
        return None
    places = (call.fused.index(name) if name in call.fused else -1 for name in call.op.names)
    return call.arrangements.setdefault(ctx.needs_input_grad, operator.itemgetter(-1, *places))


class _Transformable(torch.autograd.Function):
    """The one inside `torch.func`, which differentiates every backward, so none can be fused."""

    @staticmethod
    def forward(call: Traced, *values: Any) -> Arrays:
        args = call.described
        return _own(
            _evaluate(prepared_or_traced(call.op, values, args.axes, args.keepdims, args.dtype), values)
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Arrays) -> None:
        _save(ctx, inputs[0], inputs[1:], output, (), for_jvp=True)
        if not inputs[0].differentiable:
            ctx.mark_non_differentiable(*output)

    @staticmethod
    def backward(ctx: Any, *grads: Array) -> Arrays:
        return _in_order(ctx, invariance.run_in(ctx.call.invariant, _composite_backward, ctx, grads))

    jvp = Node.jvp

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], call: Traced, *values: Any) -> tuple[Arrays, Any]:
        results = transforms.vmap(XP, call.op, call.arguments(values), in_dims[1:])
        return results, (0,) * len(results)


def _own(results: Arrays) -> Arrays:
    """Autograd would forbid `loss /= n` on a result that is a view, even of an array that is ours alone."""
    return tuple([result.detach() if is_view(result) else result for result in results])


def _save(
    ctx: Any, call: Checked, values: Sequence[Any], results: Arrays, state: Arrays, for_jvp: bool
) -> None:
    ctx.call, ctx.numbers = call, call.numbers_of(values)
    ctx.save_for_backward(*call.to_save(values, results, state))
    if for_jvp:
        ctx.save_for_forward(*(values[place] for place in call.arrays), *results)


def _backward(ctx: Any, grads: Arrays) -> Arrays:
    return _in_order(ctx, invariance.run_in(ctx.call.invariant, _gradients, ctx, grads))


def _gradients(ctx: Any, grads: Arrays) -> Gradients:
    call, wanted = ctx.call, _wanted(ctx)
    watched = torch.is_grad_enabled() or in_forward_mode() or in_torch_func()
    if watched or not all(map(torch_private.has_storage, grads)):
        return _composite_backward(ctx, grads)
    step_by_step = type(call) is Traced or is_traced(grads)
    if step_by_step and _needs_hiding(call):
        return opaque_ops.backward(call, call.tape(ctx.saved_tensors, ctx.numbers), grads, wanted)
    if not wanted.issubset(call.fused):
        return _composite_backward(ctx, grads)
    if step_by_step:
        gradients = call.op.backward(UNTRACKED, call.tape(ctx.saved_tensors, ctx.numbers), grads)
    else:
        gradients = call.backward(ctx.saved_tensors, grads, ctx.numbers)
    return dict(zip(call.fused, gradients, strict=True))


def _composite_backward(ctx: Any, grads: Arrays) -> Gradients:
    return transforms.vjp(XP, ctx.call.op, ctx.call.tape(ctx.saved_tensors, ctx.numbers), grads, _wanted(ctx))


def _wanted(ctx: Any) -> set[str]:
    return {name for name, needed in zip(ctx.call.op.names, ctx.needs_input_grad[1:], strict=True) if needed}


def _in_order(ctx: Any, gradients: Gradients) -> Arrays:
    return None, *map(gradients.get, ctx.call.op.names)


def _jvp(call: Checked, saved: Arrays, numbers: Sequence[Any], given: Arrays) -> Arrays:
    names, arrays = call.op.names, (torch_private.primal(a) if a.is_floating_point() else a for a in saved)
    values = dict(zip(call.numbers, numbers, strict=True)) | dict(zip(call.arrays, arrays, strict=False))
    tape = call.arguments([values.get(place) for place in range(len(names))]).tape(saved[len(call.arrays) :])
    tangents = {n: t for n, t in zip(names, given, strict=True) if t is not None and t.is_floating_point()}
    return transforms.jvp(XP, call.op, tape, tangents)
