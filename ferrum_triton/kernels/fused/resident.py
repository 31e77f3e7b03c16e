"""The fused kernel that holds whole slices in registers: those of one program, or of a cluster of them."""

import triton
import triton.language as tl

from ..cluster import close_mailbox, mailbox_bytes, open_mailboxes, place_in_cluster, share_words
from ..coalescing import NORMALLY
from ..launch_order import take_turn
from ..memory import load_at, prefetch
from ..tiles import Site, Slices, locate_slab, locate_slices
from .steps import (
    Visit,
    begin,
    fields,
    fold,
    fold_of,
    identities,
    load_ends,
    load_slab,
    merge_lanes,
    write_ends,
    write_slab,
    write_slices,
)


@triton.jit
def site_of(start: tl.tensor, SLAB: tl.constexpr, slices: Slices, visit: Visit, TILE: tl.constexpr) -> Site:
    site: Site = locate_slab(start, SLAB, slices, visit.anchor, visit.shape, TILE)
    return site


@triton.jit
def load_slabs(
    start: tl.tensor, slices: Slices, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr, SLABS: tl.constexpr
) -> tl.tuple:
    """Those from the vector numbered `start`, and then the ends of trimmed rows."""
    ends = load_ends(start, slices, visit, OP, TILE)  # first, or Triton would give the slabs their layout
    slabs: tl.tuple = ()
    for slab in tl.static_range(SLABS):
        slabs = slabs + (load_slab(site_of(start, slab, slices, visit, TILE), visit, OP, TILE, NORMALLY),)
    return slabs + ends


@triton.jit
def prefetch_slabs(
    tile: tl.tensor, start: tl.tensor, visit: Visit, OP: tl.constexpr, TILE: tl.constexpr, SLABS: tl.constexpr
) -> None:
    WHOLE: tl.constexpr = OP.whole
    slices = locate_slices(tile, visit.shape, TILE)
    for slab in tl.static_range(SLABS):
        site = site_of(start, slab, slices, visit, TILE)
        for i in tl.static_range(WHOLE):
            prefetch(visit.arrays[i], site, TILE)


@triton.jit
def write_slabs(
    start: tl.tensor,
    slabs: tl.tuple,
    slices: Slices,
    known: tl.tuple,
    visit: Visit,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    write_ends(start, slabs, slices, known, visit, OP, TILE)
    for slab in tl.static_range(len(slabs) - TILE.trimmed):
        write_slab(site_of(start, slab, slices, visit, TILE), slabs[slab], known, visit, OP, TILE, NORMALLY)


@triton.jit
def _or_picked(
    folded: tl.tuple,
    slices: Slices,
    known: tl.tuple,
    visit: Visit,
    STAGE: tl.constexpr,
    AT: tl.constexpr,
    FOLD: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Loading one element again costs less than asking each whether it is the one."""
    if FOLD.picked_by is None:
        return folded
    else:
        wanted = known[FOLD.picked_by].to(tl.int64)
        exists = (wanted >= 0) & (wanted < visit.shape.reduced[0])
        index = tl.where(exists, wanted, 0).to(TILE.index)
        loaded: tl.tuple = ()
        for i in tl.static_range(len(visit.arrays)):
            loaded = loaded + (load_at(visit.arrays[i], slices, index, TILE),)
        for _ in tl.static_range(len(visit.indexes)):
            loaded = loaded + ((index * 0, index),)
        element = OP.compute(STAGE, loaded, known)[AT]
        return (tl.broadcast(tl.where(exists, element + 0, 0), folded[0])[0],)


@triton.jit
def fold_held(
    slabs: tl.tuple,
    slices: Slices,
    known: tl.tuple,
    visit: Visit,
    STAGE: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The states of all that a program holds of each slice. Triton drops the folds that a pick replaces."""
    folded = fold(slabs, known, STAGE, OP, TILE, True)
    states: tl.tuple = ()
    for i in tl.static_range(len(folded)):
        states = states + (
            _or_picked(folded[i], slices, known, visit, STAGE, 2 * i, fold_of(OP, STAGE, i), OP, TILE),
        )
    return states


@triton.jit
def _as_word(field: tl.tensor) -> tl.tensor:
    if field.dtype == tl.float32:
        field = field.to(tl.int32, bitcast=True)
    return field.to(tl.int64, bitcast=field.dtype == tl.float64)


@triton.jit
def _from_word(word: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if DTYPE.primitive_bitwidth == 32:
        word = word.to(tl.int32)
    return word.to(DTYPE, bitcast=True)


@triton.jit
def _as_words(states: tl.tuple) -> tl.tuple:
    return [_as_word(field) for field in fields(states)]


@triton.jit
def _of_cluster(
    mailbox: tl.tensor,
    ranks: tl.tuple,
    own: tl.tuple,
    STAGE: tl.constexpr,
    OP: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """From the states of each rank that this program plays to those of whole slices."""
    PEERS: tl.constexpr = TILE.of_peers
    words, is_peer = share_words(mailbox, ranks, [_as_words(states) for states in own], TILE)
    spare = identities(STAGE, OP, PEERS)
    shared: tl.tuple = ()
    for i in tl.static_range(len(spare)):
        state: tl.tuple = ()
        for k in tl.static_range(len(spare[i])):
            state = state + (tl.where(is_peer, _from_word(words[k], spare[i][k].dtype), spare[i][k]),)
        shared, words = shared + (state,), words[len(state) :]
    return merge_lanes(shared, (), STAGE, OP, PEERS)


@triton.jit
def fused_resident(
    visit: Visit,
    ahead: tl.tuple,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    SLABS: tl.constexpr,
    WORDS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """As `rowwise_resident`. A cluster has a mailbox for each stage, with room for WORDS fields."""
    take_turn(OVERLAP)
    tile, ranks = place_in_cluster(TILE)
    if len(ranks) == 0:
        return
    slices = locate_slices(tile, visit.shape, TILE)
    known = begin(slices, visit, TILE)  # first, or Triton would give the slabs its layout
    parts = [load_slabs(rank * TILE.reduced, slices, visit, OP, TILE, SLABS) for rank in ranks]
    if len(ahead) > 0:
        prefetch_slabs(tile + ahead[0], ranks[0] * TILE.reduced, visit, OP, TILE, SLABS)
    if TILE.peers > 1:
        first = open_mailboxes(OP.stages, WORDS, TILE)
    for stage in tl.static_range(OP.stages):
        own = [fold_held(part, slices, known, visit, stage, OP, TILE) for part in parts]
        if TILE.peers > 1:
            mailbox = first + stage * mailbox_bytes(TILE.slices * WORDS, TILE.peers)
            known = known + fields(_of_cluster(mailbox, ranks, own, stage, OP, TILE))
        else:
            known = known + fields(own[0])
    for i in tl.static_range(len(ranks)):
        write_slabs(ranks[i] * TILE.reduced, parts[i], slices, known, visit, OP, TILE)
    if TILE.peers == 1 or ranks[0] == 0:
        write_slices(slices, known, visit, OP, TILE)
    if TILE.peers > 1:
        close_mailbox()
