// The CPU's side of the platform layer: `Lanes` is one vector register, and a tile is eight
// unless the build says otherwise.
// gpu/lanes.h offers the same names.
#pragma once

#include "core/base.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "gpusr runs on x86-64 and 64-bit Arm"
#endif

#if defined(__AVX512F__)
#define GPUSR_VECTOR_BYTES 64
#define GPUSR_INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
#define GPUSR_VECTOR_BYTES 32
#define GPUSR_INTRINSIC(name) _mm256_##name
#else
#define GPUSR_VECTOR_BYTES 16
#define GPUSR_INTRINSIC(name) _mm_##name
#endif

#if defined(__aarch64__) && GPUSR_BITS == 32
#define GPUSR_SIMD(name) v##name##q_f32
#elif defined(__aarch64__)
#define GPUSR_SIMD(name) v##name##q_f64
#elif GPUSR_BITS == 32
#define GPUSR_SIMD(name) GPUSR_INTRINSIC(name##_ps)
#else
#define GPUSR_SIMD(name) GPUSR_INTRINSIC(name##_pd)
#endif

#if !defined(__aarch64__) && !defined(__FMA__)
#define GPUSR_NO_FMA
#endif

typedef Real Lanes __attribute__((vector_size(GPUSR_VECTOR_BYTES)));
typedef Word LaneBits __attribute__((vector_size(GPUSR_VECTOR_BYTES)));
using LaneMask = decltype(Lanes{} < Lanes{});

constexpr int LANE_COUNT = GPUSR_VECTOR_BYTES / sizeof(Real);
#ifndef GPUSR_TILE_REGISTERS
#define GPUSR_TILE_REGISTERS 8
#endif
constexpr int TILE_REGISTERS = GPUSR_TILE_REGISTERS;
constexpr int TILE_ROWS = TILE_REGISTERS * LANE_COUNT;

struct Tile {
  Lanes part[TILE_REGISTERS];
};

// The registers have room for the sums of so many tiles beside one that is read.
constexpr int TILES_IN_REGISTERS = GPUSR_VECTOR_BYTES < 64 ? 1 : 24 / TILE_REGISTERS;

// What is loaded at a time where each lane needs the same row.
constexpr int PACKET_ROWS = 1;
struct Packet {
  Real row[PACKET_ROWS];
};

#define GPUSR_EACH(j) GPUSR_UNROLL for (int j = 0; j < TILE_REGISTERS; ++j)

// Subtracting zero, unlike adding it, keeps the sign of -0.
GPUSR_FN Lanes splat(Real x) { return x - Lanes{}; }

GPUSR_FN Tile load_tile(const char* from) {
  Tile tile;
  GPUSR_EACH(j) __builtin_memcpy(&tile.part[j], from + j * sizeof(Lanes), sizeof(Lanes));
  return tile;
}

GPUSR_FN void store_tile(char* to, const Tile& tile) {
  GPUSR_EACH(j) __builtin_memcpy(to + j * sizeof(Lanes), &tile.part[j], sizeof(Lanes));
}

// The tile that lies so many bytes further on will be read soon, if it exists.
GPUSR_FN void prefetch_tile(const char* tile, i64 bytes) {
  GPUSR_UNROLL for (u64 line = 0; line < sizeof(Tile); line += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(u64(tile) + bytes + line), 0, 2);
  }
}

// Writes the tile's first `rows` values in order, to any address.
GPUSR_FN void store_rows(Real* to, const Tile& tile, int rows) {
  Real last[TILE_ROWS];
  store_tile(reinterpret_cast<char*>(rows == TILE_ROWS ? to : last), tile);
  if (rows < TILE_ROWS) __builtin_memcpy(to, last, rows * sizeof(Real));
}

GPUSR_FN Real first_row(const Tile& tile) { return tile.part[0][0]; }

// Whether this is the one lane that writes a task's results.
GPUSR_FN bool is_first_lane() { return true; }

GPUSR_FN bool any_lane(LaneMask mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(__x86_64__)
  return GPUSR_SIMD(movemask)((Lanes)mask) != 0;
#else
  return vmaxvq_u32((uint32x4_t)mask) != 0;
#endif
}

GPUSR_FN bool any_row(LaneMask mask) { return any_lane(mask); }

GPUSR_FN Real sum_rows(Lanes x) {
  Real values[LANE_COUNT];
  __builtin_memcpy(values, &x, sizeof x);
  GPUSR_UNROLL for (int half = LANE_COUNT / 2; half > 0; half /= 2) {
    GPUSR_UNROLL for (int i = 0; i < half; ++i) values[i] += values[i + half];
  }
  return values[0];
}

GPUSR_FN Real least_of_rows(Lanes x) {
  Real least = x[0];
  for (int i = 1; i < LANE_COUNT; ++i) least = lesser(least, x[i]);
  return least;
}

GPUSR_FN Lanes multiply_add(Lanes a, Lanes b, Lanes c) {
#if defined(__aarch64__)
  return GPUSR_SIMD(fma)(c, a, b);
#elif defined(__FMA__)
  return GPUSR_SIMD(fmadd)(a, b, c);
#else
  return a * b + c;
#endif
}

// For float32: a * b + c where the product must not be rounded.
GPUSR_FN Lanes fused_multiply_add(Lanes a, Lanes b, Lanes c) {
#ifndef GPUSR_NO_FMA
  return multiply_add(a, b, c);
#else
  typedef double Wide __attribute__((vector_size(LANE_COUNT * sizeof(double))));
  const Wide product = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
  return __builtin_convertvector(product + __builtin_convertvector(c, Wide), Lanes);
#endif
}

GPUSR_FN Lanes divide(Lanes a, Lanes b) { return a / b; }

// For derivatives: right to a few ulps, or NaN where b is zero or infinite.
GPUSR_FN Lanes quick_divide(Lanes a, Lanes b) {
#if GPUSR_BITS == 32 && defined(__AVX2__)
#if defined(__AVX512F__)
  const Lanes estimate = _mm512_maskz_rcp14_ps(-1, b);
#else
  const Lanes estimate = _mm256_rcp_ps(b);
#endif
  const Lanes quotient = a * estimate;
  return multiply_add(multiply_add(-b, estimate, splat(1)), quotient, quotient);
#else
  return a / b;
#endif
}

GPUSR_FN Lanes square_root(Lanes a) {
#if defined(__AVX512F__)
  // The unmasked form trips a false warning about an uninitialised value in GCC 12.
  return GPUSR_SIMD(maskz_sqrt)(-1, a);
#else
  return GPUSR_SIMD(sqrt)(a);
#endif
}

GPUSR_FN Lanes absolute(Lanes a) { return (Lanes)((LaneBits)a & (~Word(0) >> 1)); }

// Applies a scalar function to each lane.
template <class F>
GPUSR_FN Lanes map_lanes(Lanes a, Lanes b, F f) {
  for (int i = 0; i < LANE_COUNT; ++i) a[i] = f(a[i], b[i]);
  return a;
}

template <class Function>
GPUSR_OUT_OF_LINE void map_in_memory(Tile* a, const Tile* b) {
  for (int j = 0; j < TILE_REGISTERS; ++j) a->part[j] = Function::slow(a->part[j], b->part[j]);
}

// a = Function::slow(a, b), for functions that are large or make calls. Going through memory
// keeps the accumulator from being live across a call, which would spill it on every path.
template <class Function>
GPUSR_FN void map_out_of_line(Tile& a, const Tile& b) {
  Tile left, right;
  store_tile(reinterpret_cast<char*>(&left), a);
  store_tile(reinterpret_cast<char*>(&right), b);
  map_in_memory<Function>(&left, &right);
  a = load_tile(reinterpret_cast<char*>(&left));
}

// The places may overlap.
template <class T>
GPUSR_FN void move_values(T* to, const T* from, int count) {
  __builtin_memmove(to, from, count * sizeof(T));
}

GPUSR_FN i32 next_index(i32* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

GPUSR_FN void keep_least(u64* least, u64 value) {
  u64 seen = __atomic_load_n(least, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(least, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

// While it lives, subnormals are zero in a float32 build, as on the GPU. They would also be slow.
class FlushSubnormals {
#if defined(__x86_64__)
  static constexpr u64 FLAGS = 0x8040;
  static u64 read() { return _mm_getcsr(); }
  static void write(u64 state) { _mm_setcsr(static_cast<u32>(state)); }
#else
  static constexpr u64 FLAGS = 1 << 24;
  static u64 read() {
    u64 state;
    asm volatile("mrs %0, fpcr" : "=r"(state));
    return state;
  }
  static void write(u64 state) { asm volatile("msr fpcr, %0" : : "r"(state) : "memory"); }
#endif
  const u64 saved_ = read();

 public:
  FlushSubnormals() { write(GPUSR_BITS == 32 ? saved_ | FLAGS : saved_ & ~FLAGS); }
  ~FlushSubnormals() { write(saved_); }
};

#if GPUSR_BITS == 64 && !defined(GPUSR_NO_FMA)
#define GPUSR_FLOAT64_FUNCTIONS
#include "cpu/float64_functions.h"
#endif
