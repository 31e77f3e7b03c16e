// The best k elements of a slice, which one threadgroup takes.
//
// They lie in the k blocks that have the best ranks. So it cuts the slice into as many blocks as it has slots
// for, chooses k, and cuts those again until a block is an element. Only the first round reads all of x.

#include "launch.metal"

using Walk = Rows;
const Place place = find_place(launch, false, 1, launch.group);
if (!place.has_slices) {
  return;
}

const auto row = open_cursor(x, x_strides, place);
#if HAS_MASK
const auto wanted = open_cursor(mask, mask_strides, place);
#endif
#if SCALES
#include "scalings.metal"
LogSumExp::State sum = LogSumExp::identity();
#endif

using Wide = Element<T>::Wide;
using Rank = decltype(rank_of(Wide(0), true));
threadgroup Rank ranks[SLOTS];
threadgroup uint blocks[MOST_CHOSEN];
threadgroup uint chosen[MOST_CHOSEN];

const uint length = uint(launch.reduced_count), k = uint(integers[TOKEN_COUNT]);
uint span = 1, parts = 0;  // a candidate's elements; and how many make one of `blocks`, once there are any
FERRUM_ROLLED while ((length - 1) / span >= SLOTS) {
  span *= 2;
}

FERRUM_ROLLED for (uint count = (length - 1) / span + 1;; count = k * parts) {
  const uint team = metal::min(metal::max(span / 16, 1u), 32u), member = place.lane % team;
  FERRUM_ROLLED for (uint first = 0; first < count; first += place.lanes / team) {
    const uint slot = first + place.lane / team;
    const uint begin = slot < count ? number_of(slot, blocks, parts) * span : length;
    const uint end = metal::min(begin + span, length);
    Rank best = ~Rank(0);
#if SCALES
    LogSumExp::State chain = LogSumExp::identity();
#endif
    FERRUM_ROLLED for (uint at = begin + 4 * member; at < end; at += 4 * team) {
      Batch<Wide> batch;
      FERRUM_FOR(j, 4) {
        const int64_t index = metal::min(at + j, end - 1);
        batch.value.at[j] = static_cast<Wide>(row.start[index * row.along]);
        batch.keep.at[j] = at + j < end;
#if SCALES
        float score = score_of(scalings.of[0], batch.value.at[j]);
#if HAS_MASK
        score = wanted.start[index * wanted.along] ? score : -INFINITY;
        batch.keep.at[j] = batch.keep.at[j] && wanted.start[index * wanted.along];
#endif
        best = metal::min(best, rank_of(score, true));
#else
        best = metal::min(best, rank_of(batch.value.at[j], LARGEST));
#endif
      }
#if SCALES
      if (!parts) {
        chain = add_terms(chain, {map_batch(scalings.of[0], batch), batch.keep}).state;
      }
#endif
    }
#if SCALES
    if (!parts) {
      sum = LogSumExp::combine(sum, chain);
    }
#endif
    best = join_team<Min<Rank>>(best, place.lane % 32, team);
    if (member == 0 && slot < count) {
      ranks[slot] = best;
    }
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  choose(ranks, count, k, chosen, place, scratch);
  if (span == 1) {
    break;
  }
  FERRUM_ROLLED for (uint at = place.lane; at < k; at += place.lanes) {
    chosen[at] = number_of(chosen[at], blocks, parts);
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  FERRUM_ROLLED for (uint at = place.lane; at < k; at += place.lanes) {
    blocks[at] = chosen[at];
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  parts = metal::min(span, 1u << (31 - metal::clz(SLOTS / k)));
  span /= parts;
}

#if SCALES
const LogSoftmax saved = LogSoftmax::of(join_along<LogSumExp>(sum, place, scratch));
if (place.lane == 0) {
  result2[place.kept] = saved.top;
  result3[place.kept] = saved.log_sum;
}
#endif

// Each of the chosen counts those that come before it.
const uint64_t stride = metal::max(launch.reduced.fastest->row_major, int64_t(1));
const uint64_t start = place.kept / stride * k * stride + place.kept % stride;
FERRUM_ROLLED for (uint at = place.lane; at < k; at += place.lanes) {
  const uint slot = chosen[at];
  const Rank own = ranks[slot];
  uint before = 0;
  FERRUM_ROLLED for (uint other = 0; other < k; ++other) {
    const Rank rank = ranks[chosen[other]];
    before += rank < own || (rank == own && other < at);
  }
  const int64_t index = number_of(slot, blocks, parts);
#if SCALES
  Logit logit = scalings.of[0](row.start[index * row.along], true);
#if HAS_MASK
  logit.value = wanted.start[index * wanted.along] ? logit.value : -INFINITY;
#endif
  result0[start + before * stride] = saved(logit, true);
#else
  result0[start + before * stride] = row.start[index * row.along];
#endif
  result1[start + before * stride] = index;
}
