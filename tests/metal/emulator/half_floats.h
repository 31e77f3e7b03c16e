// The conversions that clang calls for half and bfloat. All round to the nearest, ties to even.
#pragma once
#include "machine.h"

extern "C" {

// Returns the bfloat in the low bits of a float's register. Returning __bf16 would call this very function.
float __truncsfbf2(float value) {
  const u32 bits = __builtin_bit_cast(u32, value);
  const u32 rounded = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_bit_cast(float, rounded);
}

float __extendhfsf2(_Float16 value) {
  const u32 bits = __builtin_bit_cast(u16, value);
  const u32 shifted = (bits & 0x7fff) << 13;
  const bool finite = (bits & 0x7c00) != 0x7c00;
  const float magnitude = __builtin_bit_cast(float, finite ? shifted : shifted | 0x7f800000) * 0x1p112f;
  return bits >> 15 ? -magnitude : magnitude;
}

_Float16 __truncsfhf2(float value) {
  const float magnitude = __builtin_fabsf(value);
  const u32 bits = __builtin_bit_cast(u32, magnitude);
  u32 rounded;
  if (!(magnitude < 65520.0f)) {
    rounded = value != value ? 0x7e00 : 0x7c00;
  } else if (magnitude < 0x1p-14f) {  // floats near 0.5 are as far apart as subnormal halves
    rounded = __builtin_bit_cast(u32, magnitude + 0.5f) - __builtin_bit_cast(u32, 0.5f);
  } else {
    rounded = (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  }
  return __builtin_bit_cast(_Float16, u16(rounded | (__builtin_bit_cast(u32, value) >> 16 & 0x8000)));
}
}
