// The device functions that `metal_mlx.header()` offers to other kernels; docs/kernels.md describes them.
// Unlike our own joins, they take any number of threads, and monoids that have no identity.

#include "logsumexp.h"
#include "place.h"

namespace ferrum {

// Only the first `live` lanes exist, and no other is read: what that gives differs from chip to chip.
template <typename Monoid, typename State>
METAL_FUNC State join_live(State state, uint lane, uint live) {
  for (uint distance = 16; distance > 0; distance /= 2) {
    const bool paired = lane < distance && lane + distance < live;
    const State other = shuffle_state(state, paired ? lane + distance : lane);
    if (paired) {
      state = Monoid::combine(state, other);
    }
  }
  return shuffle_state(state, 0);
}

template <typename Monoid>
METAL_FUNC typename Monoid::State warp_reduce(typename Monoid::State state) {
  return join_live<Monoid>(state, metal::simd_prefix_exclusive_sum(1u), metal::simd_sum(1u));
}

// `scratch` has 32 words for each word of the state, and is free on return.
template <typename Monoid>
METAL_FUNC typename Monoid::State
block_reduce(typename Monoid::State state, threadgroup uint* scratch, uint index, uint threads) {
  using State = typename Monoid::State;
  const uint lane = index % 32;
  state = join_live<Monoid>(state, lane, threads - (index - lane));
  if (lane == 0) {
    put_state(scratch + index / 32, 32, state);
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);

  // The last simdgroup may have too few lanes to take a state each.
  state = get_state<State>(scratch, 32);
  for (uint leader = 32; leader < threads; leader += 32) {
    state = Monoid::combine(state, get_state<State>(scratch + leader / 32, 32));
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  return state;
}

// These four widen their argument to 32 bits at least, and propagate NaN.
template <typename T, typename Wide = typename Element<T>::Wide>
METAL_FUNC Wide warp_reduce_sum(T value) {
  return warp_reduce<Add<Wide>>(static_cast<Wide>(value));
}

template <typename T, typename Wide = typename Element<T>::Wide>
METAL_FUNC Wide warp_reduce_max(T value) {
  return warp_reduce<Max<T>>(static_cast<Wide>(value));
}

template <typename T, typename Wide = typename Element<T>::Wide>
METAL_FUNC Wide block_reduce_sum(T value, threadgroup uint* scratch, uint index, uint threads) {
  return block_reduce<Add<Wide>>(static_cast<Wide>(value), scratch, index, threads);
}

template <typename T, typename Wide = typename Element<T>::Wide>
METAL_FUNC Wide block_reduce_max(T value, threadgroup uint* scratch, uint index, uint threads) {
  return block_reduce<Max<T>>(static_cast<Wide>(value), scratch, index, threads);
}

// The softmax state of one element, which also carries the positive gain. That of -INFINITY is neutral.
template <typename T>
METAL_FUNC LogSumExp::State softmax_state(T value, float gain = 1.0f) {
  return {static_cast<float>(value), 0.0f, gain};
}

METAL_FUNC LogSumExp::State softmax_combine(LogSumExp::State a, LogSumExp::State b) {
  return LogSumExp::combine(a, b);
}

// `scratch` has 96 words.
METAL_FUNC LogSumExp::State
block_reduce_softmax(LogSumExp::State state, threadgroup uint* scratch, uint index, uint threads) {
  return block_reduce<LogSumExp>(state, scratch, index, threads);
}

METAL_FUNC float softmax_logsumexp(LogSumExp::State state) {
  return log_sum_exp(state);
}

template <typename T>
METAL_FUNC float softmax_probability(T value, LogSumExp::State state) {
  const Softmax probability = Softmax::of(state);
  return probability(Logit{static_cast<float>(value), state.gain}, true);
}

// The coordinates of a row-major index. They are worked out on demand, as the rank is not a constant.
struct Coordinates {
  int64_t index;
  const constant int* shape;
  int rank;

  // Takes the coordinate on `axis` off an index. 64-bit division is a long routine, and is seldom needed.
  METAL_FUNC int64_t split_off(thread int64_t& rest, int axis) const thread {
    const int64_t whole = rest;
    if (axis == 0) {
      return whole;
    }
    rest = whole >> 32 == 0 ? int64_t(uint(whole) / uint(shape[axis])) : whole / shape[axis];
    return whole - rest * shape[axis];
  }

  METAL_FUNC int64_t operator[](int axis) const thread {
    int64_t rest = index, coordinate = 0;
    for (int faster = rank - 1; faster >= axis; --faster) {
      coordinate = split_off(rest, faster);
    }
    return coordinate;
  }
};

METAL_FUNC Coordinates unravel(int64_t index, const constant int* shape, int rank) {
  return {index, shape, rank};
}

METAL_FUNC int64_t strided_offset(Coordinates at, const constant int64_t* strides) {
  int64_t rest = at.index, offset = 0;
  for (int axis = at.rank - 1; axis >= 0; --axis) {
    offset += at.split_off(rest, axis) * strides[axis];
  }
  return offset;
}

}  // namespace ferrum
