// An input gives a batch for each of a thread's slices at each step. Inputs are built from one another:
//
//   using Walk, Value;
//   enum { slots, masked };     how many steps registers hold, or 0 for memory; whether there is a mask
//   PerSlice<Walk, Batch<Value>> read(place, step);

#include "monoids.h"
#include "walks.h"

namespace ferrum {

// An array's elements.
template <typename W, typename T, typename Strides = const constant int64_t*>
struct Reader {
  using Walk = W;
  using Value = T;
  enum : uint { slots = 0, masked = 0 };

  Cursor<const device T*, Strides> cursor;

  METAL_FUNC PerSlice<Walk, Batch<T>> read(thread const Place& place, Step step) const thread {
    const PerSlice<Walk, Four<T>> items = load_step<T>(Walk{}, cursor, place, step);
    PerSlice<Walk, Batch<T>> batches;
    FERRUM_FOR(slice, Walk::slices) {
      batches.of[slice] = {items.of[slice], {{true, step.span.has(1), step.span.has(2), step.span.has(3)}}};
    }
    return batches;
  }
};

template <typename Walk, typename T, typename Strides>
METAL_FUNC Reader<Walk, T, Strides> reader(const device T* data, Strides strides, thread const Place& place) {
  return {open_cursor(data, strides, place)};
}

// Keeps the elements at which a mask is true.
template <typename Input>
struct Masked {
  using Walk = typename Input::Walk;
  using Value = typename Input::Value;
  enum : uint { slots = Input::slots, masked = 1 };

  Input input;
  Reader<Walk, bool> mask;

  METAL_FUNC PerSlice<Walk, Batch<Value>> read(thread const Place& place, Step step) const thread {
    PerSlice<Walk, Batch<Value>> batches = input.read(place, step);
    const PerSlice<Walk, Batch<bool>> wanted = mask.read(place, step);
    FERRUM_FOR(slice, Walk::slices) {
      batches.of[slice].keep = wanted.of[slice].value;  // false past the end too
    }
    return batches;
  }
};

template <typename First, typename Second>
struct Both {
  First first;
  Second second;
};

// Two inputs side by side. The first says what is kept.
template <typename First, typename Second>
struct Zipped {
  using Walk = typename First::Walk;
  using Value = Both<typename First::Value, typename Second::Value>;
  enum : uint { slots = First::slots, masked = First::masked };

  First first;
  Second second;

  METAL_FUNC PerSlice<Walk, Batch<Value>> read(thread const Place& place, Step step) const thread {
    const auto firsts = first.read(place, step);
    const auto seconds = second.read(place, step);
    PerSlice<Walk, Batch<Value>> batches;
    FERRUM_FOR(slice, Walk::slices) {
      batches.of[slice].keep = firsts.of[slice].keep;
      FERRUM_FOR(j, 4) {
        batches.of[slice].value.at[j] = {firsts.of[slice].value.at[j], seconds.of[slice].value.at[j]};
      }
    }
    return batches;
  }
};

template <typename First, typename Second>
METAL_FUNC Zipped<First, Second> zipped(First first, Second second) {
  return {first, second};
}

// Each element through its slice's map.
template <typename Input, typename Map>
struct Mapped {
  using Walk = typename Input::Walk;
  using Value = typename Map::Result;
  enum : uint { slots = Input::slots, masked = Input::masked };

  Input input;
  PerSlice<Walk, Map> maps;

  METAL_FUNC PerSlice<Walk, Batch<Value>> read(thread const Place& place, Step step) const thread {
    const auto given = input.read(place, step);
    PerSlice<Walk, Batch<Value>> batches;
    FERRUM_FOR(slice, Walk::slices) {
      batches.of[slice].keep = given.of[slice].keep;
      batches.of[slice].value = map_batch(maps.of[slice], given.of[slice]);
    }
    return batches;
  }
};

template <typename Input, typename Walk, typename Map>
METAL_FUNC Mapped<Input, Map> mapped(Input input, PerSlice<Walk, Map> maps) {
  return {input, maps};
}

// All of a thread's elements, in registers. They are at most 32, so the mask is the bits of one word.
template <typename Input, uint count>
struct Held {
  using Walk = typename Input::Walk;
  using Value = typename Input::Value;
  enum : uint { slots = count, masked = Input::masked };

  PerSlice<Walk, Four<Value>> values[slots];
  uint kept;

  METAL_FUNC PerSlice<Walk, Batch<Value>> read(thread const Place&, Step step) const thread {
    PerSlice<Walk, Batch<Value>> batches;
    FERRUM_FOR(slice, Walk::slices) {
      batches.of[slice].value = values[step.slot].of[slice];
      FERRUM_FOR(j, 4) {
        const uint bit = 1u << (4 * (step.slot * Walk::slices + slice) + j);
        batches.of[slice].keep.at[j] = masked ? (kept & bit) != 0 : step.span.has(j);
      }
    }
    return batches;
  }
};

template <uint slots, typename Walk, typename Input>
METAL_FUNC Held<Input, slots> hold(Walk, Input input, thread const Place& place) {
  Held<Input, slots> held;
  held.kept = 0;
  FERRUM_FOR(i, slots) {
    if (fills_slot<slots>(place, i)) {
      const auto batches = input.read(place, step_in_slot<slots>(place, i));
      FERRUM_FOR(slice, Walk::slices) {
        held.values[i].of[slice] = batches.of[slice].value;
        FERRUM_FOR(j, 4) {
          held.kept |= uint(batches.of[slice].keep.at[j]) << (4 * (i * Walk::slices + slice) + j);
        }
      }
    }
  }
  return held;
}

// Replaces each float that is held by its map.
template <typename Input, uint slots, typename Walk, typename Map>
METAL_FUNC Held<Input, slots>
remap(Held<Input, slots> held, PerSlice<Walk, Map> maps, thread const Place& place) {
  FERRUM_FOR(i, slots) {
    if (fills_slot<slots>(place, i)) {
      const auto batches = held.read(place, step_in_slot<slots>(place, i));
      FERRUM_FOR(slice, Walk::slices) {
        held.values[i].of[slice] = map_batch(maps.of[slice], batches.of[slice]);
      }
    }
  }
  return held;
}

// The general path stays a rolled loop, so it holds nothing and reads again for each stage.
template <uint slots, typename Input>
METAL_FUNC Input hold(Strided, Input input, thread const Place&) {
  return input;
}

template <typename Input, typename Map>
METAL_FUNC Mapped<Input, Map> remap(Input input, PerSlice<Strided, Map> maps, thread const Place&) {
  return {input, maps};
}

}  // namespace ferrum
