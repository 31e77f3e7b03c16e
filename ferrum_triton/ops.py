"""The table of ops. An op maps each element, folds the results with a monoid and finishes the state.

Every backend implements these maps, monoids and finishes under these names.
"""

import math
from dataclasses import dataclass
from typing import Literal

from .core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType
from .trace.definition import Definition

Map = Literal["identity", "absolute", "square", "nonzero"]
Monoid = Literal[
    "add", "counted_add", "multiply", "max", "min", "argmax", "argmin", "moments", "logsumexp",
    "entropy", "mean_logit",  # logsumexp's state, and one more field
    "custom", "light_custom",  # a user's, which `Op.definition` holds
    "none",  # nothing is folded
]  # fmt: skip
Finish = Literal[
    "value", "mean", "sqrt", "index", "var", "std", "var_mean", "log", "softmax", "log_softmax",
    "stats", "stats_logsumexp", "stats_entropy", "stats_mean_log", "stats_moments", "pick", "pick_loss",
    "softmax_backward", "log_softmax_backward", "logits_backward", "affine",
]  # fmt: skip

# reduce: a value per slice. stats: a few values per slice of logits. pick: a value per token.
# rowwise: folds each slice, then writes each of its elements. pointwise: writes them with no fold.
Family = Literal["reduce", "stats", "pick", "rowwise", "pointwise"]

# total: floats keep their type and integers widen to 64 bits. real: integers give float32.
# floating: integers are an error. same, index, truth: the input's type, int64, bool.
# wide: as floating, but halves give float32.
ResultRule = Literal["total", "real", "floating", "wide", "same", "index", "truth"]


@dataclass(frozen=True, eq=False)
class Op:
    name: str  # the public function, or the primitive
    map: Map
    monoid: Monoid
    finish: Finish
    result_rule: ResultRule
    empty: float | None  # the result over no elements, or None where there is none
    family: Family = "reduce"
    result_count: int = 1
    variant: str = ""  # tells apart the ops of one public function
    definition: Definition | None = None  # a user's map, monoid and finish

    @property
    def key(self) -> str:
        return self.name + self.variant

    def axis_argument(self, axes: tuple[int, ...]) -> int | tuple[int, ...] | None:
        """Normalised axes, as a caller would give them: argmax and argmin take one axis, or None for all."""
        if self.result_rule != "index":
            return axes
        return axes[0] if len(axes) == 1 else None

    @property
    def indexed(self) -> bool:
        """Whether the fold takes each element's row-major index in its slice."""
        return self.result_rule == "index" or (self.definition is not None and self.definition.indexed)

    @property
    def elementwise(self) -> bool:
        """Whether the result has the input's shape, as softmax's does."""
        return self.family in ("rowwise", "pointwise")

    def default_result(self, element: DType) -> DType:
        """The result's type when the caller names none."""
        if self.result_rule == "index":
            return INT64
        if self.result_rule == "truth":
            return BOOL
        if self.result_rule == "wide":
            return FLOAT64 if element is FLOAT64 else FLOAT32
        if element.is_float or self.result_rule == "same":
            return element
        if self.result_rule == "total":
            return UINT64 if element is UINT64 else INT64
        return FLOAT32

    def accumulator(self, element: DType, result: DType) -> DType:
        """The type that elements are widened to before the map."""
        if self.result_rule in ("same", "index", "truth"):
            if element.size >= 4:
                return element
            return FLOAT32 if element.is_float else UINT32 if element.kind == "uint" else INT32
        if not result.is_float:
            return UINT64 if element is UINT64 else INT64
        # float32 would round away the spread of large integers, such as timestamps.
        wide_integers = self.monoid == "moments" and not element.is_float and element.size >= 4
        return FLOAT64 if FLOAT64 in (element, result) or wide_integers else FLOAT32


SUM = Op("sum", "identity", "add", "value", "total", 0)
PROD = Op("prod", "identity", "multiply", "value", "total", 1)
MEAN = Op("mean", "identity", "add", "mean", "real", math.nan)
MASKED_MEAN = Op("mean", "identity", "counted_add", "mean", "real", math.nan, variant="_masked")
MAX = Op("max", "identity", "max", "value", "same", None)
MIN = Op("min", "identity", "min", "value", "same", None)
ARGMAX = Op("argmax", "identity", "argmax", "index", "index", None)
ARGMIN = Op("argmin", "identity", "argmin", "index", "index", None)
ANY = Op("any", "nonzero", "max", "value", "truth", False)
ALL = Op("all", "nonzero", "min", "value", "truth", True)
VAR = Op("var", "identity", "moments", "var", "real", math.nan)
STD = Op("std", "identity", "moments", "std", "real", math.nan)
VAR_MEAN = Op("var_mean", "identity", "moments", "var_mean", "real", math.nan, result_count=2)
NORM_1 = Op("norm", "absolute", "add", "value", "real", 0, variant="_1")
NORM_2 = Op("norm", "square", "add", "sqrt", "real", 0, variant="_2")
NORM_INF = Op("norm", "absolute", "max", "value", "real", 0, variant="_inf")
LOGSUMEXP = Op("logsumexp", "identity", "logsumexp", "log", "real", -math.inf)
SOFTMAX = Op("softmax", "identity", "logsumexp", "softmax", "floating", math.nan, "rowwise")
LOG_SOFTMAX = Op("log_softmax", "identity", "logsumexp", "log_softmax", "floating", math.nan, "rowwise")


def custom(definition: Definition) -> Op:
    monoid: Monoid = "light_custom" if definition.is_light else "custom"
    results = len(definition.functions.finish.results)
    return Op("reduction", "identity", monoid, "value", "real", math.nan, "reduce", results, "", definition)


def _primitive(finish: Finish, monoid: Monoid, rule: ResultRule, family: Family, results: int = 1) -> Op:
    return Op(finish, "identity", monoid, finish, rule, math.nan, family, results)


# `primitives.py` says what each of these computes.
STATS = _primitive("stats", "logsumexp", "wide", "stats", 2)
STATS_LOGSUMEXP = _primitive("stats_logsumexp", "logsumexp", "wide", "stats", 3)
STATS_ENTROPY = _primitive("stats_entropy", "entropy", "wide", "stats", 3)
STATS_MEAN_LOG = _primitive("stats_mean_log", "mean_logit", "wide", "stats", 3)
# What a variance saves for its backward: `(var, mean, what rounding took from the mean)`.
STATS_MOMENTS = Op("var_mean", "identity", "moments", "stats_moments", "real", math.nan, "stats", 3, "_stats")
PICK = _primitive("pick", "none", "wide", "pick")
PICK_LOSS = _primitive("pick_loss", "none", "wide", "pick", 2)
SOFTMAX_BACKWARD = _primitive("softmax_backward", "add", "floating", "rowwise")
LOG_SOFTMAX_BACKWARD = _primitive("log_softmax_backward", "add", "floating", "rowwise")
LOGITS_BACKWARD = _primitive("logits_backward", "none", "floating", "pointwise")
AFFINE = _primitive("affine", "none", "floating", "pointwise")

CONFIDENT = 0.5  # at most one class of a slice has a log-probability above minus this

BY_KEY = {op.key: op for op in list(globals().values()) if isinstance(op, Op)}
