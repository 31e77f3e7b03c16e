import pytest

from ferrum_triton.runtime import pipeline
from ferrum_triton.runtime.tables import sources


@pytest.fixture(autouse=True)
def no_tables(tmp_path, monkeypatch):
    """Each test starts with no table anywhere, and leaves no decision behind."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("FERRUM_TABLES", raising=False)
    monkeypatch.delenv("FERRUM_AUTOTUNE", raising=False)
    monkeypatch.setattr(sources, "shipped_folder", lambda: tmp_path / "shipped")
    sources.forget()
    pipeline.clear_cache()
    yield
    sources.forget()
    pipeline.clear_cache()
