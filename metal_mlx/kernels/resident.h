// The stages of a softmax that is in registers: the maximum, then a total of one exponential an element.

#include "logsumexp.h"
#include "passes.h"

namespace ferrum {

// A logit's value, but -inf where it is left out, and +inf for NaN, which spoils a slice just as well. So the
// later stages need look for neither.
template <typename Scaling>
struct KeptValue {
  using Result = float;
  Scaling scaling;
};

template <typename Scaling, typename T>
METAL_FUNC Four<float> map_batch(KeptValue<Scaling> map, Batch<T> batch) {
  const Four<Logit> logits = map_batch(map.scaling, batch);
  Four<float> values;
  FERRUM_FOR(j, 4) {
    values.at[j] = batch.keep.at[j] ? metal::precise::fmin(logits.at[j].value, INFINITY) : -INFINITY;
  }
  return values;
}

// A monoid that folds every element, kept or not.
template <typename Monoid>
struct Every {
  using State = typename Monoid::State;
  static METAL_FUNC State identity() { return Monoid::identity(); }
  static METAL_FUNC State combine(State a, State b) { return Monoid::combine(a, b); }
};

template <typename Monoid, typename State, typename Value>
METAL_FUNC State fold_batch(Every<Monoid>, State state, Batch<Value> batch, Four<Index> positions) {
  batch.keep = {{true, true, true, true}};
  return fold_batch(Monoid{}, state, batch, positions);
}

template <typename Monoid, typename State>
METAL_FUNC State simd_join(Every<Monoid>, State state, uint lane) {
  return simd_join(Monoid{}, state, lane);
}

struct Top {
  using State = float;
  static METAL_FUNC float identity() { return -INFINITY; }
  static METAL_FUNC float lift(float value, Index) { return value; }
  static METAL_FUNC float combine(float a, float b) { return metal::precise::fmax(a, b); }
};

METAL_FUNC float simd_join(Top, float state, uint) {
  return metal::simd_max(state);
}

// A finish here has `Shift`, which maps values once the maximum is known. The monoid folds what that gives.
struct ResidentSoftmax {
  using Result = float;
  struct Shift {
    using Result = float;
    float top;
    float gain;
    METAL_FUNC float operator()(float value, bool) const thread {
      return exponential_or_zero((value - top) * gain);
    }
  };

  float inverse_sum;

  static METAL_FUNC ResidentSoftmax of(float total, float top) {
    return {metal::isfinite(top) ? 1.0f / total : NAN};
  }
  METAL_FUNC float operator()(float weight, bool keep) const thread {
    return keep ? weight * inverse_sum : 0.0f;
  }
};

// A sum of exponentials that counts the maxima apart, so that a sum close to 1 keeps its digits.
struct TiesAndRest {
  struct State {
    float ties;
    float rest;
  };
  static METAL_FUNC State identity() { return {0.0f, 0.0f}; }
  static METAL_FUNC State lift(float drop, Index) {
    const float weight = exponential_or_zero(drop);
    return {drop == 0.0f ? 1.0f : 0.0f, drop == 0.0f ? 0.0f : weight};
  }
  static METAL_FUNC State combine(State a, State b) { return {a.ties + b.ties, a.rest + b.rest}; }
};

METAL_FUNC TiesAndRest::State simd_join(TiesAndRest, TiesAndRest::State state, uint) {
  return {metal::simd_sum(state.ties), metal::simd_sum(state.rest)};
}

struct ResidentLogSoftmax {
  using Result = float;
  struct Shift {
    using Result = float;
    float top;
    float gain;
    METAL_FUNC float operator()(float value, bool) const thread { return (value - top) * gain; }
  };

  float log_sum;

  static METAL_FUNC ResidentLogSoftmax of(TiesAndRest::State total, float top) {
    return {metal::isfinite(top) ? log_one_plus(total.rest + (total.ties - 1.0f)) : NAN};
  }
  METAL_FUNC float operator()(float drop, bool keep) const thread {
    return keep ? drop - log_sum : -INFINITY;
  }
};

template <typename Total, typename Finish, typename Input, typename Walk, typename Scaling, typename R>
METAL_FUNC void softmax_in_stages(
    Input input, PerSlice<Walk, Scaling> scalings, thread const Place& place, threadgroup uint* scratch,
    device R* result) {
  PerSlice<Walk, KeptValue<Scaling>> keepers;
  FERRUM_FOR(slice, Walk::slices) {
    keepers.of[slice] = {scalings.of[slice]};
  }
  const auto values = remap(input, keepers, place);
  const auto tops = fold<Every<Top>>(values, place, scratch);

  PerSlice<Walk, typename Finish::Shift> shifts;
  FERRUM_FOR(slice, Walk::slices) {
    shifts.of[slice] = {tops.of[slice], scalings.of[slice].gain};
  }
  const auto shifted = remap(values, shifts, place);
  const auto totals = fold<Every<Total>>(shifted, place, scratch);

  PerSlice<Walk, Finish> finishes;
  FERRUM_FOR(slice, Walk::slices) {
    finishes.of[slice] = Finish::of(totals.of[slice], tops.of[slice]);
  }
  write_all(mapped(shifted, finishes), place, result);
}

}  // namespace ferrum
