// The gradient of logsumexp, entropy, token_logprobs and cross_entropy, from x and each slice's saved state.

#include "input.metal"

LogitsWriter<Walk, R, Token, HAS_TOKENS> writer = {};
writer.output = open_output<Walk>(RESULTS, x_layout, place);
writer.scalings = scalings;

FERRUM_UNROLL for (uint slice = 0; slice < Walk::slices; ++slice) {
  if (place.has_slice(slice)) {
    const int64_t at = place.kept + slice;
    writer.dense[slice].saved = Saved{top[at], log_sum[at]};
    writer.dense[slice].weight = weight[at];
#if HAS_LOG_WEIGHT
    writer.dense[slice].log_weight = log_weight[at];
#endif
#if HAS_OFFSET
    writer.dense[slice].offset = offset[at];
#endif
#if HAS_TOKENS
    const int64_t count = integers[TOKEN_COUNT];
    writer.sparse[slice] = OneHot<Token>{tokens + at * count, token_weights + at * count, count, 0};
    writer.sparse[slice].advance(place, -1);
#endif
  }
}
write_all(writer, place, input);
