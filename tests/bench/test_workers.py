"""Workers survive their functions, and nothing survives them."""

import os
import select
import subprocess
import sys
import time

import pytest

from ferrum_triton.tools.bench.workers import ForkedWorker, Worker, WorkerError


@pytest.fixture(params=["started", "forked"])
def worker(request):
    original = Worker()
    chosen = original if request.param == "started" else ForkedWorker(original, os.getpid)
    yield chosen
    chosen.close()
    original.close()


@pytest.fixture
def witness(tmp_path):
    """A pipe by name, and a function that says whether all who opened it have ended."""
    os.mkfifo(path := tmp_path / "pipe")
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    yield path, lambda: bool(select.select([reader], [], [], 30)[0]) and os.read(reader, 1) == b""
    os.close(reader)


def test_a_worker_outlives_errors_crashes_and_hangs(worker):
    for call, timeout, cause in [
        ((int, "x"), 60, "ValueError"),
        ((os._exit, 3), 60, r"died \(3\)"),
        ((time.sleep, 60), 0.2, "passed"),
    ]:
        with pytest.raises(WorkerError, match=cause):
            worker.call(*call, timeout=timeout)
    assert worker.call(print, "noise") is None
    assert worker.call(abs, -2) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's named pipes")
def test_what_a_worker_started_ends_with_it(worker, witness):
    path, have_ended = witness
    worker.call(os.system, f"exec 3>{path}; sleep 100 &")
    worker.close()
    assert have_ended()
    with pytest.raises(WorkerError, match="closed"):
        worker.call(abs, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's named pipes")
def test_a_busy_worker_ends_when_its_owner_is_killed(witness):
    path, have_ended = witness
    code = (
        "import os; from ferrum_triton.bench.workers import *\n"
        f"job = f'exec 3>{path}; kill -9 {{os.getpid()}}; sleep 100'\n"
        "ForkedWorker(Worker(), os.getpid).call(os.system, job)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == -9
    assert have_ended()
