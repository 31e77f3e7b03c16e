// Opens `input`. The mask, an array of scales and the upstream gradient arrive as views with x's shape.

#include "begin.metal"

const ArrayLayout x_layout = {x_shape, x_strides, x_ndim};
using Elements = Reader<Walk, T, Map, HAS_MASK>;
Elements elements = {};
elements.x = x;
elements.x_cursor = open_cursor(x_layout, place);

#if HAS_MASK
elements.mask = mask;
elements.mask_cursor = open_cursor(ArrayLayout{x_shape, mask_strides, x_ndim}, place);
#endif

#if HAS_SCALES
const Span scales_at = open_cursor(ArrayLayout{x_shape, scales_strides, x_ndim}, place).kept;
#endif

#if TAKES_LOGITS || HAS_GRAD
PerSlice<Walk, ScaleAndCap> scalings;
FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
#if HAS_SCALES
  const float scale = place.has_slice(slice) ? static_cast<float>(scales[scales_at.offset[slice]]) : 1.0f;
#else
  const float scale = numbers[SCALE];
#endif
  scalings.of[slice] = scale_and_cap(scale, numbers[SOFTCAP]);
#if TAKES_LOGITS
  elements.maps[slice] = scalings.of[slice];
#endif
}
#endif

#if HAS_GRAD
const Cursor grad_cursor = open_cursor(ArrayLayout{x_shape, grad_strides, x_ndim}, place);
const UpstreamReader<Walk, T, Elements> input = {elements, grad, grad_cursor};
#else
const Elements input = elements;
#endif
