"""An op as the kernels spell it: a map, a monoid and a finish, each the name of a Metal type."""

from typing import NamedTuple

import mlx.core as mx

_MAPS = {"identity": "Identity", "absolute": "Absolute", "square": "Square", "nonzero": "Nonzero"}
_FINISHES = {
    **dict.fromkeys(("value", "truth", "magnitude"), "FinishValue"),
    "mean": "FinishMean",
    "sqrt": "FinishSqrt",
    "index": "FinishIndex",
    "var": "FinishVar",
    "std": "FinishStd",
    "var_mean": "FinishVarMean",
    "stats_moments": "FinishMoments",
    "log": "FinishLog",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    **dict.fromkeys(("stats", "stats_logsumexp"), "FinishStats"),
    "stats_entropy": "FinishEntropy",
    "stats_mean_log": "FinishMeanLog",
    **dict.fromkeys(("pick", "pick_loss"), "FinishPick"),
    "softmax_backward": "SoftmaxBackward",
    "log_softmax_backward": "LogSoftmaxBackward",
    "logits_backward": "LogitsBackward",
    "affine": "Affine",
    **{order: order for order in ("largest", "smallest", "likeliest")},
}
_LOGITS_MONOIDS = {"logsumexp": ("LogSumExp", 3), "entropy": ("Entropy", 4), "mean_logit": ("MeanLogit", 5)}

# The ops that fold nothing have a body each, as has top-k.
_OWN_BODIES = {"FinishPick": "pick", "LogitsBackward": "logits_backward", "Affine": "affine"}
_OWN_BODIES |= dict.fromkeys(("largest", "smallest", "likeliest"), "topk")

# What resident.h folds in place of the online state, and its words.
_RESIDENT_MONOIDS = {"Softmax": ("Add<float>", 1), "LogSoftmax": ("TiesAndRest", 2)}

_INDEX_WORDS = 2  # of a `StoredIndex`


class MetalOp(NamedTuple):
    """Types are Metal's names for them, but for `results`, which MLX allocates."""

    element: str
    map: str  # empty where `scaling` is the map
    monoid: str  # empty where nothing is folded
    state_words: int  # the size of the monoid's state in 32-bit words; the kernel checks it
    finish: str
    results: tuple[mx.Dtype, ...]
    scaling: str = ""  # from x to its logits, for the ops that have any
    rowwise: bool = False  # it folds each slice, and then writes each of its elements
    corrected: bool = False  # its divisor is the count less the correction
    counts: bool = False  # the kernel counts a slice's elements, and not the host
    declarations: str = ""  # of the types that the headers lack

    @property
    def own_body(self) -> str | None:
        return _OWN_BODIES.get(self.finish)

    @property
    def elementwise(self) -> bool:
        """Whether the result has x's shape."""
        return self.rowwise or self.own_body in ("logits_backward", "affine")

    def counting(self) -> "MetalOp":
        """The op under a mask, for a finish that needs the number of elements."""
        return self._replace(
            monoid=f"Counted<{self.monoid}>",
            state_words=self.state_words + _INDEX_WORDS,
            finish=f"FinishCounted<{self.finish}>",
            counts=True,
        )

    def in_registers(self) -> "MetalOp":
        """A rowwise op, for the resident kernel."""
        if self.finish not in _RESIDENT_MONOIDS:
            return self
        monoid, words = _RESIDENT_MONOIDS[self.finish]
        return self._replace(monoid=monoid, state_words=words, finish=f"Resident{self.finish}")


def metal_type(dtype: mx.Dtype) -> str:
    name = str(dtype).removeprefix("mlx.core.")
    return {"bool": "bool", "float32": "float"}.get(name, f"{name}_t")


def builtin_op(
    map: str,
    monoid: str,
    finish: str,
    element: mx.Dtype,
    results: tuple[mx.Dtype, ...],
    *,
    masked: bool,
    capped: bool,
) -> MetalOp:
    """The op with these names in `ferrum_triton.ops`, from elements of one type to these results."""
    finish_type = "FinishMagnitude" if (map, monoid) == ("absolute", "max") else _FINISHES[finish]
    scaling = "ScaleAndCap" if capped else "Scale"
    backward = finish in ("softmax_backward", "log_softmax_backward")
    if finish == "affine":
        map_type, folding, scaling = "Identity<float>", ("", 0), ""
    elif finish in ("largest", "smallest"):  # the monoid only makes room to join ranks
        map_type, folding, scaling = "", ("Min<uint64_t>", 2), ""
    elif monoid == "none":
        map_type, folding = "", ("", 0)
    elif monoid in _LOGITS_MONOIDS:
        map_type, folding = "", _LOGITS_MONOIDS[monoid]
    elif backward:
        map_type, folding = "AsUpstream", (f"AddTerms<{finish_type}>", 1)
    else:
        map_type, folding, scaling = (
            f"{_MAPS[map]}<Monoid::Value>",
            _monoid(monoid, map, element, results[0]),
            "",
        )
    op = MetalOp(
        metal_type(element),
        map_type,
        *folding,
        finish_type,
        results,
        scaling,
        rowwise=backward or finish in ("softmax", "log_softmax"),
        corrected=monoid == "moments",
    )
    return op.counting() if masked and (finish == "mean" or op.corrected) else op


def _monoid(name: str, map: str, element: mx.Dtype, result: mx.Dtype) -> tuple[str, int]:
    def over(template: str, dtype: mx.Dtype, values: int = 1, extra_words: int = 0) -> tuple[str, int]:
        return template.format(metal_type(dtype)), values * max(dtype.size // 4, 1) + extra_words

    # Unsigned arithmetic wraps by definition, and gives the same bits for signed inputs.
    total = mx.float32 if mx.issubdtype(result, mx.floating) else mx.uint64
    ordered = {"identity": element, "nonzero": mx.bool_}.get(map, mx.float32)
    centre = {mx.int32: mx.int64, mx.uint32: mx.int64, mx.int64: mx.int64, mx.uint64: mx.uint64}
    return {
        **dict.fromkeys(("add", "counted_add"), over("Add<{}>", total)),
        "multiply": over("Multiply<{}>", total),
        "max": over("Max<{}>", ordered),
        "min": over("Min<{}>", ordered),
        "argmax": over("Arg<Max<{}>>", ordered, extra_words=_INDEX_WORDS),
        "argmin": over("Arg<Min<{}>>", ordered, extra_words=_INDEX_WORDS),
        "moments": over("Moments<{}>", centre.get(element, mx.float32), values=2, extra_words=2),
    }[name]
