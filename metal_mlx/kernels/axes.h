// From logical indices to memory. The host knows the shape, but MLX shows strides only to the kernel.

#include "numerics.h"

namespace ferrum {

// One row of the table that launch.py makes.
struct Axis {
  int64_t number;  // where an array's strides have it
  int64_t size;
  int64_t multiplier;  // these two divide by the size
  int64_t shift;
  int64_t row_major;  // its stride in a result of x's shape
  int64_t position;   // its stride in the row-major index of a slice's elements
};

// A GPU has no integer divider. This is exact below 2^31 (Granlund and Montgomery).
METAL_FUNC uint quotient(uint index, const device Axis& axis) {
  return (metal::mulhi(index, uint(axis.multiplier)) + index) >> uint(axis.shift);
}

METAL_FUNC uint64_t quotient(uint64_t index, const device Axis& axis) {
  return index / uint64_t(axis.size);
}

// Strides are an input's `_strides`, or one of these two.
struct RowMajor {};

struct Positions {};

METAL_FUNC int64_t stride_of(const constant int64_t* strides, const device Axis& axis) {
  return strides[int(axis.number)];
}

METAL_FUNC int64_t stride_of(RowMajor, const device Axis& axis) {
  return axis.row_major;
}

METAL_FUNC int64_t stride_of(Positions, const device Axis& axis) {
  return axis.position;
}

// One axis or more, which one index counts through, the fastest first.
struct Axes {
  const device Axis* fastest;
  int count;
  int direction;  // through the table

  template <typename Strides>
  METAL_FUNC int64_t offset(Strides strides, Index index) const thread {
    int64_t total = 0;
    FERRUM_ROLLED for (int i = 0; i < count; ++i) {
      const device Axis& axis = fastest[i * direction];
      const Index rest = quotient(index, axis);
      total += int64_t(index - rest * Index(axis.size)) * stride_of(strides, axis);
      index = rest;
    }
    return total;
  }

  // Whether they make one run in steps of `step`, with offsets that fit an int.
  template <typename Strides>
  METAL_FUNC bool merge(Strides strides, int64_t step) const thread {
    int64_t reach = step;
    bool merged = true;
    FERRUM_ROLLED for (int i = 0; i < count; ++i) {
      merged = merged && (stride_of(strides, fastest[i]) == reach || fastest[i].size == 1);
      reach *= fastest[i].size;
    }
    return merged && reach == int(reach);
  }
};

// Whether `a` moves through memory in shorter steps than `b`. A broadcast axis does not move.
METAL_FUNC bool is_finer(const constant int64_t* strides, const device Axis& a, const device Axis& b) {
  const int64_t fine = stride_of(strides, a), coarse = stride_of(strides, b);
  return fine != 0 && (fine < 0 ? -fine : fine) < (coarse < 0 ? -coarse : coarse);
}

// Four indices, `pitch` apart, of which the first exists, and those less than `left` past it.
struct Span {
  Index left;
  uint pitch;
  bool whole;  // all four are known to, so that the compiler drops the tests

  METAL_FUNC bool has(uint j) const thread { return whole || j == 0 || j * pitch < left; }
  METAL_FUNC uint count() const thread { return 1 + has(1) + has(2) + has(3); }
};

template <uint count, typename T>
METAL_FUNC Vector<T, count> load_vector(const device T* first) {
  return *reinterpret_cast<const device Vector<T, count>*>(first);
}

template <uint count, typename T>
METAL_FUNC void store_vector(device T* first, Vector<T, count> items) {
  *reinterpret_cast<device Vector<T, count>*>(first) = items;
}

}  // namespace ferrum
