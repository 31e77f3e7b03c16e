"""The one door from a public function to its framework's route, and from there to the pipeline."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from ..arrays.adapters import framework_of, is_instance
from ..core.call import Array, Arrays
from ..core.gc_pause import paused_gc
from ..runtime.fused_calls import apply_traced
from ..runtime.namespace import Route
from ..runtime.op import Op
from ..runtime.pipeline import prepare
from ..trace.fused.values import Value

# While this is set, a call ends at the door with `Intercepted`. `explain` uses that.
INTERCEPTING: ContextVar[bool] = ContextVar("ferrum_triton_intercepting", default=False)

_routes: dict[type, Route] = {Value: apply_traced}


class Intercepted(Exception):
    """Its arguments are those of `apply`."""


def apply(
    op: Op, values: Sequence[Any], axis: Any, keepdims: Any = False, dtype: Any = None, group: object = None
) -> Arrays:
    """The results of an op. `values` are its operands, in its order."""
    x, torch = values[0], sys.modules.get("torch")
    # torch.compile reads our Python as far as its route, and must meet no cache on the way.
    compiling = torch is not None and torch.compiler.is_dynamo_compiling() and isinstance(x, torch.Tensor)
    if not compiling and INTERCEPTING.get():
        raise Intercepted(op, values, axis, keepdims, dtype, group)
    if group is not None and type(x) is Value:
        raise TypeError("group= does not go inside a fused function; pass the function DTensors instead")
    if group is not None:
        from .torch.sharded.route import apply_in_group

        return apply_in_group(op, values, axis, keepdims, group)
    if compiling:
        return _torch_route(x, compiling)(op, values, axis, keepdims, dtype)
    return (_routes.get(type(x)) or _find_route(x))(op, values, axis, keepdims, dtype)


def intercepted(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The arguments with which a call of one of our functions reaches `apply`. It goes no further."""
    token = INTERCEPTING.set(True)
    try:
        function(*args, **kwargs)
    except Intercepted as call:
        return call.args
    finally:
        INTERCEPTING.reset(token)
    raise TypeError(f"{function!r} called none of ferrum_triton's functions")


def is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())


def is_dtensor(x: Array) -> bool:
    return is_instance(x, "torch.distributed.tensor", "DTensor")


def _find_route(x: Array) -> Route:
    name = framework_of(x).name
    with paused_gc():
        _routes[type(x)] = (
            _torch_route(x) if name == "torch" else _mlx_route() if name == "mlx" else _evaluate
        )
    return _routes[type(x)]


def _torch_route(x: Array, compiling: bool = False) -> Route:
    if is_dtensor(x):
        from .torch.sharded.route import apply_on_mesh

        return apply_on_mesh
    from .torch import route

    return route.apply_watched if compiling else route.apply


def _mlx_route() -> Route:
    from .mlx import route

    return route.apply


def _evaluate(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Arrays:
    """NumPy has no transforms."""
    return prepare(op, values, axis, keepdims, dtype).evaluate(values)
