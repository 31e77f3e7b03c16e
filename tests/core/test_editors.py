"""What an editor shows: the types of results, and each function's help."""

import doctest
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrum_triton as ft

from ..targets import installed

ROOT = Path(__file__).parents[2]

# A checker must reject the lines that say so, and no others.
PROGRAM = """\
import mlx.core as mx
import numpy as np
import torch
from typing_extensions import assert_type

import ferrum_triton as ft


def use(tensor: torch.Tensor, weight: torch.nn.Parameter, lazy: mx.array, values: np.ndarray) -> None:
    assert_type(ft.sum(tensor), torch.Tensor)
    assert_type(ft.norm(weight, dim=0, dtype=torch.float32), torch.Tensor)
    assert_type(ft.softmax(lazy, scale=0.5, mask=lazy, dtype=mx.float32), mx.array)
    assert_type(ft.mean(values, (0, 1), dtype=np.float32), np.ndarray)
    assert_type(ft.var_mean(tensor, dtype="float64"), tuple[torch.Tensor, torch.Tensor])
    assert_type(ft.cross_entropy(tensor, tensor, reduction="none"), torch.Tensor)
    assert_type(ft.token_logprobs(lazy, lazy), mx.array)
    assert_type(ft.token_logprobs(lazy, lazy, with_entropy=True), tuple[mx.array, mx.array])
    assert_type(ft.linear_cross_entropy(tensor, weight, tensor), torch.Tensor)
    assert_type(ft.linear_token_logprobs(lazy, lazy, lazy, with_entropy=True), tuple[mx.array, mx.array])
    ft.sum([1, 2])  # rejected
    ft.sum(tensor, dtype="float33")  # rejected
    ft.sum(tensor, mask=[True])  # rejected
    ft.cross_entropy(tensor, tensor, reduction="avg")  # rejected
    ft.Config(variant="fast")  # rejected
"""

CHECKERS = {
    "mypy": [sys.executable, "-m", "mypy", "--follow-imports=silent"],
    "pyright": ["pyright", "--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_result_has_its_inputs_type_and_options_are_literals(checker, tmp_path, monkeypatch):
    if not (installed("torch") and installed("mlx") and (installed(checker) or shutil.which(checker))):
        pytest.skip(f"needs torch, MLX and {checker}")
    (program := tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run([*CHECKERS[checker], program], cwd=ROOT, capture_output=True, text=True)
    rejected = {int(line) for line in re.findall(r"program\.py:(\d+):.*error", done.stdout)}
    assert rejected == {n for n, line in enumerate(PROGRAM.splitlines(), 1) if "rejected" in line}, (
        done.stdout
    )


FUNCTIONS = [getattr(ft, name) for name in ft.__all__ if inspect.isfunction(getattr(ft, name))]


@pytest.mark.parametrize("fn", FUNCTIONS, ids=lambda fn: fn.__name__)
def test_help_gives_the_arguments_the_result_and_an_example_that_runs(fn):
    text = inspect.getdoc(fn)
    assert [
        name for name in inspect.signature(fn).parameters if not re.search(f"    {name}:|`{name}`", text)
    ] == []
    assert "Returns:" in text
    for package in ("torch", "transformers"):
        if package in text.partition("Example:")[2]:
            pytest.importorskip(package)
    example = doctest.DocTestParser().get_doctest(text, {"ft": ft, "np": np}, fn.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)
