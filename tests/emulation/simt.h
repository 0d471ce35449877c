// Runs an unmodified CUDA source on the CPU. Each thread of a warp is a fiber, and the fibers meet
// at every shuffle and vote. Warps run one after another: no kernel shares data between them.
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
enum Status { OK, WRONG_ARGUMENT_SIZE, DIVERGENT_COLLECTIVE };
enum Meeting { EXITED, SHUFFLE, VOTE };

alignas(16) char shared[SHARED_BYTES] asm("shared_stacks");
static char stacks[LANES][STACK_BYTES];
static ucontext_t scheduler, fibers[LANES];
static Meeting meetings[LANES];
static unsigned long long offered[LANES], exchanged[LANES];
static void (*body)();
static const void* argument;

static void run_fiber() {
  // As --ftz=true does. The flags belong to the fiber.
#if defined(__x86_64__) && GPUSR_BITS == 32
  _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__) && GPUSR_BITS == 32
  asm volatile("msr fpcr, %0" : : "r"(1ull << 24));
#endif
  body();
  meetings[threadIdx.x % LANES] = EXITED;
}

template <class T>
void meet(Meeting meeting, unsigned mask, T value) {
  const int lane = threadIdx.x % LANES;
  if (mask != ~0u) abort();
  meetings[lane] = meeting;
  offered[lane] = 0;
  memcpy(&offered[lane], &value, sizeof value);
  swapcontext(&fibers[lane], &scheduler);
}

static Status run_warp(unsigned first_thread) {
  for (int lane = 0; lane < LANES; ++lane) {
    if (!fibers[lane].uc_link) getcontext(&fibers[lane]);
    fibers[lane].uc_stack.ss_sp = stacks[lane];
    fibers[lane].uc_stack.ss_size = STACK_BYTES;
    fibers[lane].uc_link = &scheduler;
    makecontext(&fibers[lane], run_fiber, 0);
  }
  do {
    for (int lane = 0; lane < LANES; ++lane) {
      threadIdx.x = first_thread + lane;
      swapcontext(&scheduler, &fibers[lane]);
    }
    if (std::count(meetings, meetings + LANES, meetings[0]) < LANES) return DIVERGENT_COLLECTIVE;
    memcpy(exchanged, offered, sizeof offered);
  } while (meetings[0] != EXITED);
  return OK;
}

template <class Argument>
Status launch(void (*kernel)(Argument), unsigned grid, unsigned block, size_t shared_bytes,
              const void* bytes, size_t size) {
  if (size != sizeof(Argument)) return WRONG_ARGUMENT_SIZE;
  static void (*running)(Argument);
  running = kernel;
  argument = bytes;
  body = [] { running(*static_cast<const Argument*>(argument)); };
  gridDim.x = grid;
  blockDim.x = block;
  ASAN_UNPOISON_MEMORY_REGION(shared, SHARED_BYTES);
  ASAN_POISON_MEMORY_REGION(shared + shared_bytes, SHARED_BYTES - shared_bytes);
  // Backwards, so that nothing can come to rely on the order of blocks.
  for (blockIdx.x = grid; blockIdx.x-- > 0;) {
    memset(shared, 0xff, shared_bytes);
    for (unsigned first = 0; first < block; first += LANES) {
      if (const Status status = run_warp(first)) return status;
    }
  }
  return OK;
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
T __shfl_sync(unsigned mask, T value, int lane) {
  simt::meet(simt::SHUFFLE, mask, value);
  memcpy(&value, &simt::exchanged[lane], sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, (threadIdx.x % simt::LANES) ^ distance);
}

inline bool __any_sync(unsigned mask, bool vote) {
  simt::meet(simt::VOTE, mask, vote);
  return std::count(simt::exchanged, simt::exchanged + simt::LANES, 1);
}

inline size_t __cvta_generic_to_shared(const char* address) { return address - simt::shared; }
inline void* __cvta_shared_to_generic(size_t offset) { return simt::shared + offset; }
inline int atomicAdd(int* sum, int value) { return (*sum += value) - value; }
inline void atomicMin(unsigned long long* least, unsigned long long value) {
  *least = std::min(*least, value);
}
inline float __fdividef(float a, float b) { return a * simt::estimate(1 / b); }
// glibc declares a function of this name.
#define rsqrtf(a) simt::estimate(float(1 / sqrt(double(a))))

#define EMULATE(kernel)                                                                           \
  extern "C" int launch_##kernel(unsigned grid, unsigned block, size_t shared, const void* bytes, \
                                 size_t size) {                                                   \
    return simt::launch(kernel, grid, block, shared, bytes, size);                                \
  }
