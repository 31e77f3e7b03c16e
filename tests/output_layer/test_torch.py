"""Results, gradients and costs on torch."""

import math
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import ferrum_triton as ft
from ferrum_triton.ops.linear import torch_sweep

from .cases import CASES, CLASSES, each_case
from .on_torch import assert_matches, objective, outcome, tensors


@each_case()
def test_results_and_gradients_are_those_of_the_whole_logits(device, small_blocks, case, monkeypatch):
    arrays = tensors(case, device)
    ours = outcome(case.ours, arrays)
    with torch.no_grad():
        untracked = case.ours(**arrays)
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")
    wanted = outcome(case.whole, tensors(case, dtype=torch.float64))
    assert_matches(ours, wanted)
    assert_matches(untracked, wanted[: len(untracked)])
    assert {each.dtype for each in ours} == {torch.float32}


@each_case("sum-bias-softcap", "none-frozen")
def test_bfloat16_gradients_are_scaled_and_rounded_alike_on_each_backend(device, case, monkeypatch):
    ours = outcome(case.ours, tensors(case, device, torch.bfloat16))
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")
    for found, wanted in zip(ours, outcome(case.whole, tensors(case, device, torch.bfloat16)), strict=True):
        assert found.dtype is wanted.dtype
        assert (found - wanted).norm() <= 2**-7 * wanted.norm()  # each side rounds twice


def layer(rows, features, classes, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    x, weight = (
        torch.randn(*rows, features, generator=generator),
        torch.randn(classes, features, generator=generator),
    )
    factors = (each.to(device, dtype).requires_grad_() for each in (x, weight * 3 * max(features, 1) ** -0.5))
    return *factors, torch.randint(max(classes, 1), rows, generator=generator).to(device)


def torchs(x, weight, targets):
    logits = F.linear(x, weight)
    return F.cross_entropy(
        logits.to(torch.promote_types(logits.dtype, torch.float32)).flatten(0, -2), targets.flatten()
    )


def with_gradients(function, x, weight, targets, times=1):
    loss = function(x, weight, targets)
    return loss, *torch.autograd.grad(loss * times, (x, weight))


@pytest.mark.parametrize(
    "shape", [((), 4, 8), ((0,), 4, 8), ((3, 0), 4, 9), ((3,), 0, 8), ((3,), 4, 1), ((3,), 4, 0)]
)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_a_single_row_and_empty_axes(portable, shape, reduction):
    x, weight, targets = layer(*shape)
    ours, whole = (
        [loss, *torch.autograd.grad(loss.sum(), (x, weight))]
        for loss in (
            ft.linear_cross_entropy(x, weight, targets, reduction=reduction),
            ft.cross_entropy(x @ weight.T, targets, reduction=reduction),
        )
    )
    assert_matches(ours, whole)


def test_any_strides_and_tied_embeddings(device, small_blocks):
    _, weight, tokens = layer((2, 3, 4), 8, 72, torch.float64, device)
    weight = weight.detach().T.contiguous().T.requires_grad_()

    def gradient(function):
        loss = function(weight[tokens].transpose(0, 1)[:, :, :-1], weight, tokens.transpose(0, 1)[:, :, 1:])
        return loss, *torch.autograd.grad(loss, weight)

    assert_close(gradient(ft.linear_cross_entropy), gradient(torchs))


def test_ignored_rows_and_bad_targets(device):
    x, weight, targets = layer((4,), 8, CLASSES, device=device)
    loss, *gradients = with_gradients(ft.linear_cross_entropy, x, weight, torch.full_like(targets, -100))
    assert loss.isnan()
    assert not any(each.any() for each in gradients)

    targets[:3], x.data[0] = torch.tensor([-100, CLASSES, -1]), math.nan
    for trained in (weight, weight.detach()):
        losses = ft.linear_cross_entropy(x, trained, targets, reduction="none")
        assert losses[0] == 0
        assert losses.isnan().tolist() == [False, True, True, False]
        (gradient,) = torch.autograd.grad(losses, x, torch.tensor([1.0, 1, 0, 1], device=device))
        assert not gradient[[0, 2]].any()
        assert gradient[1].isnan().all()
        assert gradient[3].isfinite().all()


def errors(function, x, weight, targets, times):
    exact = with_gradients(
        torchs, *(each.detach().double().requires_grad_() for each in (x, weight)), targets, times
    )
    found = with_gradients(function, x, weight, targets, times)
    assert [each.dtype for each in found] == [torch.float32, x.dtype, weight.dtype]
    return torch.stack([(a - b).norm() / b.norm() for a, b in zip(found[1:], exact[1:], strict=True)])


@pytest.mark.parametrize("rows", [128, 187])
@pytest.mark.parametrize(("dtype", "times"), [(torch.bfloat16, 1 / 3), (torch.float16, 2.0**16)])
def test_halves_lose_no_more_than_eager_torch_over_many_blocks(portable, monkeypatch, rows, dtype, times):
    """A loss scale of 2**16 is past float16's range, and reaches the gradients only after they were made."""
    monkeypatch.setattr(torch_sweep, "OTHER_BYTES", 2**15)
    arrays = layer((rows,), 32, 1001, dtype)
    assert (errors(ft.linear_cross_entropy, *arrays, times) <= 1.1 * errors(torchs, *arrays, times)).all()


@pytest.mark.parametrize("has_room", [True, False])
def test_the_gradient_of_x_is_rounded_once_unless_that_would_take_too_much_memory(
    portable, monkeypatch, has_room
):
    monkeypatch.setattr(torch_sweep, "GPU_BYTES", 2**30 if has_room else 0)
    x, weight, tokens = layer((200,), 32, 1001, torch.bfloat16)

    def gradient(function, x, weight):
        return torch.autograd.grad(function(x, weight, tokens), x, torch.linspace(-1, 1, 200))[0]

    def whole(x, weight, tokens):
        return -F.cross_entropy((x @ weight.T).float(), tokens, reduction="none")

    exact = gradient(whole, x.detach().float().requires_grad_(), weight.float())
    ours, theirs = (
        (gradient(f, x, weight.detach()) - exact).norm() / exact.norm()
        for f in (ft.linear_token_logprobs, whole)
    )
    assert ours <= (1.1 * theirs if has_room else math.hypot(1.1 * theirs, 2**-9))  # with one rounding more


@pytest.mark.parametrize("x_type", [torch.float32, torch.bfloat16])
def test_autocast_with_a_float32_weight(portable, x_type):
    x, weight, targets = layer((50,), 32, 1001)
    x = x.detach().to(x_type).requires_grad_()
    ours, theirs = (torch.autocast("cpu", torch.bfloat16)(each) for each in (ft.linear_cross_entropy, torchs))
    assert_close(ours(x, weight, targets), theirs(x, weight, targets))
    assert (errors(ours, x, weight, targets, 1) <= 1.1 * errors(theirs, x, weight, targets, 1)).all()


class Watch(TorchDispatchMode):
    """Counts the products, and the most bytes that were alive at once."""

    only_records = True  # so our calls run as they do unwatched

    def __init__(self, *inputs):
        super().__init__()
        self.products, self.peak, self.strides = 0, 0, set()
        self._inputs, self._alive = [each.untyped_storage() for each in inputs], weakref.WeakSet()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        if op.overloadpacket.__name__ in ("mm", "addmm", "addmm_"):
            self.products += 1
            self.strides |= {max(each.stride()) for each in (*args, results) if torch.is_tensor(each)}
        self._alive |= {
            each.untyped_storage() for each in tree_leaves(results) if isinstance(each, torch.Tensor)
        }
        self.peak = max(self.peak, sum(each.nbytes() for each in self._alive if each not in self._inputs))
        return results


class Cublas(Watch):
    """Gives the CPU the products with an `out_dtype`, which only CUDA has."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op not in (torch.ops.aten.mm.dtype, torch.ops.aten.addmm.dtype_out):
            return op(*args, **(kwargs or {}))
        self.products += 1
        *arrays, dtype = args
        assert [each.dtype for each in arrays[-2:]] == [torch.bfloat16] * 2
        return (torch.addmm if kwargs else torch.mm)(*(each.to(dtype) for each in arrays), **(kwargs or {}))


def test_on_cuda_halves_are_multiplied_as_they_are_into_float32(portable, small_blocks, monkeypatch):
    arrays = layer((12,), 8, CLASSES, torch.bfloat16)
    wanted = with_gradients(ft.linear_cross_entropy, *arrays)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    with Cublas() as cublas:
        assert_close(with_gradients(ft.linear_cross_entropy, *arrays), wanted)
    assert cublas.products == 2 * 3  # in each of three blocks


PRODUCTS = {
    "mean": 3,
    "mean-head-alone": 2,
    "smoothing-z_loss": 3,
    "none": 4,
    "none-frozen": 2,
    "log_probs": 4,
}


@pytest.mark.parametrize("name", [*PRODUCTS, "log_probs-frozen"])
def test_no_product_is_made_that_nobody_needs(portable, name):
    case, arrays = CASES[name], tensors(CASES[name])
    with Watch() as trained:
        outcome(case.ours, arrays)
    with Watch() as evaluated, torch.no_grad():
        case.ours(**arrays)
    assert (trained.products, evaluated.products) == (PRODUCTS.get(name, 2), 1)
    assert CLASSES not in trained.strides  # which is odd


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_memory_does_not_grow_with_the_rows(portable, monkeypatch, reduction):
    monkeypatch.setattr(torch_sweep, "OTHER_BYTES", 2**19)

    def extra_bytes(rows):
        x, weight, targets = layer((rows,), 64, 512)
        with Watch(x, weight, targets) as watch:
            ft.linear_cross_entropy(x, weight, targets, reduction=reduction).sum().backward()
        return watch.peak - x.nbytes - weight.nbytes

    few, many = extra_bytes(480), extra_bytes(1920)
    assert many - few <= 32 * (1920 - 480)  # a few numbers for each row, where its logits take 2 KiB
    assert few <= 2**19 * 1.25


@each_case("mean", "none-frozen", "log_probs")
def test_a_second_backward_and_a_result_edited_in_place(portable, case):
    arrays = tensors(case)
    (result,) = case.ours(**arrays)
    result /= 3
    total, wanted = objective([result]), outcome(case.whole, arrays)[1]
    found = [torch.autograd.grad(total, arrays["x"], retain_graph=True)[0] for _ in range(2)]
    assert_matches(found, [wanted / 3] * 2)


def test_an_entropy_that_is_only_logged_or_alone_is_trained(device):
    arrays = tensors(case := CASES["log_probs"], device)
    case = case._replace(options={"with_entropy": True})
    for place in (0, 1):
        ours, whole = (
            outcome(lambda f=f, at=place, **given: [f(**given)[at]], arrays) for f in (case.ours, case.whole)
        )
        assert_matches(ours, whole)


@each_case("mean", "log_probs-entropy-mask")
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(portable, small_blocks, case, reentrant):
    arrays = tensors(case)

    def function(*values):
        return case.ours(**dict(zip(arrays, values, strict=True)))

    objective(checkpoint(function, *arrays.values(), use_reentrant=reentrant)).backward()
    assert_matches(
        [arrays[name].grad for name in case.leaves], outcome(case.whole, arrays)[-len(case.leaves) :]
    )


def test_second_derivatives_forward_mode_and_torch_func(portable):
    x, weight, targets = layer((3,), 2, 5, torch.float64)

    def tied(weight):
        return ft.linear_cross_entropy(weight[:3] * x.detach(), weight, targets)

    assert torch.autograd.gradcheck(tied, weight, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(tied, weight)
    assert_close(*(torch.autograd.grad(tied(weight), weight, create_graph=each) for each in (True, False)))
    per_sample = (
        torch.func.vmap(torch.func.grad(function, 1), (0, None, 0))(x[:, None], weight, targets[:, None])
        for function in (ft.linear_cross_entropy, torchs)
    )
    assert_close(*per_sample)


def test_no_classes_and_no_features(portable):
    assert ft.linear_cross_entropy(torch.ones(2, 0), torch.ones(0, 0), torch.tensor([0, 0])).isnan()


X, WEIGHT, TARGETS = torch.ones(2, 3, 4), torch.ones(70, 4), torch.zeros(2, 3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("changed", "error", "text"),
    [
        ({"x": [1.0]}, TypeError, "x must be a torch tensor"),
        ({"x": X[0, 0, 0]}, ValueError, "last axis of features"),
        ({"x": X.long()}, TypeError, "x must be floating-point"),
        ({"linear_weight": WEIGHT.T}, ValueError, r"shape \(classes, 4\)"),
        ({"linear_weight": WEIGHT.half()}, TypeError, "linear_weight must have x's dtype"),
        ({"linear_weight": WEIGHT.numpy()}, TypeError, "linear_weight must be a torch array"),
        ({"linear_weight": WEIGHT.to("meta")}, ValueError, "linear_weight must be on x's device"),
        ({"linear_bias": WEIGHT[0]}, ValueError, "a value per class"),
        ({"targets": TARGETS.flatten()}, ValueError, "targets must have x's shape"),
        ({"targets": torch.ones(2, 3, 70)}, TypeError, "targets must be class indices"),
        ({"reduction": "avg"}, ValueError, "reduction must be"),
        ({"ignore_index": None}, TypeError, "ignore_index must be an integer"),
        ({"softcap": -1}, ValueError, "softcap must be"),
        ({"label_smoothing": 2}, ValueError, "label_smoothing must be"),
        ({"mask": torch.ones(69, dtype=torch.bool)}, ValueError, r"the logits' shape, \(2, 3, 70\)"),
        ({"scale": torch.ones(2, 3)}, ValueError, r"each row of the logits, \(2, 3, 1\)"),
        ({"weight": torch.ones(2, 70)}, ValueError, "weight must have a value for each class"),
        ({"group": 1}, TypeError, "group must be"),
    ],
)
def test_errors_name_the_argument(device, changed, error, text):
    given = {"x": X.clone().requires_grad_(), "linear_weight": WEIGHT, "targets": TARGETS, **changed}
    on_device = {
        k: v.to(device) if isinstance(v, torch.Tensor) and not v.is_meta else v for k, v in given.items()
    }
    with pytest.raises(error, match=text):
        ft.linear_cross_entropy(**on_device)


@pytest.mark.parametrize("shape", [(2, 4, 1), (1, 2, 3, 1), (2, 3, 5)])
def test_an_option_that_fits_only_a_block_is_refused(portable, small_blocks, shape):
    with pytest.raises(ValueError, match="scale must broadcast"):
        ft.linear_token_logprobs(X, WEIGHT, TARGETS, scale=torch.ones(shape))
