// Softmax of slices of any length: an online pass for the state, and a second pass to write.

#include "input.metal"

States states = States::of_input(input, place);
states.join_lanes(place, scratch);
const Writer<Walk, Finish, R> writer = open_writer<Finish, R>(RESULTS, x_layout, place, states);
writer.write_all(place, input);
