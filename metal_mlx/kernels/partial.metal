// The first dispatch of a split: each threadgroup reduces one part of its slices to a state.

#include "input.metal"

store_partials(fold<Monoid>(input, place, scratch), place, partials);
