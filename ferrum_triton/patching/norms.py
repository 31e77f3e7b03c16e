"""`rms_norm`, for the modules that a trial shows to compute it. Names prove nothing: the families differ."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ops.normalisation import rms_norm
from .replacement import Replacement, has_own_forward

_PLAIN = (Tensor, torch.nn.Parameter)
_NAMED_A_NORM = re.compile(r"Norm(?!al)")
_TRIED_TYPES = [(torch.bfloat16, torch.float32), (torch.float32, torch.bfloat16), (torch.bfloat16,) * 2]


class Form(NamedTuple):
    eps_name: str  # of the module's attribute
    from_one: bool  # the gain is `1 + weight`, as in Gemma
    promotes: bool  # the result has the wider of x's type and the weight's, as in Llama

    def apply(self, module: Any, x: Tensor, norm: Callable[..., Tensor] = rms_norm) -> Tensor:
        weight = module.weight
        y = norm(x, weight.float() + 1 if self.from_one else weight, eps=getattr(module, self.eps_name))
        return (
            y.to(torch.promote_types(x.dtype, weight.dtype))
            if self.promotes and weight.dtype != x.dtype
            else y
        )


class Norm(Replacement):
    function = "rms_norm"

    def __init__(self, module: Any, form: Form) -> None:
        super().__init__(module)
        self.form = form

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A call unlike those of the trial is the module's own."""
        weight = self.module.weight
        is_plain = len(args) == 1 and not kwargs and type(args[0]) in _PLAIN and type(weight) in _PLAIN
        if self.is_undone or not is_plain or args[0].shape[-1:] != weight.shape or args[0].ndim > 4:
            return self.original(*args, **kwargs)
        return self.form.apply(self.module, args[0])


def replace_norms(model: Any, wanted: bool) -> dict[str, Replacement | str]:
    """By name, each norm's replacement or the reason that it has none."""
    parts: dict[str, Replacement | str] = {}
    trials: dict[object, Form | str] = {}
    for name, module in model.named_modules():
        if not _NAMED_A_NORM.search(type(module).__name__):
            continue
        if found := Norm.on(module) or (_unfit(module) if wanted else "norms=False"):
            parts[name] = found
            continue
        settings = frozenset(
            (key, repr(value)) for key, value in vars(module).items() if not key.startswith("_")
        )
        kind = type(module), module.weight.shape, settings
        form = trials[kind] = trials.get(kind) or _form_of(module)
        parts[name] = form if isinstance(form, str) else Norm(module, form)
    return parts


def _unfit(module: Any) -> str | None:
    kind = type(module).__name__
    if type(module).forward in (
        torch.nn.LayerNorm.forward,
        torch.nn.RMSNorm.forward,
        torch.nn.GroupNorm.forward,
    ):
        return f"{kind} is one kernel in torch already"
    if not has_own_forward(module):
        return f"something else has replaced this {kind}'s forward"
    held = [
        name for name, _ in (*module.named_parameters(), *module.named_buffers(), *module.named_children())
    ]
    if held != ["weight"] or module.weight.ndim != 1 or not module.weight.numel():
        return f"{kind} holds something other than one weight per feature"
    if len(inspect.signature(type(module).forward).parameters) != 2:
        return f"{kind} takes more than one input"
    return None


def _form_of(module: Any) -> Form | str:
    """From the CPU's results for a copy with other weights, so the module's own may be sharded or absent."""
    kind = type(module).__name__
    numbers = [name for name, value in vars(module).items() if type(value) is float and "eps" in name]
    forms = [Form(name, one, wider) for name in numbers for one in (False, True) for wider in (False, True)]
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            for twin, x in _trials(module):
                theirs = _with_gradients(type(module).forward, twin, x)
                plain = {form: partial(form.apply, norm=_plain_rms_norm) for form in forms}
                forms = [form for form in forms if _agree(_with_gradients(plain[form], twin, x), theirs)]
    except Exception as error:  # the module's code, which may want a GPU or another layout
        return f"{kind} could not be tried on the CPU: {error!r}"
    return forms[0] if forms else f"{kind} computes something other than rms_norm"


def _plain_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """What `rms_norm` computes, whichever backend is forced."""
    return torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x.dtype)


def _trials(module: Any) -> Iterator[tuple[Any, Tensor]]:
    """Off centre, and at sizes where eps is nothing and where it is all. Then in mixed types."""
    generator, features = torch.Generator().manual_seed(0), module.weight.shape[0]
    exact = [((2,), 30.0), ((2, 3), 1e-3), ((2, 1, 3), 1e-7)]
    cases = [
        *((*case, (torch.float32,) * 2) for case in exact),
        *(((2, 3), 1.0, types) for types in _TRIED_TYPES),
    ]
    for rows, size, (x_type, weight_type) in cases:
        x, weight = (torch.randn(*shape, features, generator=generator, device="cpu") for shape in (rows, ()))
        twin = copy.copy(module)
        vars(twin)["weight"] = weight.to(weight_type).requires_grad_()  # which hides the parameter
        yield twin, ((x + 1) * size).to(x_type).requires_grad_()


def _with_gradients(forward: Any, twin: Any, x: Tensor) -> tuple[Tensor, ...]:
    """The gradients count only in float32, where rounding cannot hide a difference."""
    y = forward(twin, x)
    if (x.dtype, twin.weight.dtype) != (torch.float32,) * 2:
        return y, x.new_zeros((), dtype=torch.bfloat16)
    upstream = torch.arange(y.numel(), dtype=y.dtype, device="cpu").cos().view(y.shape)
    return y, *torch.autograd.grad(y, (x, twin.weight), upstream)


def _agree(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> bool:
    tolerance = 1e-5 if ours[-1].dtype is torch.float32 else 2e-2
    return all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and bool((a - b).norm() <= tolerance * b.norm())
        for a, b in zip(ours, theirs, strict=True)
    )
