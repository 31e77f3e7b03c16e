// Softmax, or its gradient, of slices of any length: a pass for the state, and a second pass to write.

#include "input.metal"

const auto source = input;
const auto states = fold<Monoid>(source, place, scratch);

#include "output.metal"
