"""Cases that the device functions must get right in both Triton and Metal, and the examples in their docs."""

import re
import runpy
from pathlib import Path

import numpy as np

SWIZZLES = [(5, 0, 5), (3, 2, 3), (2, 1, -4), (0, 0, 0)]
GAINS = [1.0, 0.37]


def _logits():
    rows = np.random.default_rng(0).standard_normal((8, 70)).astype(np.float32)
    rows[1] = -1e7
    rows[2, :68] = -np.inf
    rows[3] = -np.inf
    rows[4, 40] = np.inf
    rows[5, 40] = np.nan
    rows[6, [3, 40]] = np.inf, np.nan
    rows[7] = np.where(np.arange(70) == 33, 0, -25)  # the log of its sum is far below float32's epsilon
    return rows


LOGITS = _logits()


def assert_softmax(probabilities, logs, gain):
    z = LOGITS.astype(np.float64) * gain
    with np.errstate(invalid="ignore"):
        terms = np.exp(z - z.max(1, keepdims=True))
        np.testing.assert_allclose(probabilities, terms / terms.sum(1, keepdims=True), rtol=1e-5)
        np.testing.assert_allclose(logs, np.logaddexp.reduce(z, 1), rtol=1e-5)


def run_example(heading, folder):
    """Runs the Python under a heading of docs/kernels.md, from a file since Triton reads source."""
    page = (Path(__file__).parents[1] / "docs" / "kernels.md").read_text(encoding="utf-8")
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL)[1]
    path = Path(folder) / "example.py"
    path.write_text("\n".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), encoding="utf-8")
    return runpy.run_path(str(path))


def rms_norm(x, weight, eps=1e-6):
    x, weight = np.asarray(x, np.float64), np.asarray(weight, np.float64)
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight
