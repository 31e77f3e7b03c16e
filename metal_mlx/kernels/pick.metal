// The log-probabilities of a slice's tokens, which its lanes take in turn.

#include "input.metal"

if (!place.has_slice(0)) {
  return;
}
const Saved saved = {top[place.kept], log_sum[place.kept]};
const int64_t count = integers[TOKEN_COUNT];

for (int64_t k = place.lane; k < count; k += tiling.reduced_lanes) {
  const int64_t at = place.kept * count + k;
  const int64_t token = int64_t(tokens[at]);
  float log_p = NAN;
  if (token >= 0 && token < tiling.reduced_count) {
    const int64_t where = input.x_cursor.kept.offset[0] + strided_offset(input.x_cursor.reduced, token);
    log_p = saved.log_probability(scalings.of[0](x[where]));
  }
  Finish::store(log_p, token == integers[IGNORE_INDEX], at, RESULTS);
}
