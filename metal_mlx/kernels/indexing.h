// From logical indices to memory. MLX shows an array's strides only to the kernel, so the kernel finds
// out for itself which axes merge and whether a vector can be read.

#include "numerics.h"

namespace ferrum {

// XORs the `bits` bits at `base + shift` into those at `base`. A negative shift moves them upwards.
struct Swizzle {
  int bits;
  int base;
  int shift;
};

inline uint swizzle(uint offset, Swizzle by) {
  const uint field = ((1u << by.bits) - 1u) << by.base;
  return offset ^ (by.shift >= 0 ? (offset >> by.shift) & field : (offset & field) << -by.shift);
}

inline uint swizzle(uint offset, int bits, int base, int shift) {
  return swizzle(offset, Swizzle{bits, base, shift});
}

// 64-bit division is a long routine on a GPU, and nearly every index fits in 32 bits.
inline int64_t quotient(int64_t index, int64_t size) {
  return ((index | size) >> 32) == 0 ? int64_t(uint(index) / uint(size)) : index / size;
}

struct ArrayLayout {
  const constant int* shape;
  const constant int64_t* strides;  // null for a row-major array
  int rank;

  int64_t stride(int axis, int64_t row_major) const thread {
    return strides == nullptr ? row_major : int64_t(strides[axis]);
  }
};

// Some of an array's axes, counted through in row-major order by one index. The fastest of them merge
// into a run of equal steps; `slow` has a bit for each of the others, and is 0 for most arrays.
struct Axes {
  ArrayLayout array;
  int64_t run;
  int64_t step;
  uint64_t slow;
};

// `members` has a bit for each axis. It leaves out axes of length 1, whose strides mean nothing.
inline Axes merge_axes(ArrayLayout array, uint64_t members) {
  Axes axes = {array, 1, 0, 0};
  int64_t row_major = 1;
  for (int axis = array.rank - 1; axis >= 0; row_major *= array.shape[axis--]) {
    if ((members >> axis & 1) == 0) {
      continue;
    }
    const int64_t stride = array.stride(axis, row_major);
    if (axes.run == 1) {
      axes.step = stride;
    }
    if (axes.slow == 0 && stride == axes.step * axes.run) {
      axes.run *= array.shape[axis];
    } else {
      axes.slow |= uint64_t(1) << axis;
    }
  }
  return axes;
}

inline int64_t strided_offset(thread const Axes& axes, int64_t index) {
  if (axes.slow == 0) {
    return index * axes.step;
  }
  int64_t rest = quotient(index, axes.run);
  int64_t offset = (index - rest * axes.run) * axes.step;
  int64_t row_major = 1;
  for (int axis = axes.array.rank - 1; axis >= 0 && rest > 0; row_major *= axes.array.shape[axis--]) {
    if ((axes.slow >> axis & 1) != 0) {
      const int64_t size = axes.array.shape[axis];
      const int64_t next = quotient(rest, size);
      offset += (rest - next * size) * axes.array.stride(axis, row_major);
      rest = next;
    }
  }
  return offset;
}

// The coordinates of a row-major index. They are worked out on demand, as the rank is not a constant.
struct Coordinates {
  int64_t index;
  const constant int* shape;
  int rank;

  int64_t operator[](int axis) const thread {
    int64_t rest = index;
    for (int faster = rank - 1; faster > axis; --faster) {
      rest = quotient(rest, shape[faster]);
    }
    return axis == 0 ? rest : rest - quotient(rest, shape[axis]) * shape[axis];
  }
};

inline Coordinates unravel(int64_t index, const constant int* shape, int rank) {
  return Coordinates{index, shape, rank};
}

inline int64_t strided_offset(Coordinates at, const constant int64_t* strides) {
  uint64_t members = 0;
  for (int axis = 0; axis < at.rank; ++axis) {
    members |= uint64_t(at.shape[axis] != 1) << axis;
  }
  const Axes axes = merge_axes(ArrayLayout{at.shape, strides, at.rank}, members);
  return strided_offset(axes, at.index);
}

// Where up to four consecutive indices lie.
struct Span {
  int64_t offset[4];
  uint count;
  bool contiguous;  // there are four, side by side
};

inline Span locate(thread const Axes& axes, int64_t index, int64_t end, bool vectors) {
  Span span;
  span.count = index >= end ? 0 : end - index >= 4 ? 4 : uint(end - index);
  const bool one_run = axes.slow == 0 || index + 4 <= (quotient(index, axes.run) + 1) * axes.run;
  span.contiguous = vectors && one_run && axes.step == 1 && span.count == 4;
  span.offset[0] = strided_offset(axes, index);
  FERRUM_UNROLL for (uint j = 1; j < 4; ++j) {
    span.offset[j] = one_run ? span.offset[j - 1] + axes.step : strided_offset(axes, index + j);
  }
  return span;
}

// A vector that is aligned only as its elements are, so it can start anywhere in a sliced array.
template <typename T>
struct Quad {
  T at[4];
};

// Zeros stand in past the span's end.
template <typename T>
inline Quad<T> load_quad(const device T* data, thread const Span& span) {
  if (span.contiguous) {
    return *reinterpret_cast<const device Quad<T>*>(data + span.offset[0]);
  }
  Quad<T> quad = {};
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    if (j < span.count) {
      quad.at[j] = data[span.offset[j]];
    }
  }
  return quad;
}

template <typename T>
inline void store_quad(device T* data, thread const Span& span, Quad<T> quad) {
  if (span.contiguous) {
    *reinterpret_cast<device Quad<T>*>(data + span.offset[0]) = quad;
    return;
  }
  FERRUM_UNROLL for (uint j = 0; j < 4; ++j) {
    if (j < span.count) {
      data[span.offset[j]] = quad.at[j];
    }
  }
}

}  // namespace ferrum
