// The second dispatch of a split softmax: each threadgroup merges all the states, and writes its part.

#include "input.metal"

States states = States::of_partials(partials, place);
states.join_lanes(place, scratch);

#include "output.metal"

write_all(writer, place, input);
