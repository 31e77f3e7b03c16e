"""What generated code needs: a fold of single elements, and functions with no limit on their domain."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from . import numerics
from .ordering import fold_axis
from .tiles import UNROLL_AXIS, VECTOR_AXIS
from .triton_private import interpreted_power


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """Of any number below +inf. Our own float32 one takes none that is negative, so those are mirrored."""
    if x.dtype == tl.float32:
        size = numerics.log1p(tl.where(x < 0, -x / (1 + x), x))
        return tl.where(x < -1, float("nan"), tl.where(x < 0, -size, size))
    else:
        return numerics.log1p(x)


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(x) < 0.5, numerics.expm1(x), tl.exp(x) - 1)


@triton.jit
def power(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    a, b = tl.broadcast(a, b)
    result = interpreted_power(a, b) if numerics.INTERPRETED else libdevice.pow(a, b)
    if a.dtype == tl.float32:  # libdevice has 2**16 an ulp short, and a quantiser's scale must be exact
        bits = a.to(tl.int32, bitcast=True)
        exponent = ((bits >> 23) - 127).to(tl.float32) * b
        is_power_of_2 = (a > 0) & (a < numerics.INF) & (bits << 9 == 0)
        is_exact = is_power_of_2 & (b == tl.floor(b)) & (tl.abs(exponent) < 127)
        exact = (tl.where(is_exact, exponent, 0).to(tl.int32) + 127) << 23
        result = tl.where(is_exact, exact.to(tl.float32, bitcast=True), result)
    return result


@triton.jit
def rsqrt(x: tl.tensor) -> tl.tensor:
    if numerics.INTERPRETED or x.dtype != tl.float32:
        return 1 / tl.sqrt(x)
    else:
        return tl.inline_asm_elementwise("rsqrt.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return numerics.reciprocal(1 + numerics.exp_of_product(x, -1.0))


@triton.jit
def logaddexp(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    gap = tl.where(a == b, 0, tl.abs(a - b))  # infinities may be equal
    return numerics.maximum(a, b) + numerics.log1p(numerics.exp_of_product(gap, -1.0))


@triton.jit
def nearest_whole(x: tl.tensor) -> tl.tensor:
    """Ties go to the even one."""
    if not numerics.INTERPRETED and x.dtype == tl.float32:
        return tl.inline_asm_elementwise("cvt.rni.f32.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:  # from here on every float is whole, so adding it rounds
        whole = tl.full((), 2.0**23 if x.dtype == tl.float32 else 2.0**52, x.dtype)
        size = tl.where(tl.abs(x) < whole, tl.abs(x) + whole - whole, tl.abs(x))
        return tl.where(x < 0, size * -1, size)


@triton.jit
def number(given: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """A scalar argument as a tile. torch.compile may have passed it as an array, which was loaded as one."""
    if isinstance(given, tl.tensor) and len(given.shape) > 0:
        return given.to(DTYPE)
    else:
        return tl.full((1, 1, 1, 1, 1), given, DTYPE)


@triton.jit
def is_at(index: tl.tuple, wanted: tl.tensor) -> tl.tensor:
    """Whether an index, as `index_in_two` gives it, is its slice's `wanted` one: mostly one instruction."""
    shared, own = index
    short = wanted.to(own.dtype)
    return own == tl.where((short == wanted) & (short >= 0), short - shared, -(2**31))


@triton.jit
def quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """`a / b` from b's reciprocal, which elements that share a divisor compute once.

    The second product corrects the first one's error. It is NaN where either number is infinite or b is 0.
    """
    if numerics.INTERPRETED or a.dtype != tl.float32:
        return a / b
    else:
        inverse = tl.inline_asm_elementwise("rcp.approx.f32 $0, $1;", "=f,f", [b], tl.float32, True, 1)
        rough = a * inverse
        fine = tl.fma(tl.fma(-b, rough, a), inverse, rough)
        return tl.where(fine == fine, fine, rough)


@triton.jit
def _or_identity(state: tl.tuple, valid: tl.tensor, IDENTITY: tl.constexpr) -> tl.tuple:
    identity = IDENTITY(state[0], state[0])
    fields = state[:0]
    for i in tl.static_range(len(state)):
        fields = fields + (tl.where(valid, state[i], identity[i]),)
    return fields


@triton.jit
def fold_elements(
    x: tl.tensor,
    index: tl.tensor,
    valid: tl.tensor,
    IDENTITY: tl.constexpr,
    LIFT: tl.constexpr,
    COMBINE: tl.constexpr,
    TILE: tl.constexpr,
    IGNORES_REPEATS: tl.constexpr,
) -> tl.tuple:
    """A `Monoid`'s fold: makes a state of each element, and combines those that a lane holds."""
    state = LIFT(x, tl.broadcast_to(index.to(tl.int64), x.shape))
    if IGNORES_REPEATS and not (TILE.cuts_vectors or TILE.ordered):  # clamped loads repeat the slice's own
        if not TILE.columns:
            state = fold_axis(state, VECTOR_AXIS, COMBINE, False)
    elif TILE.columns:
        state = _or_identity(state, valid, IDENTITY)
    elif (
        valid.shape[VECTOR_AXIS] == 1 and not TILE.ordered
    ):  # a vector is valid as a whole, so one select serves it
        state = _or_identity(fold_axis(state, VECTOR_AXIS, COMBINE, False), valid, IDENTITY)
    else:
        state = fold_axis(_or_identity(state, valid, IDENTITY), VECTOR_AXIS, COMBINE, TILE.ordered)
    return fold_axis(state, UNROLL_AXIS, COMBINE, TILE.ordered)
