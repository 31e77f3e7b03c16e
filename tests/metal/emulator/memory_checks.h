// Checks every access that a kernel makes. Clang's thread sanitizer inserts the calls; these are its hooks.
#pragma once
#include "machine.h"

static Access this_access(const Buffer& buffer) {
  const u32 fence = buffer.space == THREADGROUP;
  const u32 simd_epoch = machine.simdgroups[machine.running / SIMD_WIDTH].epoch[fence];
  return {machine.group, machine.epoch[fence], simd_epoch, u16(machine.running), NOBODY};
}

// Races are found from what orders two accesses, so no unlucky schedule is needed to show one.
static Sharing unordered(const Access& earlier, const Access& now, const Buffer& buffer) {
  if (earlier.group == 0) return NOBODY;
  if (earlier.group != now.group) return buffer.space == THREADGROUP ? NOBODY : THREADGROUPS;
  if (earlier.sharing == THREADGROUPS) return THREADGROUPS;
  if (earlier.epoch != now.epoch) return NOBODY;
  const bool same_simdgroup = earlier.thread / SIMD_WIDTH == now.thread / SIMD_WIDTH;
  if (earlier.sharing == SIMDGROUPS || !same_simdgroup) return SIMDGROUPS;
  if (earlier.simd_epoch != now.simd_epoch) return NOBODY;
  return earlier.sharing == SIMDGROUP || earlier.thread != now.thread ? SIMDGROUP : NOBODY;
}

static void check_element(const Buffer& buffer, u64 element, bool writes) {
  if (buffer.space == INPUT) {
    if (writes) fail("write to the input", buffer.name, element);
    const bool in_gap = buffer.in_view && !buffer.in_view[element];
    if (in_gap) fail("out-of-bounds read in a gap of", buffer.name, element);
    return;
  }
  History& history = buffer.history[element];
  Access now = this_access(buffer);
  const Sharing with_reads = unordered(history.reads, now, buffer);
  const Sharing with_write = unordered(history.write, now, buffer);
  if (with_write || (writes && with_reads)) fail("data race on", buffer.name, element);
  if (writes) {
    history.write = now;
    return;
  }
  const u32 writer = history.write.group;
  const bool written = buffer.space == THREADGROUP ? writer == now.group : writer != 0;
  if (!written) fail("uninitialised read of", buffer.name, element);
  now.sharing = with_reads;
  history.reads = now;
}

// The compiler keeps the initial values of local variables among the kernel's own constants.
static bool in_kernel_image(const void* address) {
  void *found[4], *kernel[4];
  return dladdr(address, found) && dladdr((void*)machine.launch->entry, kernel) && found[1] == kernel[1];
}

static const void* known_constants[64];

__attribute__((noinline)) static void check_shared(const char* address, u64 bytes, bool writes, void* site) {
  Launch& launch = *machine.launch;
  const void*& known = known_constants[u64(address) / 8 % 64];
  if (!writes && known == address) return;
  for (u32 i = 0; i < launch.buffer_count + machine.declared; ++i) {
    const Buffer& buffer = launch.buffers[i];
    const u64 offset = address - buffer.start;
    if (offset >= buffer.bytes) continue;
    const u32 size_bits = __builtin_ctz(buffer.element_size);
    if (offset + bytes > buffer.bytes) fail("out-of-bounds access from", buffer.name, offset >> size_bits);
    for (u64 element = offset >> size_bits; element << size_bits < offset + bytes; ++element) {
      check_element(buffer, element, writes);
    }
    if (launch.log) {
      if (launch.log_length == launch.log_capacity) fail("too many accesses to record");
      const u16 thread = machine.running;
      launch.log[launch.log_length++] = {
          u64(site), offset, machine.group - 1, threads[thread].phase, thread, u8(i), u8(bytes)};
    }
    return;
  }
  if (writes || !in_kernel_image(address)) fail(writes ? "out-of-bounds write" : "out-of-bounds read");
  known = address;
}

static const char* own_stack;

__attribute__((always_inline)) static void check(const void* address, u64 bytes, bool writes) {
  if (u64((const char*)address - own_stack) >= STACK_BYTES) {
    check_shared((const char*)address, bytes, writes, __builtin_return_address(0));
  }
}

static void check_outputs_written() {
  for (u32 i = 0; i < machine.launch->buffer_count; ++i) {
    const Buffer& buffer = machine.launch->buffers[i];
    for (u64 element = 0; buffer.space == OUTPUT && element < buffer.bytes / buffer.element_size; ++element) {
      if (buffer.history[element].write.group == 0) {
        return report("unwritten output %s[%lu]", buffer.name, element);
      }
    }
  }
}

#define HOOKS(N)                                                    \
  void __tsan_read##N(void* at) { check(at, N, false); }            \
  void __tsan_write##N(void* at) { check(at, N, true); }            \
  void __tsan_unaligned_read##N(void* at) { check(at, N, false); }  \
  void __tsan_unaligned_write##N(void* at) { check(at, N, true); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

void* __tsan_memcpy(void* to, const void* from, u64 bytes) {
  check(from, bytes, false);
  check(to, bytes, true);
  return memmove(to, from, bytes);
}
void* __tsan_memmove(void* to, const void* from, u64 bytes) __attribute__((alias("__tsan_memcpy")));

void* __tsan_memset(void* to, int value, u64 bytes) {
  check(to, bytes, true);
  return memset(to, value, bytes);
}

void __tsan_init() {}
void __ubsan_handle_out_of_bounds_minimal() { fail("out-of-bounds index into a local array"); }
void __ubsan_handle_divrem_overflow_minimal() { fail("integer division by zero"); }
void __ubsan_handle_shift_out_of_bounds_minimal() { fail("shift by more than the type's width"); }
}
