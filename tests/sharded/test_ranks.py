"""Starts each process group once, and runs all of `checks.py` in it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ..targets import installed

pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("size", [2, 4])
def test_sharded_calls_match_unsharded_ones(size, tmp_path):
    from .ranks import CHECKS

    def start(rank):
        interpreted = size == 2 and rank == 1 and installed("triton")
        environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        environment |= {"TRITON_INTERPRET": "1"} if interpreted else {}
        command = [sys.executable, "-m", "tests.sharded.ranks", str(rank), str(size), str(tmp_path)]
        return subprocess.Popen(command, cwd=ROOT, env=environment)

    processes = [start(rank) for rank in range(size)]
    try:
        codes = [process.wait(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    outcomes = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*.json"))]
    failures = [text for outcome in outcomes for text in outcome.values() if text != "passed"]
    assert not failures, "\n".join(failures)
    assert codes == [0] * size
    assert [list(outcome) for outcome in outcomes] == [[check.__name__ for check in CHECKS]] * size
