"""`activation(gate) * up` in a gated MLP. Fused, it need not keep the activation for the backward."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..arrays.torch_private import has_hooks
from ..dropin.policy import LARGE_BYTES
from ..math import sigmoid
from ..ops.fuse import fuse
from ..runtime import invariance
from .replacement import Replacement, has_own_forward

_CHILDREN = {"gate_proj", "up_proj", "down_proj", "act_fn"}


@fuse
def swiglu(gate: Any, up: Any) -> Any:
    return gate * sigmoid(gate) * up


@fuse
def geglu(gate: Any, up: Any) -> Any:
    return gate * sigmoid(math.sqrt(8 / math.pi) * (gate + 0.044715 * gate**3)) * up


_FORMS: dict[str, tuple[Callable[..., Tensor], Callable[[Tensor], Tensor]]] = {
    "swiglu": (swiglu, functional.silu),
    "geglu": (geglu, partial(functional.gelu, approximate="tanh")),
}


class Gate(Replacement):
    def __init__(self, module: Any, function: str) -> None:
        super().__init__(module)
        self.function, self.activation = function, module.act_fn

    def misfit(self) -> str | None:
        now = self.module.act_fn
        is_as_tried = now is self.activation and has_own_forward(now) and not has_hooks(now)
        return None if is_as_tried else "its activation has been hooked or replaced"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The compiler fuses this by itself, and under batch invariance a size must not choose the bits."""
        is_left = torch.compiler.is_compiling() or invariance.is_on() or self.is_undone or self.misfit()
        if is_left or len(args) != 1 or kwargs:
            return self.original(*args, **kwargs)
        mlp = self.module
        gate, up = mlp.gate_proj(*args), mlp.up_proj(*args)
        gains = type(gate) is type(up) is Tensor and gate.requires_grad and gate.nbytes >= LARGE_BYTES
        return mlp.down_proj(_FORMS[self.function][0](gate, up) if gains else mlp.act_fn(gate) * up)


def replace_gates(model: Any, wanted: bool) -> dict[str, Replacement | str]:
    """By name, each gated MLP's replacement or the reason that it has none."""
    return {
        name: Gate.on(module) or (_replaced(module) if wanted else "norms=False")
        for name, module in model.named_modules()
        if {child for child, _ in module.named_children()} == _CHILDREN
    }


def _replaced(module: Any) -> Gate | str:
    kind = type(module).__name__
    if not has_own_forward(module):
        return f"something else has replaced this {kind}'s forward"
    if [*module.parameters(recurse=False), *module.act_fn.parameters()] or has_hooks(module.act_fn):
        return f"{kind} has weights or hooks between its projections"
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            function = _tried(module)
    except Exception as error:  # the module's code, which may want its own projections
        return f"{kind} could not be tried on the CPU: {error!r}"
    return Gate(module, function) if function else f"{kind} computes something other than swiglu or geglu"


def _tried(module: Any) -> str | None:
    """With stand-ins for the projections, and on values large enough to show a clamp."""
    twin = copy.copy(module)
    vars(twin).update(
        training=True, gate_proj=lambda x: x - 1, up_proj=lambda x: 2 - x, down_proj=torch.asinh
    )
    sizes = torch.logspace(-2, 3, 40, dtype=torch.float64, device="cpu")
    x = torch.stack([sizes, -sizes])[None].requires_grad_()

    def with_slopes(y: Tensor) -> Tensor:
        return torch.stack([y, *torch.autograd.grad(y.sum(), x)])

    theirs = with_slopes(type(module).forward(twin, x))
    for function, (_, activation) in _FORMS.items():
        ours = twin.down_proj(activation(twin.gate_proj(x)) * twin.up_proj(x))
        if torch.allclose(with_slopes(ours), theirs, rtol=1e-6, atol=1e-9):
            return function
    return None
