// The passes that kernels are made of, for any input and any monoid: fold, join and write.

#include "inputs.h"
#include "joins.h"

namespace ferrum {

// The running states of a thread's slices.
template <typename Walk, typename Monoid>
struct States {
  using State = typename Monoid::State;

  State of[Walk::slices];

  METAL_FUNC void clear() thread {
    FERRUM_FOR(slice, Walk::slices) {
      of[slice] = Monoid::identity();
    }
  }

  // Drops the first state and appends this one, so that a rolled loop can visit each in registers.
  METAL_FUNC void rotate(State last) thread {
    FERRUM_FOR(slice, Walk::slices - 1) {
      of[slice] = of[slice + 1];
    }
    of[Walk::slices - 1] = last;
  }

  template <typename Input>
  METAL_FUNC void add(thread const Input& input, thread const Place& place, Step step) thread {
    const auto batches = input.read(place, step);
    const Four<Index> positions = positions_of(place, step);
    FERRUM_FOR(slice, Walk::slices) {
      of[slice] = fold_batch(Monoid{}, of[slice], batches.of[slice], positions);
    }
  }

  METAL_FUNC void absorb(States other, bool first) thread {
    if (first) {
      *this = other;
      return;
    }
    FERRUM_ROLLED for (uint slice = 0; slice < Walk::slices; ++slice) {
      rotate(Monoid::combine(of[0], other.of[0]));
      other.rotate(other.of[0]);
    }
  }

  METAL_FUNC void join(thread const Place& place, threadgroup uint* scratch) thread {
    FERRUM_ROLLED for (uint slice = 0; slice < Walk::slices; ++slice) {
      rotate(
          place.across ? join_across<Monoid>(of[0], place, scratch)
                       : join_along<Monoid>(of[0], place, scratch));
    }
  }
};

// The state of each of a thread's slices, or of its threadgroup's part of them.
//
// From memory, three levels keep every chain of additions short, and with it the error of a float32 sum.
// What registers can hold is one chain, so both loops give it the same bits.
template <typename Monoid, typename Input>
METAL_FUNC States<typename Input::Walk, Monoid>
fold(thread const Input& input, thread const Place& place, threadgroup uint* scratch) {
  States<typename Input::Walk, Monoid> total, middle, chain;
  total.clear();
  if (Input::slots > 0) {
    FERRUM_FOR(i, Input::slots) {
      if (fills_slot<Input::slots>(place, i)) {
        total.add(input, place, step_in_slot<Input::slots>(place, i));
      }
    }
  } else {
    FERRUM_ROLLED for (Index skip = 0; skip < place.left;) {
      const bool first = skip == 0;
      FERRUM_ROLLED for (uint chains = 0; chains < 64 && skip < place.left; ++chains) {
        chain.clear();
        FERRUM_ROLLED for (uint i = 0; i < 32 && skip < place.left; ++i, skip += place.stride()) {
          chain.add(input, place, place.step_at(skip));
        }
        middle.absorb(chain, chains == 0);
      }
      total.absorb(middle, first);
    }
  }
  total.join(place, scratch);
  return total;
}

// The states of split slices lie in device memory as [slice][part][word].
template <typename State>
METAL_FUNC Index partial_offset(thread const Place& place, uint slice, uint part) {
  return ((place.kept + slice) * place.launch.parts + part) * uint(sizeof(State) / 4);
}

template <typename Walk, typename Monoid>
METAL_FUNC void
store_partials(States<Walk, Monoid> states, thread const Place& place, device uint* partials) {
  FERRUM_FOR(slice, Walk::slices) {
    if (place.lane == 0 && place.has_slices) {
      const Index offset = partial_offset<typename Monoid::State>(place, slice, place.launch.part);
      put_state(partials + offset, 1, states.of[slice]);
    }
  }
}

template <typename Walk, typename Monoid>
METAL_FUNC States<Walk, Monoid>
fold_partials(const device uint* partials, thread const Place& place, threadgroup uint* scratch) {
  using State = typename Monoid::State;
  States<Walk, Monoid> total;
  total.clear();
  FERRUM_ROLLED for (uint slice = 0; slice < Walk::slices; ++slice) {
    const uint parts = place.has_slices ? place.launch.parts : 0;
    State state = Monoid::identity();
    FERRUM_ROLLED for (uint part = place.lane; part < parts; part += place.lanes) {
      const State found = get_state<State>(partials + partial_offset<State>(place, slice, part), 1);
      state = extend<Monoid>(state, found, part == place.lane);
    }
    total.rotate(state);
  }
  total.join(place, scratch);
  return total;
}

template <typename Finish, typename Walk, typename Monoid, typename... Results>
METAL_FUNC void
store_results(States<Walk, Monoid> states, thread const Place& place, float divisor, Results... results) {
  FERRUM_FOR(slice, Walk::slices) {
    if (place.lane == 0 && place.has_slices) {
      Finish::store(states.of[slice], divisor, place.kept + slice, results...);
    }
  }
}

template <typename Input, typename R>
METAL_FUNC void
write_step(thread Input& input, Cursor<device R*, RowMajor> cursor, thread const Place& place, Step step) {
  using Walk = typename Input::Walk;
  const auto batches = input.read(place, step);
  PerSlice<Walk, Four<R>> rounded;
  FERRUM_FOR(slice, Walk::slices) {
    FERRUM_FOR(j, 4) {
      rounded.of[slice].at[j] = static_cast<R>(batches.of[slice].value.at[j]);
    }
  }
  store_step(Walk{}, cursor, place, step, rounded);
}

// Stores an input in a row-major result of x's shape.
template <typename Input, typename R>
METAL_FUNC void write_all(Input input, thread const Place& place, device R* result) {
  const Cursor<device R*, RowMajor> cursor = open_cursor(result, RowMajor{}, place);
  if (Input::slots > 0) {
    FERRUM_FOR(i, Input::slots) {
      if (fills_slot<Input::slots>(place, i)) {
        write_step(input, cursor, place, step_in_slot<Input::slots>(place, i));
      }
    }
  } else {
    FERRUM_ROLLED for (Index skip = 0; skip < place.left; skip += place.stride()) {
      write_step(input, cursor, place, place.step_at(skip));
    }
  }
}

}  // namespace ferrum
