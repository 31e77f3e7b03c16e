"""What is fuzzed: every public function, with the keywords that it takes, on values that test it well."""

import math

import torch
from torch import Tensor

from ...core.primitive import Primitive
from ..functions import Function, function_names

OPS = {name: Function.named(name) for name in function_names()}

# The values that each keyword is drawn from. Arrays are drawn in `draw.py`.
OPTIONS: dict[str, tuple[object, ...]] = {
    "keepdims": (True,),
    "dtype": ("float32", "float64"),
    "correction": (0.5,),
    "ord": (1, math.inf),
    "scale": (0.7, -1.5),
    "softcap": (30.0,),
    "temperature": (0.7, 2),
    "beta": (0.1,),
    "largest": (False,),
    "with_entropy": (True,),
    "label_smoothing": (0.1,),
    "z_loss": (1e-3,),
    "reduction": ("mean", "mean", "sum"),  # where it is not drawn it is "none", which shows each row
}

IGNORED = -100  # the default `ignore_index`


def telling_values(primitive: Primitive, noise: Tensor) -> Tensor:
    """From normal noise, with one slice in each row."""
    if primitive.monoid == "multiply":  # near 1, so that a product stays in range
        return 1 + noise.sin() / (2 * math.sqrt(noise.shape[1]))
    if primitive.result_rule == "truth":  # the result over no elements holds in about half of the slices
        return (torch.rand_like(noise) < 0.7 / noise.shape[1]) != bool(primitive.empty)
    return noise
