// A monoid is a struct with
//
//   using Value, State;                    what the map gives, and what is folded
//   static State identity();
//   static State lift(Value, Index index); the state of one element; index is its place in the slice
//   static State combine(State, State);    associative and commutative
//
// Where it has a cheaper way it overloads `fold_batch` or `simd_join`, with itself as the first parameter.
// With its own `fold_batch` it needs no `lift`.

#include "numerics.h"

namespace ferrum {

// Four elements of one slice. One that is masked, or past the end, is not kept and may hold anything.
template <typename Value>
struct Batch {
  Four<Value> value;
  Four<bool> keep;
};

// A map is a struct with a type `Result` and `operator()(value, bool keep)`.
template <typename Map, typename Value>
METAL_FUNC Four<typename Map::Result> map_batch(Map map, Batch<Value> batch) {
  Four<typename Map::Result> results;
  FERRUM_FOR(j, 4) {
    results.at[j] = map(batch.value.at[j], batch.keep.at[j]);
  }
  return results;
}

template <typename Monoid, typename State, typename Value>
METAL_FUNC State fold_batch(Monoid, State state, Batch<Value> batch, Four<Index> positions) {
  State of[4];
  FERRUM_FOR(j, 4) {
    of[j] = batch.keep.at[j] ? Monoid::lift(batch.value.at[j], positions.at[j]) : Monoid::identity();
  }
  return Monoid::combine(
      state, Monoid::combine(Monoid::combine(of[0], of[1]), Monoid::combine(of[2], of[3])));
}

// Joins each team of neighbouring lanes, a power of two, in a full simdgroup. Both lanes of a pair combine
// their states in the same order, so all end with the same bits.
template <typename Monoid, typename State>
METAL_FUNC State join_team(State state, uint lane, uint team) {
  FERRUM_ROLLED for (uint distance = team / 2; distance > 0; distance /= 2) {
    const State own = state, other = shuffle_state(state, lane ^ distance);
    state = Monoid::combine(lane & distance ? other : own, lane & distance ? own : other);
  }
  return state;
}

// Gives every lane of a full simdgroup the state of all 32. Metal's own reductions take no 64-bit type.
template <typename Monoid, typename State>
METAL_FUNC State simd_join(Monoid, State state, uint lane) {
  return join_team<Monoid>(state, lane, 32);
}

template <typename T>
struct Add {
  using Value = T;
  using State = T;
  static METAL_FUNC T identity() { return 0; }
  static METAL_FUNC T lift(T value, Index) { return value; }
  static METAL_FUNC T combine(T a, T b) { return a + b; }
};

METAL_FUNC float simd_join(Add<float>, float state, uint) {
  return metal::simd_sum(state);
}

METAL_FUNC uint simd_join(Add<uint>, uint state, uint) {
  return metal::simd_sum(state);
}

template <typename T>
struct Multiply {
  using Value = T;
  using State = T;
  static METAL_FUNC T identity() { return 1; }
  static METAL_FUNC T lift(T value, Index) { return value; }
  static METAL_FUNC T combine(T a, T b) { return a * b; }
};

METAL_FUNC float simd_join(Multiply<float>, float state, uint) {
  return metal::simd_product(state);
}

// Metal's own max and min drop NaN. This keeps it.
template <typename T, bool largest>
struct Extremum {
  using Value = typename Element<T>::Wide;
  using State = Value;
  static METAL_FUNC State identity() { return largest ? Element<T>::lowest() : Element<T>::highest(); }
  static METAL_FUNC State lift(Value value, Index) { return value; }
  static METAL_FUNC bool beats(Value a, Value b) {
    return (largest ? a > b : a < b) || (is_nan(a) && !is_nan(b));
  }
  static METAL_FUNC State combine(State a, State b) { return beats(b, a) ? b : a; }
};

template <typename T, bool largest>
METAL_FUNC float simd_join(Extremum<T, largest>, float state, uint) {
  const float best = largest ? metal::simd_max(state) : metal::simd_min(state);
  return metal::simd_any(metal::isnan(state)) ? NAN : best;
}

template <typename T, bool largest>
METAL_FUNC int simd_join(Extremum<T, largest>, int state, uint) {
  return largest ? metal::simd_max(state) : metal::simd_min(state);
}

template <typename T, bool largest>
METAL_FUNC uint simd_join(Extremum<T, largest>, uint state, uint) {
  return largest ? metal::simd_max(state) : metal::simd_min(state);
}

template <typename T>
using Max = Extremum<T, true>;

template <typename T>
using Min = Extremum<T, false>;

// The winner under Max or Min with its index. Ties go to the lower index, which the identity never has.
template <typename Order>
struct Arg {
  using Value = typename Order::Value;
  struct State {
    Value value;
    StoredIndex index;
  };
  static METAL_FUNC State identity() { return lift(Order::identity(), ~Index(0)); }
  static METAL_FUNC State lift(Value value, Index index) { return {value, StoredIndex::of(index)}; }
  static METAL_FUNC State combine(State a, State b) {
    if (Order::beats(a.value, b.value)) {
      return a;
    }
    return Order::beats(b.value, a.value) || b.index.get() < a.index.get() ? b : a;
  }
};

template <typename Order, typename State>
METAL_FUNC State simd_join(Arg<Order>, State state, uint lane) {
  const auto best = simd_join(Order{}, state.value, lane);
  const Index offered = Order::beats(best, state.value) ? ~Index(0) : state.index.get();
  return {best, StoredIndex::of(simd_join(Min<Index>{}, offered, lane))};
}

// Any monoid, and the number of elements that the mask kept.
template <typename Monoid>
struct Counted {
  using Value = typename Monoid::Value;
  struct State {
    typename Monoid::State of;
    StoredIndex count;
  };
  static METAL_FUNC State identity() { return {Monoid::identity(), {0, 0}}; }
  static METAL_FUNC State combine(State a, State b) {
    return {Monoid::combine(a.of, b.of), StoredIndex::of(a.count.get() + b.count.get())};
  }
};

template <typename Monoid, typename State, typename Value>
METAL_FUNC State fold_batch(Counted<Monoid>, State state, Batch<Value> batch, Four<Index> positions) {
  const uint kept = uint(batch.keep.at[0]) + batch.keep.at[1] + batch.keep.at[2] + batch.keep.at[3];
  return {fold_batch(Monoid{}, state.of, batch, positions), StoredIndex::of(state.count.get() + kept)};
}

template <typename Monoid, typename State>
METAL_FUNC State simd_join(Counted<Monoid>, State state, uint lane) {
  const Index count = simd_join(Add<Index>{}, state.count.get(), lane);
  return {simd_join(Monoid{}, state.of, lane), StoredIndex::of(count)};
}

}  // namespace ferrum
