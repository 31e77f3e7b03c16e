"""A step of unchanged models under `ft.enable()` and `ft.patch`: `pytest benchmarks/test_models.py`."""

import contextlib
import functools
import importlib.util
import statistics
import sys
from unittest import mock

import pytest
from races import Race, ReplayClock, disagreement, take_turns, wall_time

import ferrum_triton as ft

torch = pytest.importorskip("torch")

from eager_calls import synchronize  # noqa: E402

pytestmark = pytest.mark.benchmark(timer=ReplayClock.read)

TITLE = "A training step with random weights in bfloat16: under ft.enable() / without"
PATCH_TITLE = "A training step with random weights in bfloat16: ms; peak MiB"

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
WARM_STEPS, TIMED_STEPS = 2, 3  # in each round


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


@contextlib.contextmanager
def patched(model):
    report = ft.patch(model)
    yield model
    assert not report.left
    report.undo()


@contextlib.contextmanager
def under_liger(model):
    """Its patch replaces the classes and functions of the model's module, so it needs a model built anew."""
    from liger_kernel.transformers import apply_liger_kernel_to_qwen2

    kind = type(model)
    with (
        mock.patch.dict(vars(sys.modules[kind.__module__])),
        mock.patch.object(kind, "forward", kind.forward),
    ):
        apply_liger_kernel_to_qwen2()
        with torch.device(model.device):
            twin = kind(model.config).bfloat16().train()
        twin.load_state_dict(model.state_dict(), assign=True)  # which shares the memory
        twin.tie_weights()
        yield twin


@pytest.mark.parametrize(
    ("name", "batch", "rounds"), STEPS[:2], ids=[f"{n} {b[0]}x{b[1]}" for n, b, _ in STEPS[:2]]
)
def test_a_patched_step(publish, device, rehearsing, name, batch, rounds):
    model = model_named(name, device, rehearsing)
    tokens = torch.randint(model.config.vocab_size, (1, 4) if rehearsing else batch, device=device)
    switches = {"ft.patch": patched, "torch": contextlib.nullcontext}
    if device == "cuda" and importlib.util.find_spec("liger_kernel"):
        switches["Liger's whole patch"] = under_liger
    finish, times, peaks, losses = (
        functools.partial(synchronize, device),
        {who: [] for who in switches},
        {},
        {},
    )

    def step(model):
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        model.zero_grad()
        return loss.detach()

    for turn in range(1 if rehearsing else rounds):
        for who in list(switches)[:: -1 if turn % 2 else 1]:
            with switches[who](model) as switched:
                losses[who] = [step(switched) for _ in range(WARM_STEPS)][-1]
                if device == "cuda":
                    torch.cuda.reset_peak_memory_stats()
                timed = functools.partial(step, switched)
                times[who].append(statistics.median(wall_time(timed, 1, finish) for _ in range(TIMED_STEPS)))
                peaks[who] = torch.cuda.max_memory_allocated() >> 20 if device == "cuda" else 0
    race = Race(times["ft.patch"], times["torch"])
    cells = {who: f"{statistics.median(times[who]) / 1e3:.1f}; {peaks[who]}" for who in switches}
    publish(
        race, PATCH_TITLE, f"{name}, {batch[0]} x {batch[1]}", {**cells, "ours / torch": f"{race.ratio:.2f}"}
    )
    assert max(disagreement(loss, losses["torch"]) for loss in losses.values()) < 0.01
