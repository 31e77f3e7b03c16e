// The steps that the kernels are made of, for any walk and any op.

#include "ops.h"
#include "walks.h"

namespace ferrum {

// A thread's input: elements of x, masked and mapped.
template <typename Walk, typename T, typename Map, bool masked>
struct Reader {
  using Value = typename Map::Result;

  const device T* x;
  Cursor x_cursor;
  const device bool* mask;
  Cursor mask_cursor;
  Map maps[Walk::slices];

  PerSlice<Walk, Batch<Value>> read(thread const Place& place, int64_t index) const thread {
    const PerSlice<Walk, Quad<T>> elements = Walk::load(x, x_cursor, place, index);
    PerSlice<Walk, Quad<bool>> wanted = {};
    if (masked) {
      wanted = Walk::load(mask, mask_cursor, place, index);
    }
    PerSlice<Walk, Batch<Value>> batches;
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      thread Batch<Value>& batch = batches.of[slice];
      batch.index = index;
      batch.pitch = place.pitch;
      FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
        batch.value[j] = maps[slice](elements.of[slice].at[j]);
        batch.keep[j] = index + j * place.pitch < place.end && (!masked || wanted.of[slice].at[j]);
      }
    }
    return batches;
  }
};

// The running states of a thread's slices.
template <typename Walk, typename Monoid>
struct Accumulator {
  using State = typename Monoid::State;
  enum : uint { state_words = sizeof(State) / 4, scratch_words = Walk::scratch_cells * (sizeof(State) / 4) };

  State of[Walk::slices];

  static Accumulator empty() {
    Accumulator states;
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      states.of[slice] = Monoid::identity();
    }
    return states;
  }

  void add(thread const PerSlice<Walk, Batch<typename Monoid::Value>>& batches) thread {
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      of[slice] = Monoid::combine(of[slice], fold_batch(Monoid{}, batches.of[slice]));
    }
  }

  void absorb(thread const Accumulator& other) thread {
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      of[slice] = Monoid::combine(of[slice], other.of[slice]);
    }
  }

  // Folds all of the thread's steps. Three levels keep every chain of additions short, and with it the
  // rounding error of a float32 sum.
  template <typename Input>
  static Accumulator of_input(thread const Input& input, thread const Place& place) {
    Accumulator total = empty();
    for (int64_t index = place.first; index < place.end;) {
      Accumulator middle = empty();
      for (uint chains = 0; chains < 64 && index < place.end; ++chains) {
        Accumulator chain = empty();
        for (uint steps = 0; steps < 32 && index < place.end; ++steps, index += place.stride()) {
          const auto batches = input.read(place, index);
          chain.add(batches);
        }
        middle.absorb(chain);
      }
      total.absorb(middle);
    }
    return total;
  }

  // Afterwards every thread of a slice holds the state of all of them.
  void join_lanes(thread const Place& place, threadgroup uint* scratch) thread {
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      of[slice] = Walk::template join_lanes<Monoid>(of[slice], place, scratch);
    }
  }

  // The partial states of split slices lie in device memory as [slice][part][word].
  static int64_t partial_offset(thread const Place& place, uint slice, uint part) {
    return ((place.kept + slice) * place.tiling.parts + part) * state_words;
  }

  void store_partials(thread const Place& place, device uint* partials) const thread {
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      if (place.lane == 0 && place.has_slice(slice)) {
        put_state(partials + partial_offset(place, slice, place.part), 1, of[slice]);
      }
    }
  }

  static Accumulator of_partials(const device uint* partials, thread const Place& place) {
    Accumulator total = empty();
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      const uint parts = place.has_slice(slice) ? place.tiling.parts : 0;
      for (uint part = place.lane; part < parts; part += place.tiling.reduced_lanes) {
        const State partial = get_state<State>(partials + partial_offset(place, slice, part), 1);
        total.of[slice] = Monoid::combine(total.of[slice], partial);
      }
    }
    return total;
  }

  template <typename Finish, typename... Results>
  void store_results(thread const Place& place, float divisor, Results... results) const thread {
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      if (place.lane == 0 && place.has_slice(slice)) {
        Finish::store(of[slice], divisor, place.kept + slice, results...);
      }
    }
  }
};

// A thread's output when the result has x's shape, as softmax's does.
template <typename Walk, typename R>
struct Output {
  device R* result;
  Cursor cursor;

  void store(thread const Place& place, int64_t index, PerSlice<Walk, Quad<float>> values) const thread {
    PerSlice<Walk, Quad<R>> rounded;
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
        rounded.of[slice].at[j] = static_cast<R>(values.of[slice].at[j]);
      }
    }
    Walk::store(result, cursor, place, index, rounded);
  }
};

template <typename Walk, typename R>
inline Output<Walk, R> open_output(device R* result, ArrayLayout x, thread const Place& place) {
  return Output<Walk, R>{result, open_cursor(ArrayLayout{x.shape, nullptr, x.rank}, place)};
}

// Writes each element through the finish of its slice.
template <typename Walk, typename Finish, typename R>
struct Writer {
  Output<Walk, R> output;
  Finish finishes[Walk::slices];

  template <typename Value>
  PerSlice<Walk, Quad<float>> finish(thread const PerSlice<Walk, Batch<Value>>& batches) const thread {
    PerSlice<Walk, Quad<float>> values;
    FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
      FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
        values.of[slice].at[j] = finishes[slice](batches.of[slice].value[j], batches.of[slice].keep[j]);
      }
    }
    return values;
  }

  template <typename Value>
  void write(thread const Place& place, thread const PerSlice<Walk, Batch<Value>>& batches) const thread {
    output.store(place, batches.of[0].index, finish(batches));
  }
};

template <typename AnyWriter, typename Input>
inline void write_all(thread AnyWriter& writer, thread const Place& place, thread const Input& input) {
  for (int64_t index = place.first; index < place.end; index += place.stride()) {
    const auto batches = input.read(place, index);
    writer.write(place, batches);
  }
}

}  // namespace ferrum
