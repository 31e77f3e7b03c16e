"""The row-wise kernel that holds whole slices in registers: those of one program, or of a cluster of them."""

import triton
import triton.language as tl

from .cluster import close_mailbox, open_mailboxes, place_in_cluster, share_states
from .coalescing import NORMALLY
from .launch_order import take_turn
from .memory import prefetch, store
from .row_op import Rows, Visit, begin, load_ends
from .tiles import Site, Slices, locate_ends, locate_slab, locate_slices


@triton.jit
def _site(rank: tl.tensor, SLAB: tl.constexpr, slices: Slices, visit: Visit, TILE: tl.constexpr) -> Site:
    site: Site = locate_slab(rank * TILE.reduced, SLAB, slices, visit.anchor, visit.shape, TILE)
    return site


@triton.jit
def _load(
    rank: tl.tensor, rows: Rows, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr, SLABS: tl.constexpr
) -> tl.tuple:
    """A program's part of the slices: its slabs, and then the ends of trimmed rows."""
    ends = load_ends(rank, rows, visit, OP, TILE)  # first, or Triton would give the slabs their layout
    slabs: tl.tuple = ()
    for slab in tl.static_range(SLABS):
        slabs = slabs + (OP.load(visit.inputs, _site(rank, slab, rows.slices, visit, TILE), TILE, NORMALLY),)
    return slabs + ends


@triton.jit
def _prefetch(
    tile: tl.tensor, rank: tl.tensor, visit: Visit, TILE: tl.constexpr, SLABS: tl.constexpr
) -> None:
    slices = locate_slices(tile, visit.shape, TILE)
    for slab in tl.static_range(SLABS):
        site = _site(rank, slab, slices, visit, TILE)
        prefetch(visit.inputs[0], site, TILE)
        if len(visit.inputs[1]) > 0:
            prefetch(visit.inputs[1], site, TILE)


@triton.jit
def _write(
    rank: tl.tensor,
    part: tl.tuple,
    settled: tl.tuple,
    rows: Rows,
    visit: Visit,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    inputs, out, shape = visit
    if TILE.trimmed:
        ENDS: tl.constexpr = TILE.ends
        site = locate_ends(rank, rows.slices, out, shape, TILE)
        store(out, site, OP.emit(inputs, part[-1], settled, rows.constants), ENDS)
    for slab in tl.static_range(len(part) - TILE.trimmed):
        values = OP.emit(inputs, part[slab], settled, rows.constants)
        store(out, _site(rank, slab, rows.slices, visit, TILE), values, TILE)


@triton.jit
def rowwise_resident(
    visit: Visit,
    ahead: tl.tuple,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    SLABS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A program holds SLABS tiles, so the width need not be a power of two.

    With `ahead`, which is optional, it prefetches for the program that many tiles on.
    """
    take_turn(OVERLAP)
    tile, ranks = place_in_cluster(TILE)
    if len(ranks) == 0:
        return
    rows = begin(tile, visit, OP, TILE)
    parts = [_load(rank, rows, visit, OP, TILE, SLABS) for rank in ranks]
    if len(ahead) > 0:
        _prefetch(tile + ahead[0], ranks[0], visit, TILE, SLABS)
    if TILE.peers == 1:
        state = OP.fold(visit.inputs, parts[0], rows.constants, TILE, True)
        _write(ranks[0], parts[0], OP.settle(state), rows, visit, OP, TILE)
    else:
        PEERS: tl.constexpr = TILE.of_peers
        mailbox = open_mailboxes(1, 1, TILE)
        states = [OP.fold(visit.inputs, part, rows.constants, TILE, True) for part in parts]
        shared = share_states(mailbox, ranks, states, OP.empty, TILE)
        settled = OP.settle(OP.merge_lanes(shared, rows.constants, PEERS))
        for i in tl.static_range(len(ranks)):
            _write(ranks[i], parts[i], OP.rebase(settled, states[i], rows.constants), rows, visit, OP, TILE)
        close_mailbox()
