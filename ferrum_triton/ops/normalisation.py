"""rms_norm and layer_norm, written in `fuse`."""

import math
from typing import Any

from ..arrays.interface import type_name
from ..math import rsqrt
from ..runtime import checks
from ..trace.fused.values import Value
from .common.fused_entry import check_arrays, is_array
from .common.hints import ArrayLike, Axis, Result
from .common.spelling import LAST, spelled
from .fuse import built_on_fuse, fuse
from .sums import mean


@fuse
def _rms_norm(x: Any, weight: Any, axis: Axis, eps: float) -> Any:
    return _affine("rms_norm", x, x * rsqrt(mean(x * x, axis, keepdims=True) + eps), weight, None)


@fuse
def _layer_norm(x: Any, weight: Any, bias: Any, axis: Axis, eps: float) -> Any:
    # `var_mean` without its finish. What rounding took from the mean keeps a row accurate far from 0.
    count, centre, residue, squares = x.to("float").fold("moments", x.axes(checks.axis_spec(axis)))
    return _affine("layer_norm", x, (x - centre - residue) * rsqrt(squares / count + eps), weight, bias)


def _affine(name: str, x: Value, y: Any, weight: Any, bias: Any) -> Any:
    if x.kind != "float":
        raise TypeError(f"{name} needs a floating-point x; got {x.dtype}")
    for label, each in ("weight", weight), ("bias", bias):
        if each is not None and not each.broadcasts_to(x.labels):
            raise ValueError(f"{label} must broadcast to x's shape, {x.shape}; got shape {each.shape}")
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).astype(x.dtype)


def _checked(eps: object, **arrays: Any) -> float:
    for name, value in arrays.items():
        if not (is_array(value) or (value is None and name != "x")):
            raise TypeError(
                f"{name} must be a torch tensor, an MLX array or a NumPy array; got {type_name(value)}"
            )
    check_arrays(**arrays)
    number = checks.number("eps", eps)
    if not checks.is_within(number, 0, math.inf):
        raise ValueError(f"eps must be 0 or more; got {eps!r}")
    return number


@built_on_fuse
def rms_norm(
    x: ArrayLike[Result],
    weight: ArrayLike[Any] | None = None,
    axis: Axis = LAST,
    *,
    eps: float = 1e-6,
    dim: Axis = LAST,
) -> Result:
    """`x / sqrt(mean(x * x) + eps) * weight`, with the mean over `axis`.

    Args:
        x: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        weight: an array that broadcasts to x, or None.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        eps: added under the root.

    Returns:
        An array of x's kind, shape and type, which is rounded once.

    Example:
        >>> ft.rms_norm(np.array([1.0, 7.0]), eps=0)
        array([0.2, 1.4])
    """
    result: Result = _rms_norm(x, weight, spelled(axis, dim)[0], _checked(eps, x=x, weight=weight))
    return result


@built_on_fuse
def layer_norm(
    x: ArrayLike[Result],
    weight: ArrayLike[Any] | None = None,
    bias: ArrayLike[Any] | None = None,
    axis: Axis = LAST,
    *,
    eps: float = 1e-5,
    dim: Axis = LAST,
) -> Result:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, with the moments over `axis`.

    Args:
        x: a floating-point torch tensor, MLX array or NumPy array, with any strides.
        weight: an array that broadcasts to x, or None.
        bias: likewise.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        eps: added under the root.

    Returns:
        An array of x's kind, shape and type, which is rounded once.

    Example:
        >>> ft.layer_norm(np.array([1.0, 3.0]), eps=0)
        array([-1.,  1.])
    """
    result: Result = _layer_norm(
        x, weight, bias, spelled(axis, dim)[0], _checked(eps, x=x, weight=weight, bias=bias)
    )
    return result
