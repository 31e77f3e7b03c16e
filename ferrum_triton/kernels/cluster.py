"""How the programs of a cluster share their states (compute capability 9.0 and up).

CUDA runs a cluster's programs together, and lets each write to the others' shared memory. Every program has
a mailbox there: a barrier that counts the bytes that arrive, and a record for each rank, its own too. A
record has a word for each field of each slice of the tile. Triton cannot say any of this, so it is PTX.

The interpreter runs one program at a time. There the first of a cluster plays all its members.
"""

import triton
import triton.language as tl

from .numerics import INTERPRETED, join_floats, split_word
from .tiles import REDUCED_AXIS, UNROLL_AXIS, axis_range, slice_slots

_HEADER = tl.constexpr(16)  # bytes for the barrier

# Peers may write once they have passed the cluster's barrier.
_OPEN = tl.constexpr("""{{
    .shared .align 16 .b8 mailbox[{size}];
    .reg .pred first;
    mov.u32 $0, %tid.x;
    setp.eq.u32 first, $0, 0;
    mov.u32 $0, mailbox;
    {inits}
    fence.mbarrier_init.release.cluster;
    barrier.cluster.arrive.relaxed.aligned;
}}""")

# Thread n copies our record to peer n, unless that is us: PTX lets such a copy go only to another program.
# Bytes may come before they are expected, since the barrier also waits for the thread that expects them.
# The second arrival says that all the copies to us are done.
_SEND = tl.constexpr("""{{
    .reg .pred first, sends, full;
    .reg .b32 peer, rank, own, place, bell;
    fence.proxy.async.shared::cta;
    barrier.cluster.wait.aligned;
    bar.sync 0;
    mov.u32 peer, %tid.x;
    setp.eq.u32 first, peer, 0;
    @first mbarrier.arrive.expect_tx.shared::cta.b64 _, [$1], ({peers} - 1) * {record};
    mov.u32 rank, %cluster_ctarank;
    setp.lt.u32 sends, peer, {peers};
    setp.ne.and.u32 sends, peer, rank, sends;
    mad.lo.u32 own, rank, {record}, $1;
    @sends mapa.shared::cluster.u32 place, own, peer;
    @sends mapa.shared::cluster.u32 bell, $1, peer;
    @sends cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes
        [place + {header}], [own + {header}], {record}, [bell];
WAIT:
    mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 full, [$1], 0;
    @!full bra WAIT;
    barrier.cluster.arrive.relaxed;
    mov.u32 $0, 0;
}}""")


@triton.constexpr_function
def _record_bytes(words: int) -> int:
    return (8 * words + 15) // 16 * 16  # a bulk copy moves no less at a time


@triton.constexpr_function
def mailbox_bytes(words: int, peers: int) -> int:
    return int(_HEADER.value + _record_bytes(words) * peers)


@triton.constexpr_function
def _opening(code: str, count: int, words: int, peers: int) -> str:
    size = mailbox_bytes(words, peers)
    inits = "".join(f"@first mbarrier.init.shared::cta.b64 [$0 + {at * size}], 1;" for at in range(count))
    return code.format(size=count * size, inits=inits)


@triton.constexpr_function
def _sending(code: str, words: int, peers: int) -> str:
    return code.format(record=_record_bytes(words), peers=peers, header=_HEADER.value)


@triton.jit
def _run(CODE: tl.constexpr, KINDS: tl.constexpr, arguments: tl.tuple) -> tl.tensor:
    return tl.inline_asm_elementwise(CODE, KINDS, arguments, tl.int32, False, 1)


@triton.jit
def place_in_cluster(TILE: tl.constexpr) -> tl.tuple:
    """This program's tile, and the ranks that it plays. A program that works alone has rank 0."""
    program = tl.program_id(0).to(tl.uint32)
    ranks: tl.tuple = ((program % TILE.peers).to(TILE.index),)
    if INTERPRETED:
        ranks = tuple(ranks[0] + rank for rank in range(0 if ranks[0] else TILE.peers))
    return (program // TILE.peers).to(TILE.index), ranks


@triton.jit
def open_mailboxes(COUNT: tl.constexpr, FIELDS: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    """Gives the first one's address. Each serves once, in turn. Call it early, since peers wait for it."""
    return 0 if INTERPRETED else _run(_opening(_OPEN, COUNT, TILE.slices * FIELDS, TILE.peers), "=r", ())


@triton.jit
def close_mailbox() -> None:
    """A program must not end while its record is being copied."""
    if not INTERPRETED:
        _run("barrier.cluster.wait; mov.u32 $0, 0;", "=r", ())


@triton.jit
def share_words(mailbox: tl.tensor, ranks: tl.tuple, own: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """From some int64 fields of each rank that this program plays to those of all peers.

    Each is a `TILE.of_peers`. With them comes which of its places are a peer's, and not spare.
    """
    PEERS: tl.constexpr = TILE.of_peers
    peer = axis_range(PEERS.unroll, UNROLL_AXIS) * PEERS.reduced + axis_range(PEERS.reduced, REDUCED_AXIS)
    FIELDS: tl.constexpr = len(own[0])
    RECORD: tl.constexpr = _record_bytes(TILE.slices * FIELDS)
    shared: tl.tuple = ()
    rank = ranks[0].to(tl.int32)
    if INTERPRETED:
        for field, words in enumerate(own[0]):
            for played, fields in zip(ranks, own, strict=True):
                words = tl.where(peer == played, fields[field], words)
            shared = shared + (words,)
    else:
        # The address comes back in the state's layout of threads, which what is received then takes on.
        places = shared
        for field in tl.static_range(FIELDS):
            place = mailbox + _HEADER + rank * RECORD + 8 * (slice_slots(TILE) + field * TILE.slices)
            places = places + (
                _run("st.shared.b64 [$1], $2; mov.u32 $0, $1;", "=r,r,l", (place, own[0][field])),
            )
        _run(_sending(_SEND, TILE.slices * FIELDS, TILE.peers), "=r,r", (mailbox,))
        for field in tl.static_range(FIELDS):
            received = places[field] + (tl.minimum(peer, TILE.peers - 1) - rank) * RECORD
            words = tl.inline_asm_elementwise(
                "ld.shared.b64 $0, [$1];", "=l,r", [received], tl.int64, False, 1
            )
            shared = shared + (words,)
    return shared, peer < TILE.peers


@triton.jit
def share_states(
    mailbox: tl.tensor, ranks: tl.tuple, states: tl.tuple, EMPTY: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """`share_words` for a state of two float32. `(EMPTY, 0)` fills the spare places."""
    words, is_peer = share_words(
        mailbox, ranks, [(join_floats(state[0], state[1]),) for state in states], TILE
    )
    first, second = split_word(words[0])
    return tl.where(is_peer, first, EMPTY), tl.where(is_peer, second, 0)
