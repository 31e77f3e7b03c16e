"""An output layer with its backward, beside its products alone and its peers.

`pytest benchmarks/test_output_layer.py`. A peer that is not installed, or that fails, is named as such.
"""

import functools
import statistics
from importlib import import_module

import pytest
from races import Race, ReplayClock, wall_time

import ferrum_triton as ft

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from eager_calls import synchronize  # noqa: E402

pytestmark = pytest.mark.benchmark(timer=ReplayClock.read)

# Rows, features and classes.
SHAPES = {
    "Llama 3 8B": (8192, 4096, 128256),
    "Qwen2.5-0.5B": (16384, 896, 151936),
    "GPT-2": (16384, 768, 50257),
}
ROUNDS = 5
SPARE_MIB = 1280  # beside a float32 copy of the weight


def eager(x, weight, targets, reduction="mean"):
    return F.cross_entropy((x @ weight.T).float(), targets, reduction=reduction)


def peer(module, name, **options):
    return lambda *arrays: getattr(import_module(module), name)(*arrays, **options)


LIGER = "liger_kernel.transformers.functional", "liger_fused_linear_cross_entropy"
MEAN = {
    "ours": ft.linear_cross_entropy,
    "eager": eager,
    "compile": torch.compile(eager, dynamic=False),
    "torch's own": peer("torch.nn.functional", "linear_cross_entropy"),
    "Liger": peer(*LIGER),
    "Liger, large chunks": peer(*LIGER, chunk_mem_const=16),
    "cut-cross-entropy": peer("cut_cross_entropy", "linear_cross_entropy"),
    "QuACK": peer("quack.linear_cross_entropy", "chunked_linear_cross_entropy", tuned=False),
}


def liger_per_token(*arrays):
    module = import_module("liger_kernel.ops.fused_linear_scaled_cross_entropy")
    return -module.LigerFusedLinearScaledCrossEntropyFunction.apply(*arrays)


PER_TOKEN = {
    "ours": ft.linear_token_logprobs,
    "eager": lambda *arrays: -eager(*arrays, reduction="none"),
    "Liger": liger_per_token,
}

# The contenders, whether the weight is trained, and the products that it needs.
TASKS = {
    "mean loss": (MEAN, True, 3),
    "log-probabilities": (PER_TOKEN, True, 4),
    "log-probabilities with a frozen weight": (PER_TOKEN, False, 2),
}


@pytest.fixture(autouse=True)
def memory_goes_back():
    yield
    torch.cuda.empty_cache()


def inputs(rows, features, classes, trained, device):
    torch.manual_seed(0)
    x, weight = torch.randn(rows, features, device=device), torch.randn(classes, features, device=device)
    weight = (weight * 3 * features**-0.5).bfloat16().requires_grad_(trained)
    return x.bfloat16().requires_grad_(), weight, torch.randint(classes, (rows,), device=device)


def gradients(function, x, weight, targets):
    """Of a result for each token, times a weight of its own, as in a policy gradient."""
    result = function(x, weight, targets)
    upstream = torch.linspace(-1, 1, len(x), device=x.device) if result.ndim else None
    return torch.autograd.grad(result, [x, weight][: 1 + weight.requires_grad], upstream)


@torch.no_grad()
def products(count, x, padded):
    logits = x @ padded.T
    if count == 4:
        torch.mm(x, padded.T, out=logits)
    return logits @ padded, logits.T @ x if count > 2 else None


def extra_mib(call, device):
    """The most memory that it holds at once, beyond its inputs and what it returns."""
    if device != "cuda":
        return 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    returned = sum(each.nbytes for each in call())
    return (torch.cuda.max_memory_allocated() - before - returned) >> 20


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("task", TASKS)
def test_an_output_layer(publish, device, rehearsing, task, shape):
    contenders, trained, count = TASKS[task]
    sizes = [size // 256 + 1 for size in SHAPES[shape]] if rehearsing else SHAPES[shape]
    x, weight, targets = inputs(*sizes, trained, device)
    widened = (each.detach().float().requires_grad_(each.requires_grad) for each in (x, weight))
    exact = gradients(contenders["eager"], *widened, targets)

    padded = F.pad(weight.detach(), (0, 0, 0, -len(weight) % 64))
    calls, errors, failures = {"products": functools.partial(products, count, x, padded)}, {}, {}
    for name, function in contenders.items():
        call = functools.partial(gradients, function, x, weight, targets)
        try:
            with torch.compiler.set_stance("force_eager" if rehearsing else "default"):
                errors[name] = max(
                    float((a - b).norm() / b.norm()) for a, b in zip(call(), exact, strict=True)
                )
            calls[name] = call
        except Exception as error:
            if name in ("ours", "eager"):
                raise
            failures[name] = type(error).__name__
    del exact
    if rehearsing:
        calls.pop("compile", None)

    finish, times = functools.partial(synchronize, device), {name: [] for name in calls}
    calls["products"]()
    for turn in range(1 if rehearsing else ROUNDS):
        for name in list(calls)[:: -1 if turn % 2 else 1]:
            times[name].append(wall_time(calls[name], 2, finish))

    cells = {"products, ms": f"{statistics.median(times['products']) / 1e3:.1f}"}
    memory = {name: extra_mib(call, device) for name, call in calls.items() if name in errors}
    for name, mib in memory.items():
        cells[name] = f"{Race(times[name], times['products']).ratio:.2f}; {mib}; {errors[name]:.1e}"
    title = f"An output layer, {task}: time / {count} products; extra MiB; the gradients' error"
    publish(Race(times["ours"], times["products"]), title, shape, cells | failures, in_mean=True)
    assert errors["ours"] <= 1.1 * errors["eager"]
    assert memory["ours"] <= (4 * weight.numel() >> 20) + SPARE_MIB
