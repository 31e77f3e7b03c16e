// The monoid of the variance: a count, a mean and the sum of squared deviations from that mean.

#include "monoids.h"

namespace ferrum {

// A mean, as high + low. One float would lose the spread of 1e5 + noise. For 32- and 64-bit integers High
// is a 64-bit integer, which centres them exactly although Metal has no float64.
template <typename High>
struct Centre {
  High high;
  float low;
};

METAL_FUNC float gap(float from, float to) {
  return to - from;
}

template <typename Integer>
METAL_FUNC float gap(Integer from, Integer to) {
  return to >= from ? float(uint64_t(to) - uint64_t(from)) : -float(uint64_t(from) - uint64_t(to));
}

// Whether a gap is not finite. One between integers always is.
METAL_FUNC bool overflows(float, float gap) {
  return !metal::isfinite(gap);
}

template <typename Integer>
METAL_FUNC bool overflows(Integer, float) {
  return false;
}

// Moves what it can of `low` into `high`, and keeps the exact remainder (Knuth's two-sum).
METAL_FUNC Centre<float> recentre(float high, float low) {
  const float sum = high + low;
  const float moved = sum - high;
  return Centre<float>{sum, (high - (sum - moved)) + (low - moved)};
}

template <typename Integer>
METAL_FUNC Centre<Integer> recentre(Integer high, float low) {
  const float reach = 4.0e18f;  // within int64_t
  const int64_t moved = int64_t(metal::precise::fmin(metal::precise::fmax(low, -reach), reach));
  return Centre<Integer>{Integer(uint64_t(high) + uint64_t(moved)), low - float(moved)};
}

template <typename High>
struct Moments {
  using Value = High;
  struct State {
    High count;
    High high;
    float low;
    float squares;
  };

  static METAL_FUNC State identity() { return State{0, 0, 0.0f, 0.0f}; }

  // Chan's update. It starts from the heavier side, so that an outlier's rounding is weighted down too.
  static METAL_FUNC State combine(State a, State b) {
    const State heavy = a.count >= b.count ? a : b;
    const State light = a.count >= b.count ? b : a;
    if (light.count == 0) {
      return heavy;
    }
    const High count = heavy.count + light.count;
    const float share = metal::fast::divide(float(light.count), float(count));
    const float delta = gap(heavy.high, light.high) + (light.low - heavy.low);
    const float squares = heavy.squares + light.squares + (delta * share) * (delta * float(heavy.count));
    if (overflows(heavy.high, delta)) {  // the mean of infinities is still infinite
      const float mean = float(heavy.high) * (1.0f - share) + float(light.high) * share;
      return State{count, High(mean), 0.0f, squares};
    }
    const Centre<High> mean = recentre(heavy.high, heavy.low + delta * share);
    return State{count, mean.high, mean.low, squares};
  }
};

// Two passes over the batch, about its first kept element.
template <typename High, typename State, typename Value>
METAL_FUNC State fold_batch(Moments<High>, State state, Batch<Value> batch, Four<Index>) {
  High pivot = 0;
  uint count = 0;
  FERRUM_FOR(j, 4) {
    pivot = count == 0 && batch.keep.at[j] ? batch.value.at[j] : pivot;
    count += batch.keep.at[j];
  }
  const float each = count == 4 ? 0.25f : count == 3 ? 1.0f / 3 : count == 2 ? 0.5f : 1.0f;
  float offset[4], middle = 0.0f, squares = 0.0f;
  FERRUM_FOR(j, 4) {
    offset[j] = batch.keep.at[j] ? gap(pivot, batch.value.at[j]) : 0.0f;
    middle += each * offset[j];
  }
  FERRUM_FOR(j, 4) {
    squares += batch.keep.at[j] ? (offset[j] - middle) * (offset[j] - middle) : 0.0f;
  }
  Centre<High> mean = recentre(pivot, middle);
  if (overflows(pivot, middle)) {
    float plain = 0.0f;
    FERRUM_FOR(j, 4) {
      plain += batch.keep.at[j] ? each * float(batch.value.at[j]) : 0.0f;
    }
    mean = {High(plain), 0.0f};
    squares = metal::isfinite(plain) ? INFINITY : NAN;
  }
  return Moments<High>::combine(state, {High(count), mean.high, mean.low, squares});
}

}  // namespace ferrum
