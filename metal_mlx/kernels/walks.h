// How a thread moves through memory. A kernel has a flat walk, Rows or Columns, and Strided for all else.
//
// The flat walks need every operand's reduced axes to merge, and its vectors to lie side by side. An offset
// within a slice is then at most one 32-bit product.

#include "place.h"

namespace ferrum {

// One T for each slice of a thread.
template <typename Walk, typename T>
struct PerSlice {
  T of[Walk::slices];
};

// Where a thread's first slice starts in one array, and the stride of the fastest reduced axis.
template <typename Pointer, typename Strides>
struct Cursor {
  Pointer start;
  Strides strides;
  int64_t along;
};

template <typename Pointer, typename Strides>
METAL_FUNC Cursor<Pointer, Strides> open_cursor(Pointer data, Strides strides, thread const Place& place) {
  const int64_t start = place.launch.kept.offset(strides, place.kept);
  return {data + start, strides, stride_of(strides, *place.launch.reduced.fastest)};
}

// A thread has one slice, and its vectors run along it.
struct Rows {
  enum : uint { slices = 1, across = 0 };

  template <typename Strides>
  static METAL_FUNC bool fits(thread const Launch& launch, Strides strides) {
    return launch.reduced.merge(strides, 1);
  }
};

// Rolled loops shift the items, since indexing them would move them out of registers.
template <typename T, typename At>
METAL_FUNC PerSlice<Rows, Four<T>> load_step(Rows, At cursor, thread const Place& place, Step step) {
  const device T* first = cursor.start + place.first + step.skip;
  if (step.span.has(3)) {
    return {{load_vector<4>(first)}};
  }
  Four<T> items = {};
  FERRUM_ROLLED for (uint j = uint(step.span.left); j-- > 0;) {
    items = {{first[j], items.at[0], items.at[1]}};
  }
  return {{items}};
}

template <typename At, typename T>
METAL_FUNC void
store_step(Rows, At cursor, thread const Place& place, Step step, PerSlice<Rows, Four<T>> row) {
  device T* first = cursor.start + place.first + step.skip;
  Four<T> items = row.of[0];
  if (step.span.has(3)) {
    store_vector(first, items);
    return;
  }
  FERRUM_ROLLED for (uint j = 0; j < step.span.left; ++j) {
    first[j] = items.at[0];
    items = {{items.at[1], items.at[2]}};
  }
}

// A thread has one slice, or four neighbouring ones that it reads as a vector.
//
// The host takes four only where they divide the run of kept axes that follow the last reduced one.
template <uint count>
struct Columns {
  enum : uint { slices = count, across = 1 };

  template <typename Strides>
  static METAL_FUNC bool fits(thread const Launch& launch, Strides strides) {
    const Axes run = {launch.kept.fastest, launch.run_axes, 1};
    const bool merged = launch.reduced.merge(strides, stride_of(strides, *launch.reduced.fastest));
    return merged && (count == 1 || run.merge(strides, 1));
  }

  static METAL_FUNC int offset(int64_t along, thread const Place& place, Step step, uint j) {
    return int(place.first + step.skip + j * place.pitch) * int(along);
  }
};

template <typename T, uint count, typename At>
METAL_FUNC PerSlice<Columns<count>, Four<T>>
load_step(Columns<count> walk, At cursor, thread const Place& place, Step step) {
  PerSlice<Columns<count>, Four<T>> items = {};
  FERRUM_FOR(j, 4) {
    if (step.span.has(j)) {
      const auto line = load_vector<count>(cursor.start + walk.offset(cursor.along, place, step, j));
      FERRUM_FOR(slice, count) {
        items.of[slice].at[j] = line.at[slice];
      }
    }
  }
  return items;
}

template <uint count, typename At, typename T>
METAL_FUNC void store_step(
    Columns<count> walk, At cursor, thread const Place& place, Step step,
    PerSlice<Columns<count>, Four<T>> items) {
  FERRUM_FOR(j, 4) {
    Vector<T, count> line;
    FERRUM_FOR(slice, count) {
      line.at[slice] = items.of[slice].at[j];
    }
    if (step.span.has(j)) {
      store_vector(cursor.start + walk.offset(cursor.along, place, step, j), line);
    }
  }
}

// A thread has one slice, with any strides. Along a slice it takes the same elements as with Rows.
struct Strided {
  enum : uint { slices = 1 };

  // Whether a whole step lies on the fastest axis, so that one offset locates it.
  static METAL_FUNC bool is_one_run(thread const Place& place, Step step) {
    const device Axis& axis = *place.launch.reduced.fastest;
    const Index index = place.first + step.skip, run_end = (quotient(index, axis) + 1) * Index(axis.size);
    return step.span.has(3) && index + 3 * place.pitch < run_end;
  }

  template <typename Pointer, typename Strides>
  static METAL_FUNC Pointer
  locate(Cursor<Pointer, Strides> cursor, thread const Place& place, Step step, uint j) {
    return cursor.start +
           place.launch.reduced.offset(cursor.strides, place.first + step.skip + j * place.pitch);
  }
};

// Bytes, which are masks as a rule, take only the loop. That keeps the kernels that have one small.
template <typename T, typename At>
METAL_FUNC PerSlice<Strided, Four<T>> load_step(Strided, At cursor, thread const Place& place, Step step) {
  if (sizeof(T) > 1 && Strided::is_one_run(place, step)) {
    const device T* first = Strided::locate(cursor, place, step, 0);
    const int64_t apart = cursor.along * place.pitch;
    if (apart == 1 && place.launch.flat) {
      return {{load_vector<4>(first)}};
    }
    return {{{{first[0], first[apart], first[2 * apart], first[3 * apart]}}}};
  }
  Four<T> items = {};
  FERRUM_ROLLED for (uint j = step.span.count(); j-- > 0;) {
    items = {{*Strided::locate(cursor, place, step, j), items.at[0], items.at[1], items.at[2]}};
  }
  return {{items}};
}

template <typename At, typename T>
METAL_FUNC void
store_step(Strided, At cursor, thread const Place& place, Step step, PerSlice<Strided, Four<T>> row) {
  Four<T> items = row.of[0];
  if (Strided::is_one_run(place, step)) {
    device T* first = Strided::locate(cursor, place, step, 0);
    FERRUM_FOR(j, 4) {
      first[j * place.pitch * cursor.along] = items.at[j];
    }
    return;
  }
  FERRUM_ROLLED for (uint j = 0; j < step.span.count(); ++j) {
    *Strided::locate(cursor, place, step, j) = items.at[0];
    items = {{items.at[1], items.at[2], items.at[3]}};
  }
}

// The row-major index in its slice of each element of a step.
METAL_FUNC Four<Index> positions_of(thread const Place& place, Step step) {
  Four<Index> positions;
  FERRUM_FOR(j, 4) {
    positions.at[j] = place.first + step.skip + j * place.pitch;
    if (place.launch.reduced.direction < 0) {
      positions.at[j] = Index(place.launch.reduced.offset(Positions{}, positions.at[j]));
    }
  }
  return positions;
}

}  // namespace ferrum
