// The saved state of a slice of logits, `top` and `log_sum`, and what else the same pass can give.

#include "logsumexp.h"

namespace ferrum {

// Beside the sum of exp(d), where d = (value - top) * gain, the sum of d * exp(d).
struct Entropy {
  using Value = Logit;
  struct State {
    LogSumExp::State sum;
    float moment;
  };

  // The moment of a state, about a maximum that is `drop` above its own.
  static METAL_FUNC float lowered(float moment, float rest, float drop, float weight) {
    return weight == 0.0f ? 0.0f : weight * (moment + drop * (1.0f + rest));
  }

  static METAL_FUNC float lowered(State state, LogSumExp::State to) {
    const float drop = below(state.sum.top, to.top) * to.gain;
    return lowered(state.moment, state.sum.rest, drop, exponential(drop));
  }

  static METAL_FUNC State identity() { return {LogSumExp::identity(), 0.0f}; }
  static METAL_FUNC State combine(State a, State b) {
    const LogSumExp::State sum = LogSumExp::combine(a.sum, b.sum);
    const bool a_is_high = a.sum.top >= b.sum.top;
    return {sum, (a_is_high ? a.moment : b.moment) + lowered(a_is_high ? b : a, sum)};
  }
};

METAL_FUNC Entropy::State fold_batch(Entropy, Entropy::State state, Batch<Logit> batch, Four<Index>) {
  const Terms terms = add_terms(state.sum, batch);
  float added = 0.0f;
  FERRUM_FOR(j, 4) {
    const float moment = terms.is_old[j] ? state.moment : 0.0f;
    const float rest = terms.is_old[j] ? state.sum.rest : 0.0f;
    added += Entropy::lowered(moment, rest, terms.drop[j], terms.weight[j]);
  }
  return {terms.state, terms.rose ? added : state.moment + added};
}

METAL_FUNC Entropy::State simd_join(Entropy, Entropy::State state, uint lane) {
  const LogSumExp::State sum = simd_join(LogSumExp{}, state.sum, lane);
  return {sum, metal::simd_sum(Entropy::lowered(state, sum))};
}

// Beside the sum of exponentials, the mean of value - top. A sum of the values themselves would lose
// their spread to a large offset, and overflow on logits that are masked with the lowest float.
struct MeanLogit {
  using Value = Logit;
  struct State {
    LogSumExp::State sum;
    float mean;
    float count;
  };

  static METAL_FUNC float share_of_mean(State part, float top, float share) {
    return part.count == 0.0f ? 0.0f : (part.mean + below(part.sum.top, top)) * share;
  }

  static METAL_FUNC State identity() { return {LogSumExp::identity(), 0.0f, 0.0f}; }
  static METAL_FUNC State combine(State a, State b) {
    const LogSumExp::State sum = LogSumExp::combine(a.sum, b.sum);
    const float count = a.count + b.count, each = metal::fast::divide(1.0f, count);
    return {
        sum, share_of_mean(a, sum.top, a.count * each) + share_of_mean(b, sum.top, b.count * each), count};
  }
};

METAL_FUNC MeanLogit::State fold_batch(MeanLogit, MeanLogit::State state, Batch<Logit> batch, Four<Index>) {
  const LogSumExp::State sum = add_terms(state.sum, batch).state;
  const float kept = float(uint(batch.keep.at[0]) + batch.keep.at[1] + batch.keep.at[2] + batch.keep.at[3]);
  const float count = state.count + kept, each = metal::fast::divide(1.0f, metal::precise::fmax(count, 1.0f));
  float added = 0.0f;
  FERRUM_FOR(j, 4) {
    added += batch.keep.at[j] ? each * below(batch.value.at[j].value, sum.top) : 0.0f;
  }
  return {sum, MeanLogit::share_of_mean(state, sum.top, 1.0f - kept * each) + added, count};
}

METAL_FUNC MeanLogit::State simd_join(MeanLogit, MeanLogit::State state, uint lane) {
  const LogSumExp::State sum = simd_join(LogSumExp{}, state.sum, lane);
  const float count = metal::simd_sum(state.count), share = metal::fast::divide(state.count, count);
  return {sum, metal::simd_sum(MeanLogit::share_of_mean(state, sum.top, share)), count};
}

// Each of these stores the saved state, and then its own value if it has one.
struct FinishStats {
  static METAL_FUNC void
  store(LogSumExp::State state, float, Index at, device float* top, device float* log_sum) {
    const LogSoftmax saved = LogSoftmax::of(state);
    top[at] = saved.top;
    log_sum[at] = saved.log_sum;
  }

  static METAL_FUNC void store(
      LogSumExp::State state, float, Index at, device float* top, device float* log_sum,
      device float* total) {
    store(state, 0.0f, at, top, log_sum);
    total[at] = log_sum_exp(state);
  }
};

struct FinishEntropy {
  static METAL_FUNC void store(
      Entropy::State state, float, Index at, device float* top, device float* log_sum,
      device float* entropy) {
    FinishStats::store(state.sum, 0.0f, at, top, log_sum);
    entropy[at] = LogSoftmax::of(state.sum).log_sum - state.moment / (1.0f + state.sum.rest);
  }
};

struct FinishMeanLog {
  static METAL_FUNC void store(
      MeanLogit::State state, float, Index at, device float* top, device float* log_sum, device float* mean) {
    FinishStats::store(state.sum, 0.0f, at, top, log_sum);
    mean[at] = state.mean * state.sum.gain - LogSoftmax::of(state.sum).log_sum;
  }
};

// From a token's log-probability: that, or its loss and whether it counts.
struct FinishPick {
  static METAL_FUNC void store(float log_p, bool, int64_t at, device float* result) { result[at] = log_p; }

  static METAL_FUNC void
  store(float log_p, bool ignored, int64_t at, device float* loss, device bool* counted) {
    loss[at] = ignored ? 0.0f : -log_p;
    counted[at] = !ignored;
  }
};

}  // namespace ferrum
