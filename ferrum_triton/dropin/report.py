"""What the drop-in switch did with each call."""

import threading
from collections import Counter


class TakeoverReport:
    """Counts calls by op. Print it to see why each was handed back.

    Attributes:
        taken: the calls that ran on our kernels, such as `{"softmax": 12, "softmax_backward": 12}`.
        handed_back: the calls that torch ran.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: Counter[tuple[str, str | None]] = Counter()
        self._aside: set[str] = set()  # the ops whose calls no longer reach us

    def _count(self, op: str, reason_handed_back: str | None) -> None:
        with self._lock:
            self._calls[op, reason_handed_back] += 1

    def _snapshot(self) -> list[tuple[str, str | None, int]]:
        with self._lock:
            return [(op, reason, count) for (op, reason), count in self._calls.most_common()]

    @property
    def taken(self) -> Counter[str]:
        return Counter({op: count for op, reason, count in self._snapshot() if reason is None})

    @property
    def handed_back(self) -> Counter[str]:
        return sum((Counter({op: count}) for op, reason, count in self._snapshot() if reason), Counter())

    def __repr__(self) -> str:
        calls, taken, handed_back = self._snapshot(), self.taken, self.handed_back
        lines = [f"ferrum_triton took {taken.total()} calls and handed {handed_back.total()} back to torch"]
        for op in sorted(taken | handed_back):
            reasons = ", ".join(f"{count} {reason}" for name, reason, count in calls if name == op and reason)
            reasons += "; then left to torch, uncounted" * (op in self._aside)
            lines.append(f"  {op:21} {taken[op]:6} taken" + (f"; handed back: {reasons}" if reasons else ""))
        return "\n".join(lines)
