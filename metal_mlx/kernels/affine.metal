// (x - centre) * weight + offset, with those three for each slice: the gradient of norm, var and std.

#include "input.metal"

PerSlice<Walk, Affine> maps = {};
FERRUM_FOR(slice, Walk::slices) {
  const Index at = place.kept + slice;
  maps.of[slice].weight = weight[at];
#if HAS_CENTRE
  maps.of[slice].centre = centre[at];
#endif
#if HAS_OFFSET
  maps.of[slice].offset = offset[at];
#endif
}
write_all(mapped(input, maps), place, RESULTS);
