// (x - centre) * weight + offset, with those three for each slice: the gradient of norm, var and std.

#include "input.metal"

Writer<Walk, Finish, R> writer = {};
writer.output = open_output<Walk>(RESULTS, x_layout, place);

FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
  if (place.has_slice(slice)) {
    const int64_t at = place.kept + slice;
    writer.finishes[slice].weight = weight[at];
#if HAS_CENTRE
    writer.finishes[slice].centre = centre[at];
#endif
#if HAS_OFFSET
    writer.finishes[slice].offset = offset[at];
#endif
  }
}
write_all(writer, place, input);
