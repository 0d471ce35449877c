// Runs an unmodified CUDA source on the CPU. Each thread of a block is a fiber. Those of a warp
// meet at every shuffle, vote and barrier, and the warps take turns from one block barrier to the
// next. accesses.h comes first.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#define __global__
#define __shared__
#define __grid_constant__
#define __builtin_assume(...)
#define __launch_bounds__(...)

struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace simt {

constexpr int LANES = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 18, SHARED_BYTES = 1 << 16;
enum Meeting { UNMADE, EXITED, SHUFFLE, VOTE, WARP_BARRIER, BLOCK_BARRIER };
using Place = void* [5];

alignas(16) char shared[SHARED_BYTES] asm("shared_memory");
static unsigned char shared_written[SHARED_BYTES];
static Use shared_uses[SHARED_BYTES][LEVELS];
static char stacks[MOST_THREADS][STACK_BYTES];
static ucontext_t start;
static Place scheduler, fibers[MOST_THREADS];
static Meeting meetings[MOST_THREADS];
static unsigned long long offered[MOST_THREADS], exchanged[LANES];
static bool block_vote;
static void (*body)();
static const void* argument;

// A warp's clock counts the steps of its slowest lane, and a block's barrier takes all its warps to
// the latest. A task lasts from one `atomicAdd` of a warp to its next.
static size_t clocks[MOST_THREADS / LANES], task_starts[MOST_THREADS / LANES], longest_task;

// swapcontext makes a system call, which would be most of a shuffle's time.
UNWATCHED __attribute__((noinline)) static void jump(Place to) { __builtin_longjmp(to, 1); }

UNWATCHED __attribute__((noinline)) static void yield(Place from, Place to) {
  if (!__builtin_setjmp(from)) jump(to);
}

UNWATCHED static void run_fiber() {
  for (const int thread = threadIdx.x;;) {
    body();
    meetings[thread] = EXITED;
    yield(fibers[thread], scheduler);
  }
}

// A fiber is made once, and then runs one thread after another.
UNWATCHED __attribute__((noinline)) static void resume(int thread) {
  if (meetings[thread] != UNMADE) return yield(scheduler, fibers[thread]);
  getcontext(&start);
  start.uc_stack.ss_sp = stacks[thread];
  start.uc_stack.ss_size = STACK_BYTES;
  makecontext(&start, run_fiber, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&start);
}

template <class T>
UNWATCHED void meet(Meeting meeting, unsigned mask, T value) {
  const int thread = threadIdx.x;
  if (mask != ~0u) abort();
  meetings[thread] = meeting;
  offered[thread] = 0;
  memcpy(&offered[thread], &value, sizeof value);
  yield(fibers[thread], scheduler);
}

// Up to the block's next barrier, or the end. It returns which, or UNMADE if its lanes disagree.
UNWATCHED static Meeting run_warp(unsigned warp) {
  const unsigned first = warp * LANES, lanes = std::min<unsigned>(LANES, blockDim.x - first);
  actors[WARPS_LEVEL] = warp;
  for (Meeting met = WARP_BARRIER;;) {
    if (met == WARP_BARRIER) ++intervals[LANES_LEVEL];
    size_t most_steps = 0;
    bool agree = true;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      threadIdx.x = first + lane, actors[LANES_LEVEL] = lane, steps = 0;
      resume(first + lane);
      most_steps = steps > most_steps ? steps : most_steps;
      agree = agree && meetings[first + lane] == meetings[first];
    }
    clocks[warp] += most_steps + 1;
    met = meetings[first];
    if (!agree || (lanes < LANES && met != EXITED)) return UNMADE;
    if (met == EXITED || met == BLOCK_BARRIER) return met;
    memcpy(exchanged, offered + first, sizeof exchanged);
  }
}

UNWATCHED static void run_block() {
  const unsigned warps = (blockDim.x + LANES - 1) / LANES;
  for (unsigned warp = 0; warp < warps; ++warp) clocks[warp] = task_starts[warp] = 0;
  for (Meeting met = BLOCK_BARRIER; met == BLOCK_BARRIER;) {
    ++intervals[WARPS_LEVEL];
    size_t latest = 0;
    for (unsigned warp = 0; warp < warps; ++warp) {
      const Meeting own = run_warp(warp);
      if (own == UNMADE || (warp && own != met)) {
        fault = DIVERGENT_COLLECTIVE;
        for (Meeting& each : meetings) each = UNMADE;
        return;
      }
      met = own;
      latest = clocks[warp] > latest ? clocks[warp] : latest;
    }
    block_vote = memchr(offered, 1, blockDim.x * sizeof *offered);
    for (unsigned warp = 0; warp < warps; ++warp) clocks[warp] = latest;
  }
}

UNWATCHED static void end_task() {
  const unsigned warp = threadIdx.x / LANES;
  const size_t length = clocks[warp] - task_starts[warp];
  longest_task = length > longest_task ? length : longest_task;
  task_starts[warp] = clocks[warp];
}

// As --ftz=true does, for as long as it lives.
struct FlushToZero {
#if defined(__x86_64__) && GPUSR_BITS == 32 && !defined(ONLY_FLOAT64)
  const unsigned before = _mm_getcsr();
  FlushToZero() { _mm_setcsr(before | 0x8040); }
  ~FlushToZero() { _mm_setcsr(before); }
#elif defined(__aarch64__) && GPUSR_BITS == 32 && !defined(ONLY_FLOAT64)
  FlushToZero() { asm volatile("msr fpcr, %0" : : "r"(1ull << 24)); }
  ~FlushToZero() { asm volatile("msr fpcr, xzr"); }
#endif
};

struct Launch {
  size_t grid, block, shared_bytes;
  const void* argument;
  size_t argument_bytes;
  Region* regions;  // with room for one more
  size_t region_count, stream, stream_interval;
  size_t* intervals;  // the last of each level in any launch
  size_t longest_task;
};

template <class Argument>
UNWATCHED int launch(void (*kernel)(Argument), Launch& given) {
  if (given.argument_bytes != sizeof(Argument)) return WRONG_ARGUMENT_SIZE;
  static void (*running)(Argument);
  running = kernel;
  argument = given.argument;
  body = [] { running(*static_cast<const Argument*>(argument)); };
  given.regions[given.region_count] = {shared, SHARED_BYTES, 0, shared_written, shared_uses};
  regions = given.regions;
  region_count = given.region_count + 1;
  ignored_start = stacks[0];
  ignored_end = stacks[0] + sizeof stacks;
  for (int level = 0; level < LEVELS; ++level) intervals[level] = given.intervals[level] + 1;
  intervals[STREAMS_LEVEL] = given.stream_interval, actors[STREAMS_LEVEL] = given.stream;
  fault = OK;
  longest_task = 0;
  gridDim.x = given.grid;
  blockDim.x = given.block;
  ASAN_UNPOISON_MEMORY_REGION(shared, SHARED_BYTES);
  ASAN_POISON_MEMORY_REGION(shared + given.shared_bytes, SHARED_BYTES - given.shared_bytes);
  [[maybe_unused]] const FlushToZero flush;
  // Backwards, so that nothing can come to rely on the order of blocks.
  for (blockIdx.x = given.grid; !fault && blockIdx.x-- > 0;) {
    memset(shared, 0xff, given.shared_bytes);
    memset(shared_written, 0, given.shared_bytes);
    memset(shared_uses, 0, given.shared_bytes * sizeof *shared_uses);
    actors[BLOCKS_LEVEL] = blockIdx.x;
    run_block();
  }
  for (int level = 0; level < LEVELS; ++level) given.intervals[level] = intervals[level];
  given.longest_task = longest_task;
  region_count = 0;
  return fault;
}

// The hardware's estimates are exact at powers of two, and elsewhere may be an ulp off.
inline float estimate(float exact) {
  unsigned bits;
  memcpy(&bits, &exact, sizeof bits);
  if (isnormal(exact) && bits << 9) bits ^= bits >> 5 & 1;
  memcpy(&exact, &bits, sizeof bits);
  return exact;
}

}  // namespace simt

template <class T>
UNWATCHED T __shfl_sync(unsigned mask, T value, int lane) {
  simt::meet(simt::SHUFFLE, mask, value);
  memcpy(&value, &simt::exchanged[lane], sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, (threadIdx.x % simt::LANES) ^ distance);
}

UNWATCHED inline bool __any_sync(unsigned mask, bool vote) {
  simt::meet(simt::VOTE, mask, vote);
  return memchr(simt::exchanged, 1, sizeof simt::exchanged);
}

inline void __syncwarp(unsigned mask = ~0u) { simt::meet(simt::WARP_BARRIER, mask, 0); }
UNWATCHED inline void __syncthreads() { simt::meet(simt::BLOCK_BARRIER, ~0u, 0); }

UNWATCHED inline int __syncthreads_or(bool vote) {
  simt::meet(simt::BLOCK_BARRIER, ~0u, vote);
  return simt::block_vote;
}

// A step takes a nanosecond.
UNWATCHED inline unsigned long long nanoseconds_now() {
  return simt::clocks[threadIdx.x / simt::LANES] + simt::steps;
}

inline size_t __cvta_generic_to_shared(const char* address) { return address - simt::shared; }
inline void* __cvta_shared_to_generic(size_t offset) { return simt::shared + offset; }

// An atomic write races with nothing, so it counts as a read.
template <class T>
__attribute__((no_sanitize("thread"), noinline)) T atomically(T* address, T (*update)(T, T),
                                                              T value) {
  simt::note_access(address, sizeof(T), false);
  const T before = *address;
  *address = update(before, value);
  return before;
}

template <class T>
T atomicAdd(T* sum, T value) {
  if (sizeof(T) == sizeof(int)) simt::end_task();
  return atomically<T>(sum, [](T a, T b) { return a + b; }, value);
}

inline void atomicExch(int* place, int value) {
  atomically<int>(place, [](int, int b) { return b; }, value);
}

template <class T>
void atomicMin(T* least, T value) {
  atomically<T>(least, [](T a, T b) { return std::min(a, b); }, value);
}

inline float __fdividef(float a, float b) { return a * simt::estimate(1 / b); }
// glibc declares a function of this name.
#define rsqrtf(a) simt::estimate(float(1 / sqrt(double(a))))

#define EMULATE(kernel) \
  extern "C" int launch_##kernel(simt::Launch* given) { return simt::launch(kernel, *given); }
