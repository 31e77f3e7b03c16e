"""any and all."""

from ..arrays.plain import Slices
from ..core.call import Arrays
from ..core.primitive import Primitive
from ..runtime.arguments import Arguments
from ..runtime.op import Namespace, Op, Split, public
from .common.hints import ArrayLike, Axis, Mask, Result
from .common.spelling import FALSE, NONE, reduce


class Truth(Op):
    def define(self, slices: Slices) -> Arrays:
        nonzero = slices.kept(slices.x != 0, bool(self.primitive.empty))
        return (getattr(nonzero, self.name)(-1)[..., None],)

    def merge(self, xp: Namespace, split: Split, args: Arguments) -> tuple[Arrays, Arrays]:
        (truths,) = split.gather(*xp.launch(self.primitive, args.axes, x=args.x, mask=args.mask))
        return xp.launch(self.primitive, (0,), False, x=truths), ()


ANY = Truth(Primitive("any", "nonzero", "max", "truth", "truth", False))
ALL = Truth(Primitive("all", "nonzero", "min", "truth", "truth", True))


@public(ANY)
def any(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """Whether any element over `axis` is nonzero. NaN counts as nonzero.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        A bool array of x's kind, with False for a slice of no elements.

    Example:
        >>> ft.any(np.array([[0, 5], [3, 4]]), axis=1)
        array([ True,  True])
    """
    result: Result = reduce(ANY, (x, mask), axis, dim, keepdims, keepdim)
    return result


@public(ALL)
def all(
    x: ArrayLike[Result],
    axis: Axis = NONE,
    *,
    keepdims: bool = FALSE,
    mask: Mask = None,
    dim: Axis = NONE,
    keepdim: bool = FALSE,
) -> Result:
    """Whether every element over `axis` is nonzero. NaN counts as nonzero.

    Args:
        x: a torch tensor, an MLX array or a NumPy array, with any strides.
        axis: an axis, several, or None for all of them. `dim` is another spelling.
        keepdims: keep the reduced axes, with length 1. `keepdim` is another spelling.
        mask: a bool array that broadcasts to x. Elements under False are ignored, whatever they hold.

    Returns:
        A bool array of x's kind, with True for a slice of no elements.

    Example:
        >>> ft.all(np.array([[0, 5], [3, 4]]), axis=1)
        array([False,  True])
    """
    result: Result = reduce(ALL, (x, mask), axis, dim, keepdims, keepdim)
    return result
