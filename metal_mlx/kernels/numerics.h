// Facts about element types, and arithmetic that must hold for every value.

// An array stays in registers only if every loop that indexes it is unrolled.
#define FERRUM_UNROLL _Pragma("clang loop unroll(full)")

namespace ferrum {

// Wide is the type of at least 32 bits that holds any T. The limits are the identities of max and min.
template <typename T>
struct Element;

#define FERRUM_ELEMENT(T, WIDE, LOWEST, HIGHEST) \
  template <>                                    \
  struct Element<T> {                            \
    using Wide = WIDE;                           \
    static Wide lowest() { return LOWEST; }      \
    static Wide highest() { return HIGHEST; }    \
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

template <typename T>
inline bool is_nan(T) {
  return false;
}

inline bool is_nan(float value) {
  return metal::isnan(value);
}

template <typename T>
inline bool is_nonzero(T value) {
  return value != 0;
}

// By its bits, because a GPU may compare a subnormal number as zero.
inline bool is_nonzero(float value) {
  return (as_type<uint>(value) << 1) != 0;
}

// log(1 + x) for finite x >= 0. The quotient cancels the rounding of 1 + x.
inline float log_one_plus(float x) {
  const float sum = 1.0f + x;
  return sum == 1.0f ? x : metal::precise::log(sum) * (x / (sum - 1.0f));
}

// A state as 32-bit words, which is how any state is shuffled and stored. It must have no padding.
template <typename State>
union Words {
  static_assert(sizeof(State) % 4 == 0, "a state must be made of whole 32-bit words");
  State state;
  uint word[sizeof(State) / 4];
};

// The words of one state lie `pitch` apart, so that neighbouring states are in neighbouring banks.
template <typename State, typename Pointer>
inline void put_state(Pointer words, uint pitch, State state) {
  Words<State> packed;
  packed.state = state;
  FERRUM_UNROLL for (uint i = 0; i < sizeof(State) / 4; ++i) {
    words[i * pitch] = packed.word[i];
  }
}

template <typename State, typename Pointer>
inline State get_state(Pointer words, uint pitch) {
  Words<State> packed;
  FERRUM_UNROLL for (uint i = 0; i < sizeof(State) / 4; ++i) {
    packed.word[i] = words[i * pitch];
  }
  return packed.state;
}

}  // namespace ferrum
