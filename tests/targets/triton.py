"""The Triton kernels: on an NVIDIA GPU, and in Triton's interpreter elsewhere."""

import functools
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from ferrum_triton.backends.interface import Problem
from ferrum_triton.backends.selection import kernel_backend
from ferrum_triton.core.environment import interpreting

import ferrum_triton as ft
from ferrum_triton.layout.strides import cdiv, next_power_of_2
from ferrum_triton.runtime import pipeline

from . import Target, TorchArrays, installed


def forced(variant, vector=16):
    """Gives any call a config of this variant that takes a few steps or parts, with some padding."""

    def config_for(unforced):
        from ferrum_triton.backends.triton.vectors import fit_vectors

        backend, plan = kernel_backend("triton"), unforced.plan
        problem = Problem(unforced.call, plan, backend.device(unforced.call))
        width, _, along, *_ = fit_vectors(problem, vector)
        # Few distinct tiles mean few compilations on a GPU; few programs keep the interpreter quick.
        reduced = next((lanes for lanes in (2, 32) if along <= 6 * lanes), 512)
        kept = 4 if cdiv(plan.kept_count, 4) < 16 else max(1024 // reduced, 4)
        unroll = min(next_power_of_2(cdiv(along, 6 * reduced)), 4)
        config = ft.Config(
            variant=variant,
            block_kept=kept,
            block_reduced=reduced,
            unroll=unroll,
            vector=width,
            warps=16,
            split=3,
        )
        for attempt in (config, replace(config, block_kept=1)):
            try:
                backend.prepare(problem, attempt)
            except ft.ConfigError:
                continue
            return attempt
        return None

    return config_for


@contextmanager
def peers_absent():
    """Relay programs write at once and never wait, so they must compute their peers' states."""
    from ferrum_triton.backends.triton.rowwise import relay

    with (
        mock.patch.object(relay, "relay_timing", return_value=(0, 0)),
        mock.patch.object(pipeline, "_cache", {}),
    ):
        yield


def _targets():
    import torch

    on_gpu = torch.cuda.is_available() and not interpreting()
    target = functools.partial(
        Target, arrays=TorchArrays("cuda" if on_gpu else "cpu"), backend="triton", simulated=not on_gpu
    )
    yield target("triton")
    yield target("triton-stream", config=forced("stream"))
    yield target("triton-split", config=forced("split"))
    for variant in ("resident", "cluster", "relay"):
        yield target(f"triton-{variant}", config=forced(variant), softmax_only=True)
    yield target("triton-relay-alone", config=forced("relay"), softmax_only=True, context=peers_absent)


TARGETS = list(_targets()) if installed("torch") and installed("triton") else []
