"""Calls of an output layer as NumPy arrays. Each must give what its function gives for the whole logits."""

from typing import NamedTuple

import numpy as np
import pytest

import ferrum_triton as ft

ROWS, FEATURES, CLASSES = (2, 5), 6, 67  # an odd vocabulary, wide enough for the single pass

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape).astype("float32")


FACTORS = {"x": normal(*ROWS, FEATURES), "linear_weight": normal(CLASSES, FEATURES)}
BIAS = {"linear_bias": normal(CLASSES)}
TOKENS = _random.integers(CLASSES, size=ROWS)
SOME_IGNORED = np.where(_random.random(ROWS) < 0.3, -100, TOKENS)
LIKELIEST = (FACTORS["x"] @ FACTORS["linear_weight"].T).argmax(-1)
SEVERAL = _random.integers(CLASSES, size=(*ROWS, 3))
PER_ROW = 0.5 + _random.random((*ROWS, 1), "float32")
PER_CLASS = 0.5 + _random.random(CLASSES, "float32")
KEEP = (_random.random((*ROWS, CLASSES)) < 0.7) | (np.arange(CLASSES) == TOKENS[..., None])
KEEP_BY_SEQUENCE = KEEP[:, :1] | (np.arange(CLASSES) == TOKENS[..., None]).any(1, keepdims=True)


class Case(NamedTuple):
    function: str
    tokens: np.ndarray
    options: dict
    trained: tuple[str, ...] = ("x", "linear_weight", "linear_bias")

    @property
    def arrays(self):
        given = {name: value for name, value in self.options.items() if isinstance(value, np.ndarray)}
        return {**FACTORS, "tokens": self.tokens, **given}

    @property
    def constants(self):
        return {name: value for name, value in self.options.items() if name not in self.arrays}

    @property
    def leaves(self):
        return [name for name in self.trained if name in self.arrays]

    def ours(self, x, linear_weight, tokens, **arrays):
        function = ft.linear_cross_entropy if self.function == "cross_entropy" else ft.linear_token_logprobs
        return as_tuple(function(x, linear_weight, tokens, **arrays, **self.constants))

    def whole(self, x, linear_weight, tokens, linear_bias=0, **arrays):
        function = ft.cross_entropy if self.function == "cross_entropy" else ft.token_logprobs
        return as_tuple(function(x @ linear_weight.T + linear_bias, tokens, **arrays, **self.constants))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def loss(tokens=SOME_IGNORED, trained=Case._field_defaults["trained"], **options):
    return Case("cross_entropy", tokens, options, trained)


def log_probs(tokens=TOKENS, trained=Case._field_defaults["trained"], **options):
    return Case("token_logprobs", tokens, options, trained)


CASES = {
    "mean": loss(),
    "sum-bias-softcap": loss(**BIAS, reduction="sum", softcap=3.0),
    "none": loss(TOKENS.astype("uint8"), **BIAS, reduction="none", ignore_index=int(TOKENS[0, 0])),
    "none-frozen": loss(trained=("x",), reduction="none"),
    "mean-head-alone": loss(trained=("linear_weight",)),
    "smoothing-z_loss": loss(**BIAS, label_smoothing=0.1, z_loss=0.01),
    "weights-smoothing": loss(
        trained=("x", "linear_weight", "weight"), weight=PER_CLASS, label_smoothing=0.1
    ),
    "scale-temperature": loss(scale=PER_ROW, softcap=4.0, temperature=1.3),
    "mask-trained-temperatures": loss(trained=("x", "temperature"), mask=KEEP, temperature=PER_ROW[..., 0]),
    "log_probs": log_probs(scale=-0.7),
    "log_probs-frozen": log_probs(
        SOME_IGNORED[..., None], ("x",), scale=PER_ROW, softcap=4.0, ignore_index=-100
    ),
    "log_probs-several": log_probs(SEVERAL, ("x",)),
    "log_probs-entropy-mask": log_probs(**BIAS, mask=KEEP, with_entropy=True),
    "log_probs-broadcast-mask": log_probs(mask=KEEP_BY_SEQUENCE),
    "log_probs-temperature": log_probs(scale=PER_ROW, softcap=4.0, temperature=0.7),
    "log_probs-temperatures": log_probs(
        trained=("x", "temperature"), softcap=4.0, temperature=PER_ROW[..., 0]
    ),
    "log_probs-greedy": log_probs(LIKELIEST, temperature=0, with_entropy=True),
    "log_probs-some-greedy": log_probs(LIKELIEST, ("x",), temperature=PER_ROW * (PER_ROW > 1)),
    "log_probs-trained-scale": log_probs(trained=("x", "scale"), scale=PER_ROW[0]),
}


def each_case(*names):
    return pytest.mark.parametrize("case", [pytest.param(CASES[name], id=name) for name in names or CASES])


def upstream(shape, place):
    """Uneven, and with a zero."""
    return (np.cos(np.arange(np.prod(shape, dtype=int)) + place) - np.cos(3 + place)).reshape(shape)
