"""Compiling pauses the garbage collector, and leaves it as it was."""

import contextlib
import gc
from types import SimpleNamespace

import pytest
import triton

from ferrum_triton.backends.triton import compiler


@pytest.mark.parametrize("collecting", [True, False])
@pytest.mark.parametrize("refused", [True, False])
def test_the_collector_is_put_back(monkeypatch, request, refused, collecting):
    seen = []

    def compile_source(source, target, options):
        seen.append(gc.isenabled())
        if refused:
            raise triton.TritonError

    monkeypatch.setattr(triton, "compile", compile_source)
    request.addfinalizer(gc.enable)
    if not collecting:
        gc.disable()
    with pytest.raises(triton.TritonError) if refused else contextlib.nullcontext():
        compiler.compile_function(SimpleNamespace(__name__="kernel"), {}, {}, 90, {})
    assert (seen, gc.isenabled()) == ([False], collecting)
