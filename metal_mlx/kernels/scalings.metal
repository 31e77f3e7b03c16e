// Opens `scalings`: the map from x to the logits of each of a thread's slices.

PerSlice<Walk, Scaling> scalings;
FERRUM_FOR(slice, Walk::slices) {
#if HAS_SCALES
  const float scale = static_cast<float>(scales[launch.kept.offset(scales_strides, place.kept + slice)]);
#else
  const float scale = numbers[SCALE];
#endif
  scalings.of[slice] = Scaling::of(scale, numbers[SOFTCAP]);
}
