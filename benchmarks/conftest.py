"""Options, collection and reporting for the pytest-benchmark suite."""

import math
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from ferrum_triton.core.jsonfile import InputError, check_writable
from ferrum_triton.tools.bench import report, spelling
from ferrum_triton.tools.bench.contenders import CONTENDERS, USUAL
from ferrum_triton.tools.bench.rigs import best_rig
from ferrum_triton.tools.bench.session import Session, jobs_for
from ferrum_triton.tools.bench.workload import load_workloads, with_unique_names

_RESULTS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    add = parser.getgroup("ferrum-triton").addoption
    add("--workloads", help="workload files, separated by commas (default: benchmarks/workloads.json)")
    add("--group", help="only these groups, separated by commas")
    add("--name", help="only these workloads, separated by commas; * and ? are wildcards")
    add("--contender", help=f"only these, separated by commas: {', '.join(CONTENDERS)}")
    add("--pass", dest="passes", default="forward,backward", help="forward, backward or both")
    add("--workers", type=int, help="processes that compile (default: one per core); 0 runs all in this one")
    add("--compile-seconds", type=float, default=math.inf, help="skip what peers have not compiled by then")
    add("--results", type=Path, help="a JSON file that is saved as measurements arrive")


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
    return jobs_for(best_rig(), workloads, contenders or USUAL, passes)


def pytest_generate_tests(metafunc):
    if "job" in metafunc.fixturenames:
        try:
            metafunc.parametrize("job", _selected_jobs(metafunc.config), ids=str)
        except InputError as error:
            pytest.fail(str(error), pytrace=False)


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
    results = config.stash.get(_RESULTS, None)
    if results and (rows := report.rows_of(results)):
        tables = (report.as_text(table(rows)) for table in (report.time_table, report.summary_table))
        terminalreporter.section("ferrum-triton")
        for text in (report.describe_machine(results), *tables, "\n".join(report.findings(rows))):
            terminalreporter.write_line(text + "\n")
