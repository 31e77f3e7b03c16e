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
