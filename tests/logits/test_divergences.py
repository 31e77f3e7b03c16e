import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ferrum_triton as ft

from .plain import INF, NAN, check, finite, keep, log_softmax, logits, run

BOTH = pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
SHAPE = 3, 37


def kl_divergence(p, q, axis=-1, **options):
    log_p, log_q = (log_softmax(x, axis, **options) for x in (p, q))
    return (log_p.exp() * (finite(log_p) - finite(log_q))).sum(axis)


def js_divergence(p, q, axis=-1, beta=0.5, **options):
    log_p, log_q = (log_softmax(x, axis, **options) for x in (p, q))
    m = beta * log_p.exp() + (1 - beta) * log_q.exp()
    log_m = m.masked_fill(m == 0, 1).log()
    of_p, of_q = ((x.exp() * (finite(x) - log_m)).sum(axis) for x in (log_p, log_q))
    return beta * of_p + (1 - beta) * of_q


CASES = {
    "plain": {},
    "far-from-zero": {"p": logits(SHAPE) + 1e4, "temperature": 0.7, "mask": keep((37,))},
    "columns": {"axis": 0, "q": logits(SHAPE, 1, "float16"), "temperature": 1 + abs(logits((37,)))},
    "zeros": {
        "p": np.where(keep(SHAPE), logits(SHAPE), np.float32(-INF)),
        "q": np.where(keep(SHAPE) | (np.arange(37) < 20), logits(SHAPE, 1), np.float32(-INF)),
    },
}


@BOTH
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(backend, name, case):
    given = {"p": logits(SHAPE), "q": logits(SHAPE, 1), **CASES[case]}
    given |= {"beta": 0.2} if name == "js_divergence" and case != "plain" else {}
    by = ["p", "q", "temperature"][: 2 + (case == "columns")]
    assert check(backend, getattr(ft, name), globals()[name], by, **given)[0].dtype == np.float32


@BOTH
@pytest.mark.parametrize("spread", [0.01, 1, 10])
def test_a_whole_vocabulary(name, spread):
    p = torch.tensor(logits((2, 151936)) * spread)
    for q in p.flip(0), p + 0.01 * p.flip(0):
        wanted = globals()[name](p.double(), q.double())
        torch.testing.assert_close(getattr(ft, name)(p, q).double(), wanted, rtol=1e-5, atol=1e-5)


@BOTH
def test_zero_for_equal_inputs_and_never_negative(backend, name):
    p = logits((16, 37), dtype="float16").astype(np.float32)
    options = {"temperature": 0.7} | ({"beta": 0.3} if name == "js_divergence" else {})
    assert not run(backend, getattr(ft, name), p=p, q=p.astype(np.float16), **options)[0].any()
    assert (run(backend, getattr(ft, name), p=p, q=p + 1e-6 * logits(p.shape, 1), **options)[0] >= 0).all()


def test_special_values(backend):
    half, disjoint = math.log(2), 0.75 * math.log(4 / 3)
    rows = [  # p, q, KL, JS
        ([0, -INF, NAN], [0, 0, INF], half, disjoint),
        ([0, 0, 0], [0, -INF, 0], INF, disjoint),
        ([0, -500, 0], [0, -INF, 0], INF, 0),
        ([0, -INF, 0], [-INF, 0, 0], INF, half),
        ([3e38, -3e38, 0], [1, -3e38, 0], 0, 0),
        *[(x, [0, 0, 0], NAN, NAN) for x in ([NAN, 0, 0], [INF, 0, 0], [-INF, -INF, 0])],
        *[([0, -INF, 0], x, NAN, NAN) for x in ([0, NAN, 0], [0, INF, 0], [-INF, -INF, 0])],
    ]
    p, q = (np.array([row[side] for row in rows], np.float32) for side in (0, 1))
    for function, column in (ft.kl_divergence, 2), (ft.js_divergence, 3):
        result, *grads = run(backend, function, ["p", "q"], p=p, q=q, mask=np.array([True, True, False]))
        np.testing.assert_allclose(result, [row[column] for row in rows], 1e-5, 1e-6)
        assert all(np.isfinite(grad).all() and not grad[:, 2].any() for grad in grads)


@BOTH
def test_nothing_to_compare_is_nan(backend, name):
    p, function = logits((2, 3)), getattr(ft, name)
    assert np.isnan(run(backend, function, p=p, q=p, mask=np.zeros(3, bool))[0]).all()
    assert np.isnan(run(backend, function, p=p[:, :0], q=p[:, :0])[0]).tolist() == [True, True]
    assert run(backend, function, p=p[:0], q=p[:0], keepdim=True)[0].shape == (0, 1)


def test_at_a_temperature_of_zero():
    p, q = np.array([[2.0, 1, 0], [1, 1, 0]]), np.array([[5.0, 5, 0], [2, 1, 0]])
    np.testing.assert_allclose(ft.kl_divergence(p, q, temperature=0), [math.log(2), INF])
    np.testing.assert_allclose(ft.js_divergence(p, q, temperature=0), [0.75 * math.log(4 / 3)] * 2)


@BOTH
@pytest.mark.parametrize("apart", [0, 1])
def test_second_derivatives_hold_at_equal_inputs_too(name, apart):
    p = torch.tensor(logits((5,), dtype="float64"))
    given = p, p + apart * p.flip(0)
    hessians = (torch.autograd.functional.hessian(fn, given) for fn in (getattr(ft, name), globals()[name]))
    torch.testing.assert_close(*hessians)


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_the_distillation_losses_of_trl_and_mlx_lm(beta):
    """TRL's `generalized_jsd_loss`. At 0 it is the KL from the teacher, which is mlx-lm's loss."""
    student, teacher = (torch.tensor(logits(SHAPE, seed), requires_grad=True) for seed in (0, 1))
    of_student, of_teacher = ((x.double() / 2).log_softmax(-1) for x in (student, teacher))
    kl = functools.partial(F.kl_div, reduction="none", log_target=True)
    if beta in (0, 1):
        theirs = kl(of_teacher, of_student) if beta else kl(of_student, of_teacher)
        ours = ft.kl_divergence(*((student, teacher) if beta else (teacher, student)), temperature=2)
    else:
        mixture = torch.stack([of_student + math.log(1 - beta), of_teacher + math.log(beta)]).logsumexp(0)
        theirs = beta * kl(mixture, of_teacher) + (1 - beta) * kl(mixture, of_student)
        ours = ft.js_divergence(teacher, student, beta=beta, temperature=2)
    losses = ours.mean(), theirs.sum(-1).mean().float()
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, student)) for loss in losses))


def test_inside_a_fused_function_and_compiled():
    def loss(p, q, counts, beta, t):
        each = ft.kl_divergence(p, q, temperature=t) + ft.js_divergence(p, q, beta=beta, temperature=t)
        return ft.mean(each, mask=counts) * t * t

    p, q = (torch.tensor(logits(SHAPE, seed), requires_grad=True) for seed in (0, 1))
    given, results = (p, q, torch.tensor([True, False, True]), 0.3, 2.0), []
    for function in loss, ft.fuse(loss), torch.compile(loss, backend="aot_eager", fullgraph=True):
        results.append((result := function(*given), torch.autograd.grad(result, (p, q))))
    torch.testing.assert_close(results[1:], results[:1] * 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"q": np.ones((2, 4))}, ValueError, r"p and q must have one shape; got \(2, 3\) and \(2, 4\)"),
        ({"q": np.ones((2, 3), int)}, TypeError, "floating-point q; got int64"),
        ({"q": None}, TypeError, "floating-point q"),
        ({"p": [1.0]}, TypeError, "p must be a torch tensor"),
        ({"q": torch.ones(2, 3)}, TypeError, "q must be a numpy array, as p is"),
        ({"mask": np.ones(2, bool)}, ValueError, "mask must broadcast"),
        ({"temperature": -1}, ValueError, "temperature must be"),
        ({"axis": 2}, ft.AxisError, "axis 2"),
        *[({"beta": beta}, ValueError, "strictly between 0 and 1") for beta in (0, 1, NAN)],
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        ft.js_divergence(**{"p": np.ones((2, 3)), "q": np.ones((2, 3)), **options})
