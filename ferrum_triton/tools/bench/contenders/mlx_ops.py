"""MLX's own ops, plain and under `mx.compile`."""

from functools import partial
from typing import Any

import mlx.core as mx

from ....arrays.mlx_arrays import mlx_dtype
from ..rigs import Inputs, Subject
from ..workload import Workload
from .composed import compose
from .numpy_ops import spelled


def eager(workload: Workload) -> Subject:
    softmax = partial(mx.softmax, precise=True)
    return compose(
        mx, workload, spelled(mx, workload, mlx_dtype(workload.result_dtype), mx.logsumexp, softmax)
    )


def compiled(workload: Workload) -> Subject:
    subject = eager(workload)

    def of_arrays(given: dict[str, Any]) -> Any:
        return subject(Inputs(**given))

    function = mx.compile(of_arrays)
    return lambda inputs: function({key: item for key, item in inputs._asdict().items() if item is not None})
