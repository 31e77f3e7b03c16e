"""A repeated call in an eager loop, on the wall clock: `pytest benchmarks/test_eager.py`."""

from functools import partial

import pytest
from races import ReplayClock, disagreement, take_turns, wall_time

torch = pytest.importorskip("torch")

from eager_calls import CALLS, synchronize  # noqa: E402

pytestmark = pytest.mark.benchmark(timer=ReplayClock.read)

SHAPES = [(256, 1000), (4096, 4096), (1024, 50257)]
TITLE = "A repeated eager call in bfloat16: microseconds, ours / torch's"


class Negate(torch.autograd.Function):
    """The yardstick: what any node written in Python costs, beside torch's own."""

    @staticmethod
    def forward(ctx, x):
        return x.neg()

    @staticmethod
    def backward(ctx, grad):
        return grad.neg()


PAIRS = {**CALLS, "a bare autograd.Function": (lambda x, _: Negate.apply(x), lambda x, _: x.neg())}
CASES = [(name, False) for name in CALLS] + [(name, True) for name in PAIRS]


def step_of(call, x, targets, backward):
    if not backward:
        return partial(call, x, targets)
    torch.manual_seed(1)
    result = call(x, targets)
    upstream = torch.randn(result.shape, device=x.device).to(result.dtype)
    return lambda: torch.autograd.grad(call(x, targets), x, upstream)[0]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "x".join(map(str, shape)))
@pytest.mark.parametrize(("name", "backward"), CASES)
def test_a_repeated_call(publish, device, rehearsing, name, backward, shape):
    column = " x ".join(map(str, shape))
    rows, width = (size // 64 if rehearsing else size for size in shape)
    calls, rounds = (2, 2) if rehearsing else (50, 11)
    torch.manual_seed(0)
    x = torch.randn(rows, width, device=device, dtype=torch.bfloat16).requires_grad_(backward)
    targets = torch.randint(width, (rows,), device=device)
    steps = [step_of(call, x, targets, backward) for call in PAIRS[name]]
    timers = [partial(wall_time, step, calls, partial(synchronize, device)) for step in steps]
    take_turns(*timers, rounds=1)  # which compiles, and fills the allocator's cache
    race = take_turns(*timers, rounds)
    publish(race, TITLE, name + " +backward" * backward, {column: str(race)})
    assert disagreement(*(step() for step in steps)) < 0.05
