// Joins the states of the threads that share a slice. Every thread of the threadgroup must make the call.
// Each gets its slice's state with the same bits, and `scratch` is free for the next call.

#include "monoids.h"
#include "place.h"

namespace ferrum {

// For each word of a state: a tile with a cell for each thread, and then a total for each of its columns.
struct Scratch {
  enum : uint { tile = 256, cells = 256 + 128 };
};

// Spares the first of several states a combination with the identity.
template <typename Monoid, typename State>
METAL_FUNC State extend(State state, State next, bool first) {
  if (first) {
    return next;
  }
  return Monoid::combine(state, next);
}

// Short rows share a simdgroup. Longer ones join each simdgroup, and then the simdgroups as lanes of one.
template <typename Monoid, typename State>
METAL_FUNC State join_along(State state, thread const Place& place, threadgroup uint* scratch) {
  const uint index = place.launch.index, lane = index % 32;
  if (place.lanes < 32) {
    return join_team<Monoid>(state, lane, place.lanes);
  }
  state = simd_join(Monoid{}, state, lane);
  if (place.lanes == 32) {
    return state;
  }
  // Lane i of a row's simdgroup i writes the cell that lane i of each reads.
  const uint cell = index - place.lane + lane;
  if (lane == place.lane / 32) {
    put_state(scratch + cell, Scratch::cells, state);
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  state = Monoid::identity();
  if (lane < place.lanes / 32) {
    state = get_state<State>(scratch + cell, Scratch::cells);
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  return simd_join(Monoid{}, state, lane);
}

// The threads of one column lie in different simdgroups. They write their states along the rows of a tile,
// and a team of neighbouring lanes reads each column back. The swizzle spreads that column over the banks.
template <typename Monoid, typename State>
METAL_FUNC State join_across(State state, thread const Place& place, threadgroup uint* scratch) {
  const uint index = place.launch.index, width = place.width, height = place.lanes;
  const constant int32_t* by = place.launch.swizzle;
  if (height == 1) {
    return state;
  }
  put_state(scratch + swizzle(index, by[0], by[1], by[2]), Scratch::cells, state);
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);

  const uint bits = metal::min(31 - metal::clz(height), 5u), team = 1u << bits;
  const uint column = index >> bits, member = index & (team - 1);
  state = Monoid::identity();
  FERRUM_ROLLED for (uint row = member; row < height && column < width; row += team) {
    const uint cell = swizzle(row * width + column, by[0], by[1], by[2]);
    const State found = get_state<State>(scratch + cell, Scratch::cells);
    state = extend<Monoid>(state, found, row == member);
  }
  state = join_team<Monoid>(state, index % 32, team);
  if (member == 0 && column < width) {
    put_state(scratch + Scratch::tile + column, Scratch::cells, state);
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  return get_state<State>(scratch + Scratch::tile + (index & (width - 1)), Scratch::cells);
}

}  // namespace ferrum
