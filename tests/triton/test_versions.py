"""What a user of an older or a newer Triton is told."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ferrum_triton.kernels import versions


def calls_under(version):
    code = (
        f"import triton; triton.__version__ = {version!r}\n"
        "import warnings, torch, ferrum_triton as ft\n"
        "warnings.simplefilter('always')\n"
        "for function in (ft.sum, ft.max):\n"
        "    try: print(function(torch.ones(3)).item())\n"
        "    except ft.BackendError as error: print(error)\n"
    )
    return subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
        check=True,
    )


def test_an_older_triton_is_refused_on_every_call():
    assert calls_under("3.5.1").stdout.count("need Triton 3.6 or later, and 3.5.1 is installed") == 2


def test_a_newer_triton_runs_after_one_warning():
    done = calls_under("3.10.0+git1234")
    assert done.stdout.split() == ["3.0", "1.0"]
    assert done.stderr.count("3.10.0+git1234 is installed; run `ferrum-triton check`") == 1


@pytest.mark.parametrize("version", [(3, 6), (3, 9)])
def test_a_tested_triton_gets_no_warning(monkeypatch, recwarn, version):
    monkeypatch.setattr(versions, "INSTALLED", version)
    versions.check_triton()
    assert not recwarn
