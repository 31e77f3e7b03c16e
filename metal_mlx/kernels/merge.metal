// The second dispatch of a split reduction: merges the parts' states, always in the same order.

#include "begin.metal"

States states = States::of_partials(partials, place);
states.join_lanes(place, scratch);
states.store_results<Finish>(place, numbers[DIVISOR], RESULTS);
