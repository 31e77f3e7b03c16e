"""The tuner's logic, with a scripted clock over the real Triton kernels."""

import json
import threading
from concurrent.futures import Future
from dataclasses import replace

import pytest

import ferrum_triton as ft
from ferrum_triton.backends.selection import kernel_backend
from ferrum_triton.core.jsonfile import InputError
from ferrum_triton.runtime import pipeline
from ferrum_triton.runtime.tables import sources
from ferrum_triton.runtime.tables.scope import Scope
from ferrum_triton.runtime.tables.table import Entry, read_table
from ferrum_triton.tools.bench.rigs import best_rig
from ferrum_triton.tools.bench.workload import Workload
from ferrum_triton.tools.cli import main
from ferrum_triton.tools.tuning import first_use, store
from ferrum_triton.tools.tuning.compiling import Compilation, CompilePool
from ferrum_triton.tools.tuning.trial import problem_of
from ferrum_triton.tools.tuning.tuner import Tuner

from .scripted import scripted_rig

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SUM = Workload(op="sum", shape=(4, 64))
WIDER = Workload(op="sum", shape=(4, 96))

# The split count tells the candidates apart. "stream" ignores it, so they share one compilation.
CANDIDATES = [ft.Config(block_kept=4, block_reduced=32, warps=1, split=100 + n) for n in range(14)]
FIRST, SECOND, LAST = CANDIDATES[0], CANDIDATES[1], CANDIDATES[-1]


@pytest.fixture
def space(monkeypatch):
    def use(configs):
        monkeypatch.setattr(kernel_backend("triton"), "candidates", lambda problem: iter(configs))

    use([FIRST, SECOND])
    return use


def rig_with(times):
    """Every other config, the heuristic's among them, takes 100 us."""
    return scripted_rig(lambda config: times.get(config, 100.0))


def tune(rig, *workloads, **options):
    return Tuner(
        rig, **{"pool": CompilePool("triton", 0), "budget": 1000, "clock": lambda: rig.seconds, **options}
    ).run(workloads)


def explained(shape=SUM.shape):
    pipeline.clear_cache()
    return ft.explain(ft.sum, torch.ones(shape, device=DEVICE), -1)


def test_the_fastest_config_is_saved_and_then_used(space):
    space(CANDIDATES)
    (outcome,) = tune(rig_with({FIRST: 90.0, LAST: 50.0}), SUM)
    assert (outcome.status, outcome.entry.time_us, outcome.entry.heuristic_us) == ("tuned", 50, 100)
    (path,) = sources.user_folder().glob("*.json")
    assert (explained().config, explained().config_source) == (LAST, str(path))
    assert json.loads(path.read_text())["versions"]["torch"] == torch.__version__


@pytest.mark.parametrize("op", ["log_softmax", "cross_entropy", "norm"])
def test_a_backward_gets_an_entry_of_its_own(space, op):
    space([FIRST])
    forward, backward = tune(rig_with({FIRST: 50.0}), Workload(op=op, shape=(4, 64), backward=True))
    assert (forward.status, backward.status) == ("tuned", "tuned")
    assert backward.entry.config == FIRST
    kernel = {"log_softmax": "log_softmax_backward", "cross_entropy": "logits_backward", "norm": "affine"}[op]
    assert backward.entry.scope.kind["family"] == kernel != forward.entry.scope.kind["family"]


@pytest.mark.parametrize("times", [99.0, [80.0, 120.0, 90.0, 60.0, 110.0]], ids=["tiny gain", "scattered"])
def test_a_gain_within_the_noise_loses(space, times):
    (outcome,) = tune(rig_with({FIRST: times}), SUM)
    assert (outcome.status, outcome.entry.config) == ("tuned", None)
    assert explained().config_source == "heuristic"


def test_one_lucky_timing_does_not_win(space):
    readings = iter([10.0])
    rig = scripted_rig(lambda config: next(readings, 100.0) if config == FIRST else 100.0)
    assert tune(rig, SUM)[0].entry.config is None


@pytest.mark.parametrize("op", ["sum", "softmax", "argmax"])
def test_a_fast_config_that_writes_half_its_output_is_rejected(space, monkeypatch, op):
    backend = kernel_backend("triton")
    lazy, prepare = replace(FIRST, block_kept=2), backend.prepare

    def prepare_with_a_fault(problem, config):
        program = prepare(problem, config)
        if config == lazy:
            program.launches[-1].programs //= 2
        return program

    monkeypatch.setattr(backend, "prepare", prepare_with_a_fault)
    space([SECOND, lazy])  # the right answer has just been freed when the lazy one allocates
    rig = rig_with({lazy: 1.0, SECOND: 50.0})
    (outcome,) = tune(rig, replace(SUM, op=op))
    assert outcome.entry.config == SECOND
    assert "wrong result" in outcome.note
    assert rig.timed.count(lazy) == 1  # it reached no final


def test_results_start_poisoned():
    with rig_with({}).poisoning(SUM):
        assert torch.empty_strided((3, 2), (1, 3), device=DEVICE).isnan().all()


def test_a_config_that_cannot_fit_is_never_run(space):
    space([replace(FIRST, warps=64), SECOND])
    rig = rig_with({})
    tune(rig, SUM)
    assert {config.warps for config in rig.timed if config.split >= 100} == {1}


def test_in_place_candidates_each_get_a_fresh_input(space):
    (outcome,) = tune(rig_with({SECOND: 50.0}), Workload(op="softmax", shape=(4, 64), in_place=True))
    assert (outcome.entry.config, outcome.search.rejected) == (SECOND, {})


def test_a_short_budget_reaches_every_workload_and_a_rerun_resumes(space):
    space(CANDIDATES)
    first = tune(rig_with({LAST: 50.0}), SUM, WIDER, budget=18)
    assert [outcome.status for outcome in first] == ["partly tuned"] * 2
    rig = rig_with({LAST: 50.0})
    assert [outcome.entry.config for outcome in tune(rig, SUM, WIDER)] == [LAST, LAST]
    assert FIRST not in rig.timed
    rig = rig_with({})
    assert [outcome.status for outcome in tune(rig, SUM, WIDER)] == ["already tuned"] * 2
    assert rig.timed == []
    assert tune(rig, SUM, retune=True)[0].entry.config is None


def test_ctrl_c_keeps_what_was_finished(space, monkeypatch, tmp_path, capsys):
    def interrupted(config):
        if len(rig.timed) > 3:
            raise KeyboardInterrupt
        return 100.0

    rig, table, shapes = scripted_rig(interrupted), tmp_path / "table.json", tmp_path / "shapes.json"
    shapes.write_text(json.dumps([SUM.to_json(), replace(WIDER, count=1000).to_json()]))
    monkeypatch.setattr("ferrum_triton.tools.cli.tune.best_rig", lambda: rig)
    monkeypatch.setattr("ferrum_triton.tools.tuning.tuner.default_workers", lambda backend: 0)
    assert main(["tune", str(shapes), "-o", str(table), "--json"]) == 130
    assert [line["status"] for line in json.loads(capsys.readouterr().out)["workloads"]] == [
        "not reached",
        "tuned",
    ]
    assert [entry.workload for entry in read_table(table).entries] == [WIDER.label]


def test_what_cannot_be_tuned_is_named_and_the_rest_go_on(space):
    vast = Workload(op="sum", shape=(10**6, 10**7))
    outcomes = tune(rig_with({}), vast, replace(SUM, count=2), replace(SUM, op="mean"))
    assert [outcome.status for outcome in outcomes] == ["skipped", "tuned", "covered"]
    assert "too large" in outcomes[0].note


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"schema": 1, "ent',
        '{"schema": 2}',
        '{"schema": 1, "backend": "triton", "device": {"name": "Other", "cores": 1}, "entries": []}',
    ],
)
def test_a_file_that_is_not_ours_to_extend_is_left_alone(space, tmp_path, text):
    path = tmp_path / "table.json"
    path.write_text(text)
    with pytest.raises(InputError, match=r"table\.json"):
        tune(rig_with({}), SUM, path=path)
    assert path.read_text() == text


def test_two_tuners_on_one_file_keep_both_sets_of_entries(space, tmp_path):
    (outcome,) = tune(rig_with({}), SUM, path=tmp_path / "table.json")
    table = read_table(tmp_path / "table.json")

    def save(name):
        for number in range(20):
            store.save_entry(table, Entry(Scope({name: number}, outcome.entry.scope.ranges), None))

    threads = [threading.Thread(target=save, args=(name,)) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(read_table(table.path).entries) == 41


def test_a_search_with_workers_tries_each_candidate_once_and_says_where_its_time_went():
    rig, tiny = rig_with({}), Workload(op="sum", shape=(2, 8))
    ranked = list(kernel_backend("triton").candidates(problem_of(rig, tiny)))
    with CompilePool("triton", workers=2) as pool:
        tuner = Tuner(rig, pool=pool, budget=600)
        (outcome,) = tuner.run([tiny])
        assert "warps" in pool.submit(outcome.search.problem, replace(FIRST, warps=64)).fault()
    assert (outcome.status, sorted(map(str, rig.timed))) == ("tuned", sorted(map(str, ranked)))
    counts = {line["step"]: line["count"] for line in tuner.stopwatch.to_json()}
    assert (counts["workers: listing"], counts["timing"], counts["checking"]) == (1, len(ranked), 1)


def test_a_slow_compilation_holds_up_only_its_own_wave(space):
    many = [replace(FIRST, split=100 + n) for n in range(56)]
    space(many)
    slow, straggler = many[10], Future()

    class Pool(CompilePool):
        def submit(self, problem, config):
            self.size = 1  # so that the tuner works ahead
            return Compilation([straggler] if config == slow else [])

    def script(config):
        if config == many[-1]:
            straggler.set_result("too slow")
        return 100.0

    (outcome,) = tune(rig := scripted_rig(script), SUM, pool=Pool("triton", 0))
    assert (outcome.status, outcome.search.rejected) == ("tuned", {slow: "too slow"})
    assert rig.timed.index(many[-1]) < rig.timed.index(many[9])


def test_a_fruitless_search_ends_unless_it_is_exhaustive(space, monkeypatch):
    monkeypatch.setattr("ferrum_triton.tools.tuning.search._PATIENCE", 5)
    space(CANDIDATES)
    for exhaustive in (False, True):
        (outcome,) = tune(rig := rig_with({}), SUM, exhaustive=exhaustive, retune=True)
        assert (outcome.status, LAST in rig.timed) == ("tuned", exhaustive)


def test_a_config_that_fails_to_launch_is_never_timed(space, monkeypatch):
    def failing(prepared, stage, launches, routine):
        return (lambda _: 1 / 0) if launches[0].config == FIRST else routine

    monkeypatch.setattr(pipeline, "OBSERVERS", [failing])
    (outcome,) = tune(rig := rig_with({FIRST: 1.0}), SUM)
    assert "ZeroDivisionError" in outcome.search.rejected[FIRST]
    assert FIRST not in rig.timed


def test_warmup_names_the_kernels(monkeypatch, capsys):
    monkeypatch.setattr("ferrum_triton.tools.cli.warmup.best_rig", lambda: rig_with({}))
    assert main(["warmup", "--op", "sum", "--shape", "4x64", "--axis", "-1", "--json"]) == 0
    (line,) = json.loads(capsys.readouterr().out)["workloads"]
    assert (line["status"], tuple(line["kernels"])) == ("compiled", explained().kernels)


class TestFirstUse:
    @pytest.fixture
    def rig(self, space, monkeypatch):
        rig = rig_with({SECOND: 50.0})
        monkeypatch.setenv("FERRUM_AUTOTUNE", "1")
        monkeypatch.setattr(first_use, "rig_for", lambda backend: rig)
        monkeypatch.setattr(first_use, "_attempted", [])
        monkeypatch.setattr("ferrum_triton.tools.tuning.tuner.default_workers", lambda backend: 0)
        return rig

    def test_it_tunes_once_on_buffers_of_its_own(self, rig):
        x, random_state = torch.ones(1000, device=DEVICE), torch.get_rng_state()
        assert ft.sum(x).item() == 1000
        timings = len(rig.timed)
        assert (ft.sum(x).item(), len(rig.timed)) == (1000, timings)
        assert ft.explain(ft.sum, x).config == SECOND
        assert x.eq(1).all()
        assert torch.get_rng_state().equal(random_state)

    def test_it_is_off_by_default(self, rig, monkeypatch):
        monkeypatch.delenv("FERRUM_AUTOTUNE")
        ft.sum(torch.ones(1000, device=DEVICE))
        assert rig.timed == []

    def test_it_leaves_a_batch_invariant_call_alone(self, rig):
        with ft.batch_invariant():
            ft.sum(torch.ones(1000, device=DEVICE))
        assert rig.timed == []

    def test_it_waits_for_a_call_that_really_runs(self, rig, monkeypatch):
        x = torch.ones(1000, device=DEVICE)
        ft.explain(ft.sum, x)
        with monkeypatch.context() as capturing:
            capturing.setattr(rig, "is_recording", lambda array: True)
            assert ft.sum(x).item() == 1000
        assert rig.timed == []
        ft.sum(x)
        assert SECOND in rig.timed

    def test_a_failure_to_save_costs_a_warning_and_not_the_result(self, rig, tmp_path):
        (tmp_path / "config").write_text("a file where the folder should be")
        with pytest.warns(RuntimeWarning, match="FERRUM_AUTOTUNE could not tune"):
            assert ft.sum(torch.ones(1000, device=DEVICE)).item() == 1000


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")
def test_a_real_clock_on_a_gpu(space):
    (outcome,) = Tuner(best_rig(), pool=CompilePool("triton", 0)).run([Workload(op="sum", shape=(4096, 64))])
    assert 0 < outcome.entry.time_us <= outcome.entry.heuristic_us


@pytest.mark.parametrize(
    ("fn", "options"),
    [(ft.token_logprobs, {"with_entropy": True}), (ft.cross_entropy, {"label_smoothing": 0.3})],
    ids=["with_entropy", "label_smoothing"],
)
def test_an_option_that_changes_the_kernel_gets_its_own_entry(space, fn, options):
    tune(rig_with({FIRST: 50.0}), Workload(op=fn.__name__, shape=(4, 64), **options))
    pipeline.clear_cache()
    x, tokens = torch.ones(4, 64, device=DEVICE), torch.arange(4, device=DEVICE)
    assert ft.explain(fn, x, tokens, **options).config == FIRST
    assert ft.explain(fn, x, tokens).config_source == "heuristic"


def test_a_top_k_is_tuned_by_its_pass_over_x():
    workload = Workload(op="topk_logprobs", shape=(1, 8200), k=5)
    *_, last = kernel_backend("triton").candidates(problem_of(rig_with({}), workload))
    tune(rig := rig_with({last: 50.0}), workload)
    assert last in rig.timed
    pipeline.clear_cache()
    assert ft.explain(ft.topk_logprobs, torch.ones(1, 8200, device=DEVICE), 9).config == last
