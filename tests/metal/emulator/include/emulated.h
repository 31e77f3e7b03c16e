// The part of metal_stdlib that runtime.cpp provides.

// Apple's also forces inlining, which here would only make kernels slower to compile.
#define METAL_FUNC inline
#define UNCHECKED __attribute__((no_sanitize("thread")))

extern "C" {
float emulator_fast_exp2(float x);
uint emulator_shuffle(uint word, uint lane, int line);
float emulator_reduce_float(float value, int operation, int line);
int emulator_reduce_int(int value, int operation, int line);
uint emulator_reduce_uint(uint value, int operation, int line);
void emulator_barrier(int fences, bool whole_threadgroup, int line);
ulong emulator_threadgroup_memory(int declaration, ulong bytes);
}

namespace metal {
namespace precise {
METAL_FUNC float exp(float x) { return __builtin_expf(x); }
METAL_FUNC float pow(float a, float b) { return __builtin_powf(a, b); }
METAL_FUNC float tanh(float x) { return __builtin_tanhf(x); }
}  // namespace precise

namespace fast {
METAL_FUNC float exp2(float x) { return emulator_fast_exp2(x); }
METAL_FUNC float divide(float a, float b) { return a * (1.0f / b); }
}  // namespace fast
}  // namespace metal
