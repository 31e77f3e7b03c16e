"""A case's tensors. Each is a view of a parent that spoils any result that a stray load reaches."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...arrays.plain import Slices
from ...core.dtypes import DTYPES
from .case import Case, View
from .ops import IGNORED, OPS, telling_values


def in_parent(view: View, values: Tensor) -> Tensor:
    """The rest of the parent is NaN, or for other types their largest value."""
    dtype = values.dtype
    poison = math.nan if dtype.is_floating_point else 1 if dtype is torch.bool else torch.iinfo(dtype).max
    parent = torch.full((view.parent_size,), poison, dtype=dtype, device=values.device)
    tensor = parent.as_strided(view.shape, view.strides, view.offset)
    distinct = tuple(slice(None) if stride else slice(1) for stride in view.strides)
    tensor[distinct] = values[distinct]
    return tensor


def parent_of(tensor: Tensor) -> Tensor:
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


class Inputs:
    """Making one seeds torch's generators."""

    def __init__(self, case: Case, device: str) -> None:
        torch.manual_seed(case.seed)
        self.case, self._device = case, device
        shape, rank = case.x.shape, len(case.x.shape)
        self._order = [axis for axis in range(rank) if axis not in case.axes] + list(case.axes)
        self.mask = self._mask(case.mask) if case.mask else None
        self.x = in_parent(case.x, self._values()).requires_grad_(case.gradient)
        self.scale, self.temperature, self.weight = (
            in_parent(view, self._uniform(view.shape) + 0.5) if view else None
            for view in (case.scale, case.temperature, case.weight)
        )
        self.other = in_parent(case.other, self._other()) if case.other else None
        kept = [size for axis, size in enumerate(shape) if axis not in case.axes]
        self.tokens = torch.randint(case.reduced_count, kept, device=device)
        self._ignoring: dict[str, Any] = (
            {"ignore_index": IGNORED} if "ignore_index" in OPS[case.op].keywords else {}
        )
        if self._ignoring and not case.other:  # the first row counts, so that there is a mean
            self.tokens.view(-1)[1:].masked_fill_(self._uniform([self.tokens.numel() - 1]) < 0.2, IGNORED)
        self.out = self.x if case.in_place else None
        if case.out:
            self.out = in_parent(case.out, torch.full_like(self.x, math.nan))

    def _uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.rand(shape, device=self._device)

    def _mask(self, view: View) -> Tensor:
        """It keeps the first element of each slice."""
        keep = self._uniform(view.shape) < 0.7
        keep[tuple(0 if axis in self.case.axes else slice(None) for axis in range(keep.ndim))] = True
        return in_parent(view, keep)

    def _values(self) -> Tensor:
        case, dtype = self.case, getattr(torch, self.case.dtype)
        shape = [case.x.shape[axis] for axis in self._order]
        noise = torch.randn(shape, dtype=torch.float64, device=self._device).view(-1, case.reduced_count)
        spread, centre = ((1, 0), (4, 0), (1, 30), (4, 30))[case.seed % 4]
        if dtype is torch.bool:
            noise = (noise > 0).double()
        else:
            noise = noise * spread + centre if dtype.is_signed else noise.abs() * spread + centre
        values = (
            telling_values(OPS[case.op].primitive, noise)
            .to(dtype)
            .view(shape)
            .movedim(list(range(len(shape))), self._order)
        )
        if self.mask is not None and dtype.is_floating_point:
            values = values.masked_fill(~self.mask, math.nan)
        return values

    def _other(self) -> Tensor:
        if OPS[self.case.op].compares:
            return self._values()
        shares = self._uniform(self.case.x.shape) * (1 if self.mask is None else self.mask)
        return (shares / shares.sum(self.case.axes, keepdim=True)).to(self.x.dtype)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        case, op = self.case, OPS[self.case.op]
        axis = (case.axes[0] if len(case.axes) == 1 else None) if op.one_axis else case.axes
        arrays = {
            "mask": self.mask,
            "scale": self.scale,
            "temperature": self.temperature,
            "weight": self.weight,
        }
        keywords = {name: array for name, array in arrays.items() if array is not None}
        fixed: dict[str, Any] = {"reduction": "none"} if "reduction" in op.keywords else {}
        fixed |= self._ignoring
        fixed |= {} if op.last_axis else {"axis": axis}
        given = (self.x, *[self.tokens] * op.tokens) if self.other is None else (self.x, self.other)
        return given[:: -1 if op.compares and case.trained == "q" else 1], {
            **fixed,
            **case.options,
            **keywords,
        }

    def as_rows(self, tensor: Tensor) -> Tensor:
        """From a shape that broadcasts to x's to a matrix with one slice in each row."""
        return tensor.expand(self.case.x.shape).permute(self._order).reshape(-1, self.case.reduced_count)

    def results_as_rows(self, result: Tensor) -> Tensor:
        """The same for a result with one value for each slice, or k."""
        ordered = result.permute(self._order) if OPS[self.case.op].ranks else result
        return ordered.reshape(-1, self.case.options.get("k", 1))

    def slices(self, x: Tensor) -> Slices:
        """`x` is the rows of ours, in float64."""
        arrays = {"mask": self.mask, "scale": self.scale, "temperature": self.temperature}
        arrays["other"] = None if self.other is None else self.other.double()
        given: dict[str, Any] = {
            name: self.as_rows(array) for name, array in arrays.items() if array is not None
        }
        given |= {"tokens": self.tokens.view(-1, 1), "weight": self.weight, "trained": self.case.trained}
        return Slices(torch, x, DTYPES[self.case.dtype], {**self._ignoring, **self.case.options, **given})

    def share_of_row(self) -> float | None:
        """Where the result is a loss's mean or sum over the rows that count: the weight of each."""
        reduction = self.case.options.get("reduction")
        if reduction != "mean":
            return 1 if reduction else None
        counted = self.tokens[self.tokens != IGNORED]
        if self.weight is None or self.other is not None:
            return 1 / len(counted)
        return 1 / float(self.weight.double()[counted].sum())
