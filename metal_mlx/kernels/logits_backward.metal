// The gradient of logsumexp, entropy, token_logprobs and cross_entropy, from x and each slice's saved state.

#include "input.metal"

auto gradient = logits_gradient<Token>(input);
FERRUM_FOR(slice, Walk::slices) {
  const Index at = place.kept + slice;
  gradient.dense[slice].saved = {top[at], log_sum[at]};
  gradient.dense[slice].weight = weight[at];
#if HAS_LOG_WEIGHT
  gradient.dense[slice].log_weight = log_weight[at];
#endif
#if HAS_OFFSET
  gradient.dense[slice].offset = offset[at];
#endif
#if HAS_TOKENS
  const int64_t count = integers[TOKEN_COUNT];
  gradient.sparse[slice] = {tokens + at * count, token_weights + at * count, count, 0};
#endif
}
write_all(gradient, place, RESULTS);
