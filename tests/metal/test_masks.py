"""A mask under every monoid: each slice gives what its kept elements give alone."""

import numpy as np
import pytest

from .. import host

mx = pytest.importorskip("mlx.core")

from metal_mlx.launch import Tiling  # noqa: E402
from metal_mlx.ops import builtin_op  # noqa: E402
from metal_mlx.pipeline import Operand, Pipeline  # noqa: E402

LENGTH = 300


def log_probabilities(x):
    return x - np.logaddexp.reduce(x)


def index_by(choose):
    return lambda x, positions: positions[choose(x)]


def of_values(function):
    return lambda x, positions: function(x)


# The map, the monoid and the finish; the results' types; the last result, and what it is for no element.
OPS = {
    "argmin": (("identity", "argmin", "index"), [mx.int64], index_by(np.argmin), 0),
    "all": (("nonzero", "min", "value"), [mx.bool_], of_values(np.all), True),
    "norm_inf": (("absolute", "max", "value"), [mx.float32], of_values(lambda x: abs(x).max()), 0),
    "var": (
        ("identity", "moments", "var"),
        [mx.float32],
        of_values(lambda x: x.var(ddof=1) if len(x) > 1 else np.nan),
        np.nan,
    ),
    "var_mean": (("identity", "moments", "var_mean"), [mx.float32] * 2, of_values(np.mean), np.nan),
    "entropy": (
        ("identity", "entropy", "stats_entropy"),
        [mx.float32] * 3,
        of_values(lambda x: -np.exp(log_probabilities(x)) @ log_probabilities(x)),
        np.nan,
    ),
    "mean_log": (
        ("identity", "mean_logit", "stats_mean_log"),
        [mx.float32] * 3,
        of_values(lambda x: log_probabilities(x).mean()),
        np.nan,
    ),
}
WALKS = {
    "rows": (1, "stream", Tiling("rows", 2, 64, LENGTH)),
    "split columns": (0, "split", Tiling("columns", 4, 8, 100)),
}


@pytest.mark.parametrize(("axis", "variant", "tiling"), WALKS.values(), ids=WALKS)
@pytest.mark.parametrize(("names", "results", "reference", "empty"), OPS.values(), ids=OPS)
def test_a_masked_element_is_not_folded(metal, names, results, reference, empty, axis, variant, tiling):
    x, mask = host.random((6, LENGTH)) + 5, host.random((6, LENGTH), "bool", seed=2)
    mask[0], mask[1], mask[-1], x[2] = False, np.arange(LENGTH) == 77, True, 3
    x[~mask] = np.resize([np.nan, np.inf, -np.inf, 0], np.count_nonzero(~mask))
    wanted = [
        reference(row[keep].astype(np.float64), np.flatnonzero(keep)) if keep.any() else empty
        for row, keep in zip(x, mask, strict=True)
    ]

    arrays = [mx.array(each if axis else each.T.copy()) for each in (x, mask)]
    op = builtin_op(*names, mx.float32, tuple(results), masked=True, capped=False)
    operands = {
        name: Operand(each.shape, each.dtype) for name, each in zip(("x", "mask"), arrays, strict=True)
    }
    found = Pipeline(op, operands, (axis,), [(6,)] * len(op.results), variant, tiling).run(
        arrays, 1.0, None, 1.0, 0
    )
    np.testing.assert_allclose(np.array(found[-1]), wanted, rtol=1e-5)


def test_a_masked_token_has_no_probability(metal):
    arrays = {
        "x": mx.array([[0.0, np.nan, 0.0]]),
        "mask": mx.array([True, False, True]),
        "tokens": mx.array([[0, 1, 3]]),
        "top": mx.zeros((1, 1)),
        "log_sum": mx.full((1, 1), 0.5),
    }
    op = builtin_op("identity", "none", "pick", mx.float32, (mx.float32,), masked=True, capped=False)
    operands = {name: Operand(each.shape, each.dtype) for name, each in arrays.items()}
    pipeline = Pipeline(op, operands, (1,), [(1, 3)] * len(op.results), "stream", Tiling("rows", 8, 4, 3))
    (picked,) = pipeline.run(list(arrays.values()), 1.0, None, 0.0, 0)
    np.testing.assert_array_equal(np.array(picked), [[-0.5, -np.inf, np.nan]])
