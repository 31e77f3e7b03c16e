// Choosing the best k of a slice. An element's rank is an unsigned integer, and the best has the least.

#include "joins.h"
#include "logsumexp.h"

namespace ferrum {

// NaN has the least rank, and the two zeros share one. It goes by the bits, which no GPU flushes.
METAL_FUNC uint rank_of(float x, bool largest) {
  const uint bits = as_type<uint>(x), size = bits & 0x7fffffff;
  return size > 0x7f800000 ? 0 : (bits == size) == largest ? 0x80000000 - size : 0x80000000 + size;
}

METAL_FUNC uint rank_of(uint32_t x, bool largest) {
  return largest ? ~x : x;
}

METAL_FUNC uint64_t rank_of(uint64_t x, bool largest) {
  return largest ? ~x : x;
}

METAL_FUNC uint rank_of(int32_t x, bool largest) {
  return rank_of(uint32_t(x) ^ 0x80000000, largest);
}

METAL_FUNC uint64_t rank_of(int64_t x, bool largest) {
  return rank_of(uint64_t(x) ^ 0x8000000000000000UL, largest);
}

// A gain and a cap keep the order, so only the sign is applied. Under a cap, -inf beats a masked class.
METAL_FUNC float score_of(Scale scaling, float x) {
  return x * scaling.factor;
}

METAL_FUNC float score_of(ScaleAndCap scaling, float x) {
  const float score = x * (float(scaling.scale > 0.0f) - float(scaling.scale < 0.0f));
  return score == -INFINITY ? -3.4028234e38f : score;
}

// Of the candidate in a slot, along the slice. Each of `blocks` fills `parts` slots, if there are any yet.
METAL_FUNC uint number_of(uint slot, const threadgroup uint* blocks, uint parts) {
  return parts ? blocks[slot / parts] * parts + slot % parts : slot;
}

// A rank that k of the candidates reach, and no more than k pass.
template <typename Rank>
METAL_FUNC Rank last_rank(
    const threadgroup Rank* ranks, uint count, uint k, thread const Place& place, threadgroup uint* scratch) {
  Rank low = ~Rank(0), high = 0;
  FERRUM_ROLLED for (uint at = place.lane; at < count; at += place.lanes) {
    low = metal::min(low, ranks[at]);
    high = at < k ? metal::max(high, ranks[at]) : high;
  }
  low = join_along<Min<Rank>>(low, place, scratch);
  high = join_along<Max<Rank>>(high, place, scratch);
  FERRUM_ROLLED while (low < high) {
    const Rank middle = low + (high - low) / 2;
    uint reaching = 0;
    FERRUM_ROLLED for (uint at = place.lane; at < count; at += place.lanes) {
      reaching += ranks[at] <= middle;
    }
    reaching = join_along<Add<uint>>(reaching, place, scratch);
    high = reaching >= k ? middle : high;
    low = reaching > k ? low : reaching == k ? middle : middle + 1;
  }
  return high;
}

// Writes the places of the best k candidates, in rising order. A tie goes to the earlier.
template <typename Rank>
METAL_FUNC void choose(
    const threadgroup Rank* ranks, uint count, uint k, threadgroup uint* chosen, thread const Place& place,
    threadgroup uint* scratch) {
  const Rank last = last_rank(ranks, count, k, place, scratch);
  const uint each = (count - 1) / place.lanes + 1, begin = place.lane * each;
  const uint end = metal::min(begin + each, count);
  uint own = 0;  // those that pass, and in the high half those that tie
  FERRUM_ROLLED for (uint at = begin; at < end; ++at) {
    own += ranks[at] < last ? 1 : ranks[at] == last ? 0x10000 : 0;
  }
  uint before = metal::simd_prefix_exclusive_sum(own), total = 0;
  if (place.lane % 32 == 31) {
    scratch[place.lane / 32] = before + own;
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
  FERRUM_ROLLED for (uint group = 0; group < place.lanes / 32; ++group) {
    before += group < place.lane / 32 ? scratch[group] : 0;
    total += scratch[group];
  }
  const uint room = k - (total & 0xffff);
  uint ties = before >> 16, next = (before & 0xffff) + metal::min(ties, room);
  FERRUM_ROLLED for (uint at = begin; at < end; ++at) {
    if (ranks[at] < last || (ranks[at] == last && ties++ < room)) {
      chosen[next++] = at;
    }
  }
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
}

}  // namespace ferrum
