"""The standard grid: what `tune` covers when it is given no workloads."""

from itertools import product
from typing import Any

from ...core.dtypes import DTYPES
from ..bench.workload import Workload, with_unique_names

_VOCABULARIES = (32000, 50257, 128256, 151936)  # Llama 2 and Mistral, GPT-2, Llama 3, Qwen
_HALF, _SINGLE = "bfloat16", "float32"  # an entry goes by element size, so float16 shares bfloat16's


def _rows(op: str, width: int, mebibytes: int, dtype: str, **more: Any) -> Workload:
    rows = (mebibytes << 20) // (width * DTYPES[dtype].size)
    return Workload(op=op, shape=(rows, width), dtype=dtype, **more)


def standard_grid() -> list[Workload]:
    sampling = [
        Workload(op=op, shape=(batch, width), dtype=dtype, out_dtype=out_dtype)
        for op, dtype, out_dtype in (
            ("softmax", _SINGLE, None),
            ("argmax", _SINGLE, None),
            ("log_softmax", _HALF, _SINGLE),
        )
        for batch, width in product((1, 8, 64), _VOCABULARIES[2:])
    ]
    losses = [
        _rows("log_softmax", width, 256, dtype) for width, dtype in product(_VOCABULARIES, (_HALF, _SINGLE))
    ]
    long_rows = [
        _rows(op, width, 256, _HALF) for op, width in product(("softmax", "logsumexp"), _VOCABULARIES[1:])
    ]
    attention = [
        _rows("softmax", width, 128, dtype) for width, dtype in product((128, 1024, 4096), (_HALF, _SINGLE))
    ]
    routers = [Workload(op="softmax", shape=(8192, experts)) for experts in (8, 128)]
    norms = [_rows(op, width, 32, _SINGLE) for op, width in product(("sum", "var"), (128, 1024, 4096))]
    bias_gradients = [
        Workload(op="sum", shape=(tokens, width), axis=(0,), dtype=_HALF)
        for tokens, width in product((8192, 32768), (128, 768, 1024, 4096))
    ]
    totals = [Workload(op="sum", shape=(2**power,), axis=None, dtype=_SINGLE) for power in (20, 24)]
    plain = sampling + losses + long_rows + attention + routers + norms + bias_gradients + totals
    return with_unique_names(plain + _logits_functions())


def _logits_functions() -> list[Workload]:
    """Those of training, and so with their backwards. The divergences and the last two losses are fused."""
    trained: dict[str, Any] = {"dtype": _HALF, "backward": True}
    return [
        *(_rows("cross_entropy", width, 512, **trained) for width in _VOCABULARIES[1:]),
        *(
            _rows(op, _VOCABULARIES[-1], 512, **trained)
            for op in ("entropy", "kl_divergence", "js_divergence")
        ),
        _rows("cross_entropy", 1000, 256, soft_targets=True, **trained),
        Workload(op="cross_entropy", shape=(8, 19, 512, 1024), axis=(1,), weight=True, **trained),
    ]
