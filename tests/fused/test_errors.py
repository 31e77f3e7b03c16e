"""Each error names the user's line, and what to write instead."""

import numpy as np
import pytest
import torch

import ferrum_triton as ft
from ferrum_triton import math as fm

X, OUTSIDE = torch.ones(3, 4), torch.ones(4)

IN_THE_BODY = [
    (lambda x: x * OUTSIDE, TypeError, "pass that array as an argument"),
    (lambda x: OUTSIDE * x, TypeError, "pass that array as an argument"),
    (lambda x: ft.sum(x, mask=OUTSIDE > 0), TypeError, "pass that array as an argument"),
    (lambda x: x if x > 0 else -x, TypeError, "ft.math.where"),
    (lambda x: torch.exp(x), TypeError, "ft.math"),
    (lambda x: np.exp(x), TypeError, "ft.math"),
    (lambda x: x.sum(-1), AttributeError, r"ft.sum\(x, axis\)"),
    (lambda x: x[0], TypeError, "only None, : and ..."),
    (lambda x: x[:, :2], TypeError, "Slice it before the call"),
    (lambda x: x[:, :, :], IndexError, "2 axes"),
    (lambda x: x @ x, TypeError, "does not fuse"),
    (lambda x: [*x], TypeError, "cannot be looped over"),
    (lambda x: x - ft.mean(x, -1), ValueError, r"\(3, 4\) and \(3,\) do not broadcast.*keepdims=True"),
    (lambda x: ft.sum(x, 2), ft.AxisError, r"axis 2 is out of range for shape \(3, 4\)"),
    (lambda x: ft.sum(x, (1, -1)), ValueError, "repeated axis"),
    (lambda x: ft.sum(x, mask=x), TypeError, "mask must be bool"),
    (lambda x: ft.softmax(x, scale=x), ValueError, "length 1 on the reduced axes"),
    (lambda x: ft.softmax(x, out=x), TypeError, "return the result"),
    (lambda x: ft.entropy(x, group=1), TypeError, "DTensors"),
    (lambda x: ft.topk(x, 2), TypeError, "topk does not fuse"),
    (lambda x: x.astype("complex64"), TypeError, "float32"),
    (lambda x: x + torch.finfo(x.dtype).min, TypeError, "dtype is a name"),
    (lambda x: x & 1, TypeError, "parentheses"),
    (lambda x: fm.indices(x, (0, 1)), TypeError, "axis must be an integer"),
]


@pytest.mark.parametrize(("function", "error", "advice"), IN_THE_BODY)
def test_an_error_in_the_body_names_its_line(function, error, advice):
    with pytest.raises(error, match=f"(?s){advice}") as raised:
        ft.fuse(function)(X)
    assert f"test_errors.py, line {function.__code__.co_firstlineno}: (lambda x:" in str(raised.value)


def test_two_sets_of_axes_name_both_lines():
    @ft.fuse
    def centred(x):
        rows = ft.mean(x, axis=1, keepdims=True)
        columns = ft.mean(x, axis=0, keepdims=True)
        return x - rows - columns

    for x in X, torch.ones(4, 4):
        with pytest.raises(ValueError, match=r"(?s)rows = ft.mean.*columns = ft.mean.*two fused functions"):
            centred(x)


def test_python_cannot_branch_on_a_float():
    with pytest.raises(TypeError, match="a float argument is not known"):
        ft.fuse(lambda x, t: x / t if t != 1 else x)(X, 2.0)


def test_an_order_cannot_be_a_float_argument():
    with pytest.raises(TypeError, match="Pass an integer"):
        ft.fuse(lambda x, p: ft.norm(x, ord=p))(X, 2.0)


def test_a_traced_array_cannot_be_kept():
    kept = []
    ft.fuse(lambda x: kept.append(x) or x + 1)(X)
    with pytest.raises(ValueError, match="belongs to another call"):
        ft.fuse(lambda x: x + kept[0])(X)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((1.0,), TypeError, "from 1 to 8 arrays; got 0"),
        ((X,) * 9, TypeError, "from 1 to 8 arrays; got 9"),
        ((X, [X]), TypeError, "Pass each array on its own"),
        ((X, object()), TypeError, "got object"),
        ((X, np.ones(4)), TypeError, "array 2 must be a torch array"),
        ((X, X.to("meta")), ValueError, "array 2 must be on array 1's device"),
        ((X.to(torch.complex64),), TypeError, "complex64"),
        ((X.to(torch.uint64),), TypeError, "uint64"),
        ((X.to_sparse(),), TypeError, "dense"),
    ],
)
def test_bad_arguments(arguments, error, cause):
    with pytest.raises(error, match=cause):
        ft.fuse(lambda *given: ft.sum(given[0]))(*arguments)


@pytest.mark.parametrize("returned", [None, 1.5, (), {"loss": 1}])
def test_it_must_return_arrays(returned):
    with pytest.raises(TypeError, match="returns an array or a flat tuple"):
        ft.fuse(lambda x: returned)(X)


def test_a_users_reduction_still_has_no_gradient():
    total = ft.reduction(identity=0.0, combine=lambda a, b: a + b)
    fused, w = ft.fuse(lambda x, w: total(x) * w), torch.ones((), requires_grad=True)
    assert torch.autograd.grad(fused(X, w), w)[0] == 12
    with pytest.raises(ValueError, match="has no gradient"):
        fused(X.clone().requires_grad_(), w)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: ft.rms_norm(X, torch.ones(3)), ValueError, r"weight must broadcast to x's shape, \(3, 4\)"),
        (lambda: ft.layer_norm(X, None, torch.ones(2, 3, 4)), ValueError, "bias must broadcast"),
        (lambda: ft.layer_norm(X, (4,)), TypeError, "weight must be a torch tensor"),
        (lambda: ft.rms_norm(X.long()), TypeError, "needs a floating-point x; got int64"),
        (lambda: ft.rms_norm([1.0]), TypeError, "x must be a torch tensor"),
        (lambda: ft.rms_norm(X, eps=-1), ValueError, "eps must be 0 or more"),
        (lambda: ft.rms_norm(X, eps=None), TypeError, "eps must be a number"),
        (lambda: ft.fuse(torch.nn.ReLU.forward), TypeError, "forward is a method"),
        (lambda: ft.fuse(3), TypeError, "takes a function"),
    ],
)
def test_the_norms_check_their_arguments(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
