// How a threadgroup covers its input. A slice is the set of elements that reduce to one result.
//
// At each step a thread takes four elements of each of its slices. With Rows it has one slice, and its
// vectors run along it. With Columns it has four neighbouring slices, and its vectors run across them.

#include "collectives.h"
#include "indexing.h"

namespace ferrum {

// What the host decided; launch.py packs `sizes` and `tile` in this order.
struct Tiling {
  uint64_t kept_axes;
  uint64_t reduced_axes;
  int64_t kept_count;
  int64_t reduced_count;
  int64_t part_length;
  uint parts;
  uint kept_lanes;
  uint reduced_lanes;
  bool vectors;
  Swizzle tile_swizzle;
};

inline Tiling unpack_tiling(const constant int64_t* sizes, const constant int32_t* tile) {
  return Tiling{
      uint64_t(sizes[0]), uint64_t(sizes[1]), sizes[2], sizes[3], sizes[4], uint(sizes[5]),
      uint(tile[0]), uint(tile[1]), tile[2] != 0, Swizzle{tile[3], tile[4], tile[5]}};
}

// One thread's share of the work. Threads past the last slice have none, but stay for the barriers.
struct Place {
  Tiling tiling;
  uint index;     // in the threadgroup
  uint lane;      // among the threads that share its slices
  uint part;      // of a split slice
  int64_t kept;   // its first slice
  int64_t first;  // its steps start at first, first + stride() and so on, up to end
  int64_t end;
  uint pitch;     // between the four elements of a step

  uint stride() const thread { return 4 * tiling.reduced_lanes; }
  bool has_slice(uint slice) const thread { return kept + slice < tiling.kept_count; }

  // Whether one of its steps takes this element of a slice.
  bool visits(int64_t element) const thread {
    if (element < first || element >= end) {
      return false;
    }
    const uint in_step = uint(element - first - quotient(element - first, stride()) * stride());
    return in_step % pitch == 0 && in_step < 4 * pitch;
  }
};

// Threadgroups count through the slices along x and then y, and through the parts along z.
template <typename Walk>
inline Place find_place(Tiling tiling, uint index, uint3 group, uint3 groups) {
  const bool rows = Walk::slices == 1;
  const uint lane = rows ? index % tiling.reduced_lanes : index / tiling.kept_lanes;
  const uint kept_lane = rows ? index / tiling.reduced_lanes : index % tiling.kept_lanes;
  const int64_t block = int64_t(group.y) * groups.x + group.x;
  const int64_t kept = (block * tiling.kept_lanes + kept_lane) * Walk::slices;
  const int64_t begin = group.z * tiling.part_length;
  const int64_t left = kept < tiling.kept_count ? tiling.reduced_count - begin : 0;
  const int64_t length = left < tiling.part_length ? left : tiling.part_length;
  const int64_t first = begin + (rows ? 4 * lane : lane);
  return Place{tiling, index, lane, group.z, kept, first, begin + length, rows ? 1u : tiling.reduced_lanes};
}

// One T for each slice of a thread.
template <typename Walk, typename T>
struct PerSlice {
  T of[Walk::slices];
};

// Where a thread's slices start in one array, and how to move along them.
struct Cursor {
  Span kept;
  Axes reduced;
};

inline Cursor open_cursor(ArrayLayout array, thread const Place& place) {
  const Axes kept = merge_axes(array, place.tiling.kept_axes);
  return Cursor{
      locate(kept, place.kept, place.tiling.kept_count, place.tiling.vectors),
      merge_axes(array, place.tiling.reduced_axes)};
}

struct Rows {
  enum : uint { slices = 1, scratch_cells = 32 };

  template <typename T>
  static PerSlice<Rows, Quad<T>>
  load(const device T* data, thread const Cursor& cursor, thread const Place& place, int64_t index) {
    const Span span = locate(cursor.reduced, index, place.end, place.tiling.vectors);
    return PerSlice<Rows, Quad<T>>{{load_quad(data + cursor.kept.offset[0], span)}};
  }

  template <typename T>
  static void store(
      device T* data, thread const Cursor& cursor, thread const Place& place, int64_t index,
      PerSlice<Rows, Quad<T>> quads) {
    const Span span = locate(cursor.reduced, index, place.end, place.tiling.vectors);
    store_quad(data + cursor.kept.offset[0], span, quads.of[0]);
  }

  // Short rows share a simdgroup, and longer ones take one or several.
  template <typename Monoid>
  static typename Monoid::State
  join_lanes(typename Monoid::State state, thread const Place& place, threadgroup uint* scratch) {
    const uint lanes = place.tiling.reduced_lanes;
    if (lanes <= 32) {
      return warp_reduce<Monoid>(state, place.index % 32, lanes, 32);
    }
    return block_reduce<Monoid>(state, scratch, place.index, lanes * place.tiling.kept_lanes, lanes);
  }
};

struct Columns {
  // The scratch is a tile with a cell for each thread, and then a total for each of its columns.
  enum : uint { slices = 4, tile_cells = 256, scratch_cells = 256 + 128 };

  template <typename T>
  static PerSlice<Columns, Quad<T>>
  load(const device T* data, thread const Cursor& cursor, thread const Place& place, int64_t index) {
    PerSlice<Columns, Quad<T>> quads = {};
    FERRUM_UNROLL for (uint j = 0; j < 4; ++j, index += place.pitch) {
      if (index < place.end) {
        const Quad<T> across = load_quad(data + strided_offset(cursor.reduced, index), cursor.kept);
        FERRUM_UNROLL for (uint slice = 0; slice < 4; ++slice) {
          quads.of[slice].at[j] = across.at[slice];
        }
      }
    }
    return quads;
  }

  template <typename T>
  static void store(
      device T* data, thread const Cursor& cursor, thread const Place& place, int64_t index,
      PerSlice<Columns, Quad<T>> quads) {
    FERRUM_UNROLL for (uint j = 0; j < 4; ++j, index += place.pitch) {
      if (index < place.end) {
        const Quad<T> across = {{quads.of[0].at[j], quads.of[1].at[j], quads.of[2].at[j], quads.of[3].at[j]}};
        store_quad(data + strided_offset(cursor.reduced, index), cursor.kept, across);
      }
    }
  }

  // The threads of one column lie in different simdgroups. They write their states along the rows of a
  // tile, and a team of neighbouring lanes reads each column back and reduces it. The swizzle spreads
  // that column over the banks.
  template <typename Monoid>
  static typename Monoid::State
  join_lanes(typename Monoid::State state, thread const Place& place, threadgroup uint* scratch) {
    using State = typename Monoid::State;
    const uint height = place.tiling.reduced_lanes;
    const uint width = place.tiling.kept_lanes;
    if (height == 1) {
      return state;
    }
    put_state(scratch + swizzle(place.index, place.tiling.tile_swizzle), scratch_cells, state);
    metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);

    const uint team = height >= 32 ? 32u : 1u << (31 - metal::clz(height));
    const uint column = place.index / team;
    const uint member = place.index % team;
    State total = Monoid::identity();
    for (uint row = member; row < height && column < width; row += team) {
      const uint cell = swizzle(row * width + column, place.tiling.tile_swizzle);
      total = Monoid::combine(total, get_state<State>(scratch + cell, scratch_cells));
    }
    total = warp_reduce<Monoid>(total, place.index % 32, team, 32);
    if (member == 0 && column < width) {
      put_state(scratch + tile_cells + column, scratch_cells, total);
    }
    metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
    return get_state<State>(scratch + tile_cells + place.index % width, scratch_cells);
  }
};

}  // namespace ferrum
