// The emulated GPU's state. machine.py mirrors Buffer, Counts and Launch. The runtime includes no system
// header, so that a bare clang can build it.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;

extern "C" {
void* calloc(u64, u64);
void free(void*);
void* memset(void*, int, u64);
void* memmove(void*, const void*, u64);
int snprintf(char*, u64, const char*, ...);
int dladdr(const void*, void**);
}

constexpr u32 SIMD_WIDTH = 32;
constexpr u32 MAX_THREADS = 1024;
constexpr u64 STACK_BYTES = 64 << 10;
constexpr u64 THREADGROUP_BYTES = 32 << 10;
constexpr u32 MAX_DECLARATIONS = 16;
constexpr u32 FLUSH_SUBNORMALS = 0x8040;  // in MXCSR: operands and results

enum Space : u32 { INPUT, OUTPUT, THREADGROUP };

// Who shares an earlier access with no barrier since.
enum Sharing : u8 { NOBODY, SIMDGROUP, SIMDGROUPS, THREADGROUPS };

struct Access {
  u32 group;  // from 1; 0 means that there has been none
  u32 epoch;  // the threadgroup barriers before it
  u32 simd_epoch;
  u16 thread;
  Sharing sharing;  // among the reads that it stands for
};

struct History {
  Access write;
  Access reads;
};

struct Buffer {
  const char* name;
  char* start;
  u64 bytes;
  u32 element_size;
  Space space;
  const u8* in_view;  // for an input with gaps: whether each element belongs to it
  History* history;   // of each element, but for inputs
};

struct Record {
  u64 site;  // the instruction
  u64 offset;
  u32 group;
  u32 phase;
  u16 thread;
  u8 buffer;
  u8 bytes;
};

struct Counts {
  u64 exponentials;  // by threads
  u64 shuffles;      // by simdgroups, as is the next
  u64 simd_reductions;
};

struct Launch {
  void (*entry)(const u64* arguments, const u32* position);
  const u64* arguments;
  Buffer* buffers;  // with room for MAX_DECLARATIONS more
  u32 buffer_count;
  u32 grid[3];
  u32 threadgroup[3];
  u32 flushes;
  Counts counts;
  Record* log;  // or null
  u64 log_capacity;
  u64 log_length;
  char fault[256];
};

// Indices into `position`; kernel_source.py lists Metal's names in the same order.
enum Attribute {
  IN_GRID, IN_GROUP, GROUP, GROUP_SIZE, GROUPS, GRID, INDEX, LANE, SIMD, SIMDS, WIDTH, ATTRIBUTES
};

enum Status { RUNNABLE, AT_EXCHANGE, AT_SIMD_BARRIER, AT_BARRIER, FINISHED };

struct Thread {
  void* stack_pointer;
  Status status;
  int line;
  u32 phase;  // the times that it has waited for others
  u32 word;  // what it offers to an exchange, or a barrier's fences
  u32 position[ATTRIBUTES][3];
};

struct Simdgroup {
  u32 epoch[2];  // of device and of threadgroup memory
  u32 active;
  u32 words[SIMD_WIDTH];
};

struct Machine {
  Launch* launch;
  u32 group;
  u32 running;
  u32 epoch[2];
  u32 declared;
  int declarations[MAX_DECLARATIONS];
  u64 threadgroup_bytes;
  void* scheduler;
  Simdgroup simdgroups[MAX_THREADS / SIMD_WIDTH];
};

static Machine machine;
static Thread threads[MAX_THREADS];
alignas(4096) static char stacks[MAX_THREADS][STACK_BYTES];

// Saves the callee-saved registers of x86-64 on this stack, and resumes from another.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
constexpr u32 SAVED_REGISTERS = 6;
asm(R"(
  .text
  switch_stack:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax
  jmp *%rax
)");

static bool faulted() { return machine.launch->fault[0] != 0; }

static void pause_thread(Status status, int line = 0, u32 word = 0) {
  Thread& thread = threads[machine.running];
  thread.status = status;
  thread.line = line;
  thread.word = word;
  ++thread.phase;
  switch_stack(&thread.stack_pointer, machine.scheduler);
}

template <typename... Values>
static void report(const char* format, Values... values) {
  if (!faulted()) {
    snprintf(machine.launch->fault, sizeof machine.launch->fault, format, values...);
  }
}

// Ends the launch from inside a thread, which never resumes.
static void fail(const char* what, const char* name = "", u64 element = 0) {
  const char* format = *name ? "thread %u of threadgroup %u: %s %s[%ld]" : "thread %u of threadgroup %u: %s";
  report(format, machine.running, machine.group - 1, what, name, element);
  pause_thread(FINISHED);
}
