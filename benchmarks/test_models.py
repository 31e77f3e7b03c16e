"""A training step of unchanged models, with and without `ft.enable()`: `pytest benchmarks/test_models.py`."""

import contextlib
import functools
import statistics

import pytest
from races import Race, ReplayClock, disagreement, take_turns, wall_time

import ferrum_triton as ft

torch = pytest.importorskip("torch")

from eager_calls import synchronize  # noqa: E402

pytestmark = pytest.mark.benchmark(timer=ReplayClock.read)

TITLE = "A training step with random weights in bfloat16: under ft.enable() / without"

# By name: transformers' class, and what differs from the defaults of its config.
MODELS = {
    "Qwen2.5-0.5B": (
        "Qwen2ForCausalLM",
        {
            "vocab_size": 151936,
            "hidden_size": 896,
            "intermediate_size": 4864,
            "num_hidden_layers": 24,
            "num_attention_heads": 14,
            "num_key_value_heads": 2,
            "tie_word_embeddings": True,
        },
    ),
    "BERT base": ("BertForMaskedLM", {}),
}
# The model, its batch, and the rounds. Steps that wait on the host scatter more, and so get more.
STEPS = [("Qwen2.5-0.5B", (8, 2048), 3), ("Qwen2.5-0.5B", (2, 512), 10), ("BERT base", (32, 512), 6)]
WARM_STEPS, TIMED_STEPS = 1, 3  # in each round


@functools.lru_cache(maxsize=1)
def model_named(name, device, rehearsing):
    class_name, sizes = MODELS[name]
    kind = getattr(pytest.importorskip("transformers"), class_name)
    sizes = {**sizes, "num_hidden_layers": 1, "vocab_size": 100} if rehearsing else sizes
    with torch.device(device):
        return kind(kind.config_class(**sizes)).bfloat16().train()


@pytest.fixture(scope="module", autouse=True)
def memory_goes_back():
    yield
    model_named.cache_clear()
    torch.cuda.empty_cache()


@pytest.mark.parametrize(("name", "batch", "rounds"), STEPS, ids=[f"{n} {b[0]}x{b[1]}" for n, b, _ in STEPS])
def test_a_step(publish, device, rehearsing, monkeypatch, name, batch, rounds):
    monkeypatch.delenv("FERRUM_BACKEND", raising=False)
    model = model_named(name, device, rehearsing)
    tokens = torch.randint(model.config.vocab_size, (1, 4) if rehearsing else batch, device=device)
    finish, losses = functools.partial(synchronize, device), {}

    def step():
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        model.zero_grad()
        return loss.detach()

    def one_round(switch):
        with switch():
            torch.manual_seed(0)  # for dropout
            losses[switch] = [step() for _ in range(WARM_STEPS)][-1]
            return statistics.median(wall_time(step, 1, finish) for _ in range(TIMED_STEPS))

    switches = ft.enabled, contextlib.nullcontext
    with ft.enabled() as report:  # which compiles
        step()
    race = take_turns(*(functools.partial(one_round, each) for each in switches), 1 if rehearsing else rounds)
    cells = {
        "ms": str(Race(*([time / 1e3 for time in times] for times in race))),
        "calls taken": str(sum(report.taken.values())),
        "handed back": str(sum(report.handed_back.values())),
    }
    publish(race, TITLE, f"{name}, {batch[0]} x {batch[1]}", cells)
    assert disagreement(*map(losses.get, switches)) < 0.01
