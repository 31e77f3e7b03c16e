// The maps that come before a monoid, and the finishes that store a reduction's results.

#include "logsumexp.h"
#include "moments.h"

namespace ferrum {

template <typename Value>
struct Identity {
  using Result = Value;

  template <typename T>
  METAL_FUNC Value operator()(T x, bool) const thread {
    return static_cast<Value>(x);
  }
};

template <typename Value>
struct Absolute {
  using Result = Value;

  template <typename T>
  METAL_FUNC Value operator()(T x, bool) const thread {
    return metal::fabs(static_cast<Value>(x));
  }
};

template <typename Value>
struct Square {
  using Result = Value;

  template <typename T>
  METAL_FUNC Value operator()(T x, bool) const thread {
    return static_cast<Value>(x) * static_cast<Value>(x);
  }
};

template <typename Value>
struct Nonzero {
  using Result = Value;

  template <typename T>
  METAL_FUNC Value operator()(T x, bool) const thread {
    return is_nonzero(static_cast<typename Element<T>::Wide>(x)) ? 1 : 0;
  }
};

// A finish stores element `at` of each result. `divisor` is the slice's length less the correction.

struct FinishValue {
  template <typename State, typename R>
  static METAL_FUNC void store(State state, float, Index at, device R* result) {
    result[at] = static_cast<R>(state);
  }
};

// The largest of no magnitudes is 0.
struct FinishMagnitude {
  template <typename R>
  static METAL_FUNC void store(float largest, float, Index at, device R* result) {
    result[at] = static_cast<R>(largest < 0.0f ? 0.0f : largest);
  }
};

struct FinishMean {
  template <typename R>
  static METAL_FUNC void store(float total, float divisor, Index at, device R* result) {
    result[at] = static_cast<R>(total / divisor);
  }
};

struct FinishSqrt {
  template <typename R>
  static METAL_FUNC void store(float total, float, Index at, device R* result) {
    result[at] = static_cast<R>(metal::precise::sqrt(total));
  }
};

struct FinishIndex {
  template <typename State>
  static METAL_FUNC void store(State state, float, Index at, device int64_t* result) {
    result[at] = state.index.get() == ~Index(0) ? 0 : int64_t(state.index.get());  // 0 if all are masked
  }
};

template <typename State>
METAL_FUNC float variance_of(State state, float divisor) {
  return state.count > 0 && divisor > 0.0f ? state.squares / divisor : NAN;
}

struct FinishVar {
  template <typename State, typename R>
  static METAL_FUNC void store(State state, float divisor, Index at, device R* result) {
    result[at] = static_cast<R>(variance_of(state, divisor));
  }
};

struct FinishStd {
  template <typename State, typename R>
  static METAL_FUNC void store(State state, float divisor, Index at, device R* result) {
    result[at] = static_cast<R>(metal::precise::sqrt(variance_of(state, divisor)));
  }
};

struct FinishVarMean {
  template <typename State, typename R>
  static METAL_FUNC void store(State state, float divisor, Index at, device R* variance, device R* mean) {
    FinishVar::store(state, divisor, at, variance);
    mean[at] = static_cast<R>(state.count > 0 ? float(state.high) + state.low : NAN);
  }
};

// What a variance saves for its backward, which is for floats alone: also what rounding took from the mean.
struct FinishMoments {
  template <typename State, typename R>
  static METAL_FUNC void
  store(State state, float divisor, Index at, device R* variance, device R* mean, device R* residue) {
    FinishVarMean::store(state, divisor, at, variance, mean);
    residue[at] = static_cast<R>(state.low);
  }
};

struct FinishLog {
  template <typename R>
  static METAL_FUNC void store(LogSumExp::State state, float, Index at, device R* result) {
    result[at] = static_cast<R>(log_sum_exp(state));
  }
};

// Finishes the state of `Counted`. The host has left the count out of the divisor.
template <typename Finish>
struct FinishCounted {
  template <typename State, typename... Results>
  static METAL_FUNC void store(State state, float divisor, Index at, Results... results) {
    Finish::store(state.of, float(state.count.get()) + divisor, at, results...);
  }
};

}  // namespace ferrum
