// Opens `input`: x, masked and mapped. Every operand with strides has x's shape.

#if HAS_MASK
const Masked<Reader<Walk, T>> elements = {
    reader<Walk>(x, x_strides, place), reader<Walk>(mask, mask_strides, place)};
#else
const auto elements = reader<Walk>(x, x_strides, place);
#endif

#if SCALES
#include "scalings.metal"
#endif

#if HAS_GRAD
const auto input = mapped(zipped(elements, reader<Walk>(grad, grad_strides, place)), PerSlice<Walk, Map>{});
#elif SCALES
const auto input = mapped(elements, scalings);
#else
const auto input = mapped(elements, PerSlice<Walk, Map>{});
#endif
