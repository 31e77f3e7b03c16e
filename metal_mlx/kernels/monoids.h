// A monoid is a struct with
//
//   using Value, State;                      what the map gives, and what is folded
//   static State identity();
//   static State lift(Value, int64_t index); the state of one element; index is its place in the slice
//   static State combine(State, State);      associative and commutative
//
// It may also overload `fold_batch`, where four elements cost less together than one by one.

#include "numerics.h"

namespace ferrum {

// Four elements of one slice. Element j is at `index + j * pitch`, and counts only if `keep[j]`.
template <typename Value>
struct Batch {
  Value value[4];
  bool keep[4];
  int64_t index;
  uint pitch;
};

template <typename Monoid>
inline typename Monoid::State fold_each(thread const Batch<typename Monoid::Value>& batch) {
  typename Monoid::State lifted[4];
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    lifted[j] = batch.keep[j] ? Monoid::lift(batch.value[j], batch.index + j * batch.pitch)
                              : Monoid::identity();
  }
  return Monoid::combine(Monoid::combine(lifted[0], lifted[1]), Monoid::combine(lifted[2], lifted[3]));
}

template <typename Monoid>
inline typename Monoid::State fold_batch(Monoid, thread const Batch<typename Monoid::Value>& batch) {
  return fold_each<Monoid>(batch);
}

template <typename T>
struct Add {
  using Value = typename Element<T>::Wide;
  using State = Value;
  static State identity() { return 0; }
  static State lift(Value value, int64_t) { return value; }
  static State combine(State a, State b) { return a + b; }
};

template <typename T>
struct CountedAdd {
  using Value = T;
  struct State {
    T total;
    T count;
  };
  static State identity() { return State{0, 0}; }
  static State lift(Value value, int64_t) { return State{value, 1}; }
  static State combine(State a, State b) { return State{a.total + b.total, a.count + b.count}; }
};

template <typename T>
struct Multiply {
  using Value = typename Element<T>::Wide;
  using State = Value;
  static State identity() { return 1; }
  static State lift(Value value, int64_t) { return value; }
  static State combine(State a, State b) { return a * b; }
};

// Metal's own max and min drop NaN. These keep it.
template <typename T>
struct Max {
  using Value = typename Element<T>::Wide;
  using State = Value;
  static State identity() { return Element<T>::lowest(); }
  static State lift(Value value, int64_t) { return value; }
  static bool beats(Value a, Value b) { return a > b || (is_nan(a) && !is_nan(b)); }
  static State combine(State a, State b) { return beats(b, a) ? b : a; }
};

template <typename T>
struct Min {
  using Value = typename Element<T>::Wide;
  using State = Value;
  static State identity() { return Element<T>::highest(); }
  static State lift(Value value, int64_t) { return value; }
  static bool beats(Value a, Value b) { return a < b || (is_nan(a) && !is_nan(b)); }
  static State combine(State a, State b) { return beats(b, a) ? b : a; }
};

// The winner under Max or Min with its index. Ties go to the lower index, which the identity never has.
template <typename Order>
struct ArgExtremum {
  using Value = typename Order::Value;
  struct State {
    Value value;
    uint index_low;  // in halves, since an int64_t would pad a 4-byte value
    uint index_high;

    int64_t index() const thread { return int64_t(index_high) << 32 | index_low; }
  };
  static State identity() { return lift(Order::identity(), Element<int64_t>::highest()); }
  static State lift(Value value, int64_t index) { return State{value, uint(index), uint(index >> 32)}; }
  static State combine(State a, State b) {
    if (Order::beats(a.value, b.value)) {
      return a;
    }
    return Order::beats(b.value, a.value) || b.index() < a.index() ? b : a;
  }
};

template <typename T>
using ArgMax = ArgExtremum<Max<T>>;

template <typename T>
using ArgMin = ArgExtremum<Min<T>>;

}  // namespace ferrum
