// MLX puts its utils.h before every custom kernel. This is what kernels use of it.
#include "mlx/backend/metal/kernels/bf16.h"

using float16_t = half;

// Becomes whichever pointer a kernel's parameter is.
struct BufferAddress {
  ulong address;
  template <typename T> operator device T*() const { return (device T*)address; }
  template <typename T> operator constant T*() const { return (constant T*)address; }
};
