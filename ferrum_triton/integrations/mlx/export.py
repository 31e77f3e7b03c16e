"""Whether `mx.export_function` is tracing this call. It cannot export a custom function, so it gets none."""

from typing import Any

import mlx.core as mx

_PROBE: Any = mx.fast.metal_kernel("ferrum_probe", ["x"], ["y"], "y[thread_position_in_grid.x] = x;")


def is_exporting() -> bool:
    """MLX has no query for this. But without Metal, only an export may call a kernel."""
    if mx.metal.is_available():
        return False
    try:
        _PROBE(
            inputs=[mx.array(0)],
            output_shapes=[(1,)],
            output_dtypes=[mx.int32],
            grid=(1, 1, 1),
            threadgroup=(1, 1, 1),
        )
    except (RuntimeError, ValueError):
        return False
    return True
