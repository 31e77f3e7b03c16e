"""QuACK, Liger and FlagGems, through their own entry points."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from ....core.call import Array
from ..rigs import Inputs, Subject
from ..workload import SOFTMAXES, Workload


def _on_rows(workload: Workload, function: Callable[..., Array]) -> Subject:
    """For functions that take a matrix, and then any targets."""
    width, result_shape, is_matrix = workload.shape[-1], workload.result_shape, len(workload.shape) == 2

    def subject(inputs: Inputs) -> Array:
        targets = () if inputs.targets is None else (inputs.targets.view(-1),)
        if is_matrix:
            return function(inputs.x, *targets)
        return function(inputs.x.reshape(-1, width), *targets).view(result_shape)

    return subject


def quack(workload: Workload) -> Subject:
    function = getattr(importlib.import_module("quack"), workload.op)
    if workload.op == "cross_entropy":
        return _on_rows(workload, lambda x, targets: function(x, targets, reduction="none"))
    return _on_rows(workload, function)


def liger(workload: Workload) -> Subject:
    softmax = importlib.import_module("liger_kernel.ops.softmax").LigerSoftmaxFunction.apply
    return lambda inputs: softmax(inputs.x)


def flaggems(workload: Workload) -> Subject:
    gems = importlib.import_module("flag_gems")
    name, axes, whole = workload.op, list(workload.axes), not workload.kept_shape
    dtype = getattr(torch, workload.result_dtype.name)
    if name in SOFTMAXES:
        return _flaggems_softmax(gems, workload)
    if name == "cross_entropy":
        return _on_rows(workload, lambda x, targets: gems.cross_entropy_loss(x, targets, reduction="none"))
    ops: dict[str, Callable[[Array], Any]] = {
        "sum": lambda x: gems.sum(x, dtype=dtype) if whole else gems.sum_dim(x, axes, dtype=dtype),
        "mean": lambda x: gems.mean(x, dtype=dtype) if whole else gems.mean_dim(x, axes, dtype=dtype),
        "max": lambda x: gems.amax(x, None if whole else axes),
        "argmax": lambda x: gems.argmax(x, workload.axis_argument),
        "argmin": lambda x: gems.argmin(x, workload.axis_argument),
        "var": lambda x: gems.var_mean(x, axes, correction=0)[0],
        "var_mean": lambda x: gems.var_mean(x, axes, correction=0),
        "norm": lambda x: gems.vector_norm(x, workload.ord, axes, dtype=dtype),
    }
    op = ops[name]
    return lambda inputs: op(inputs.x)


def _flaggems_softmax(gems: Any, workload: Workload) -> Subject:
    """FlagGems replaces aten's forward and backward kernels, and leaves it to autograd to pair them."""
    forward, backward = getattr(gems, workload.op), getattr(gems, f"{workload.op}_backward")
    axis, widen = workload.axes[0], workload.result_dtype is not workload.element

    class Paired(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Array) -> Array:
            result = forward(x, axis, widen)
            ctx.save_for_backward(result)
            return result

        @staticmethod
        def backward(ctx: Any, *upstream: Array) -> Array:
            return backward(upstream[0], ctx.saved_tensors[0], axis, getattr(torch, workload.dtype))

    paired: Any = Paired.apply
    return lambda inputs: paired(inputs.x) if inputs.x.requires_grad else forward(inputs.x, axis, widen)
