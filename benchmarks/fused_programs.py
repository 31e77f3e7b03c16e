"""Fused programs as users have them: each in `ft.fuse`, in torch's own ops, and in any peer that has it."""

import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import ferrum_triton as ft
from ferrum_triton import math as fm


class Program(NamedTuple):
    shapes: tuple[tuple[int, ...], ...]  # of its inputs, which are bfloat16 normals
    trained: int  # so many of the first take a gradient
    ours: Callable[..., Any]
    eager: Callable[..., Any]
    peers: Mapping[str, Callable[..., Any]] = {}


def _liger() -> Any:
    return importlib.import_module("liger_kernel.transformers.functional")


def _quack() -> Any:
    return importlib.import_module("quack.rmsnorm")


def _kl(p, q):
    log_p, log_q = ft.log_softmax(p), ft.log_softmax(q)
    return ft.sum(fm.exp(log_p) * (log_p - log_q), -1, dtype="float32")


def _eager_kl(p, q):
    log_p = p.float().log_softmax(-1)
    return (log_p.exp() * (log_p - q.float().log_softmax(-1))).sum(-1)


def _liger_kl(a, b):
    logs = a.float().log_softmax(-1), b.float().log_softmax(-1)
    return _liger().liger_kl_div(*logs, reduction="none", log_target=True).sum(-1)


def _jsd(a, b):
    p, q = ft.log_softmax(a), ft.log_softmax(b)
    m = fm.logaddexp(p, q) - math.log(2)
    return 0.5 * ft.sum(fm.exp(p) * (p - m) + fm.exp(q) * (q - m), -1, dtype="float32")


def _eager_jsd(a, b):
    p, q = a.float().log_softmax(-1), b.float().log_softmax(-1)
    m = torch.logaddexp(p, q) - math.log(2)
    return 0.5 * (p.exp() * (p - m) + q.exp() * (q - m)).sum(-1)


def _eager_rms_norm(x, weight, axis=-1):
    wide = x.float()
    return (wide * (wide.square().mean(axis, keepdim=True) + 1e-6).rsqrt() * weight.float()).to(x.dtype)


def _eager_group_norm(x):
    wide = x.float()
    scale = (wide.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
    return ((wide - wide.mean(-1, keepdim=True)) * scale).to(x.dtype)


def _cosine(a, b):
    return (ft.sum(a * b, -1) / (ft.norm(a, -1) * ft.norm(b, -1))).astype("float32")


def _dice(logits, truth):
    p, axes = fm.sigmoid(logits), (0, 2, 3)
    return (2 * ft.sum(p * truth, axes) / ft.sum(p + abs(truth), axes)).astype("float32")


def _eager_dice(logits, truth):
    p, axes = logits.float().sigmoid(), (0, 2, 3)
    return 2 * (p * truth).sum(axes) / (p + truth.float().abs()).sum(axes)


def _quantised(x):
    return fm.round(x * (127 / ft.max(abs(x), -1, keepdims=True))).astype("int8")


def _eager_quantised(x):
    wide = x.float()
    return (wide * (127 / wide.abs().amax(-1, keepdim=True))).round().to(torch.int8)


_VOCABULARY = ((2048, 151936),) * 2
_RMS_PEERS = {
    "native": lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
    "quack": lambda x, w: _quack().rmsnorm(x, w),
    "liger": lambda x, w: _liger().liger_rms_norm(x, w, 1e-6, 0.0, "llama", False),
}

PROGRAMS = {
    "kl": Program(
        _VOCABULARY, 1, ft.fuse(lambda a, b: _kl(b, a)), lambda a, b: _eager_kl(b, a), {"liger": _liger_kl}
    ),
    "reverse_kl": Program(_VOCABULARY, 1, ft.fuse(_kl), _eager_kl),
    "jsd": Program(_VOCABULARY, 1, ft.fuse(_jsd), _eager_jsd),
    "soft_targets": Program(
        ((131072, 1000),) * 2,
        1,
        ft.fuse(lambda x, t: -ft.sum(ft.log_softmax(x) * t, -1, dtype="float32")),
        lambda x, t: -(x.float().log_softmax(-1) * t.float()).sum(-1),
    ),
    "rms_norm_4096": Program(((32768, 4096), (4096,)), 2, ft.rms_norm, _eager_rms_norm, _RMS_PEERS),
    "rms_norm_128": Program(((1048576, 128), (128,)), 2, ft.rms_norm, _eager_rms_norm, _RMS_PEERS),
    "layer_norm_768": Program(
        ((131072, 768), (768,), (768,)),
        3,
        ft.layer_norm,
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        {"liger": lambda x, w, b: _liger().liger_layer_norm(x, w, b, 1e-5)},
    ),
    "channel_norm_nchw": Program(
        ((64, 192, 112, 112), (192, 1, 1)),
        2,
        lambda x, w: ft.rms_norm(x, w, 1),
        lambda x, w: _eager_rms_norm(x, w, 1),
    ),
    "group_norm": Program(
        ((16, 32, 262144),),
        1,
        ft.layer_norm,
        _eager_group_norm,
        {"native": lambda x: F.group_norm(x, x.shape[1])},
    ),
    "cosine_384": Program(
        ((262144, 384),) * 2, 2, ft.fuse(_cosine), lambda a, b: F.cosine_similarity(a.float(), b.float(), -1)
    ),
    "mse_all": Program(
        ((64, 4, 512, 512),) * 2,
        1,
        ft.fuse(lambda a, b: ft.mean((a - b) ** 2, dtype="float32")),
        lambda a, b: (a.float() - b.float()).square().mean(),
    ),
    "dice": Program(((8, 19, 512, 1024),) * 2, 1, ft.fuse(_dice), _eager_dice),
    "weighted_pool": Program(
        ((256, 512, 1024), (256, 512, 1)),
        2,
        ft.fuse(lambda x, w: (ft.sum(x * w, 1) / ft.sum(abs(w), 1)).astype("float32")),
        lambda x, w: (x.float() * w).sum(1) / w.float().abs().sum(1),
    ),
    "moe_weighted_combine": Program(
        ((8192, 8, 2048), (8192, 8, 1)),
        2,
        ft.fuse(lambda x, w: ft.sum(x * w, 1)),
        lambda x, w: (x.float() * w).sum(1).to(x.dtype),
    ),
    "bias_softmax_577": Program(
        ((32, 16, 577, 577), (16, 577, 577)),
        1,
        ft.fuse(lambda scores, bias: ft.softmax(scores * 0.125 + bias)),
        lambda scores, bias: (scores.float() * 0.125 + bias).softmax(-1).to(scores.dtype),
    ),
    "absmax_scale_rows": Program(((8192, 14336),), 0, ft.fuse(_quantised), _eager_quantised),
    "gumbel_argmax_b64": Program(
        ((64, 151936),) * 2,
        0,
        ft.fuse(lambda logits, noise: ft.argmax(logits / 0.7 + noise, -1)),
        lambda logits, noise: (logits.float() / 0.7 + noise).argmax(-1),
    ),
}
