"""The op in CONTRIBUTING.md works as that page says."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from ferrum_triton.runtime import op

PAGE = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(encoding="utf-8")


@pytest.fixture
def sum_of_squares():
    with mock.patch.dict(op.OPS), mock.patch.dict(op.PRIMITIVES), mock.patch.dict(op.FUNCTIONS):
        exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], scope := {})
        yield scope["sum_of_squares"]


def test_it_runs_on_every_backend(sum_of_squares, default_target):
    x, mask = np.arange(12, dtype=np.float32).reshape(3, 4), np.array([True, False, True, True])
    np.testing.assert_array_equal(default_target.run(sum_of_squares, x, 1, mask=mask), (x * x * mask).sum(1))


def test_torch_differentiates_and_compiles_it(sum_of_squares):
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0).reshape(3, 4).requires_grad_()
    for function in (sum_of_squares, torch.compile(sum_of_squares, fullgraph=True, backend="aot_eager")):
        assert torch.equal(torch.autograd.grad(function(x), x)[0], 2 * x)
