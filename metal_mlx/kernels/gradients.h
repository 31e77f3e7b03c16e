// The fused backward passes. `ferrum_triton/primitives.py` has their formulas, and the zeros that they select.

#include "passes.h"

namespace ferrum {

// An element of softmax's or log_softmax's result, with the gradient that reached it.
struct Upstream {
  float result;
  float grad;
};

template <typename Walk, typename T, typename Results>
struct UpstreamReader {
  Results results;
  const device T* grad;
  Cursor grad_cursor;

  PerSlice<Walk, Batch<Upstream>> read(thread const Place& place, int64_t index) const thread {
    const PerSlice<Walk, Batch<float>> saved = results.read(place, index);
    const PerSlice<Walk, Quad<T>> grads = Walk::load(grad, grad_cursor, place, index);
    PerSlice<Walk, Batch<Upstream>> batches;
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      thread Batch<Upstream>& batch = batches.of[slice];
      batch.index = index;
      batch.pitch = place.pitch;
      FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
        batch.value[j] = Upstream{saved.of[slice].value[j], static_cast<float>(grads.of[slice].at[j])};
        batch.keep[j] = saved.of[slice].keep[j];
      }
    }
    return batches;
  }
};

struct SoftmaxBackward {
  float total;

  static float term(Upstream element) { return element.grad * element.result; }
  static SoftmaxBackward of(float total) { return SoftmaxBackward{total}; }
  float operator()(Upstream element, bool) const thread { return element.result * (element.grad - total); }
};

struct LogSoftmaxBackward {
  float total;

  static float term(Upstream element) { return element.grad; }
  static LogSoftmaxBackward of(float total) { return LogSoftmaxBackward{total}; }
  float operator()(Upstream element, bool) const thread {
    return element.grad - metal::precise::exp(element.result) * total;
  }
};

// The sum over a slice that one of those two needs.
template <typename Backward>
struct AddTerms {
  using Value = Upstream;
  using State = float;
  static State identity() { return 0.0f; }
  static State lift(Value element, int64_t) { return Backward::term(element); }
  static State combine(State a, State b) { return a + b; }
};

// Carries a gradient back through the scale and the cap. Only here, and only under a cap, are the logits read.
template <typename Walk, typename Finish, typename R, bool capped>
struct UpstreamWriter {
  Writer<Walk, Finish, R> inner;
  PerSlice<Walk, ScaleAndCap> scalings;
  const device R* logits;
  Cursor logits_cursor;

  void write(thread const Place& place, thread const PerSlice<Walk, Batch<Upstream>>& batches) const thread {
    const int64_t index = batches.of[0].index;
    PerSlice<Walk, Quad<float>> gradients = inner.finish(batches);
    PerSlice<Walk, Quad<R>> originals = {};
    if (capped) {
      originals = Walk::load(logits, logits_cursor, place, index);
    }
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      const ScaleAndCap scaling = scalings.of[slice];
      FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
        const float slope = scaling.slope(scaling(originals.of[slice].at[j]));
        gradients.of[slice].at[j] = batches.of[slice].keep[j] ? gradients.of[slice].at[j] * slope : 0.0f;
      }
    }
    inner.output.store(place, index, gradients);
  }
};

// The one-hot terms of a slice. A thread meets its elements in rising order, so it goes through the tokens
// only at those that have one, and not at every step.
template <typename Token>
struct OneHot {
  const device Token* tokens;
  const device float* weights;
  int64_t count;
  int64_t next;  // the thread's next element that has a token

  // The weight at `index`, which must be `next` or lie before the slice.
  float advance(thread const Place& place, int64_t index) thread {
    float total = 0.0f;
    next = Element<int64_t>::highest();
    for (int64_t k = 0; k < count; ++k) {
      const int64_t token = int64_t(tokens[k]);
      if (token == index) {
        total += weights[k];
      } else if (token > index && token < next && place.visits(token)) {
        next = token;
      }
    }
    return total;
  }
};

// The terms of a slice's gradient that every element has.
struct LogitsBackward {
  Saved saved;
  float weight;
  float log_weight;
  float offset;

  float operator()(Logit logit) const thread {
    if (logit.value == -INFINITY || (weight == 0.0f && log_weight == 0.0f)) {
      return offset;
    }
    const float log_p = saved.log_probability(logit);
    const float p = metal::precise::exp(log_p);
    return p * (p == 0.0f ? weight : weight + log_weight * log_p) + offset;
  }
};

template <typename Walk, typename R, typename Token, bool has_tokens>
struct LogitsWriter {
  Output<Walk, R> output;
  PerSlice<Walk, ScaleAndCap> scalings;
  LogitsBackward dense[Walk::slices];
  OneHot<Token> sparse[Walk::slices];

  void write(thread const Place& place, thread const PerSlice<Walk, Batch<Logit>>& batches) thread {
    PerSlice<Walk, Quad<float>> gradients;
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      thread const Batch<Logit>& batch = batches.of[slice];
      FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
        const int64_t index = batch.index + j * batch.pitch;
        float dz = dense[slice](batch.value[j]);
        if (has_tokens && index == sparse[slice].next) {
          dz += sparse[slice].advance(place, index);
        }
        const float slope = scalings.of[slice].slope(batch.value[j]);
        gradients.of[slice].at[j] = batch.keep[j] && dz != 0.0f ? dz * slope : 0.0f;
      }
    }
    output.store(place, batches.of[0].index, gradients);
  }
};

struct Affine {
  float centre;
  float weight;
  float offset;

  float operator()(float x, bool) const thread { return (x - centre) * weight + offset; }
};

}  // namespace ferrum
