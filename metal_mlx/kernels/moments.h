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

inline float gap(float from, float to) {
  return to - from;
}

template <typename Integer>
inline float gap(Integer from, Integer to) {
  return to >= from ? float(uint64_t(to) - uint64_t(from)) : -float(uint64_t(from) - uint64_t(to));
}

// Moves what it can of `low` into `high`, and keeps the exact remainder (Knuth's two-sum).
inline Centre<float> recentre(float high, float low) {
  const float sum = high + low;
  const float moved = sum - high;
  return Centre<float>{sum, (high - (sum - moved)) + (low - moved)};
}

template <typename Integer>
inline Centre<Integer> recentre(Integer high, float low) {
  const float reach = 4.0e18f;  // within int64_t
  const int64_t moved = int64_t(metal::fmin(metal::fmax(low, -reach), reach));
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

  static State identity() { return State{0, 0, 0.0f, 0.0f}; }

  // The gap is 0, or NaN for a value that is not finite.
  static State lift(Value value, int64_t) { return State{1, value, 0.0f, gap(value, value)}; }

  // Chan's update. It starts from the heavier side, so that an outlier's rounding is weighted down too.
  static State combine(State a, State b) {
    const State heavy = a.count >= b.count ? a : b;
    const State light = a.count >= b.count ? b : a;
    if (light.count == 0) {
      return heavy;
    }
    const High count = heavy.count + light.count;
    const float share = float(light.count) / float(count);
    const float delta = gap(heavy.high, light.high) + (light.low - heavy.low);
    const float squares = heavy.squares + light.squares + (delta * share) * (delta * float(heavy.count));
    if (!metal::isfinite(delta)) {  // the mean of infinities is still infinite
      const float mean = float(heavy.high) * (1.0f - share) + float(light.high) * share;
      return State{count, High(mean), 0.0f, squares};
    }
    const Centre<High> mean = recentre(heavy.high, heavy.low + delta * share);
    return State{count, mean.high, mean.low, squares};
  }
};

// Two passes over the batch, about its first element.
template <typename High>
inline typename Moments<High>::State fold_batch(Moments<High>, thread const Batch<High>& batch) {
  float offset[4];
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    offset[j] = gap(batch.value[0], batch.value[j]);
  }
  const float middle = ((offset[0] + offset[1]) + (offset[2] + offset[3])) * 0.25f;
  if (!(batch.keep[0] && batch.keep[1] && batch.keep[2] && batch.keep[3] && metal::isfinite(middle))) {
    return fold_each<Moments<High>>(batch);
  }
  float squares = 0.0f;
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    squares += (offset[j] - middle) * (offset[j] - middle);
  }
  const Centre<High> mean = recentre(batch.value[0], middle);
  return typename Moments<High>::State{4, mean.high, mean.low, squares};
}

}  // namespace ferrum
