// Softmax, or its gradient, of slices that fit in registers, so that x is read once.

#include "input.metal"

constexpr uint steps = RESIDENT_ELEMENTS / (4 * Walk::slices);
PerSlice<Walk, Batch<Monoid::Value>> held[steps];
States states = States::empty();

FERRUM_UNROLL for (uint i = 0; i < steps; ++i) {
  const int64_t index = place.first + i * place.stride();
  if (index < place.end) {
    held[i] = input.read(place, index);
    states.add(held[i]);
  }
}
states.join_lanes(place, scratch);

#include "output.metal"

FERRUM_UNROLL for (uint i = 0; i < steps; ++i) {
  if (place.first + i * place.stride() < place.end) {
    writer.write(place, held[i]);
  }
}
