"""Every contender on every workload: `pytest benchmarks --benchmark-json results.json`."""

import pytest

from ferrum_triton.tools.bench.contenders import OURS


class DeviceClock:
    """pytest-benchmark's timer. The host's clock cannot see a GPU, so this moves by the device's times."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now

    @classmethod
    def advance(cls, microseconds):
        cls.now += next(microseconds) * 1e-6


@pytest.mark.benchmark(timer=DeviceClock.read)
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
    benchmark.pedantic(DeviceClock.advance, (iter(result.times_us),), rounds=len(result.times_us))
