"""One sweep over the blocks of rows, on torch: each one's logits, its results and its gradient's products."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain

import torch
from torch import Tensor

from ...arrays.torch_private import autograd_restored
from ...layout.alignment import VECTOR_BYTES, align_up
from ..sums import sum as our_sum
from .layer import FACTORS, Block, Layer, blocks
from .one_pass import OnePass, is_plain

# For all that a block needs. Each block adds to the whole of the weight's gradient, so a GPU wants few.
GPU_BYTES = 1248 * 2**20
OTHER_BYTES = 256 * 2**20
SHARED_ROWS = 2048  # under `group=`, since ranks with shards of any widths must agree on the blocks

_PADDED_CLASSES = 64  # cuBLAS is several times slower on rows that are not aligned
_COMPOSITE_BYTES = 32  # for each logit, in the float32 temporaries of the few calls that make any


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def x_gradient_dtype(x: Tensor, wide_x: bool) -> torch.dtype:
    return wide_dtype(x.dtype) if wide_x else x.dtype


def has_room_for_wide(x: Tensor) -> bool:
    """Then a gradient of x that will be scaled later is rounded only once. A symbolic size is not asked."""
    return type(x.numel()) is not int or 4 * x.numel() <= GPU_BYTES // 2


def sweep(
    layer: Layer,
    dtype: torch.dtype,
    upstream: Sequence[Tensor | None],
    wanted: Collection[str],
    wide_x: bool = False,
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """The rows' results, up to the last that has an upstream gradient, and the gradients that are wanted.

    The products take their operands in `dtype`. The gradients are in the wide type, except that x's has
    x's own unless `wide_x`.
    """
    device = layer.arrays["x"].device.type
    as_given = (
        torch.autocast(device, enabled=False) if torch.amp.is_autocast_available(device) else nullcontext()
    )
    with torch.no_grad(), as_given:
        layer = layer.with_arrays({name: array.detach() for name, array in layer.arrays.items()})
        products = _Products(layer, dtype, wanted, wide_x)
        fits = len(upstream) == 1 and set(wanted) <= set(FACTORS)
        if fits and upstream[0] is not None and is_plain(layer):
            each = products.logits(0)
            first = next(each)  # so that the device is busy while the host prepares the rest
            one_pass = OnePass(layer, upstream[0])
            for block, logits in chain([first], each):
                one_pass.overwrite(block, logits)
                products.pull(block, logits)
            return [one_pass.result()], products.gradients()
        results, of_options = _through_function(layer, products, upstream, wanted)
        return results[: len(upstream) or None], products.gradients() | of_options


def _through_function(
    layer: Layer, products: "_Products", upstream: Sequence[Tensor | None], wanted: Collection[str]
) -> tuple[list[Tensor], dict[str, Tensor]]:
    """By the public function and its own backward, which serve every option."""
    x, wide = layer.arrays["x"], wide_dtype(products.dtype)
    results = [x.new_empty(shape, dtype=wide) for shape in layer.result_shapes]
    used = [(at, grad.expand(results[at].shape)) for at, grad in enumerate(upstream) if grad is not None]
    options = {name: array.requires_grad_() for name, array in layer.options.items() if name in wanted}
    totals = {name: x.new_zeros(array.shape, dtype=wide) for name, array in options.items()}

    def run(block: Block, logits: Tensor) -> Sequence[Tensor]:
        if not wanted:
            return layer.of_block(block).of_logits(logits)
        # The hooks of a checkpoint or an offload are not for what we save and use at once.
        kept_here = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
        with autograd_restored(), torch.enable_grad(), kept_here:
            parts = layer.of_block(block).of_logits(leaf := logits.detach().requires_grad_())
            outputs, grads = zip(*((parts[at], grad[block]) for at, grad in used), strict=True)
            gradient, *others = torch.autograd.grad(outputs, [leaf, *options.values()], grads)
        for total, other in zip(totals.values(), others, strict=True):
            total += other
        products.pull(block, gradient)
        return parts

    is_composite = options or ("temperature" in layer.arrays and "softcap" in layer.constants)
    more_bytes = _COMPOSITE_BYTES if is_composite else products.dtype.itemsize * bool(wanted)
    for block, logits in products.logits(more_bytes):
        for result, part in zip(results, run(block, logits), strict=True):
            result[block] = part
    return results, totals


class _Products:
    def __init__(self, layer: Layer, dtype: torch.dtype, wanted: Collection[str], wide_x: bool) -> None:
        self.dtype, self._layer, self._wanted = dtype, layer, wanted
        self._x, classes = layer.arrays["x"], layer.classes
        is_aligned = classes * dtype.itemsize % VECTOR_BYTES == 0
        self._width = classes if is_aligned else align_up(classes, _PADDED_CLASSES)
        self._weight, self._bias = (self._padded(layer.arrays.get(name)) for name in FACTORS[1:])
        self._sums: dict[str, Tensor] = {}
        self._budget = GPU_BYTES if self._x.is_cuda else OTHER_BYTES
        if "x" in wanted:
            self._sums["x"] = self._x.new_empty(self._x.shape, dtype=x_gradient_dtype(self._x, wide_x))
            self._budget -= min(self._sums["x"].nbytes - self._x.nbytes, self._budget // 4)

    def _padded(self, array: Tensor | None) -> Tensor:
        if array is None or len(array) == self._width:
            return array if array is None else array.to(self.dtype)  # type: ignore[return-value]
        padded = array.new_empty((self._width, *array.shape[1:]), dtype=self.dtype)
        padded[: len(array)] = array
        padded[len(array) :] = 0
        return padded

    def logits(self, more_bytes: int) -> Iterator[tuple[Block, Tensor]]:
        """Each block's, in one buffer. The caller needs `more_bytes` for each logit."""
        layer, size, features = self._layer, self.dtype.itemsize, self._x.shape[-1]
        row_bytes = self._width * (size + more_bytes) + features * (size + wide_dtype(self.dtype).itemsize)
        limit, buffer = SHARED_ROWS if "group" in layer.constants else self._budget // max(row_bytes, 1), None
        for block in blocks(layer.rows, limit):
            x = self._x[block]
            count = math.prod(x.shape[:-1])
            if buffer is None:  # no block is larger than the first
                buffer = x.new_empty((count, self._width), dtype=self.dtype)
            self._features, self._logits = x.to(self.dtype).reshape(count, features), buffer[:count]
            if self._bias is None:
                torch.mm(self._features, self._weight.T, out=self._logits)
            else:
                torch.addmm(self._bias, self._features, self._weight.T, out=self._logits)
            self._view = self._logits[:, : layer.classes].view(*x.shape[:-1], layer.classes)
            yield block, self._view

    def pull(self, block: Block, gradient: Tensor) -> None:
        """Takes the gradient of the latest logits, which may be in their place."""
        sums, classes, wide = self._sums, self._layer.classes, wide_dtype(self.dtype)
        if classes == self._width:
            flat = gradient.reshape(self._logits.shape)
        else:
            if gradient is not self._view:
                self._view.copy_(gradient)
            flat = self._logits
            flat[:, classes:] = 0  # an ignored row's may be NaN
        if "x" in self._wanted:
            target = sums["x"][block]
            if target.dtype is self.dtype:
                torch.mm(flat, self._weight, out=target.view(self._features.shape))
            else:
                target.copy_(_product(flat, self._weight).view(target.shape))
        if "linear_weight" in self._wanted:
            sums["linear_weight"] = _product(flat.T, self._features, sums.get("linear_weight"))
        if "linear_bias" in self._wanted:
            sums["linear_bias"] = sums.get("linear_bias", 0) + our_sum(flat, 0, dtype=wide)

    def gradients(self) -> dict[str, Tensor]:
        return {
            name: each if name == "x" else each[: self._layer.classes] for name, each in self._sums.items()
        }


def _product(a: Tensor, b: Tensor, total: Tensor | None = None) -> Tensor:
    """`a @ b` in the wide type, added to `total` in place. Only cuBLAS can give that from halves."""
    wide = wide_dtype(a.dtype)
    if a.dtype is wide or not a.is_cuda:
        a, b = a.to(wide), b.to(wide)
        return torch.mm(a, b) if total is None else total.addmm_(a, b)
    return (
        torch.mm(a, b, out_dtype=wide)
        if total is None
        else torch.addmm(total, a, b, out_dtype=wide, out=total)
    )
