// Softmax, or its gradient, of slices that fit in registers, so that the flat path reads x once.

#include "input.metal"

#if HAS_GRAD
const auto source = hold<SLOTS>(Walk{}, input, place);
const auto states = fold<Monoid>(source, place, scratch);
#include "output.metal"
#else
// Nothing waits for an element until all of them have been asked for.
const auto loaded = hold<SLOTS>(Walk{}, mapped(elements, PerSlice<Walk, Identity<float>>{}), place);
softmax_in_stages<Monoid, Finish>(loaded, scalings, place, scratch, RESULTS);
#endif
