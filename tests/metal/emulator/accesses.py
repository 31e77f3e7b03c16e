"""The memory accesses of one dispatch, and the counts that a GPU's speed depends on."""

from dataclasses import dataclass

import numpy as np

from ferrum_triton.layout.banks import bank_conflicts

# `Record` in machine.h.
RECORD = np.dtype(
    [
        ("site", "u8"),
        ("offset", "u8"),
        ("group", "u4"),
        ("phase", "u4"),
        ("thread", "u2"),
        ("buffer", "u1"),
        ("bytes", "u1"),
    ],
    align=True,
)


@dataclass(frozen=True)
class Accesses:
    dispatch: object
    buffers: dict[str, tuple[int, int]]  # each parameter's element size and extent, in the log's order
    log: np.ndarray
    counts: object  # `Counts` in machine.h

    def of(self, name):
        return self.log[self.log["buffer"] == list(self.buffers).index(name)]

    def per_element(self, name):
        """How often each element of a buffer was touched, from its lowest address up."""
        records, (size, length) = self.of(name), self.buffers[name]
        edges = np.zeros(length + 1, np.int64)
        np.add.at(edges, records["offset"] // size, 1)
        np.add.at(edges, (records["offset"] + records["bytes"]) // size, -1)
        return edges.cumsum()[:-1]

    def instructions(self, name):
        """The accesses to a buffer, in the sets that the lanes of a simdgroup make together."""
        return _in_lockstep(self.of(name))

    def worst_bank_conflict(self):
        """The most turns that any access to threadgroup memory takes, or 0 if there is none."""
        shared = _in_lockstep(self.log[self.log["buffer"] >= len(self.buffers)])
        return max((bank_conflicts((lanes["offset"] // 4).tolist()) for lanes in shared), default=0)


def _in_lockstep(records):
    """Lanes run together when they pass the same instruction for the same time since they last met."""
    passes, instructions = {}, {}
    columns = (records[field].tolist() for field in ("thread", "group", "phase", "site"))
    for index, key in enumerate(zip(*columns, strict=True)):
        count = passes[key] = passes.get(key, 0) + 1
        instructions.setdefault((key[0] // 32, *key[1:], count), []).append(index)
    return [records[indices] for indices in instructions.values()]
