// Runs a body on the flat path or on the general one. Every thread of a dispatch takes the same.

#include "launch.metal"

Launch turned = launch;
const bool across = follow_memory(turned, x_strides, Flat::across);
const bool flat = launch.flat && across == bool(Flat::across) && EVERY_OPERAND_FITS;

if (flat) {
  using Walk = Flat;
  const Place place = find_place(launch, Walk::across, Walk::slices, launch.group);
#include BODY
} else {
  // The grid suits the flat walk, so a threadgroup may have no block of slices, or with columns several.
  using Walk = Strided;
  const uint64_t width = find_place(turned, across, 1, 0).width;
  FERRUM_ROLLED for (Index block = launch.group; block * width < launch.kept_count; block += launch.groups) {
    const Place place = find_place(turned, across, 1, block);
#include BODY
    if (!Flat::across) {
      break;
    }
  }
}
