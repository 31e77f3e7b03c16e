// Opens `writer`, which finishes each element from the joined `states` of its slice.

Writer<Walk, Finish, R> finisher;
finisher.output = open_output<Walk>(RESULTS, x_layout, place);
FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
  finisher.finishes[slice] = Finish::of(states.of[slice]);
}

#if HAS_LOGITS
const Cursor logits_cursor = open_cursor(ArrayLayout{x_shape, logits_strides, x_ndim}, place);
UpstreamWriter<Walk, Finish, R, true> writer = {finisher, scalings, logits, logits_cursor};
#elif HAS_GRAD
UpstreamWriter<Walk, Finish, R, false> writer = {finisher, scalings, nullptr, Cursor{}};
#else
Writer<Walk, Finish, R> writer = finisher;
#endif
