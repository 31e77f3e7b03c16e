from ...config import Config
from ...layout.strides import cdiv, next_power_of_2
from .. import Problem
from .tiling import fit, fit_vector, slice_vectors, MAX_STEPS
from dataclasses import replace

def heuristic(problem: Problem) -> Config:
    plan = problem.plan
    vector, ragged = fit_vector(problem, 16)
    vectors = slice_vectors(plan, vector, ragged)
    if plan.fast_axis == "kept":
        kept = min(next_power_of_2(cdiv(plan.inner.size, vector)), 16)
    else:
        kept = max(128 // next_power_of_2(vectors), 1)
    config = Config(block_kept=kept, block_reduced=128 // kept, vector=vector)
    if fit(problem, config).steps > MAX_STEPS:
        return replace(config, variant="split")
    return config
