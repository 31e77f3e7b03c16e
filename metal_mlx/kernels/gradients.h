// The fused backward passes. `ferrum_triton/primitives.py` has their formulas and their exact zeros.

#include "inputs.h"
#include "logsumexp.h"

namespace ferrum {

// An element of softmax's or log_softmax's result, with the gradient that reached it.
struct Upstream {
  float result;
  float grad;
};

struct AsUpstream {
  using Result = Upstream;

  template <typename T>
  METAL_FUNC Upstream operator()(Both<T, T> element, bool) const thread {
    return {static_cast<float>(element.first), static_cast<float>(element.second)};
  }
};

struct SoftmaxBackward {
  using Result = float;

  float total;

  static METAL_FUNC float term(Upstream element) { return element.grad * element.result; }
  static METAL_FUNC SoftmaxBackward of(float total) { return {total}; }
  METAL_FUNC float operator()(Upstream element, bool) const thread {
    return element.result * (element.grad - total);
  }
};

struct LogSoftmaxBackward {
  using Result = float;

  float total;

  static METAL_FUNC float term(Upstream element) { return element.grad; }
  static METAL_FUNC LogSoftmaxBackward of(float total) { return {total}; }
  METAL_FUNC float operator()(Upstream element, bool) const thread {
    return element.grad - exponential(element.result) * total;
  }
};

// The sum over a slice that one of those two needs.
template <typename Backward>
struct AddTerms {
  using Value = Upstream;
  using State = float;
  static METAL_FUNC float identity() { return 0.0f; }
  static METAL_FUNC float lift(Upstream element, Index) { return Backward::term(element); }
  static METAL_FUNC float combine(float a, float b) { return a + b; }
};

template <typename Backward>
METAL_FUNC float simd_join(AddTerms<Backward>, float state, uint) {
  return metal::simd_sum(state);
}

// Carries a gradient back through the scale, or with the logits beside it through the cap too.
template <typename Scaling>
struct Unscale {
  using Result = float;

  Scaling scaling;

  METAL_FUNC float operator()(float dz, bool keep) const thread {
    return keep ? dz * scaling.slope({}) : 0.0f;
  }

  template <typename T>
  METAL_FUNC float operator()(Both<float, T> element, bool keep) const thread {
    return keep ? element.first * scaling.slope(scaling(element.second, true)) : 0.0f;
  }
};

// The one-hot terms of a slice. Its tokens rise, as a thread's elements do, so the thread passes each once.
template <typename Token>
struct OneHot {
  const device Token* tokens;
  const device float* weights;
  int64_t left;
  Index next;  // no element of the thread's before this one has a token

  METAL_FUNC void pass(int64_t count) thread {
    tokens += count;
    weights += count;
    left -= count;
  }

  METAL_FUNC Four<float> at(thread const Place& place, Step step) thread {
    Four<float> found = {};
    const Index index = place.first + step.skip, last = index + 3 * place.pitch;
    if (left == 0 || next > last) {
      return found;
    }
    FERRUM_ROLLED while (left > 16 && int64_t(tokens[16]) < int64_t(index)) {
      pass(16);
    }
    FERRUM_ROLLED for (; left > 0 && int64_t(tokens[0]) <= int64_t(last); pass(1)) {
      FERRUM_FOR(j, 4) {
        if (int64_t(tokens[0]) == int64_t(index + j * place.pitch)) {
          found.at[j] += weights[0];
        }
      }
    }
    next = left > 0 ? Index(metal::min(int64_t(tokens[0]), int64_t(place.first + place.left))) : 0;
    return found;
  }
};

// The gradient of one slice's logits, given the one-hot term of each.
struct LogitsBackward {
  LogSoftmax saved;
  float weight;
  float log_weight;
  float offset;

  METAL_FUNC float operator()(Logit logit, float one_hot) const thread {
    if (logit.value == -INFINITY || (weight == 0.0f && log_weight == 0.0f)) {
      return offset + one_hot;
    }
    const float log_p = saved(logit, true), p = exponential(log_p);
    // A likely token's weight cancels p * weight, so the two meet before p is rounded.
    if (one_hot != 0.0f && log_p > -0.25f) {
      return (weight + one_hot) + (weight * small_exp_minus_one(log_p) + p * log_weight * log_p) + offset;
    }
    return p * (p == 0.0f ? weight : weight + log_weight * log_p) + offset + one_hot;
  }
};

// An input that gives the gradient of x, from one that gives its logits. It must be read in order.
template <typename Input, typename Token>
struct LogitsGradient {
  using Walk = typename Input::Walk;
  enum : uint { slots = 0 };

  Input logits;
  LogitsBackward dense[Walk::slices];
  OneHot<Token> sparse[Walk::slices];

  METAL_FUNC PerSlice<Walk, Batch<float>> read(thread const Place& place, Step step) thread {
    const PerSlice<Walk, Batch<Logit>> given = logits.read(place, step);
    PerSlice<Walk, Batch<float>> gradients;
    FERRUM_FOR(slice, Walk::slices) {
      const Four<float> one_hot = sparse[slice].at(place, step);
      gradients.of[slice].keep = given.of[slice].keep;
      FERRUM_FOR(j, 4) {
        const Logit logit = given.of[slice].value.at[j];
        const float dz = dense[slice](logit, one_hot.at[j]);
        const bool flows = given.of[slice].keep.at[j] && dz != 0.0f;
        gradients.of[slice].value.at[j] = flows ? dz * logits.maps.of[slice].slope(logit) : 0.0f;
      }
    }
    return gradients;
  }
};

template <typename Token, typename Input>
METAL_FUNC LogitsGradient<Input, Token> logits_gradient(Input logits) {
  return {logits};
}

struct Affine {
  using Result = float;

  float centre;
  float weight;
  float offset;

  METAL_FUNC float operator()(float x, bool keep) const thread {
    return keep ? (x - centre) * weight + offset : 0.0f;
  }
};

}  // namespace ferrum
