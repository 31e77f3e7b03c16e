"""linear_cross_entropy and linear_token_logprobs: an output layer and what follows it, a block at a time.

layer.py          a call's arguments, their checks, and its blocks of rows
route.py          the way to each framework, and a loss's reduction
torch_route.py    decides which of the ways below a call takes
torch_graph.py    the autograd node, and the ops in compiled and saved programs
torch_sweep.py    the products of each block
one_pass.py       the kernel between them, for the usual options
torch_sharded.py  DTensors, and `group=`
mlx_route.py      the same on MLX
"""

from typing import Any, Literal, overload

from ...runtime import checks
from ..common.hints import ArrayLike, Mask, Result, Scale, Temperature
from ..cross_entropy import Reducing
from .route import layer_of, loss_of, results_of


def linear_cross_entropy(
    x: ArrayLike[Result],
    linear_weight: ArrayLike[Any],
    targets: ArrayLike[Any],
    *,
    linear_bias: ArrayLike[Any] | None = None,
    weight: ArrayLike[Any] | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0,
    z_loss: float = 0,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    reduction: Reducing = "mean",
    group: object = None,
) -> Result:
    """`cross_entropy(x @ linear_weight.T + linear_bias, targets)`, with only a block of the logits at a time.

    Args:
        x: hidden states, with the features last.
        linear_weight: of shape `(classes, features)`, and of x's type unless autocast is on.
        targets: integers of shape `x.shape[:-1]`.
        linear_bias: of shape `(classes,)`, or None.
        weight: a value for each class, as in `cross_entropy`. So are `ignore_index`, `label_smoothing`,
            `z_loss`, `scale`, `softcap`, `temperature`, `mask` and `reduction`.
        group: a torch process group over which the weight's classes are split, in rank order, or None.

    Returns:
        An array of x's kind: float32, unless x is float64. It is 0-d, or for `"none"` of the targets' shape.

    Example:
        >>> ft.linear_cross_entropy(np.ones((1, 1)), np.log([[0.25], [0.75]]), np.array([1]))
        array(0.28768207)
    """
    options = {
        "weight": weight,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "z_loss": z_loss,
        "scale": scale,
        "softcap": softcap,
        "temperature": temperature,
        "mask": mask,
        "group": group,
    }
    layer = layer_of("cross_entropy", x, linear_weight, linear_bias, targets, options)
    result: Result = loss_of(layer, reduction)
    return result


@overload
def linear_token_logprobs(
    x: ArrayLike[Result],
    linear_weight: ArrayLike[Any],
    tokens: ArrayLike[Any],
    *,
    linear_bias: ArrayLike[Any] | None = None,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
    with_entropy: Literal[False] = False,
    group: object = None,
) -> Result: ...


@overload
def linear_token_logprobs(
    x: ArrayLike[Result],
    linear_weight: ArrayLike[Any],
    tokens: ArrayLike[Any],
    *,
    linear_bias: ArrayLike[Any] | None = None,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
    with_entropy: Literal[True],
    group: object = None,
) -> tuple[Result, Result]: ...


@overload
def linear_token_logprobs(
    x: ArrayLike[Result],
    linear_weight: ArrayLike[Any],
    tokens: ArrayLike[Any],
    *,
    linear_bias: ArrayLike[Any] | None = None,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
    with_entropy: bool,
    group: object = None,
) -> Result | tuple[Result, Result]: ...


def linear_token_logprobs(
    x: ArrayLike[Result],
    linear_weight: ArrayLike[Any],
    tokens: ArrayLike[Any],
    *,
    linear_bias: ArrayLike[Any] | None = None,
    scale: Scale = 1,
    softcap: float | None = None,
    temperature: Temperature = 1,
    mask: Mask = None,
    ignore_index: int | None = None,
    with_entropy: bool = False,
    group: object = None,
) -> Any:
    """`token_logprobs(x @ linear_weight.T + linear_bias, tokens)`, with only a block of the logits at a time.

    Args:
        x: hidden states, with the features last.
        linear_weight: of shape `(classes, features)`, and of x's type unless autocast is on.
        tokens: integers of shape `x.shape[:-1]`, or that plus `(k,)`.
        linear_bias: of shape `(classes,)`, or None.
        scale: as in `token_logprobs`, as are `softcap`, `temperature`, `mask`, `ignore_index` and
            `with_entropy`.
        group: a torch process group over which the weight's classes are split, in rank order, or None.

    Returns:
        An array of the tokens' shape: float32, unless x is float64. `with_entropy` adds the entropy.

    Example:
        >>> ft.linear_token_logprobs(np.ones((1, 1)), np.log([[0.25], [0.75]]), np.array([1]))
        array([-0.28768207])
    """
    with_entropy = checks.flag("with_entropy", with_entropy)
    options = {
        "scale": scale,
        "softcap": softcap,
        "temperature": temperature,
        "mask": mask,
        "with_entropy": with_entropy,
        "group": group,
    }
    if ignore_index is not None:
        options["ignore_index"] = ignore_index
    results = results_of(layer_of("token_logprobs", x, linear_weight, linear_bias, tokens, options))
    return results if with_entropy else results[0]
