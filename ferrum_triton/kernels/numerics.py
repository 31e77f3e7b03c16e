"""Arithmetic that gives the same answers compiled and interpreted, with NaN kept and no precision lost."""

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))

INF = tl.constexpr(float("inf"))
LOG2_E = tl.constexpr(1.4426950408889634)
_LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def widen(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if INTERPRETED and x.dtype == tl.bfloat16:  # the interpreter mangles subnormals
        x = (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return x.to(DTYPE)


@triton.jit
def widen_vectors(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """`widen` for a tile. Left to itself, ptxas takes three instructions to unpack two bfloat16."""
    if not INTERPRETED and x.dtype == tl.bfloat16 and x.shape[len(x.shape) - 1] > 1:
        unpack: tl.constexpr = "shl.b32 $0, $2, 16; and.b32 $1, $2, 0xffff0000;"
        x = tl.inline_asm_elementwise(unpack, "=r,=r,r", [x], tl.float32, True, 2)
    return widen(x, DTYPE)


@triton.jit
def at_least_32_bits(x: tl.tensor) -> tl.tensor:
    if x.dtype.primitive_bitwidth >= 32:
        return x
    elif x.dtype.is_floating():
        return widen(x, tl.float32)
    else:
        return x.to(tl.int32 if x.dtype.is_int_signed() or x.dtype.is_bool() else tl.uint32)


@triton.jit
def narrow(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if tl.bfloat16 == DTYPE:
        x = x.to(tl.float32)
        if INTERPRETED:  # the interpreter truncates, where a GPU rounds to the nearest even
            bits = x.to(tl.uint32, bitcast=True)
            bits = tl.where(x == x, bits + 0x7FFF + ((bits >> 16) & 1), 0x7FC00000)
            x = (bits >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)
    return x.to(DTYPE)


@triton.jit
def join_floats(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    """Two float32 as one int64."""
    return (high.to(tl.int32, bitcast=True).to(tl.int64) << 32) | low.to(tl.uint32, bitcast=True).to(tl.int64)


@triton.jit
def split_word(word: tl.tensor) -> tl.tuple:
    return (word >> 32).to(tl.int32).to(tl.float32, bitcast=True), word.to(tl.int32).to(
        tl.float32, bitcast=True
    )


@triton.jit
def lowest(like: tl.tensor) -> tl.tensor:
    return tl.full(
        like.shape, -INF if like.dtype.is_floating() else like.dtype.get_int_min_value(), like.dtype
    )


@triton.jit
def highest(like: tl.tensor) -> tl.tensor:
    return tl.full(
        like.shape, INF if like.dtype.is_floating() else like.dtype.get_int_max_value(), like.dtype
    )


@triton.jit
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < INF


@triton.jit
def add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def add_pairs(a0: tl.tensor, a1: tl.tensor, b0: tl.tensor, b1: tl.tensor) -> tl.tuple:
    return a0 + b0, a1 + b1


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Correctly rounded, which float32's `/` is not: the mean of ones must be 1."""
    return tl.div_rn(a, b) if a.dtype == tl.float32 else a / b


@triton.jit
def sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@triton.jit
def exp_of_product(x: tl.tensor, factor: tl.tensor) -> tl.tensor:
    """`exp(x * factor)`, at one multiplication per element when the factor is shared."""
    return tl.exp2(x * (factor * LOG2_E)) if x.dtype == tl.float32 else tl.exp(x * factor)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """Of a number that is 1 or more. In float32 it is one instruction; a division would also rescale."""
    if INTERPRETED or x.dtype != tl.float32:
        return 1 / x
    else:
        return tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _rough_log2(x: tl.tensor) -> tl.tensor:
    """One instruction. Near 1 its error of 2**-22 is absolute, and elsewhere relative."""
    if INTERPRETED:
        return tl.log2(x)
    else:
        return tl.inline_asm_elementwise("lg2.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def rough_log(x: tl.tensor) -> tl.tensor:
    """Of a positive normal number, to within about `2**-22`. libdevice's log is ten times as long."""
    return _rough_log2(x) * _LN_2 if x.dtype == tl.float32 else tl.log(x)


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """Of a finite number, in float32 not negative. libdevice's is longer, and the interpreter has none."""
    rounded = 1 + x
    if x.dtype == tl.float32:
        # A minimax fit below 0.5, with a relative error of 3.3e-8.
        series = tl.fma(x, 0.0393423558, -0.114779263)
        series = tl.fma(x, series, 0.185177213)
        series = tl.fma(x, series, -0.247719823)
        series = tl.fma(x, series, 0.333166843)
        series = tl.fma(x, series, -0.499995877)
        return tl.where(x < 0.5, tl.fma(x * x, series, x), _rough_log2(rounded) * _LN_2)
    else:  # the quotient undoes the rounding of 1 + x
        return tl.where(rounded == 1, x, tl.log(rounded) * (x / (rounded - 1)))


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    """Of a number from -0.5 to 0.5: Taylor's series, to the type's precision."""
    TERMS: tl.constexpr = 8 if x.dtype == tl.float32 else 15
    series = tl.full(x.shape, 1, x.dtype)
    for n in tl.static_range(TERMS, 1, -1):
        series = 1 + series * (x * tl.full((), 1 / n, x.dtype))
    return x * series


@triton.jit
def next_below(x: tl.tensor) -> tl.tensor:
    """The largest float that is less than x. Below -inf is NaN."""
    bits = x.to(tl.int64 if x.dtype == tl.float64 else tl.int32, bitcast=True)
    return tl.where(x > 0, bits - 1, (bits | lowest(bits)) + 1).to(x.dtype, bitcast=True)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Accurate to a few ulps, since softcap multiplies the error by 30 or more before an exponential."""
    size = tl.abs(x)
    grown = exp_of_product(size, 2.0)
    if x.dtype == tl.float32:
        far = tl.fma(reciprocal(grown + 1), -2.0, 1.0).to(tl.uint32, bitcast=True)
        far = (far | (x.to(tl.uint32, bitcast=True) & 0x80000000)).to(tl.float32, bitcast=True)
        # A minimax fit below 0.5, with a relative error of 1.5e-8.
        square = x * x
        series = tl.fma(square, 0.0172413183, -0.053045422)
        series = tl.fma(square, series, 0.133258781)
        series = tl.fma(square, series, -0.333331439)
        return tl.where(size < 0.5, tl.fma(x * square, series, x), far)
    else:
        expm1 = tl.where(grown == 1, 2 * size, (grown - 1) * (2 * size / tl.log(grown)))
        result = tl.where(size < 0.5, expm1 / (expm1 + 2), 1 - 2 / (grown + 1))
        return tl.where(x < 0, -result, result)
