"""The key of our compiled kernels changes whenever Triton does, and compiling leaves Triton as it was."""

import contextlib
import gc
from types import SimpleNamespace

import pytest
import triton
from triton.runtime import cache

from ferrum_triton.backends.triton import compiler
from ferrum_triton.backends.triton.compiler import recorded_digest

LIBRARY, SOURCE = "triton/_C/libtriton.so,sha256=a,1", "triton/compiler/compiler.py,sha256=b,1"


@pytest.fixture
def digest(tmp_path_factory):
    def of(*records):
        site = tmp_path_factory.mktemp("site")
        for number, lines in enumerate(records):
            (site / f"triton-3.{number}.dist-info").mkdir()
            (site / f"triton-3.{number}.dist-info/RECORD").write_text("\n".join(lines))
        return recorded_digest(site)

    return of


def test_it_follows_tritons_files_and_not_the_installer(digest):
    usual = digest([LIBRARY, SOURCE])
    assert usual == digest([SOURCE, "../bin/proton,sha256=c,1", "triton/__pycache__/x.pyc,,", LIBRARY])
    changed = digest([LIBRARY.replace("=a", "=z"), SOURCE]), digest([LIBRARY, SOURCE.replace("=b", "=z")])
    assert len({None, usual, *changed}) == 4


def test_without_one_whole_record_triton_hashes_itself(digest):
    assert digest() is digest(["__editable__.triton.pth,sha256=a,1"]) is digest([LIBRARY], [LIBRARY]) is None


@pytest.mark.parametrize("collecting", [True, False])
@pytest.mark.parametrize("outcome", ["compiled", "cached", "refused"])
def test_the_key_and_the_collector_are_put_back(monkeypatch, request, outcome, collecting):
    own_key, seen = cache.triton_key, []

    def compile_source(source, target, options):
        seen.append((cache.triton_key(), gc.isenabled()))
        if outcome == "refused":
            raise triton.TritonError
        if outcome == "compiled":
            source.make_ir()
            seen.append(cache.triton_key)

    monkeypatch.setattr(compiler, "recorded_digest", lambda site: "recorded")
    monkeypatch.setattr(compiler.ASTSource, "make_ir", lambda source: None)
    monkeypatch.setattr(triton, "compile", compile_source)
    request.addfinalizer(gc.enable)
    if not collecting:
        gc.disable()
    with pytest.raises(triton.TritonError) if outcome == "refused" else contextlib.nullcontext():
        compiler.compile_function(SimpleNamespace(__name__="kernel"), {}, {}, 90, {})
    assert seen == [("recorded", False), *[own_key] * (outcome == "compiled")]
    assert (cache.triton_key, gc.isenabled()) == (own_key, collecting)
