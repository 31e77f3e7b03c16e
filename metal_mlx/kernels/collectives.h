// Reductions across the threads of a simdgroup (a warp) and of a threadgroup (a block). Every thread of
// the group must make the call, and every thread gets the result, with the same bits.

#include "logsumexp.h"

namespace ferrum {

template <typename State>
inline State shuffle_state(State state, uint source_lane) {
  Words<State> packed;
  packed.state = state;
  FERRUM_UNROLL for (uint i = 0; i < sizeof(State) / 4; ++i) {
    packed.word[i] = metal::simd_shuffle(packed.word[i], ushort(source_lane));
  }
  return packed.state;
}

// Reduces each team of `team` neighbouring lanes, a power of two up to 32. Only the first `live` lanes
// exist, and no other is read: what that gives differs from chip to chip.
template <typename Monoid>
inline typename Monoid::State warp_reduce(typename Monoid::State state, uint lane, uint team, uint live) {
  for (uint distance = team / 2; distance > 0; distance /= 2) {
    const bool paired = (lane & (team - 1)) < distance && lane + distance < live;
    const typename Monoid::State other = shuffle_state(state, paired ? lane + distance : lane);
    if (paired) {
      state = Monoid::combine(state, other);
    }
  }
  if (team > 1) {
    state = shuffle_state(state, lane & ~(team - 1));
  }
  return state;
}

template <typename Monoid>
inline typename Monoid::State warp_reduce(typename Monoid::State state) {
  return warp_reduce<Monoid>(state, metal::simd_prefix_exclusive_sum(1u), 32, metal::simd_sum(1u));
}

// Reduces each team of `team` neighbouring threads: a multiple of 32, or all of them. `index` is
// thread_index_in_threadgroup. `scratch` has 32 words for each word of the state, and is free on return.
template <typename Monoid>
inline typename Monoid::State
block_reduce(typename Monoid::State state, threadgroup uint* scratch, uint index, uint threads, uint team) {
  using State = typename Monoid::State;
  const uint lane = index % 32;
  state = warp_reduce<Monoid>(state, lane, 32, threads - (index - lane));
  if (lane == 0) {
    put_state(scratch + index / 32, 32, state);
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);

  const uint first = index / team * team;
  state = get_state<State>(scratch + first / 32, 32);
  for (uint leader = first + 32; leader < first + team; leader += 32) {
    state = Monoid::combine(state, get_state<State>(scratch + leader / 32, 32));
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  return state;
}

template <typename Monoid>
inline typename Monoid::State
block_reduce(typename Monoid::State state, threadgroup uint* scratch, uint index, uint threads) {
  return block_reduce<Monoid>(state, scratch, index, threads, threads);
}

// These four widen their argument to 32 bits at least, and propagate NaN.

template <typename T>
inline typename Element<T>::Wide warp_reduce_sum(T value) {
  return warp_reduce<Add<T>>(static_cast<typename Element<T>::Wide>(value));
}

template <typename T>
inline typename Element<T>::Wide warp_reduce_max(T value) {
  return warp_reduce<Max<T>>(static_cast<typename Element<T>::Wide>(value));
}

template <typename T>
inline typename Element<T>::Wide
block_reduce_sum(T value, threadgroup uint* scratch, uint index, uint threads) {
  return block_reduce<Add<T>>(static_cast<typename Element<T>::Wide>(value), scratch, index, threads);
}

template <typename T>
inline typename Element<T>::Wide
block_reduce_max(T value, threadgroup uint* scratch, uint index, uint threads) {
  return block_reduce<Max<T>>(static_cast<typename Element<T>::Wide>(value), scratch, index, threads);
}

// The online softmax state of logsumexp.h, for kernels that have no map and no finish.

using SoftmaxState = LogSumExp::State;

// The state of one element, which also carries the positive gain. That of -INFINITY is neutral.
template <typename T>
inline SoftmaxState softmax_state(T value, float gain = 1.0f) {
  return LogSumExp::lift(Logit{static_cast<float>(value), gain}, 0);
}

inline SoftmaxState softmax_combine(SoftmaxState a, SoftmaxState b) {
  return LogSumExp::combine(a, b);
}

// `scratch` has 96 words.
inline SoftmaxState
block_reduce_softmax(SoftmaxState state, threadgroup uint* scratch, uint index, uint threads) {
  return block_reduce<LogSumExp>(state, scratch, index, threads);
}

inline float softmax_logsumexp(SoftmaxState state) {
  const Saved saved = save(state);
  return metal::isfinite(saved.top) ? saved.top * state.gain + saved.log_sum : saved.top;
}

template <typename T>
inline float softmax_probability(T value, SoftmaxState state) {
  const Softmax probability = Softmax::of(state);
  return probability(Logit{static_cast<float>(value), state.gain}, true);
}

}  // namespace ferrum
