import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend

import ferrum_triton as ft

from .plain import INF, NAN, check, final_logits, finite, ids, keep, logits, run

SHAPE = 3, 7, 4  # the classes are on axis 1 or 2


def plain(x, targets, axis=-1, weight=None, label_smoothing=0, z_loss=0, reduction="mean", **options):
    z = final_logits(x, axis, **options).movedim(axis, -1)
    log_p, weight = z.log_softmax(-1), torch.ones(z.shape[-1]) if weight is None else weight
    if targets.is_floating_point():
        shares, counted = targets.movedim(axis, -1), torch.ones(z.shape[:-1])
    else:
        shares, counted = F.one_hot(targets.clamp(0), z.shape[-1]).double(), targets != -100
    sizes = counted if targets.is_floating_point() else (shares * weight).sum(-1) * counted
    kept = (z != -INF).double()
    shares = (1 - label_smoothing) * shares + label_smoothing * kept / kept.sum(-1, keepdim=True)
    loss = (z_loss * z.logsumexp(-1) ** 2 - (shares * weight * finite(log_p)).sum(-1)) * counted
    return {"none": loss, "sum": loss.sum(), "mean": loss.sum() / sizes.sum()}[reduction]


def weights(classes):
    return np.linspace(0.2, 2, classes, dtype=np.float32)


def hard(axis, mask=None):
    targets = ids(np.delete(SHAPE, axis), SHAPE[axis])
    if mask is not None:
        targets *= np.take_along_axis(mask, np.expand_dims(targets, axis), axis).squeeze(axis)
    targets[0, 1] = -100
    return targets


def soft(axis, mask=True):
    shares = np.exp(logits(SHAPE, 3) / 3) * mask
    return (shares / shares.sum(axis, keepdims=True)).astype(np.float32)


MASK, ROWS = keep(SHAPE), np.linspace(0.5, 2, 21, dtype=np.float32).reshape(3, 7)
CASES = {
    "axis": {"targets": hard(1), "axis": 1},
    "weight": {"targets": hard(1), "axis": 1, "weight": weights(7), "label_smoothing": 0.1},
    "scale-mask": {"targets": hard(2, MASK), "scale": -0.6, "mask": MASK, "softcap": 4, "temperature": 0.7},
    "scale-array": {"targets": hard(2), "scale": ROWS[..., None], "label_smoothing": 0.2, "reduction": "sum"},
    "smoothed-mask": {"targets": hard(2, MASK), "mask": MASK, "label_smoothing": 0.2, "reduction": "none"},
    "z-loss": {"targets": hard(2), "temperature": ROWS, "scale": -2, "z_loss": 0.01, "weight": weights(4)},
    "soft": {"targets": soft(2), "reduction": "none"},
    "soft-all": {"targets": soft(1, MASK), "axis": 1, "weight": weights(7), "mask": MASK}
    | {"label_smoothing": 0.1, "z_loss": 0.01, "temperature": 2, "softcap": 6},
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(backend, case):
    given = {"x": logits(SHAPE), **CASES[case]}
    by = [name for name, value in given.items() if getattr(value, "dtype", None) == np.float32]
    by = [name for name in by if name != "targets" or "mask" not in given]  # infinite, for a masked class
    check(backend, ft.cross_entropy, plain, by, **given)


@pytest.mark.parametrize("case", ["scale-mask", "scale-array", "weight", "soft"])
def test_second_derivatives_and_tangents(case):
    given = {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in CASES[case].items()}
    function = functools.partial(ft.cross_entropy, **given)
    x = torch.tensor(logits(SHAPE, dtype="float64"), requires_grad=True)
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


def test_torchs_own_samples():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(op for op in op_db if op.name == "nn.functional.cross_entropy")
    samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=True))
    assert len(samples) > 20
    for sample in samples:
        for smoothing in 0, 0.2:
            x, options = sample.input, {**sample.kwargs, "label_smoothing": smoothing}
            ours = ft.cross_entropy(x, *sample.args, axis=min(1, x.ndim - 1), **options)
            theirs = F.cross_entropy(x, *sample.args, **options)
            torch.testing.assert_close(ours, theirs, equal_nan=True)
            torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (ours, theirs)))


def test_scale_mask_and_temperature_keep_the_launches(backend):
    x, targets = backend.array(logits(SHAPE)), backend.array(hard(2))
    found = ft.explain(ft.cross_entropy, x, targets, 2, scale=2, mask=backend.array(MASK), temperature=0.7)
    assert found.kernels == ft.explain(ft.cross_entropy, x, targets).kernels


@pytest.mark.parametrize("fused", [{}, {"weight": np.ones(3, np.float32)}], ids=["primitives", "fused"])
def test_special_values(backend, fused):
    rows = [  # logits, target, loss, gradient
        ([18, 0, 0], 0, 3.0459959e-8, [-3.0459959e-8, 1.52299795e-8, 1.52299795e-8]),
        ([NAN, INF, 1], -100, 0, [0, 0, 0]),
        ([5, -INF, -INF], 0, 0, [0, 0, 0]),
        ([1e30, 1e30, -3e38], 1, math.log(2), [0.5, -0.5, 0]),
        ([0, 0, NAN], 0, math.log(2), [-0.5, 0.5, 0]),  # masked
        ([0, 0, NAN], 2, INF, [0.5, 0.5, 0]),  # masked
        ([0, -INF, 0], 1, INF, [0.5, -1, 0.5]),
        *[([1, 2, 3], target, NAN, [NAN] * 3) for target in (3, -1)],
        *[(x, 0, NAN, None) for x in ([INF, 0, 0], [0, INF, 0], [0, 0, NAN], [-INF] * 3)],
    ]
    x, mask = np.array([row[0] for row in rows], np.float32), np.ones((len(rows), 3), bool)
    mask[4:6, 2] = False
    given = {"x": x, "targets": np.array([row[1] for row in rows]), "mask": mask, **fused}
    loss, *dropped = run(backend, ft.cross_entropy, ["x"], reduction="none", **given)
    np.testing.assert_allclose(loss, [row[2] for row in rows], 1e-5)
    assert not any(grad[5:].any() for grad in dropped)  # their upstream gradients are 0
    if backend.arrays.framework == "torch":
        given = {name: backend.array(value) for name, value in given.items()}
        ft.cross_entropy(**given | {"x": given["x"].requires_grad_()}, reduction="sum").backward()
        np.testing.assert_allclose(backend.read(given["x"].grad)[:9], [row[3] for row in rows[:9]], 1e-5)


def test_a_masked_target_with_smoothing():
    x, mask = torch.zeros(3, requires_grad=True), torch.tensor([True, True, False])
    for smoothing in 0.5, 1:
        assert ft.cross_entropy(x, torch.tensor(2), mask=mask, label_smoothing=smoothing) == INF
    ft.cross_entropy(x, torch.tensor(2), mask=mask, label_smoothing=0.5).backward()
    assert x.grad.tolist() == [0.25, 0.25, 0]


def test_special_values_of_probabilities(backend):
    x = np.array([[18, 0, -INF], [0, 0, -INF], [1e4, 1e4, 1e4], [-INF] * 3], np.float32)
    targets = np.array([[1, 0, 0], [0.5, 0, 0.5], [0.25, 0.25, 0.5], [0, 0, 0]], np.float32)
    loss, *grads = run(backend, ft.cross_entropy, ["x"], x=x, targets=targets, reduction="none")
    np.testing.assert_allclose(loss, [1.5229979e-8, INF, math.log(3), NAN], 1e-5)
    assert all(np.isfinite(grad).all() for grad in grads)


def test_a_scale_costs_large_logits_no_digits(backend):
    check(backend, ft.cross_entropy, plain, x=logits(SHAPE) + 1e4, targets=hard(1), axis=1, temperature=0.7)


def test_at_a_temperature_of_zero():
    loss = ft.cross_entropy(np.array([[1.0, 1, 0]] * 2), np.array([0, 2]), temperature=0, reduction="none")
    np.testing.assert_allclose(loss, [math.log(2), INF])


def test_nothing_counts(backend):
    given = {"x": logits((2, 3)), "targets": np.full(2, -100), "weight": weights(3)}
    assert np.isnan(run(backend, ft.cross_entropy, **given)[0])
    assert run(backend, ft.cross_entropy, reduction="sum", **given)[0] == 0
    for shape, wanted in ((0, 2), [0, NAN]), ((3, 0), []):
        given = {"x": logits(shape), "targets": np.array([-100, 0])[: shape[1]]}
        np.testing.assert_array_equal(
            run(backend, ft.cross_entropy, axis=0, reduction="none", **given)[0], wanted
        )


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
def test_types(backend, dtype):
    given = {"x": logits((3, 2), dtype="float16"), "targets": np.array([2, 0], dtype), "weight": np.arange(3)}
    (loss,) = run(backend, ft.cross_entropy, dim=0, **given)
    assert loss.dtype == np.float32
    assert loss == pytest.approx(-torch.tensor(given["x"]).double().log_softmax(0)[2, 0].item(), 1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weight": np.ones(4)}, ValueError, r"weight must have a value for each class, shape \(3,\)"),
        ({"weight": np.ones((1, 3))}, ValueError, "weight must have a value for each class"),
        ({"weight": 2.0}, TypeError, "weight must be an array"),
        ({"weight": [1, 2, 3]}, TypeError, "weight must be a torch tensor"),
        ({"weight": torch.ones(3)}, TypeError, "weight must be a numpy array"),
        ({"axis": 0}, ValueError, "targets must have x's shape without its axis of classes"),
        ({"axis": 2}, ft.AxisError, "axis 2"),
        ({"axis": (0, 1)}, TypeError, "one axis"),
        ({"axis": 0, "targets": np.ones(3)}, TypeError, "class indices"),
        ({"axis": 0, "targets": None}, TypeError, "targets must be"),
        ({"targets": np.ones((2, 4))}, ValueError, "probabilities, and must have x's shape"),
        ({"targets": np.ones((2, 3)), "ignore_index": 0}, ValueError, "ignore_index goes with integer"),
        ({"targets": np.ones((2, 3)), "mask": np.ones(3)}, TypeError, "mask must be bool"),
        ({"targets": np.ones((2, 3)), "scale": np.ones(3)}, ValueError, "scale must broadcast"),
        ({"x": np.ones((2, 3), int), "weight": np.ones(3)}, TypeError, "floating-point x"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        ft.cross_entropy(**{"x": np.ones((2, 3)), "targets": np.zeros(2, int), **options})


def test_one_graph_serves_all_sizes_and_temperatures():
    def losses(x, targets, weight, t):
        masked = ft.cross_entropy(x, targets, mask=x > -9, temperature=t)
        return masked + ft.cross_entropy(x.T, targets, 0, weight=weight, temperature=t)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(losses, backend=counter, fullgraph=True, dynamic=True)
    counts = set()
    for rows, classes, t in (3, 5, 0.5), (4, 9, 2.0):
        x = torch.randn(rows, classes, requires_grad=True)
        results = [fn(x, torch.arange(rows), torch.arange(1.0, classes + 1), t) for fn in (compiled, losses)]
        torch.testing.assert_close(*((each, torch.autograd.grad(each, x)) for each in results))
        counts.add(counter.frame_count)
    assert len(counts) == 1


def test_inside_a_fused_function(backend):
    def losses(x, targets, mask, smoothing):
        picked, entropy = ft.token_logprobs(x, targets, mask=mask, ignore_index=-100, with_entropy=True)
        loss = ft.cross_entropy(x, targets, mask=mask, label_smoothing=smoothing, reduction="none")
        return loss + picked * entropy + ft.cross_entropy(x, targets)

    given = {"x": logits(SHAPE), "targets": hard(2, MASK), "mask": MASK, "smoothing": 0.1}
    for found, wanted in zip(
        *(run(backend, fn, ["x"], **given) for fn in (ft.fuse(losses), losses)), strict=True
    ):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


def test_a_fused_function_takes_one_token_for_each_row():
    picked, x = ft.fuse(lambda x, tokens: ft.token_logprobs(x, tokens)), logits((3, 5))
    np.testing.assert_allclose(picked(x, ids((3, 1), 5)), ft.token_logprobs(x, ids((3, 1), 5)), 1e-5)
    with pytest.raises(ValueError, match="one token for each row"):
        picked(x, ids((3, 2), 5))
