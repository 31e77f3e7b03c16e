"""What stands in for the logits, during a training call and after it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from ..ops.linear.torch_route import autocast_dtype
from ..runtime.checks import is_number

_OPERATORS = (
    "abs add and bool eq float ge getitem gt iter le len lt matmul mod mul ne neg or pow radd rmatmul "
    "rmul rpow rsub rtruediv setitem sub truediv"
)


class _StandIn:
    """Any use of it is a use of the tensor that `real` gives. It is no tensor, so wrappers pass it by."""

    def real(self, use: str) -> Tensor:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.real(name), name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.tanh, torch.nn.functional.tanh) and not kwargs:
            return args[0].tanh()
        use = getattr(function, "__name__", "")
        return function(*_made_real(args, use), **{k: _made_real(v, use) for k, v in (kwargs or {}).items()})


def _made_real(value: Any, use: str) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_made_real(each, use) for each in value)
    return value.real(use) if isinstance(value, _StandIn) else value


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self.real(name), f"__{name}__")(*_made_real(others, name))


for _name in _OPERATORS.split():
    setattr(_StandIn, f"__{_name}__", _operator(_name))


class Squash(NamedTuple):
    """The logits are the output layer's times `inner`, or with an `outer`, `outer * tanh` of that."""

    inner: float = 1
    outer: float | None = None

    def times(self, factor: float) -> "Squash":
        return Squash(self.inner * factor) if self.outer is None else Squash(self.inner, self.outer * factor)

    def options(self) -> dict[str, float]:
        """As our functions of logits spell it."""
        if self.outer is None:
            return {"scale": self.inner}
        scale = self.inner * self.outer
        return {"scale": 1 if abs(scale - 1) < 1e-12 else scale, "softcap": abs(self.outer)}


class Product(NamedTuple):
    """A call of the output layer that has yet to run."""

    hidden: Tensor
    classes: int
    autocast: torch.dtype | None

    def as_called(self) -> AbstractContextManager[Any]:
        """The model may have entered or left autocast since."""
        if autocast_dtype(self.hidden) is self.autocast:
            return nullcontext()
        return torch.autocast(self.hidden.device.type, self.autocast, enabled=self.autocast is not None)


class DeferredLogits(_StandIn):
    """It notes a scale or a softcap that the model applies. Any other use makes the logits after all."""

    def __init__(
        self, product: Product, make: Callable[[str], Tensor], squash: Squash, dtype: torch.dtype
    ) -> None:
        self.product, self.squash, self.dtype, self.device = product, squash, dtype, product.hidden.device
        self.shape = torch.Size((*product.hidden.shape[:-1], product.classes))
        self.made: Tensor | None = None
        self._make = make

    def real(self, use: str) -> Tensor:
        if self.made is None:
            with torch.enable_grad(), self.product.as_called():
                self.made = self._make(use)
        return self.made

    def _then(self, step: Callable[[Tensor], Tensor], squash: Squash | None, use: str) -> Any:
        if squash is None or self.made is not None or not torch.is_grad_enabled():
            return step(self.real(use))
        dtype = torch.float32 if use == "float" else self.dtype
        return DeferredLogits(self.product, lambda use: step(self.real(use)), squash, dtype)

    def __mul__(self, other: Any) -> Any:
        known = is_number(other) and other != 0
        return self._then(lambda z: z * other, self.squash.times(other) if known else None, "mul")

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        known = is_number(other) and other != 0
        return self._then(lambda z: z / other, self.squash.times(1 / other) if known else None, "div")

    def tanh(self) -> Any:
        return self._then(
            torch.tanh, Squash(self.squash.inner, 1) if self.squash.outer is None else None, "tanh"
        )

    def contiguous(self) -> Any:
        return self._then(Tensor.contiguous, self.squash, "contiguous")

    def float(self) -> Any:
        return self._then(Tensor.float, self.squash, "float")


class LogitsError(RuntimeError, AttributeError):
    """Also an `AttributeError`, so that code which asks `hasattr(value, "dtype")` of every output goes on."""


class AbsentLogits(_StandIn):
    def real(self, use: str) -> NoReturn:
        raise LogitsError(
            "this call made no logits: under ft.patch, a call in training mode with labels computes its "
            "loss straight from the hidden states. To get them, pass no labels, use model.eval() or "
            "torch.no_grad(), or call undo() on the patch's report"
        )

    def __repr__(self) -> str:
        return "<no logits: ft.patch computed the loss without them>"
