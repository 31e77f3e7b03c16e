"""Starts two processes on gloo, and runs all of `ranks.py` in them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ..targets import installed


@pytest.mark.skipif(not installed("transformers"), reason="transformers is not installed")
def test_sharded_weights_ddp_and_fsdp_match_a_single_process(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, "-m", "tests.output_layer.ranks"]
    processes = [
        subprocess.Popen([*command, rank, tmp_path], cwd=Path(__file__).parents[2], env=environment)
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
