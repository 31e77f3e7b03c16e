"""Options, collection and reporting for the pytest-benchmark suite."""

import math
import statistics
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from races import ReplayClock

from ferrum_triton.core.jsonfile import InputError, check_writable
from ferrum_triton.tools.bench import report, spelling
from ferrum_triton.tools.bench.contenders import CONTENDERS, USUAL
from ferrum_triton.tools.bench.rigs import best_rig
from ferrum_triton.tools.bench.session import Session, jobs_for
from ferrum_triton.tools.bench.workload import load_workloads, with_unique_names

_RESULTS = pytest.StashKey[dict]()
_TABLES = pytest.StashKey[dict]()  # of races: by title, by row, by column
_RATIOS = pytest.StashKey[dict]()  # by title, for a geometric mean

_WORKLOAD_OPTIONS = ("--workloads", "--group", "--name", "--contender", "--pass", "--results")


def pytest_addoption(parser):
    add = parser.getgroup("ferrum-triton").addoption
    add("--workloads", help="workload files, separated by commas (default: benchmarks/workloads.json)")
    add("--group", help="only these groups, separated by commas")
    add("--name", help="only these workloads, separated by commas; * and ? are wildcards")
    add("--contender", help=f"only these, separated by commas: {', '.join(CONTENDERS)}")
    add("--pass", dest="passes", help="forward, backward or both")
    add("--workers", type=int, help="processes that compile (default: one per core); 0 runs all in this one")
    add("--compile-seconds", type=float, default=math.inf, help="skip what peers have not compiled by then")
    add("--results", type=Path, help="a JSON file that is saved as measurements arrive")
    add("--rehearse", action="store_true", help="run the wall-clock benchmarks at tiny sizes, on the CPU")


def _listed(config, option):
    return [item.strip() for item in (config.getoption(option) or "").split(",") if item.strip()]


def _selected_jobs(config):
    paths = _listed(config, "workloads") or [Path(__file__).with_name("workloads.json")]
    workloads = with_unique_names(workload for path in paths for workload in load_workloads(Path(path)))
    known_groups = sorted({workload.group.lower() for workload in workloads})
    if groups := [spelling.choice("group", group, known_groups) for group in _listed(config, "group")]:
        workloads = [workload for workload in workloads if workload.group.lower() in groups]
    if names := _listed(config, "name"):
        for name in names:
            if not any(fnmatchcase(workload.name, name) for workload in workloads):
                raise InputError(f"no workload is named {name}; --collect-only lists them")
        workloads = [item for item in workloads if any(fnmatchcase(item.name, name) for name in names)]
    contenders = [spelling.choice("contender", name, CONTENDERS) for name in _listed(config, "contender")]
    passes = [spelling.choice("pass", name, ("forward", "backward")) for name in _listed(config, "passes")]
    if config.getoption("results"):
        check_writable(config.getoption("results"))
    return jobs_for(best_rig(), workloads, contenders or USUAL, passes or ("forward", "backward"))


def pytest_generate_tests(metafunc):
    if "job" in metafunc.fixturenames:
        try:
            metafunc.parametrize("job", _selected_jobs(metafunc.config), ids=str)
        except InputError as error:
            pytest.fail(str(error), pytrace=False)


def pytest_collection_modifyitems(config, items):
    """An option about workloads asks for those alone."""
    if any(map(config.getoption, _WORKLOAD_OPTIONS)):
        config.hook.pytest_deselected(items=[item for item in items if "job" not in item.fixturenames])
        items[:] = [item for item in items if "job" in item.fixturenames]


@pytest.fixture(scope="session")
def rehearsing(request):
    return request.config.getoption("rehearse")


@pytest.fixture(scope="session")
def device(rehearsing):
    if not rehearsing and best_rig().name != "cuda":
        pytest.skip("needs a CUDA GPU; --rehearse runs it on the CPU")
    return "cpu" if rehearsing else "cuda"


@pytest.fixture
def publish(request, benchmark):
    """Gives pytest-benchmark our side of a race, and puts cells in a row of the table with that title."""
    tables, ratios = (request.config.stash.setdefault(key, {}) for key in (_TABLES, _RATIOS))

    def add(race, title, row, cells, in_mean=False, **more):
        tables.setdefault(title, {}).setdefault(row, {}).update(cells)
        if in_mean:
            ratios.setdefault(title, []).append(race.ratio)
        benchmark.group = title
        benchmark.extra_info.update(torch_us=statistics.median(race.theirs), ratio=race.ratio, **more)
        ReplayClock.replay(benchmark, race.ours)

    return add


@pytest.fixture(scope="session")
def session(request):
    """Has compiled every selected job, so that the timing which follows has the machine to itself."""
    jobs = [item.callspec.params["job"] for item in request.session.items if "job" in item.fixturenames]
    config = request.config
    with Session(best_rig(), jobs, config.getoption("workers"), config.getoption("results")) as running:
        running.compile(seconds=config.getoption("compile_seconds"))
        config.stash[_RESULTS] = running.results()
        yield running


def pytest_benchmark_update_json(config, output_json):
    """Failures have no timing, so pytest-benchmark alone would leave them out."""
    output_json.update(config.stash.get(_RESULTS, {}))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    for title, rows in config.stash.get(_TABLES, {}).items():
        columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
        body = [[row, *(cells.get(column, "") for column in columns)] for row, cells in rows.items()]
        terminalreporter.section(
            "A rehearsal, whose figures mean nothing" if config.getoption("rehearse") else title
        )
        terminalreporter.write_line(report.as_text([["", *columns], *body]))
        if ratios := config.stash[_RATIOS].get(title):
            terminalreporter.write_line(
                f"Geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}"
            )
    results = config.stash.get(_RESULTS, None)
    if results and (rows := report.rows_of(results)):
        tables = (report.as_text(table(rows)) for table in (report.time_table, report.summary_table))
        terminalreporter.section("ferrum-triton")
        for text in (report.describe_machine(results), *tables, "\n".join(report.findings(rows))):
            terminalreporter.write_line(text + "\n")
