// Reduces whole slices in one dispatch.

#include "input.metal"

States states = States::of_input(input, place);
states.join_lanes(place, scratch);
states.store_results<Finish>(place, numbers[DIVISOR], RESULTS);
