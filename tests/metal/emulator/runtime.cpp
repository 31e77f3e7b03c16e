// Runs a grid, one threadgroup after another. Each thread has a stack of its own, and runs until it needs
// the others: at a barrier, or to exchange words with its simdgroup.
#include "memory_checks.h"

static void thread_main() {
  machine.launch->entry(machine.launch->arguments, threads[machine.running].position[0]);
  pause_thread(FINISHED);
}

// As on Metal, the grid counts threads, and a threadgroup at its edge is cut short. Returns the threads.
static u32 start_threads(const u32 (&group)[3], const u32 (&groups)[3]) {
  const Launch& launch = *machine.launch;
  u32 size[3];
  for (int axis = 0; axis < 3; ++axis) {
    const u32 left = launch.grid[axis] - group[axis] * launch.threadgroup[axis];
    size[axis] = left < launch.threadgroup[axis] ? left : launch.threadgroup[axis];
  }
  const u32 count = size[0] * size[1] * size[2];
  for (u32 index = 0; index < count; ++index) {
    Thread& thread = threads[index];
    const u32 within[3] = {index % size[0], index / size[0] % size[1], index / size[0] / size[1]};
    for (int axis = 0; axis < 3; ++axis) {
      thread.position[IN_GRID][axis] = group[axis] * launch.threadgroup[axis] + within[axis];
      thread.position[IN_GROUP][axis] = within[axis];
      thread.position[GROUP][axis] = group[axis];
      thread.position[GROUP_SIZE][axis] = size[axis];
      thread.position[GROUPS][axis] = groups[axis];
      thread.position[GRID][axis] = launch.grid[axis];
    }
    thread.position[INDEX][0] = index;
    thread.position[LANE][0] = index % SIMD_WIDTH;
    thread.position[SIMD][0] = index / SIMD_WIDTH;
    thread.position[SIMDS][0] = (count + SIMD_WIDTH - 1) / SIMD_WIDTH;
    thread.position[WIDTH][0] = SIMD_WIDTH;

    // Staggered, or the tops of all stacks would fight over the same cache sets.
    void** frame = (void**)(stacks[index] + STACK_BYTES - 192 * (index % 64)) - 2;
    *frame = (void*)thread_main;
    thread.stack_pointer = frame - SAVED_REGISTERS;
    thread.status = RUNNABLE;
    thread.phase = 0;
  }
  return count;
}

static bool wait_together(u32 first, u32 end) {
  for (u32 index = first; index < end; ++index) {
    if (threads[index].status != threads[first].status || threads[index].line != threads[first].line) {
      return false;
    }
  }
  return true;
}

static void pass_fences(u32 (&epoch)[2], u32 fences) {
  epoch[0] += fences & 1;
  epoch[1] += fences >> 1;
}

// Until each of its threads has finished or waits for the whole threadgroup.
static void run_simdgroup(u32 first, u32 end) {
  Simdgroup& simdgroup = machine.simdgroups[first / SIMD_WIDTH];
  simdgroup.active = ~0u >> (SIMD_WIDTH - (end - first));
  for (;;) {
    bool waits_for_lanes = false;
    for (machine.running = first; machine.running < end; ++machine.running) {
      Thread& thread = threads[machine.running];
      own_stack = stacks[machine.running];
      switch_stack(&machine.scheduler, thread.stack_pointer);
      if (faulted()) return;
      waits_for_lanes |= thread.status == AT_EXCHANGE || thread.status == AT_SIMD_BARRIER;
    }
    if (!waits_for_lanes) return;
    if (!wait_together(first, end)) return report("divergent simd call in threadgroup %u", machine.group - 1);
    if (threads[first].status == AT_SIMD_BARRIER) pass_fences(simdgroup.epoch, threads[first].word);
    for (u32 index = first; index < end; ++index) simdgroup.words[index - first] = threads[index].word;
  }
}

static void run_threadgroup(u32 count) {
  for (;;) {
    for (u32 first = 0; first < count && !faulted(); first += SIMD_WIDTH) {
      run_simdgroup(first, first + SIMD_WIDTH < count ? first + SIMD_WIDTH : count);
    }
    if (faulted()) return;
    if (!wait_together(0, count)) return report("divergent barrier in threadgroup %u", machine.group - 1);
    if (threads[0].status == FINISHED) return;
    pass_fences(machine.epoch, threads[0].word);
  }
}

// Offers a word to the simdgroup, and waits for those of its other lanes.
static const Simdgroup& exchange(u32 word, int line) {
  pause_thread(AT_EXCHANGE, line, word);
  return machine.simdgroups[machine.running / SIMD_WIDTH];
}

enum SimdOperation { SUM, PRODUCT, MAX, MIN, SUM_BELOW };  // as in metal_stdlib

// A tree over the lanes that exist. Like Metal's, max and min drop NaN.
template <typename T>
static T reduce_lanes(T value, int operation, int line) {
  const u32 lane = machine.running % SIMD_WIDTH;
  machine.launch->counts.simd_reductions += lane == 0;
  const Simdgroup& simdgroup = exchange(__builtin_bit_cast(u32, value), line);
  T of[SIMD_WIDTH] = {};
  u32 count = operation == SUM_BELOW ? lane : __builtin_popcount(simdgroup.active);
  for (u32 i = 0; i < count; ++i) of[i] = __builtin_bit_cast(T, simdgroup.words[i]);
  for (u32 distance = SIMD_WIDTH / 2; distance > 0; count = count < distance ? count : distance, distance /= 2) {
    for (u32 i = 0; i + distance < count; ++i) {
      const T a = of[i], b = of[i + distance];
      const bool beaten = a != a || (operation == MAX ? b > a : b < a);
      of[i] = operation == MAX || operation == MIN ? (beaten ? b : a) : operation == PRODUCT ? a * b : a + b;
    }
  }
  return of[0];
}

extern "C" {

float emulator_reduce_float(float value, int operation, int line) { return reduce_lanes(value, operation, line); }
int emulator_reduce_int(int value, int operation, int line) { return reduce_lanes(value, operation, line); }
u32 emulator_reduce_uint(u32 value, int operation, int line) { return reduce_lanes(value, operation, line); }

u32 emulator_shuffle(u32 word, u32 lane, int line) {
  machine.launch->counts.shuffles += machine.running % SIMD_WIDTH == 0;
  const Simdgroup& simdgroup = exchange(word, line);
  if (lane >= SIMD_WIDTH || !(simdgroup.active >> lane & 1)) fail("shuffle from an inactive lane");
  return simdgroup.words[lane];
}

// Metal allows it 3 + floor(2|x|) ulps, and leaves it undefined where x is not finite.
float emulator_fast_exp2(float x) {
  ++machine.launch->counts.exponentials;
  if (!(__builtin_fabsf(x) < 1.0f)) fail("fast::exp2 of a number for which it is inexact or undefined");
  return __builtin_exp2f(x);
}

// Clang calls this to round to a bfloat, ties to even. It returns the bits in a float's register, since
// returning __bf16 would call this very function.
float __truncsfbf2(float value) {
  const u32 bits = __builtin_bit_cast(u32, value);
  const u32 rounded = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return __builtin_bit_cast(float, rounded);
}

void emulator_barrier(int fences, bool whole_threadgroup, int line) {
  pause_thread(whole_threadgroup ? AT_BARRIER : AT_SIMD_BARRIER, line, fences);
}

char* emulator_threadgroup_memory(int declaration, u64 bytes) {
  Buffer* declared = machine.launch->buffers + machine.launch->buffer_count;
  for (u32 i = 0; i < machine.declared; ++i) {
    if (machine.declarations[i] == declaration) return declared[i].start;
  }
  machine.threadgroup_bytes += bytes;
  if (machine.threadgroup_bytes > THREADGROUP_BYTES) fail("too much threadgroup memory: the limit is 32 KB");
  if (machine.declared == MAX_DECLARATIONS) fail("more threadgroup variables than the emulator holds");
  Buffer& buffer = declared[machine.declared];
  buffer = {"threadgroup bytes", (char*)calloc(bytes, 1), bytes, 1, THREADGROUP, nullptr, nullptr};
  buffer.history = (History*)calloc(bytes, sizeof(History));
  machine.declarations[machine.declared++] = declaration;
  return buffer.start;
}

void emulator_run(Launch* launch) {
  machine = {.launch = launch};
  memset(known_constants, 0, sizeof known_constants);
  for (u32 i = 0; i < launch->buffer_count; ++i) {
    Buffer& buffer = launch->buffers[i];
    if (buffer.space == OUTPUT) {
      buffer.history = (History*)calloc(buffer.bytes / buffer.element_size, sizeof(History));
    }
  }
  u32 groups[3];
  for (int axis = 0; axis < 3; ++axis) {
    groups[axis] = (launch->grid[axis] - 1) / launch->threadgroup[axis] + 1;
  }
  const u32 float_mode = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(launch->flushes ? float_mode | FLUSH_SUBNORMALS : float_mode);
  for (u32 index = 0; index < groups[0] * groups[1] * groups[2] && !faulted(); ++index) {
    machine.group = index + 1;
    const u32 group[3] = {index % groups[0], index / groups[0] % groups[1], index / groups[0] / groups[1]};
    run_threadgroup(start_threads(group, groups));
  }
  __builtin_ia32_ldmxcsr(float_mode);
  check_outputs_written();
  for (u32 i = 0; i < launch->buffer_count + machine.declared; ++i) {
    free(launch->buffers[i].history);
    if (launch->buffers[i].space == THREADGROUP) free(launch->buffers[i].start);
  }
}
}
