"""What stands in for the `forward` of one module. It is no closure, so it is copied and pickled too."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any

from ..arrays.torch_private import REPLICATE


def forward_slot(module: Any) -> str:
    """accelerate's hooks, which move arrays between devices, must stay around whatever we put there."""
    return "_old_forward" if "_hf_hook" in vars(module) and "_old_forward" in vars(module) else "forward"


def has_own_forward(module: Any) -> bool:
    """Whether it still runs that of its class."""
    found, own = vars(module).get(forward_slot(module)), type(module).forward
    return found is None or (isinstance(found, MethodType) and found.__func__ in (own, inspect.unwrap(own)))


@contextmanager
def shadowed(owner: Any, name: str, value: Any) -> Iterator[None]:
    """An attribute of the instance, which hides a submodule or a method and leaves it in place."""
    hidden = vars(owner).get(name)
    object.__setattr__(owner, name, value)
    try:
        yield
    finally:
        if hidden is None:
            del vars(owner)[name]
        else:
            object.__setattr__(owner, name, hidden)


class Replacement:
    """Making one installs it."""

    function: str  # ours, which it runs

    def __init__(self, module: Any) -> None:
        slot = forward_slot(module)
        self.module, self.previous = module, vars(module).get(slot)
        self.is_undone = False
        vars(module).update({slot: self, REPLICATE: self.replicate})

    @classmethod
    def on(cls, module: Any) -> "Replacement | None":
        """The one that a module has already, even under another's wrapper."""
        found = getattr(vars(module).get(REPLICATE), "__self__", None)
        return found if isinstance(found, cls) and not has_own_forward(module) else None

    @property
    def obstacle(self) -> str | None:
        """Why the module runs as it did, if it does."""
        return "the patch was undone" if self.is_undone or has_own_forward(self.module) else self.misfit()

    def misfit(self) -> str | None:
        """What about the module, as it is now, keeps us from serving it."""
        return None

    @property
    def original(self) -> Callable[..., Any]:
        return self.previous or partial(type(self.module).forward, self.module)

    @property
    def __signature__(self) -> inspect.Signature:
        """`Trainer` and `generate` go by it."""
        return inspect.signature(self.original)

    @property
    def __func__(self) -> Callable[..., Any]:
        """accelerate wraps a method's function and binds it again. Else a copy would run the first model."""
        kind, plain = type(self), self._unbound()
        if plain is None:
            raise AttributeError("__func__")

        def forward(module: Any, *args: Any, **kwargs: Any) -> Any:
            own: Any = kind.on(module)
            if own and own._unbound() is plain:  # or it is a later patch, which lies around this function
                return own(*args, **kwargs)
            return plain(module, *args, **kwargs)

        vars(forward)["__signature__"] = inspect.signature(plain)
        return forward

    @property
    def __wrapped__(self) -> Any:
        """accelerate follows these to take off a wrapper of its own, and then takes us off with it."""
        if self.previous is None:
            raise AttributeError("__wrapped__")
        return self.previous

    def _unbound(self) -> Any:
        return getattr(self.previous, "__func__", None) if self.previous else type(self.module).forward

    def replicate(self) -> Any:
        """We are bound to the module on the first device, so a replica of `DataParallel` runs unpatched."""
        replica = getattr(type(self.module), REPLICATE)(self.module)
        self._remove_from(replica)
        return replica

    def undo(self) -> None:
        """Where another wrapper has since been put around us, we stay and pass every call on."""
        if not self.is_undone:
            self.is_undone = True
            self._remove_from(self.module)

    def _remove_from(self, module: Any) -> None:
        attributes = vars(module)
        if Replacement.on(module) in (self, None):  # or a later patch has taken our place
            attributes.pop(REPLICATE, None)
        for slot in ("forward", "_old_forward"):
            if attributes.get(slot) is self:
                del attributes[slot]
                if self.previous is not None or slot != "forward":
                    attributes[slot] = self.previous or MethodType(type(module).forward, module)
