import shutil

import pytest

from ..targets import installed

collect_ignore_glob = [] if installed("torch") and installed("triton") else ["test_*.py"]


@pytest.fixture
def cuda():
    import torch

    from ferrum_triton.core.environment import interpreting

    if not torch.cuda.is_available() or interpreting():
        pytest.skip("needs an NVIDIA GPU")
    yield torch.device("cuda")
    torch.cuda.empty_cache()


@pytest.fixture(scope="session")
def fake_library(tmp_path_factory):
    from . import fake_cuda

    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    return fake_cuda.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def fake(fake_library, monkeypatch):
    """A driver that runs nothing, on an H100 that takes CPU tensors."""
    from . import fake_cuda

    monkeypatch.delenv("FERRUM_BACKEND", raising=False)
    with fake_cuda.installed(fake_library):
        yield fake_library
        monkeypatch.undo()  # first, or it would put back the fakes that a test patched over
