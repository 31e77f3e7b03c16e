import pytest

from ..targets import installed

collect_ignore_glob = [] if installed("torch") and installed("transformers") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _portable(monkeypatch):
    monkeypatch.setenv("FERRUM_BACKEND", "cpu")
