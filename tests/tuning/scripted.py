"""Rigs that run the real kernels, and read their times from a script."""

from ferrum_triton.core.config import OVERRIDE
from ferrum_triton.tools.bench.floor import Floor
from ferrum_triton.tools.bench.rigs import best_rig, rig_named


def scripted_rig(script, backend="triton"):
    """`script(config)` gives a time in microseconds, or a list with one per round."""
    real = best_rig()
    if real.backend != backend:
        real = rig_named("torch" if backend == "triton" else "mlx")

    class Scripted(type(real)):
        rotation_bytes = 1
        seconds = 0.0  # a second passes with each timing

        def available(self):
            return True

        def floor(self):
            return Floor(launch_us=1, copy_gbps=1000)

        def time(self, subject, inputs, rounds=7):
            self.seconds += 1
            self.timed.append(OVERRIDE.get())
            times = script(OVERRIDE.get())
            return times if isinstance(times, list) else [times] * rounds

    rig = Scripted()
    rig.backend, rig.timed = backend, []
    return rig
