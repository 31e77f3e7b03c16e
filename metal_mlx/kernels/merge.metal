// The second dispatch of a split reduction: merges the parts' states, always in the same order.

#include "launch.metal"

const Place place = find_place(launch, false, 1, launch.group);
store_results<Finish>(
    fold_partials<Rows, Monoid>(partials, place, scratch), place, numbers[DIVISOR], RESULTS);
