"""The examples of docs/fuse.md run, and compute what their names say."""

import math
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import ferrum_triton as ft

from .runs import assert_close, normal, run

PAGE = (Path(__file__).parents[2] / "docs" / "fuse.md").read_text()
X, Y, TARGETS = normal(5, 7), normal(5, 7, seed=1), torch.tensor([0, 6, 3, 3, 1])
KEEP, STEP = Y > -1, X.abs().amax(-1, keepdim=True) / 127
LOSSES = F.cross_entropy(X, TARGETS, reduction="none")

# By name: the arguments, and the results.
GALLERY = {
    "kl": ((X, Y), F.kl_div(Y.log_softmax(-1), X.softmax(-1), reduction="none").sum(-1)),
    "cosine": ((X, Y), F.cosine_similarity(X, Y)),
    "quantise": ((X,), ((X / STEP).round(), STEP)),
    "causal_softmax": (
        (X, Y[0]),
        (X / 8 + Y[0]).where(torch.ones(5, 7).tril().bool(), -math.inf).softmax(-1),
    ),
    "focal_loss": ((X, TARGETS), ((1 - (-LOSSES).exp()) ** 2 * LOSSES).mean()),
    "mean_pool": ((X[..., None] * Y[0], KEEP), ((X * KEEP).sum(1) / KEEP.sum(1))[:, None] * Y[0]),
    "nearest": ((X, Y[:3]), torch.cdist(X, Y[:3]).argmin(-1)),
    "add_and_norm": ((X, Y, Y[0]), (X + Y, F.rms_norm(X + Y, (7,), Y[0], 1e-6))),
}


@pytest.fixture(scope="module")
def examples():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    return {name: each for name, each in names.items() if isinstance(each, type(ft.fuse(abs)))}


def test_every_example_and_every_function_of_ft_math_is_here(examples):
    assert examples.keys() == GALLERY.keys()
    assert all(f"`{name}" in PAGE for name in ft.math.__all__)


@pytest.mark.parametrize("name", GALLERY)
def test_an_example(default_target, examples, name):
    arguments, wanted = GALLERY[name]
    assert_close(run(default_target, examples[name], *arguments), wanted)
