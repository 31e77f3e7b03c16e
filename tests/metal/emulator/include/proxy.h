// The same part of metal_stdlib as emulated.h, for the proxy. This is compiled and measured, but never run.

#define METAL_FUNC inline __attribute__((always_inline))
#define UNCHECKED

METAL_FUNC uint emulator_shuffle(uint word, uint lane, int) { return __builtin_amdgcn_ds_bpermute(4 * lane, word); }

// A simd reduction is one instruction on an Apple GPU, and so it is one here, though not the same.
METAL_FUNC uint emulator_reduce_uint(uint value, int operation, int) {
  return __builtin_amdgcn_ds_swizzle(value, 0x41f);
}
METAL_FUNC int emulator_reduce_int(int value, int operation, int) { return emulator_reduce_uint(value, operation, 0); }
METAL_FUNC float emulator_reduce_float(float value, int operation, int) {
  return __builtin_bit_cast(float, emulator_reduce_uint(__builtin_bit_cast(uint, value), operation, 0));
}

METAL_FUNC void emulator_barrier(int, bool, int) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

METAL_FUNC uint emulator_threadgroup_memory(int declaration, ulong) { return 1024 * (declaration + 1); }

namespace metal {
namespace fast {
METAL_FUNC float exp(float x) { return __builtin_amdgcn_exp2f(x * 1.442695f); }
METAL_FUNC float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
METAL_FUNC float divide(float a, float b) { return a * __builtin_amdgcn_rcpf(b); }
}  // namespace fast

namespace precise {
METAL_FUNC float exp(float x) { return __builtin_expf(x); }
METAL_FUNC float pow(float a, float b) { return exp(b * __builtin_logf(a)); }

// The target has none. This has the usual size: a series near 0, and an exponential elsewhere.
METAL_FUNC float tanh(float x) {
  const float square = x * x;
  const float series = -1.0f / 3 + square * (2.0f / 15 + square * (-17.0f / 315 + square * (62.0f / 2835)));
  const float outer = 1.0f - fast::divide(2.0f, exp(2.0f * __builtin_fabsf(x)) + 1.0f);
  return square < 0.25f ? x + x * square * series : __builtin_copysignf(outer, x);
}
}  // namespace precise
}  // namespace metal
