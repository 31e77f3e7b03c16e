// Opens `input`. The mask and an array of scales arrive as views with x's shape.

#include "begin.metal"

const ArrayLayout x_layout = {x_shape, x_strides, x_ndim};
Reader<Walk, T, Map, Monoid::Value, HAS_MASK> input = {};
input.x = x;
input.x_cursor = open_cursor(x_layout, place);

#if HAS_MASK
input.mask = mask;
input.mask_cursor = open_cursor(ArrayLayout{x_shape, mask_strides, x_ndim}, place);
#endif

#if TAKES_LOGITS && HAS_SCALES
const Span scales_at = open_cursor(ArrayLayout{x_shape, scales_strides, x_ndim}, place).kept;
FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
  const float scale = place.has_slice(slice) ? static_cast<float>(scales[scales_at.offset[slice]]) : 1.0f;
  input.maps[slice] = scale_and_cap(scale, numbers[SOFTCAP]);
}
#elif TAKES_LOGITS
FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
  input.maps[slice] = scale_and_cap(numbers[SCALE], numbers[SOFTCAP]);
}
#endif
