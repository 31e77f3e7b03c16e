"""The way from a public function to the pipeline, through the framework's gradients and transforms.

A call that nothing tracks goes straight to `dispatch.run`. Any other becomes a `Function` and its `Inputs`,
and takes its framework's route, which is built from the steps in `rules.py`.
"""

import importlib
import sys
from typing import Any, Protocol

from .. import normalize
from ..arrays.adapters import framework_of
from ..core.call import Array, Operands
from ..core.collector import paused_collector
from ..ops import Op
from ..runtime.pipeline import DRY_RUN, run
from .function import Arrays, Function, Inputs, split_call


class Route(Protocol):
    """The module `<framework>_route`."""

    def is_plain(self, operands: Operands) -> bool:
        """Whether the framework has no need to see this call. It runs on every call."""

    def call(self, function: Function, inputs: Inputs) -> Arrays: ...


_routes: dict[type, Route] = {}


def apply(op: Op, operands: Operands, axis: object, keepdims: object = False, dtype: object = None) -> Any:
    """`dispatch.run`, with gradients."""
    x = operands.x
    if not _is_compiling(x):
        route = _routes.get(type(x)) or _find_route(x)
        if route.is_plain(operands):
            return run(op, operands, axis, keepdims, dtype)
    if _is_dtensor(x):
        return _sharded_route().apply(op, operands, axis, keepdims, dtype)
    if _is_torch(x):
        from .torch_route import apply as apply_to_tensors

        return apply_to_tensors(op, operands, axis, keepdims, dtype)
    if DRY_RUN.get() is not None:
        return run(op, operands, axis, keepdims, dtype)
    function, inputs = split_call(op, operands, axis, keepdims, dtype, framework_of(x, "x"))
    if operands.out is None:
        results = call(function, inputs)
        return results if len(results) > 1 else results[0]
    normalize.make_call(op, operands, function.axes, False, dtype)
    (operands.out[...],) = call(function, inputs._replace(x=x[...]))  # a handle that the write leaves alone
    return operands.out


def call(function: Function, inputs: Inputs, group: object = None) -> Arrays:
    """The results of a function, which may take several primitives."""
    x = inputs.x
    compiling = _is_compiling(x)
    if group is not None or (compiling and _is_dtensor(x)):
        results: Arrays = _sharded_route().call(function, inputs, group)
        return results
    if compiling:
        from .torch_route import call as call_on_tensors

        return call_on_tensors(function, inputs)
    return (_routes.get(type(x)) or _find_route(x)).call(function, inputs)


def shape_of(x: Array) -> tuple[int, ...]:
    if not _is_torch(x):
        framework_of(x, "x")
    return tuple(x.shape)


def _is_torch(x: Array) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def _is_dtensor(x: Array) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(x, module.DTensor)


def _sharded_route() -> Any:
    from ..sharded import route

    return route


def _is_compiling(x: Array) -> bool:
    """torch.compile reads our Python up to `torch_route`, and must meet no cache on the way."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling() and isinstance(x, torch.Tensor)


def _find_route(x: Array) -> Route:
    name = f".{framework_of(x, 'x').name}_route"
    with paused_collector():
        route: Route = _sharded_route() if _is_dtensor(x) else importlib.import_module(name, __name__)
    _routes[type(x)] = route
    return route
