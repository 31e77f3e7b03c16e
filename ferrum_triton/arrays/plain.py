"""What an op's plain definition is written over. It runs on NumPy, torch and MLX, with no kernel."""

import math
from collections.abc import Mapping
from typing import Any

from ..core.call import Array
from ..core.dtypes import DType


class Slices:
    """A call with one slice along the last axis. Whatever reduces that axis leaves it in, with length 1.

    `given` has the function's other arguments: a mask and any "other" array of x's shape, tokens with a last
    axis of k, a scale, a temperature, class weights and numbers. `x` is scaled, capped and tempered, and 0
    where it is masked. `element` is the type that it once had.
    """

    def __init__(self, lib: Any, x: Array, element: DType, given: Mapping[str, Any]) -> None:
        self.lib, self.element, self.given = lib, element, given
        self.mask, self.tokens = given.get("mask"), given.get("tokens")
        self.x = self.kept(x)
        if given.get("scale") is not None:
            self.x = self.x * given["scale"]
        if softcap := given.get("softcap"):
            self.x = softcap * lib.tanh(self.x / softcap)
        if given.get("temperature") is not None:
            self.x = self.x / given["temperature"]
        self.known_log_sum: Array | None = None

    def kept(self, values: Array, otherwise: float = 0) -> Array:
        return values if self.mask is None else self.lib.where(self.mask, values, otherwise)

    def count(self) -> Array:
        return self.x.shape[-1] if self.mask is None else self.total(self.mask)

    def total(self, values: Array) -> Array:
        return values.sum(-1)[..., None]

    def largest(self, values: Array) -> Array:
        return (self.lib.amax if hasattr(self.lib, "amax") else self.lib.max)(values, -1)[..., None]

    def root(self, values: Array) -> Array:
        """Its gradient at 0 is 0."""
        return self.lib.where(values == 0, 0, self.lib.sqrt(self.lib.where(values == 0, 1, values)))

    def at(self, values: Array, index: Array) -> Array:
        take = self.lib.take_along_dim if hasattr(self.lib, "take_along_dim") else self.lib.take_along_axis
        return take(values, index, -1)

    def log_sum(self) -> Array:
        if self.known_log_sum is None:
            top = self.largest(self.kept(self.x, -math.inf))
            self.known_log_sum = top + self.lib.log(
                self.total(self.lib.exp(self.kept(self.x - top, -math.inf)))
            )
        return self.known_log_sum

    def log_p(self) -> Array:
        return self.kept(self.x - self.log_sum(), -math.inf)
