// Reduces whole slices in one dispatch.

#include "input.metal"

store_results<Finish>(fold<Monoid>(input, place, scratch), place, numbers[DIVISOR], RESULTS);
