"""Every contender on every workload: `pytest benchmarks/test_workloads.py --benchmark-json results.json`."""

import pytest
from races import ReplayClock

from ferrum_triton.tools.bench.contenders import OURS


@pytest.mark.benchmark(timer=ReplayClock.read)
def test_speed(benchmark, session, job):
    result = session.measure(job)
    if result.status == "skipped":
        pytest.skip(result.note)
    if result.status != "ok":
        if job.contender != OURS:
            pytest.xfail(result.note)
        pytest.fail(result.note, pytrace=False)
    benchmark.group = job.workload.label + " +backward" * job.backward
    benchmark.extra_info.update(result.to_json(session.floor))
    ReplayClock.replay(benchmark, result.times_us)
