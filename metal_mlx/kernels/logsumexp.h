// The online softmax state, the map that feeds it, and the maps that write a whole slice from it.

#include "monoids.h"

namespace ferrum {

// The logit value * gain, with gain > 0. The gain multiplies only differences of values, because
// rounding a large product first would cost the probabilities their accuracy.
struct Logit {
  float value;
  float gain;
};

// z = x * scale.
struct Scale {
  using Result = Logit;

  float factor;
  float gain;

  // A scale that is 0, subnormal or not finite is no gain. It goes by the bits, which no GPU flushes.
  static METAL_FUNC Scale of(float scale, float) {
    const uint size = as_type<uint>(scale) & 0x7fffffff;
    const bool normal = size >= 0x00800000 && size < 0x7f800000;
    const float sign = scale < 0.0f ? -1.0f : 1.0f;
    return {normal ? sign : scale, as_type<float>(normal ? size : as_type<uint>(1.0f))};
  }

  template <typename T>
  METAL_FUNC Logit operator()(T x, bool) const thread {
    return {static_cast<float>(x) * factor, gain};
  }

  // dz/dx, at the x that gave this logit.
  METAL_FUNC float slope(Logit) const thread { return factor * gain; }
};

// z = softcap * tanh(x * scale / softcap).
struct ScaleAndCap {
  using Result = Logit;

  float scale;
  float gain;
  float inverse;

  static METAL_FUNC ScaleAndCap of(float scale, float softcap) {
    return {scale, softcap, 1.0f / softcap};
  }

  template <typename T>
  METAL_FUNC Logit operator()(T x, bool) const thread {
    return {metal::precise::tanh(static_cast<float>(x) * scale * inverse), gain};
  }

  METAL_FUNC float slope(Logit logit) const thread {
    return scale * ((1.0f - logit.value) * (1.0f + logit.value));
  }
};

// A tanh is long, so the four take turns at one.
template <typename T>
METAL_FUNC Four<Logit> map_batch(ScaleAndCap map, Batch<T> batch) {
  Four<float> ring;
  FERRUM_FOR(j, 4) {
    ring.at[j] = static_cast<float>(batch.value.at[j]);
  }
  FERRUM_ROLLED for (uint j = 0; j < 4; ++j) {
    ring = {{ring.at[1], ring.at[2], ring.at[3], map(ring.at[0], true).value}};
  }
  return {{{ring.at[0], map.gain}, {ring.at[1], map.gain}, {ring.at[2], map.gain}, {ring.at[3], map.gain}}};
}

// value - top, but 0 for equal infinities.
METAL_FUNC float below(float value, float top) {
  return value == top ? 0.0f : value - top;
}

// The sum of exponentials is exp(top * gain) * (1 + rest): `rest` leaves out one copy of the maximum, so
// that a sum close to 1 keeps its digits. A NaN makes `rest` NaN.
struct LogSumExp {
  using Value = Logit;
  struct State {
    float top;
    float rest;
    float gain;  // the same for a whole slice, but 0 in the identity
  };

  static METAL_FUNC State identity() { return {-INFINITY, 0.0f, 0.0f}; }
  static METAL_FUNC State combine(State a, State b) {
    const State high = a.top >= b.top ? a : b;
    const State low = a.top >= b.top ? b : a;
    const float gain = metal::precise::fmax(a.gain, b.gain);
    const float weight = exponential(below(low.top, high.top) * gain);
    return {high.top, high.rest + (1.0f + low.rest) * weight, gain};
  }
};

// A step of the online pass, at one exponential an element. An element that raises the maximum needs none,
// so the old state takes its place among the four terms.
struct Terms {
  LogSumExp::State state;  // afterwards
  bool rose;
  bool is_old[4];
  float drop[4];  // how far each lies below the maximum, as a logit
  float weight[4];
};

METAL_FUNC Terms add_terms(LogSumExp::State old, Batch<Logit> batch) {
  Terms terms;
  float value[4], top = old.top, added = 0.0f;
  FERRUM_FOR(j, 4) {
    value[j] = batch.keep.at[j] ? batch.value.at[j].value : -INFINITY;
    top = metal::precise::fmax(top, value[j]);
  }
  const float gain = batch.value.at[0].gain;
  bool unplaced = terms.rose = top > old.top;
  FERRUM_FOR(j, 4) {
    terms.is_old[j] = unplaced && value[j] == top;
    unplaced = unplaced && !terms.is_old[j];
    terms.drop[j] = below(terms.is_old[j] ? old.top : value[j], top) * gain;
    terms.weight[j] = exponential(terms.drop[j]);
    added += terms.weight[j] * (terms.is_old[j] ? 1.0f + old.rest : 1.0f);
  }
  terms.state = {top, terms.rose ? added : old.rest + added, gain};
  return terms;
}

METAL_FUNC LogSumExp::State fold_batch(LogSumExp, LogSumExp::State state, Batch<Logit> batch, Four<Index>) {
  return add_terms(state, batch).state;
}

// The first lane that has the maximum leaves out its copy.
METAL_FUNC LogSumExp::State simd_join(LogSumExp, LogSumExp::State state, uint lane) {
  const float top = metal::simd_max(state.top), gain = metal::simd_max(state.gain);
  const bool first = metal::simd_min(state.top == top ? lane : 32u) == lane;
  const float whole = (1.0f + state.rest) * exponential(below(state.top, top) * gain);
  return {top, metal::simd_sum(first ? state.rest : whole), gain};
}

struct Softmax {
  using Result = float;

  float top;
  float inverse_sum;

  // A slice whose maximum is infinite has no probabilities.
  static METAL_FUNC Softmax of(LogSumExp::State state) {
    return {metal::isfinite(state.top) ? state.top : NAN, 1.0f / (1.0f + state.rest)};
  }

  METAL_FUNC float operator()(Logit logit, bool keep) const thread {
    return keep ? exponential((logit.value - top) * logit.gain) * inverse_sum : 0.0f;
  }
};

// What a slice's log-probabilities follow from. `log_sum` is NaN where it has none.
struct LogSoftmax {
  using Result = float;

  float top;
  float log_sum;

  static METAL_FUNC LogSoftmax of(LogSumExp::State state) {
    const float top = metal::isnan(state.rest) ? NAN : state.top;
    return {top, metal::isfinite(top) ? log_one_plus(state.rest) : NAN};
  }

  METAL_FUNC float operator()(Logit logit, bool keep) const thread {
    return keep ? (logit.value - top) * logit.gain - log_sum : -INFINITY;
  }
};

METAL_FUNC float log_sum_exp(LogSumExp::State state) {
  const LogSoftmax saved = LogSoftmax::of(state);
  return metal::isfinite(saved.top) ? saved.top * state.gain + saved.log_sum : saved.top;
}

}  // namespace ferrum
