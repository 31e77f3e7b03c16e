// Softmax, or its gradient, of slices of any length: a pass for the state, and a second pass to write.

#include "input.metal"

States states = States::of_input(input, place);
states.join_lanes(place, scratch);

#include "output.metal"

write_all(writer, place, input);
