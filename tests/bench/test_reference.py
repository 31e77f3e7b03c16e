"""The float64 check accepts each framework's own results and gradients, and rejects damaged ones."""

import math

import pytest

from ferrum_triton.arrays.adapters import framework_named
from ferrum_triton.tools.bench.contenders import CONTENDERS
from ferrum_triton.tools.bench.contenders.composed import compose
from ferrum_triton.tools.bench.reference import Reference
from ferrum_triton.tools.bench.rigs import available_rigs
from ferrum_triton.tools.bench.workload import Workload, parse_workload
from ferrum_triton.tools.functions import function_names

from .. import host, oracle

OPS = function_names()
SOFTMAXES, LOGITS_OPS = (
    ("softmax", "log_softmax"),
    ("entropy", "token_logprobs", "topk_logprobs", "cross_entropy", "kl_divergence", "js_divergence"),
)
MASKED = [op for op in (*OPS, "value_range") if Workload(op=op, shape=(1,)).takes("mask")]
RIGS = {rig.name: rig for rig in available_rigs()}
CASES = [
    *({"op": op, "shape": [3, 5, 33], "axis": -1} for op in OPS),
    *(
        {"op": op, "shape": [3, 33, 5], "axis": 1, "mask": [33, 5]}
        for op in MASKED
        if op not in SOFTMAXES and not Workload(op=op, shape=(1,)).function.last_axis
    ),
    {"op": "topk", "shape": [3, 33, 5], "axis": 1, "k": 4, "largest": False},
    {"op": "topk_logprobs", "shape": [4, 30], "k": 5, "mask": [30], "scale": 0.5},
    {"op": "cross_entropy", "shape": [3, 4, 30], "reduction": "none"},
    {"op": "cross_entropy", "shape": [4, 30], "reduction": "sum", "softcap": 2},
    {"op": "sum", "shape": [4, 6, 5], "strides": [1, 40, 8], "offset": 3, "axis": [0, 2]},
    {"op": "sum", "shape": [7, 9], "dtype": "int8"},
    {"op": "argmin", "shape": [7, 9], "strides": [1, 7]},
    {"op": "mean", "shape": [4, 30, 5], "axis": 1, "mask": [4, 30, 1]},
    {"op": "max", "shape": [4, 30], "axis": 1, "mask": [30]},
    {"op": "norm", "shape": [4, 30], "axis": 0, "ord": 1},
    {"op": "norm", "shape": [4, 30], "axis": 0, "ord": "inf"},
    {"op": "softmax", "shape": [4, 6, 30], "mask": [6, 30], "scale": "rows", "softcap": 2},
    {"op": "log_softmax", "shape": [4, 6, 30], "axis": [0, 2], "scale": 0.5},
    {"op": "log_softmax", "shape": [4, 30], "dtype": "float16", "out_dtype": "float32"},
    {"op": "token_logprobs", "shape": [4, 3, 5], "tokens": 7},
    {"op": "token_logprobs", "shape": [4, 30], "tokens": 2, "with_entropy": True, "scale": 0.5},
    {"op": "token_logprobs", "shape": [30], "with_entropy": True},
    {"op": "cross_entropy", "shape": [4, 30], "label_smoothing": 0.2},
    {"op": "cross_entropy", "shape": [3, 7, 5], "axis": 1, "weight": True, "label_smoothing": 0.2},
    {"op": "cross_entropy", "shape": [4, 30], "soft_targets": True, "weight": True, "temperature": 2},
    {"op": "js_divergence", "shape": [4, 30], "beta": 0.2, "trained": "p", "temperature": "rows"},
    {"op": "softmax", "shape": [4, 30], "axis": 0, "softcap": 2, "temperature": "rows"},
]


@pytest.mark.parametrize("rig", RIGS.values(), ids=RIGS)
@pytest.mark.parametrize("workload", [*map(parse_workload, CASES)], ids=lambda workload: workload.label)
def test_the_frameworks_own_results_pass(rig, workload):
    forward, inputs = CONTENDERS["eager"].build(rig.name, workload), rig.inputs(workload)
    assert Reference(rig, workload, inputs).check(forward(inputs)).right
    if rig.framework != "numpy" and workload.element.is_float and workload.takes("backward"):
        inputs = rig.inputs(workload, backward=True)
        reference, (result, gradient) = Reference(rig, workload, inputs), rig.with_backward(forward)(inputs)
        assert reference.check((result, gradient)).right
        assert not reference.check((result, gradient * 1.1)).right


@pytest.mark.parametrize("rig", RIGS.values(), ids=RIGS)
@pytest.mark.parametrize("op", MASKED)
def test_our_masked_results_pass_though_some_slices_keep_nothing(rig, op):
    workload = parse_workload({"op": op, "shape": [300, 2], "axis": 1, "mask": [300, 2]})
    inputs, ours = rig.inputs(workload), CONTENDERS["ours"].build(rig.name, workload)
    assert not rig.for_reference(inputs.mask).any(1).all()
    assert Reference(rig, workload, inputs).check(ours(inputs)).right
    if rig.framework != "numpy" and workload.takes("backward"):
        inputs = rig.inputs(workload, backward=True)
        assert Reference(rig, workload, inputs).check(rig.with_backward(ours)(inputs)).right


@pytest.mark.parametrize("rig", RIGS.values(), ids=RIGS)
@pytest.mark.parametrize("workload", [*map(parse_workload, CASES)], ids=lambda workload: workload.label)
def test_an_op_that_a_framework_lacks_is_raced_against_its_definition(rig, workload):
    inputs, plain = rig.inputs(workload), compose(framework_named(rig.framework), workload, None)
    assert Reference(rig, workload, inputs).check(plain(inputs)).right


differentiable = pytest.mark.parametrize(
    "rig", [rig for rig in RIGS.values() if rig.framework != "numpy"], ids=lambda r: r.name
)


@differentiable
@pytest.mark.parametrize(
    "entry",
    [
        *(
            {"op": op, "shape": [3, 37], "strides": [1, 0]}
            for op in OPS
            if Workload(op=op, shape=(1,)).takes("backward")
        ),
        {"op": "var", "shape": [3, 37], "strides": [1, 0], "dtype": "float64"},
        {"op": "std", "shape": [3, 37], "strides": [1, 0], "dtype": "float64"},
        *CASES[-8:],
    ],
    ids=str,
)
def test_our_gradients_pass_along_a_stride_of_0_and_with_each_option_of_tokens(rig, entry):
    workload = parse_workload({"axis": -1, **entry})
    if why := rig.unsupported(workload):
        pytest.skip(why)
    inputs = rig.inputs(workload, backward=True)
    step = rig.with_backward(CONTENDERS["ours"].build(rig.name, workload))
    reference, (result, gradient) = Reference(rig, workload, inputs), step(inputs)
    assert reference.check((result, gradient)).right
    assert not reference.check((result, gradient + 0.01)).right


@differentiable
@pytest.mark.parametrize("op", SOFTMAXES)
def test_a_gradient_is_as_exact_as_the_softmax_that_it_starts_from(rig, op):
    def ours(out_dtype):
        workload = Workload(op=op, shape=(6, 9), out_dtype=out_dtype)
        inputs = rig.inputs(workload, backward=True)
        step = rig.with_backward(CONTENDERS["ours"].build(rig.name, workload))
        return Reference(rig, workload, inputs), *step(inputs)

    for out_dtype, too_much in [("bfloat16", 1.1), ("float32", 1.01)]:
        reference, result, gradient = ours(out_dtype)
        assert reference.check((result, gradient)).right
        assert not reference.check((result, gradient * too_much)).right


@pytest.mark.parametrize("op", [op for op in OPS if op not in (*SOFTMAXES, *LOGITS_OPS)])
def test_a_workload_knows_the_type_of_its_result(op):
    types = [Workload(op=op, shape=(4,), dtype=dtype).result_dtype.name for dtype in host.DTYPES]
    assert types == [oracle.result_dtype(op, dtype) for dtype in host.DTYPES]


@pytest.mark.parametrize("op", ["sum", "argmax", "softmax", "logsumexp"])
@pytest.mark.parametrize("damage", [math.nan, math.inf, 1000])
def test_one_damaged_element_fails(op, damage):
    rig, workload = RIGS["numpy"], parse_workload({"op": op, "shape": [50, 40], "axis": -1})
    inputs = rig.inputs(workload)
    result = CONTENDERS["eager"].build("numpy", workload)(inputs).astype("float64")
    result.flat[17] = damage
    assert not Reference(rig, workload, inputs).check(result).right


def test_a_large_result_is_sampled_to_its_last_slice_and_searched_for_nan(monkeypatch):
    monkeypatch.setattr("ferrum_triton.tools.bench.reference._CHUNK", 64)
    rig, workload = RIGS["numpy"], parse_workload({"op": "softmax", "shape": [100, 32]})
    inputs = rig.inputs(workload)
    reference, softmax = Reference(rig, workload, inputs), CONTENDERS["eager"].build("numpy", workload)
    assert reference.check(softmax(inputs)).right
    for row, damage in ((99, 0.5), (1, math.nan)):
        result = softmax(inputs)
        result[row, 3] = damage
        assert not reference.check(result).right


@differentiable
@pytest.mark.parametrize("values", ["sorted", "constant", "tied"])
def test_only_a_peer_may_break_ties_its_own_way(rig, values):
    workload = parse_workload(
        {"op": "topk", "shape": [2, 4096], "k": 9, "dtype": "bfloat16", "values": values}
    )
    inputs, ours = rig.inputs(workload), CONTENDERS["ours"].build(rig.name, workload)
    reference, (found, indices) = Reference(rig, workload, inputs), ours(inputs)
    assert len(set(found[0].tolist())) < 9
    assert reference.check((found, indices)).right
    assert not reference.check((found, indices + 1)).right
    assert reference.check((found, indices + 1), lenient=True).right
    inputs = rig.inputs(workload, backward=True)
    theirs = rig.with_backward(CONTENDERS["eager"].build(rig.name, workload))
    assert Reference(rig, workload, inputs).check(theirs(inputs), lenient=True).right


def test_a_result_of_another_shape_fails():
    rig, workload = RIGS["numpy"], parse_workload({"op": "sum", "shape": [5, 4], "axis": -1})
    inputs = rig.inputs(workload)
    assert not Reference(rig, workload, inputs).check(inputs.x.sum(-1, keepdims=True)).right


def test_a_vast_broadcast_is_too_large_to_check():
    workload = parse_workload({"op": "sum", "shape": [2**22, 2**22], "strides": [0, 0], "axis": 1})
    assert "too large" in RIGS["numpy"].refusal(workload)
