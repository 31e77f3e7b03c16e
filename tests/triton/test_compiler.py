"""The key under which compiled kernels are kept changes whenever Triton does."""

import pytest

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
