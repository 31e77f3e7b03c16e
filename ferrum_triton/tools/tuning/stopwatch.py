"""Where a tuning run's time goes."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self, step: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(step, time.perf_counter() - start)

    def add(self, step: str, seconds: float) -> None:
        with self._lock:
            self._seconds[step] += seconds
            self._counts[step] += 1

    def to_json(self) -> list[dict[str, object]]:
        """The longest first. Steps in workers add up over all of them."""
        with self._lock:
            ranked = sorted(self._seconds.items(), key=lambda item: -item[1])
        return [
            {"step": step, "count": self._counts[step], "seconds": round(seconds, 2)}
            for step, seconds in ranked
        ]
