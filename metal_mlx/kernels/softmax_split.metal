// The second dispatch of a split softmax: each threadgroup merges all the states, and writes its part.

#include "input.metal"

States states = States::of_partials(partials, place);
states.join_lanes(place, scratch);
const Writer<Walk, Finish, R> writer = open_writer<Finish, R>(RESULTS, x_layout, place, states);
writer.write_all(place, input);
