// The online softmax state, the map that feeds it, and the finishes that write a whole slice from it.

#include "monoids.h"

namespace ferrum {

// The logit value * gain, with gain > 0. The gain multiplies only differences of values, because
// rounding a large product first would cost the probabilities their accuracy.
struct Logit {
  float value;
  float gain;
};

// z = x * scale, then z = softcap * tanh(z / softcap) if softcap is not 0.
struct ScaleAndCap {
  using Result = Logit;

  float factor;
  float gain;
  float softcap;

  template <typename T>
  Logit operator()(T x) const thread {
    const float value = static_cast<float>(x) * factor;
    return Logit{softcap == 0.0f ? value : metal::precise::tanh(value / softcap), gain};
  }

  // dz/dx, at the x that gave this logit.
  float slope(Logit logit) const thread {
    return softcap == 0.0f ? factor * gain : factor * ((1.0f - logit.value) * (1.0f + logit.value));
  }
};

inline ScaleAndCap scale_and_cap(float scale, float softcap) {
  if (softcap != 0.0f) {
    return ScaleAndCap{scale, softcap, softcap};
  }
  if (scale == 0.0f || !metal::isfinite(scale)) {
    return ScaleAndCap{scale, 1.0f, 0.0f};
  }
  return ScaleAndCap{scale < 0.0f ? -1.0f : 1.0f, metal::fabs(scale), 0.0f};
}

// value - top, but 0 for equal infinities.
inline float below(float value, float top) {
  return value == top ? 0.0f : value - top;
}

// The sum of exponentials is exp(top * gain) * (1 + rest): `rest` leaves out one copy of the maximum, so
// that a sum close to 1 keeps its digits. A NaN makes `rest` NaN.
struct LogSumExp {
  using Value = Logit;
  struct State {
    float top;
    float rest;
    float gain;
  };

  // Equal infinities weigh 1, where their difference would be NaN.
  static float weight(float value, float top, float gain) {
    return value == top ? 1.0f : metal::precise::exp((value - top) * gain);
  }

  static State identity() { return State{-INFINITY, 0.0f, 0.0f}; }
  static State lift(Value logit, int64_t) { return State{logit.value, 0.0f, logit.gain}; }
  static State combine(State a, State b) {
    const State high = a.top >= b.top ? a : b;
    const State low = a.top >= b.top ? b : a;
    const float gain = metal::fmax(a.gain, b.gain);  // the same for a whole slice, but 0 in the identity
    return State{high.top, high.rest + (1.0f + low.rest) * weight(low.top, high.top, gain), gain};
  }
};

inline LogSumExp::State fold_batch(LogSumExp, thread const Batch<Logit>& batch) {
  LogSumExp::State state = {-INFINITY, 0.0f, batch.value[0].gain};
  float value[4];
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    value[j] = batch.keep[j] ? batch.value[j].value : -INFINITY;
    state.top = metal::fmax(state.top, value[j]);
  }
  bool seen_top = false;
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    const bool left_out = !seen_top && value[j] == state.top;
    seen_top = seen_top || left_out;
    state.rest += left_out ? 0.0f : LogSumExp::weight(value[j], state.top, state.gain);
  }
  return state;
}

// A slice whose maximum is infinite has no probabilities.
inline float finite_top(LogSumExp::State state) {
  return metal::isfinite(state.top) ? state.top : NAN;
}

struct Softmax {
  float top;
  float inverse_sum;

  static Softmax of(LogSumExp::State state) { return Softmax{finite_top(state), 1.0f / (1.0f + state.rest)}; }
  float operator()(Logit logit, bool keep) const thread {
    return keep ? metal::precise::exp((logit.value - top) * logit.gain) * inverse_sum : 0.0f;
  }
};

// What a slice's log-probabilities follow from. `log_sum` is NaN where it has none.
struct Saved {
  float top;
  float log_sum;

  float log_probability(Logit logit) const thread { return (logit.value - top) * logit.gain - log_sum; }
};

inline Saved save(LogSumExp::State state) {
  const float top = metal::isnan(state.rest) ? NAN : state.top;
  return Saved{top, metal::isfinite(top) ? log_one_plus(state.rest) : NAN};
}

struct LogSoftmax {
  Saved saved;

  static LogSoftmax of(LogSumExp::State state) { return LogSoftmax{save(state)}; }
  float operator()(Logit logit, bool keep) const thread {
    return keep ? saved.log_probability(logit) : -INFINITY;
  }
};

}  // namespace ferrum
