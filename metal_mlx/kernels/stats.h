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

  static State identity() { return State{LogSumExp::identity(), 0.0f}; }
  static State lift(Value logit, int64_t index) { return State{LogSumExp::lift(logit, index), 0.0f}; }
  static State combine(State a, State b) {
    const State high = a.sum.top >= b.sum.top ? a : b;
    const State low = a.sum.top >= b.sum.top ? b : a;
    const LogSumExp::State sum = LogSumExp::combine(a.sum, b.sum);
    const float weight = LogSumExp::weight(low.sum.top, sum.top, sum.gain);
    const float drop = below(low.sum.top, sum.top) * sum.gain;
    const float moved = weight == 0.0f ? 0.0f : weight * (low.moment + drop * (1.0f + low.sum.rest));
    return State{sum, high.moment + moved};
  }
};

inline Entropy::State fold_batch(Entropy, thread const Batch<Logit>& batch) {
  Entropy::State state = {fold_batch(LogSumExp{}, batch), 0.0f};
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    const float value = batch.keep[j] ? batch.value[j].value : -INFINITY;
    const float weight = LogSumExp::weight(value, state.sum.top, state.sum.gain);
    state.moment += weight == 0.0f ? 0.0f : weight * (below(value, state.sum.top) * state.sum.gain);
  }
  return state;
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

  static float share_of_mean(State part, float top, float count) {
    return part.count == 0.0f ? 0.0f : (part.mean + below(part.sum.top, top)) * (part.count / count);
  }

  static State identity() { return State{LogSumExp::identity(), 0.0f, 0.0f}; }
  static State lift(Value logit, int64_t index) { return State{LogSumExp::lift(logit, index), 0.0f, 1.0f}; }
  static State combine(State a, State b) {
    const LogSumExp::State sum = LogSumExp::combine(a.sum, b.sum);
    const float count = a.count + b.count;
    return State{sum, share_of_mean(a, sum.top, count) + share_of_mean(b, sum.top, count), count};
  }
};

inline MeanLogit::State fold_batch(MeanLogit, thread const Batch<Logit>& batch) {
  MeanLogit::State state = {fold_batch(LogSumExp{}, batch), 0.0f, 0.0f};
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    state.count += batch.keep[j] ? 1.0f : 0.0f;
    state.mean += batch.keep[j] ? 0.25f * below(batch.value[j].value, state.sum.top) : 0.0f;
  }
  state.mean *= 4.0f / metal::fmax(state.count, 1.0f);
  return state;
}

// Each stores the saved state, and then its own value if it has one.
struct FinishStats {
  static void store(LogSumExp::State state, float, int64_t at, device float* top, device float* log_sum) {
    const Saved saved = save(state);
    top[at] = saved.top;
    log_sum[at] = saved.log_sum;
  }

  static void store(
      LogSumExp::State state, float divisor, int64_t at, device float* top, device float* log_sum,
      device float* logsumexp) {
    store(state, divisor, at, top, log_sum);
    const Saved saved = save(state);
    logsumexp[at] = metal::isfinite(saved.top) ? saved.top * state.gain + saved.log_sum : saved.top;
  }

  static void store(
      Entropy::State state, float divisor, int64_t at, device float* top, device float* log_sum,
      device float* entropy) {
    store(state.sum, divisor, at, top, log_sum);
    entropy[at] = save(state.sum).log_sum - state.moment / (1.0f + state.sum.rest);
  }

  static void store(
      MeanLogit::State state, float divisor, int64_t at, device float* top, device float* log_sum,
      device float* mean_log) {
    store(state.sum, divisor, at, top, log_sum);
    mean_log[at] = state.mean * state.sum.gain - save(state.sum).log_sum;
  }
};

// From a token's log-probability: that, or its loss and whether it counts.
struct FinishPick {
  static void store(float log_p, bool, int64_t at, device float* result) { result[at] = log_p; }

  static void store(float log_p, bool ignored, int64_t at, device float* loss, device bool* counted) {
    loss[at] = ignored ? 0.0f : -log_p;
    counted[at] = !ignored;
  }
};

}  // namespace ferrum
