// Facts about element types, and arithmetic that must hold for every value.
//
// `Index` counts elements and slices. The host declares it: 32 bits wherever the shape allows.

namespace ferrum {

// An array stays in registers only if every loop that indexes it is unrolled.
#define FERRUM_FOR(i, count) _Pragma("clang loop unroll(full)") for (uint i = 0; i < (count); ++i)

// All other loops stay rolled, since the instruction cache is small.
#define FERRUM_ROLLED _Pragma("clang loop unroll(disable)")

// Wide is the type of at least 32 bits that holds any T. The limits are the identities of max and min.
template <typename T>
struct Element;
#define FERRUM_ELEMENT(T, WIDE, LOWEST, HIGHEST)         \
  template <>                                            \
  struct Element<T> {                                    \
    using Wide = WIDE;                                   \
    static METAL_FUNC Wide lowest() { return LOWEST; }   \
    static METAL_FUNC Wide highest() { return HIGHEST; } \
  };
FERRUM_ELEMENT(bool, int32_t, 0, 1)
FERRUM_ELEMENT(int8_t, int32_t, -0x80, 0x7f)
FERRUM_ELEMENT(int16_t, int32_t, -0x8000, 0x7fff)
FERRUM_ELEMENT(int32_t, int32_t, -0x7fffffff - 1, 0x7fffffff)
FERRUM_ELEMENT(int64_t, int64_t, -0x7fffffffffffffffL - 1, 0x7fffffffffffffffL)
FERRUM_ELEMENT(uint8_t, uint32_t, 0, 0xff)
FERRUM_ELEMENT(uint16_t, uint32_t, 0, 0xffff)
FERRUM_ELEMENT(uint32_t, uint32_t, 0, 0xffffffffU)
FERRUM_ELEMENT(uint64_t, uint64_t, 0, 0xffffffffffffffffUL)
FERRUM_ELEMENT(float16_t, float, -INFINITY, INFINITY)
FERRUM_ELEMENT(bfloat16_t, float, -INFINITY, INFINITY)
FERRUM_ELEMENT(float, float, -INFINITY, INFINITY)
#undef FERRUM_ELEMENT

// A vector that is aligned only as its elements are, so it can start anywhere in a sliced array.
template <typename T, uint count>
struct Vector {
  T at[count];
};

template <typename T>
using Four = Vector<T, 4>;

template <typename T>
METAL_FUNC bool is_nan(T) {
  return false;
}

METAL_FUNC bool is_nan(float value) {
  return metal::isnan(value);
}

template <typename T>
METAL_FUNC bool is_nonzero(T value) {
  return value != 0;
}

// By its bits, because a GPU may compare a subnormal number as zero.
METAL_FUNC bool is_nonzero(float value) {
  return (as_type<uint>(value) << 1) != 0;
}

// log(1 + x). The quotient cancels the rounding of 1 + x.
METAL_FUNC float log_one_plus(float x) {
  const float sum = 1.0f + x;
  return sum == 1.0f || x == INFINITY ? x : metal::precise::log(sum) * (x / (sum - 1.0f));
}

// exp(x) for x <= 88, within 5 ulps, and 0 for NaN and below float32's normal numbers. Metal's fast
// exponential may be 2|x| ulps off, and is undefined at infinities and NaN. So it gets only the fraction of
// the power of two.
METAL_FUNC float exponential_or_zero(float x) {
  const float rounder = 12582912.0f + 127.0f;  // a sum with this has the biased exponent in its low bits
  const float bounded = metal::precise::fmax(x, -88.0f), sum = metal::fma(bounded, 1.44269502f, rounder);
  const float fraction = metal::fma(bounded, 1.92596303e-8f, metal::fma(bounded, 1.44269502f, rounder - sum));
  return metal::fast::exp2(fraction) * as_type<float>(as_type<uint>(sum) << 23);
}

// The same, but that NaN stays. No logit lies above its maximum, so only what is masked can pass 88.
METAL_FUNC float exponential(float x) {
  const float value = exponential_or_zero(metal::precise::fmin(x, 88.0f));
  return metal::isnan(x) ? NAN : value;
}

// exp(x) - 1 for |x| <= 1/4, by its series.
METAL_FUNC float small_exp_minus_one(float x) {
  const float tail = 1.0f / 24 + x * (1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040)));
  return x + x * x * (0.5f + x * (1.0f / 6 + x * tail));
}

// An Index inside a state. As two words it has the same size in every kernel, and needs no padding.
struct StoredIndex {
  uint low;
  uint high;

  static METAL_FUNC StoredIndex of(Index index) { return {uint(index), uint(uint64_t(index) >> 32)}; }
  METAL_FUNC Index get() const thread { return Index(uint64_t(high) << 32 | low); }
};

// A state as 32-bit words, which is how any state is shuffled and stored. It must have no padding.
template <typename State>
union Words {
  static_assert(sizeof(State) % 4 == 0, "a state must be made of whole 32-bit words");
  State state;
  uint word[sizeof(State) / 4];
};

template <typename State>
METAL_FUNC State shuffle_state(State state, uint source_lane) {
  Words<State> packed;
  packed.state = state;
  FERRUM_FOR(i, sizeof(State) / 4) {
    packed.word[i] = metal::simd_shuffle(packed.word[i], ushort(source_lane));
  }
  return packed.state;
}

// The words of one state lie `pitch` apart, so that neighbouring states are in neighbouring banks.
template <typename State, typename Pointer>
METAL_FUNC void put_state(Pointer words, uint pitch, State state) {
  Words<State> packed;
  packed.state = state;
  FERRUM_FOR(i, sizeof(State) / 4) {
    words[i * pitch] = packed.word[i];
  }
}

template <typename State, typename Pointer>
METAL_FUNC State get_state(Pointer words, uint pitch) {
  Words<State> packed;
  FERRUM_FOR(i, sizeof(State) / 4) {
    packed.word[i] = words[i * pitch];
  }
  return packed.state;
}

}  // namespace ferrum
