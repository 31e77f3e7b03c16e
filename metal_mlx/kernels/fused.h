// What a generated pass of `ft.fuse` is made of. A thread has one slice, and goes through its steps in a
// rolled loop for each stage, so that the user's arithmetic is there once however long the slice is.

#include "logsumexp.h"
#include "moments.h"
#include "passes.h"

namespace ferrum {

// Generated code names a type as ferrum_triton does.
using float32_t = float;

// Strides that the host knows: a column of its table, which has a row for each axis.
struct Tabled {
  const device int64_t* column;
  int columns;
};

METAL_FUNC int64_t stride_of(Tabled strides, const device Axis& axis) {
  return strides.column[int(axis.number) * strides.columns];
}

// An input gives four elements at each step. Those past the end may hold anything.
template <typename Walk, typename T, typename Strides>
METAL_FUNC Four<T> four_at(Reader<Walk, T, Strides> input, thread const Place& place, Step step) {
  return load_step<T>(Walk{}, input.cursor, place, step).of[0];
}

// It selects the slot, since indexing would move them all out of registers.
template <typename Input, uint slots>
METAL_FUNC Four<typename Input::Value>
four_at(Held<Input, slots> held, thread const Place& place, Step step) {
  Four<typename Input::Value> items = held.values[slots - 1].of[0];
  FERRUM_FOR(i, slots - 1) {
    const bool here = step.skip == i * place.stride() && fills_slot<slots>(place, i);
    FERRUM_FOR(j, 4) {
      const typename Input::Value own = held.values[i].of[0].at[j], other = items.at[j];
      items.at[j] = here ? own : other;
    }
  }
  return items;
}

// An index of each element, as the offsets of an array that is not there.
struct Counter {
  Tabled strides;
  int64_t start;
};

METAL_FUNC Four<int64_t> four_at(Counter counter, thread const Place& place, Step step) {
  Four<int64_t> indexes = {};
  FERRUM_ROLLED for (uint j = 4; j-- > 0;) {
    const Index index = place.first + step.skip + j * place.pitch;
    const int64_t offset = place.launch.reduced.offset(counter.strides, index);
    indexes = {{counter.start + offset, indexes.at[0], indexes.at[1], indexes.at[2]}};
  }
  return indexes;
}

// A row-major result with a value for each element.
template <typename Walk, typename R>
struct Writer {
  Cursor<device R*, RowMajor> cursor;

  template <typename Value>
  METAL_FUNC void put(Four<Value> values, thread const Place& place, Step step) const thread {
    PerSlice<Walk, Four<R>> rounded;
    FERRUM_FOR(j, 4) {
      rounded.of[0].at[j] = static_cast<R>(values.at[j]);
    }
    store_step(Walk{}, cursor, place, step, rounded);
  }
};

template <typename Walk, typename R>
METAL_FUNC Writer<Walk, R> writer(device R* result, thread const Place& place) {
  return {open_cursor(result, RowMajor{}, place)};
}

// One thread of the grid writes all that a slice has only one of.
METAL_FUNC bool leads_slice(thread const Place& place) {
  return place.lane == 0 && place.has_slices && place.launch.part == 0;
}

template <typename R, typename Value>
METAL_FUNC void put_for_slice(device R* result, Value value, thread const Place& place) {
  result[place.kept] = static_cast<R>(value);
}

// One fold of a stage. It adds in the order of `fold`, whatever else is there. What is held is one chain.
template <typename Monoid, bool held>
struct Running {
  States<Rows, Monoid> total, middle, chain;
  Index steps;

  METAL_FUNC void start() thread {
    chain.clear();
    total = middle = chain;
    steps = 0;
  }

  METAL_FUNC void add(Batch<typename Monoid::Value> batch, thread const Place& place, Step step) thread {
    chain.of[0] = fold_batch(Monoid{}, chain.of[0], batch, positions_of(place, step));
    const bool last = step.skip + place.stride() >= place.left;
    if (!held && (steps % 32 == 31 || last)) {
      middle.absorb(chain, steps % 2048 < 32);
      chain.clear();
      if (steps % 2048 == 2047 || last) {
        total.absorb(middle, steps < 2048);
      }
    }
    ++steps;
  }

  METAL_FUNC States<Rows, Monoid> joined(thread const Place& place, threadgroup uint* scratch) const thread {
    States<Rows, Monoid> states = held ? chain : total;
    states.join(place, scratch);
    return states;
  }
};

// Each dispatch of a split hands the next one array. It has a run for each fold so far: of the slices' whole
// states, and for the last stage of their parts'. These words of each slice, and of each part, come before.
METAL_FUNC Index run_start(thread const Place& place, uint whole_words, uint part_words) {
  return place.launch.kept_count * (whole_words + Index(place.launch.parts) * part_words);
}

template <typename Monoid>
METAL_FUNC States<Rows, Monoid> carried(const device uint* run, thread const Place& place) {
  using State = typename Monoid::State;
  return {{get_state<State>(run + place.kept * uint(sizeof(State) / 4), 1)}};
}

template <typename Monoid>
METAL_FUNC void carry(States<Rows, Monoid> states, thread const Place& place, device uint* run) {
  if (leads_slice(place)) {
    put_state(run + place.kept * uint(sizeof(states) / 4), 1, states.of[0]);
  }
}

}  // namespace ferrum
