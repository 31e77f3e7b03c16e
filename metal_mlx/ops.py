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
    "log": "FinishLog",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    **dict.fromkeys(("stats", "stats_logsumexp", "stats_entropy", "stats_mean_log"), "FinishStats"),
    **dict.fromkeys(("pick", "pick_loss"), "FinishPick"),
    "softmax_backward": "SoftmaxBackward",
    "log_softmax_backward": "LogSoftmaxBackward",
    "logits_backward": "LogitsBackward",
    "affine": "Affine",
}
_LOGITS_MONOIDS = {"logsumexp": ("LogSumExp", 3), "entropy": ("Entropy", 4), "mean_logit": ("MeanLogit", 5)}

# The ops that fold nothing have a body each.
_OWN_BODIES = {"FinishPick": "pick", "LogitsBackward": "logits_backward", "Affine": "affine"}


class MetalOp(NamedTuple):
    """Types are Metal's names for them, but for `results`, which MLX allocates."""

    element: str
    map: str
    monoid: str  # empty where nothing is folded
    state_words: int  # the size of the monoid's state in 32-bit words; the kernel checks it
    finish: str
    results: tuple[mx.Dtype, ...]
    declarations: str = ""  # of the types that the header lacks

    @property
    def takes_logits(self) -> bool:
        return self.map == "ScaleAndCap"

    @property
    def rowwise(self) -> bool:
        """Whether it folds each slice, and then writes each of its elements."""
        return self.finish in ("Softmax", "LogSoftmax", "SoftmaxBackward", "LogSoftmaxBackward")

    @property
    def own_body(self) -> str | None:
        return _OWN_BODIES.get(self.finish)


def metal_type(dtype: mx.Dtype) -> str:
    name = str(dtype).removeprefix("mlx.core.")
    return {"bool": "bool", "float32": "float"}.get(name, f"{name}_t")


def builtin_op(
    map: str, monoid: str, finish: str, element: mx.Dtype, results: tuple[mx.Dtype, ...]
) -> MetalOp:
    """The op with these names in `ferrum_triton.ops`, from elements of one type to these results."""
    finish_type = _FINISHES[finish]
    if monoid == "none":
        map_type, folding = "Identity<float>" if finish == "affine" else "ScaleAndCap", ("", 0)
    elif monoid in _LOGITS_MONOIDS:
        map_type, folding = "ScaleAndCap", _LOGITS_MONOIDS[monoid]
    elif finish in ("softmax_backward", "log_softmax_backward"):
        map_type, folding = "Identity<float>", (f"AddTerms<{finish_type}>", 1)
    else:
        map_type, folding = f"{_MAPS[map]}<Monoid::Value>", _monoid(monoid, map, element, results[0])
    return MetalOp(metal_type(element), map_type, *folding, finish_type, results)


def _monoid(name: str, map: str, element: mx.Dtype, result: mx.Dtype) -> tuple[str, int]:
    def over(template: str, dtype: mx.Dtype, values: int = 1, extra_words: int = 0) -> tuple[str, int]:
        return f"{template}<{metal_type(dtype)}>", values * max(dtype.size // 4, 1) + extra_words

    # Unsigned arithmetic wraps by definition, and gives the same bits for signed inputs.
    total = mx.float32 if mx.issubdtype(result, mx.floating) else mx.uint64
    ordered = {"identity": element, "nonzero": mx.bool_}.get(map, mx.float32)
    centre = {mx.int32: mx.int64, mx.uint32: mx.int64, mx.int64: mx.int64, mx.uint64: mx.uint64}
    return {
        "add": over("Add", total),
        "counted_add": over("CountedAdd", mx.float32, values=2),
        "multiply": over("Multiply", total),
        "max": over("Max", ordered),
        "min": over("Min", ordered),
        "argmax": over("ArgMax", ordered, extra_words=2),
        "argmin": over("ArgMin", ordered, extra_words=2),
        "moments": over("Moments", centre.get(element, mx.float32), values=2, extra_words=2),
    }[name]
