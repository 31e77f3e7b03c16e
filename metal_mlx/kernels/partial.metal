// The first dispatch of a split: each threadgroup reduces one part of its slices to a state.

#include "input.metal"

States states = States::of_input(input, place);
states.join_lanes(place, scratch);
states.store_partials(place, partials);
