// Which thread takes which elements. A slice is the set of elements that reduce to one result.
//
// Neighbouring threads lie either along a slice or across slices, whichever follows memory.

#include "axes.h"

namespace ferrum {

// XORs the `bits` bits at `base + shift` into those at `base`. A negative shift moves them upwards.
METAL_FUNC uint swizzle(uint offset, int bits, int base, int shift) {
  const uint field = ((1u << bits) - 1u) << base;
  return offset ^ (shift >= 0 ? (offset >> shift) & field : (offset & field) << -shift);
}

// What the host decided, and where this thread is in the grid.
struct Launch {
  Index kept_count;
  Index reduced_count;
  Index part_length;
  uint parts;
  Axes kept;
  Axes reduced;
  int run_axes;     // the kept axes that follow the last reduced one
  uint along_bits;  // 2^bits neighbouring threads, or all of them, lie along a slice; or across slices
  uint across_bits;
  bool flat;      // the flat path is allowed
  bool reorders;  // the order of a fold may follow x's strides
  const constant int32_t* swizzle;
  uint index;  // in the threadgroup
  uint threads;
  Index group;
  Index groups;
  uint part;  // of a split slice
};

// launch.py packs the arrays in this order. Threadgroups count slices along x and then y, and parts along z.
METAL_FUNC Launch unpack_launch(
    const constant int64_t* sizes, const constant int32_t* tile, const device int64_t* table, uint index,
    uint3 threads, uint3 group, uint3 groups) {
  const device Axis* axes = reinterpret_cast<const device Axis*>(table);
  return {
      Index(sizes[0]), Index(sizes[1]), Index(sizes[2]), uint(sizes[3]),
      {axes, int(sizes[4]), 1}, {axes + sizes[4], int(sizes[5]), 1}, int(sizes[6]),
      uint(tile[0]), uint(tile[1]), tile[2] != 0, tile[3] != 0, tile + 4,
      index, threads.x, Index(group.y) * groups.x + group.x, Index(groups.x) * groups.y, group.z};
}

// Turns the walk to follow a transposed x, and returns whether threads then lie across slices.
METAL_FUNC bool follow_memory(thread Launch& launch, const constant int64_t* strides, bool across) {
  if (!launch.reorders) {
    return across;
  }
  const device Axis* slowest = launch.reduced.fastest + launch.reduced.count - 1;
  if (is_finer(strides, *slowest, *launch.reduced.fastest)) {
    launch.reduced = {slowest, launch.reduced.count, -1};
  }
  const device Axis& kept = *launch.kept.fastest;
  const device Axis& reduced = *launch.reduced.fastest;
  return across ? !is_finer(strides, reduced, kept) : is_finer(strides, kept, reduced);
}

// Four elements of each of a thread's slices.
struct Step {
  Index skip;  // from the thread's first element to the step's
  Span span;
  uint slot;  // where registers hold it
};

// One thread's share of the work. Threads past the last slice have none, but stay for the barriers.
struct Place {
  Launch launch;
  bool across;
  bool has_slices;
  uint width;  // the threads that have other slices
  uint lanes;  // the threads that share its slices
  uint lane;
  uint pitch;   // between the elements of a step
  Index kept;   // its first slice
  Index first;  // its first element
  Index left;   // from there to the end of the part. A step starts at each multiple of stride() below that

  METAL_FUNC uint stride() const thread { return 4 * lanes; }
  METAL_FUNC Step step_at(Index skip) const thread { return {skip, {left - skip, pitch}}; }
};

// Registers hold a thread's steps in unrolled slots. Only its last step can be cut short, so that always
// takes the last slot, and the others need no tests.
template <uint slots>
METAL_FUNC bool fills_slot(thread const Place& place, uint slot) {
  return (slot + 1 < slots ? (slot + 1) * place.stride() : 0) < place.left;
}

template <uint slots>
METAL_FUNC Step step_in_slot(thread const Place& place, uint slot) {
  if (slot + 1 < slots) {
    return {slot * place.stride(), {0, place.pitch, true}, slot};
  }
  Index skip = 0;
  FERRUM_FOR(i, slots) {
    skip = i * place.stride() < place.left ? i * place.stride() : skip;
  }
  return {skip, {place.left - skip, place.pitch}, slot};
}

// Lays a threadgroup over one block of slices, `each` to a thread.
METAL_FUNC Place find_place(thread const Launch& launch, bool across, uint each, Index block) {
  const uint bits = across ? launch.across_bits : launch.along_bits;
  const uint line = metal::min(1u << bits, launch.threads), lines = metal::max(launch.threads >> bits, 1u);
  const uint in_line = launch.index & ((1u << bits) - 1), of_line = launch.index >> bits;
  const uint width = across ? line : lines, lanes = across ? lines : line, lane = across ? of_line : in_line;
  const Index kept = (block * width + (across ? in_line : of_line)) * each;

  // A simdgroup that spans several lines of columns takes neighbouring ones.
  const uint pitch = across && line < 32 ? lines : 1, lead = pitch == 1 ? 4 * lane : lane;
  const Index begin = launch.part * launch.part_length, after = launch.reduced_count - begin;
  const Index length = after < launch.part_length ? after : launch.part_length;
  const bool busy = kept < launch.kept_count;
  const Index left = busy && lead < length ? length - lead : 0;
  return {launch, across, busy, width, lanes, lane, pitch, busy ? kept : 0, begin + lead, left};
}

}  // namespace ferrum
