import pytest

pytest.importorskip("torch")  # the reference
