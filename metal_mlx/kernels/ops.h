// The maps that come before a monoid, and the finishes that store a reduction's results.

#include "logsumexp.h"
#include "moments.h"

namespace ferrum {

template <typename Value>
struct Identity {
  using Result = Value;

  template <typename T>
  Value operator()(T x) const thread {
    return static_cast<Value>(x);
  }
};

template <typename Value>
struct Absolute {
  using Result = Value;

  template <typename T>
  Value operator()(T x) const thread {
    return metal::fabs(static_cast<Value>(x));
  }
};

template <typename Value>
struct Square {
  using Result = Value;

  template <typename T>
  Value operator()(T x) const thread {
    return static_cast<Value>(x) * static_cast<Value>(x);
  }
};

template <typename Value>
struct Nonzero {
  using Result = Value;

  template <typename T>
  Value operator()(T x) const thread {
    return is_nonzero(static_cast<typename Element<T>::Wide>(x)) ? 1 : 0;
  }
};

// A finish stores element `at` of each result. `divisor` is the slice's length less the correction.

struct FinishValue {
  template <typename State, typename R>
  static void store(State state, float, int64_t at, device R* result) {
    result[at] = static_cast<R>(state);
  }
};

struct FinishMean {
  template <typename R>
  static void store(float total, float divisor, int64_t at, device R* result) {
    result[at] = static_cast<R>(total / divisor);
  }

  template <typename R>
  static void store(CountedAdd<float>::State state, float, int64_t at, device R* result) {
    result[at] = static_cast<R>(state.total / state.count);
  }
};

struct FinishSqrt {
  template <typename R>
  static void store(float total, float, int64_t at, device R* result) {
    result[at] = static_cast<R>(metal::precise::sqrt(total));
  }
};

struct FinishIndex {
  template <typename State>
  static void store(State state, float, int64_t at, device int64_t* result) {
    result[at] = state.index();
  }
};

struct FinishVar {
  template <typename State, typename R>
  static void store(State state, float divisor, int64_t at, device R* result) {
    result[at] = static_cast<R>(state.squares / divisor);
  }
};

struct FinishStd {
  template <typename State, typename R>
  static void store(State state, float divisor, int64_t at, device R* result) {
    result[at] = static_cast<R>(metal::precise::sqrt(state.squares / divisor));
  }
};

struct FinishVarMean {
  template <typename State, typename R>
  static void store(State state, float divisor, int64_t at, device R* variance, device R* mean) {
    FinishVar::store(state, divisor, at, variance);
    mean[at] = static_cast<R>(float(state.high) + state.low);
  }
};

struct FinishLog {
  template <typename R>
  static void store(LogSumExp::State state, float, int64_t at, device R* result) {
    result[at] = static_cast<R>(state.top * state.gain + log_one_plus(state.rest));
  }
};

}  // namespace ferrum
