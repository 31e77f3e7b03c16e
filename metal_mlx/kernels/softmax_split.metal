// The second dispatch of a split softmax: each threadgroup merges all the states, and writes its part.

#include "input.metal"

const auto source = input;
const auto states = fold_partials<Walk, Monoid>(partials, place, scratch);

#include "output.metal"
