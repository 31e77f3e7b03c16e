// Writes each element of `source`, finished from the `states` of its slice.

PerSlice<Walk, Finish> finishes;
FERRUM_FOR(slice, Walk::slices) {
  finishes.of[slice] = Finish::of(states.of[slice]);
}

#if HAS_GRAD
PerSlice<Walk, Unscale<Scaling>> slopes;
FERRUM_FOR(slice, Walk::slices) {
  slopes.of[slice] = {scalings.of[slice]};
}
#if HAS_LOGITS
const auto logit_grads = zipped(mapped(source, finishes), reader<Walk>(logits, logits_strides, place));
#else
const auto logit_grads = mapped(source, finishes);
#endif
write_all(mapped(logit_grads, slopes), place, RESULTS);
#else
write_all(mapped(source, finishes), place, RESULTS);
#endif
