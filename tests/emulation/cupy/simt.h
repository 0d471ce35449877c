// Runs an unmodified CUDA source on the CPU. Each thread of a warp is a fiber, and the fibers meet
// at every shuffle, vote and barrier. Warps run one after another: no kernel shares data between
// them. accesses.h comes first.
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
#define __launch_bounds__(...)

struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace simt {

constexpr int LANES = 32, STACK_BYTES = 1 << 18, SHARED_BYTES = 1 << 18;
enum Meeting { UNMADE, EXITED, SHUFFLE, VOTE, BARRIER };
using Place = void* [5];

alignas(16) char shared[SHARED_BYTES] asm("shared_stacks");
static char stacks[LANES][STACK_BYTES];
static ucontext_t starts[LANES];
static Place scheduler, fibers[LANES];
static Meeting meetings[LANES];
static unsigned long long offered[LANES], exchanged[LANES];
static void (*body)();
static const void* argument;

// swapcontext makes a system call, which would be most of a shuffle's time.
UNWATCHED __attribute__((noinline)) static void jump(Place to) { __builtin_longjmp(to, 1); }

UNWATCHED __attribute__((noinline)) static void yield(Place from, Place to) {
  if (!__builtin_setjmp(from)) jump(to);
}

UNWATCHED static void run_fiber() {
  for (const int lane = current_lane;;) {
    body();
    meetings[lane] = EXITED;
    yield(fibers[lane], scheduler);
  }
}

// A fiber is made once, and then runs one thread after another.
UNWATCHED __attribute__((noinline)) static void resume(int lane) {
  if (meetings[lane] != UNMADE) return yield(scheduler, fibers[lane]);
  getcontext(&starts[lane]);
  starts[lane].uc_stack.ss_sp = stacks[lane];
  starts[lane].uc_stack.ss_size = STACK_BYTES;
  makecontext(&starts[lane], run_fiber, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&starts[lane]);
}

template <class T>
UNWATCHED void meet(Meeting meeting, unsigned mask, T value) {
  const int lane = current_lane;
  if (mask != ~0u) abort();
  meetings[lane] = meeting;
  offered[lane] = 0;
  memcpy(&offered[lane], &value, sizeof value);
  yield(fibers[lane], scheduler);
}

UNWATCHED static void run_warp(unsigned first_thread) {
  do {
    if (meetings[0] != SHUFFLE && meetings[0] != VOTE) ++interval;
    bool agree = true;
    for (current_lane = 0; current_lane < LANES; ++current_lane) {
      threadIdx.x = first_thread + current_lane;
      resume(current_lane);
      agree = agree && meetings[current_lane] == meetings[0];
    }
    if (!agree) {
      fault = DIVERGENT_COLLECTIVE;
      return std::fill(meetings, meetings + LANES, UNMADE);
    }
    memcpy(exchanged, offered, sizeof offered);
  } while (meetings[0] != EXITED);
}

// As --ftz=true does, for as long as it lives.
struct FlushToZero {
#if defined(__x86_64__) && GPUSR_BITS == 32
  const unsigned before = _mm_getcsr();
  FlushToZero() { _mm_setcsr(before | 0x8040); }
  ~FlushToZero() { _mm_setcsr(before); }
#elif defined(__aarch64__) && GPUSR_BITS == 32
  FlushToZero() { asm volatile("msr fpcr, %0" : : "r"(1ull << 24)); }
  ~FlushToZero() { asm volatile("msr fpcr, xzr"); }
#endif
};

struct Launch {
  size_t grid, block, shared_bytes;
  const void* argument;
  size_t argument_bytes;
  const Region* regions;
  size_t region_count;
};

template <class Argument>
UNWATCHED Status launch(void (*kernel)(Argument), const Launch& given) {
  if (given.argument_bytes != sizeof(Argument)) return WRONG_ARGUMENT_SIZE;
  static void (*running)(Argument);
  running = kernel;
  argument = given.argument;
  body = [] { running(*static_cast<const Argument*>(argument)); };
  regions = given.regions;
  region_count = given.region_count;
  ignored_start = stacks[0];
  ignored_end = stacks[0] + sizeof stacks;
  interval = 0;
  fault = OK;
  gridDim.x = given.grid;
  blockDim.x = given.block;
  ASAN_UNPOISON_MEMORY_REGION(shared, SHARED_BYTES);
  ASAN_POISON_MEMORY_REGION(shared + given.shared_bytes, SHARED_BYTES - given.shared_bytes);
  [[maybe_unused]] const FlushToZero flush;
  // Backwards, so that nothing can come to rely on the order of blocks.
  for (blockIdx.x = given.grid; !fault && blockIdx.x-- > 0;) {
    memset(shared, 0xff, given.shared_bytes);
    for (unsigned first = 0; !fault && first < given.block; first += LANES) run_warp(first);
  }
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

inline void __syncwarp(unsigned mask = ~0u) { simt::meet(simt::BARRIER, mask, 0); }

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

inline int atomicAdd(int* sum, int value) {
  return atomically<int>(sum, [](int a, int b) { return a + b; }, value);
}

template <class T>
void atomicMin(T* least, T value) {
  atomically<T>(least, [](T a, T b) { return std::min(a, b); }, value);
}

inline float __fdividef(float a, float b) { return a * simt::estimate(1 / b); }
// glibc declares a function of this name.
#define rsqrtf(a) simt::estimate(float(1 / sqrt(double(a))))

#define EMULATE(kernel) \
  extern "C" int launch_##kernel(const simt::Launch* given) { return simt::launch(kernel, *given); }
