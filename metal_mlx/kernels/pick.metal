// The log-probabilities of a slice's tokens, which its lanes take in turn.

#include "launch.metal"

using Walk = Rows;
const Place place = find_place(launch, false, 1, launch.group);
if (!place.has_slices) {
  return;
}

#include "scalings.metal"

const auto row = open_cursor(x, x_strides, place);
#if HAS_MASK
const auto wanted = open_cursor(mask, mask_strides, place);
#endif
const LogSoftmax saved = {top[place.kept], log_sum[place.kept]};
const int64_t count = integers[TOKEN_COUNT];

FERRUM_ROLLED for (int64_t k = place.lane; k < count; k += place.lanes) {
  const int64_t at = place.kept * count + k;
  const int64_t token = int64_t(tokens[at]);
  float log_p = NAN;
  if (token >= 0 && token < int64_t(launch.reduced_count)) {
    Logit logit = scalings.of[0](row.start[token * row.along], true);
#if HAS_MASK
    logit.value = wanted.start[token * wanted.along] ? logit.value : -INFINITY;
#endif
    log_p = saved(logit, true);
  }
  Finish::store(log_p, token == integers[IGNORE_INDEX], at, RESULTS);
}
