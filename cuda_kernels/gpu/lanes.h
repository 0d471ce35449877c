// The GPU's side of the platform layer, and the only file that uses its intrinsics.
// `Lanes` is one thread's value. A warp holds a tile, GPUSR_LANE_ROWS rows in each thread.
// cpu/lanes.h offers the same names.
#pragma once

#include "core/base.h"

using Lanes = Real;
using LaneBits = Word;
using LaneMask = bool;

constexpr int WARP = 32;
constexpr u32 FULL_WARP = 0xffffffffu;
constexpr int TILE_REGISTERS = GPUSR_LANE_ROWS;
constexpr int TILE_ROWS = TILE_REGISTERS * WARP;

struct Tile {
  Lanes part[TILE_REGISTERS];
};

// A thread has room for the sums of so many tiles beside those that it reads.
constexpr int TILES_IN_REGISTERS = GPUSR_BITS == 32 ? 16 : 8;

#define GPUSR_EACH(j) GPUSR_UNROLL for (int j = 0; j < TILE_REGISTERS; ++j)

// A thread moves 16 bytes at a time, and a warp's packets are contiguous. Tile pointers already
// include the thread's offset.
constexpr int PACKET_ROWS = 16 / sizeof(Real);
struct alignas(16) Packet {
  Real row[PACKET_ROWS];
};

GPUSR_FN int lane_index() { return threadIdx.x % WARP; }
GPUSR_FN bool is_first_lane() { return lane_index() == 0; }
// Lanes need not stay together, and a shuffle orders no memory accesses. This must part the reads
// of all lanes from one lane's write to the same place.
GPUSR_FN void sync_lanes() { __syncwarp(FULL_WARP); }
// The shuffle tells the compiler that the value is uniform, and with it every branch on the code.
GPUSR_FN u32 warp_index() { return __shfl_sync(FULL_WARP, threadIdx.x / WARP, 0); }
// The same shared address, which the compiler would otherwise compute again at every dispatch.
GPUSR_FN char* held_in_register(char* shared) {
  const u32 address = __shfl_sync(FULL_WARP, u32(__cvta_generic_to_shared(shared)), 0);
  return static_cast<char*>(__cvta_shared_to_generic(address));
}
GPUSR_FN i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
GPUSR_FN i64 thread_count() { return i64(gridDim.x) * blockDim.x; }

#ifdef __CUDACC__
GPUSR_FN u64 nanoseconds_now() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
#endif

// Adds the time that each warp lives to the launch's `warp_time`, if a profile has asked for that.
template <class Args>
class WarpTimer {
  const Args& args_;

  GPUSR_FN void add_now(u64 sign) const {
    if (args_.warp_time && is_first_lane()) atomicAdd(args_.warp_time, sign * nanoseconds_now());
  }

 public:
  GPUSR_FN explicit WarpTimer(const Args& args) : args_(args) { add_now(-1ull); }
  GPUSR_FN ~WarpTimer() { add_now(1); }
};

#define GPUSR_EACH_ITEM(item, count) \
  for (i64 item = thread_index(); item < (count); item += thread_count())

GPUSR_FN Lanes splat(Real x) { return x; }

GPUSR_FN Tile load_tile(const char* from) {
  Tile tile;
  GPUSR_UNROLL for (int p = 0; p < TILE_REGISTERS / PACKET_ROWS; ++p) {
    const Packet packet = reinterpret_cast<const Packet*>(from)[p * WARP];
    GPUSR_UNROLL for (int i = 0; i < PACKET_ROWS; ++i) {
      tile.part[p * PACKET_ROWS + i] = packet.row[i];
    }
  }
  return tile;
}

GPUSR_FN void store_tile(char* to, const Tile& tile) {
  GPUSR_UNROLL for (int p = 0; p < TILE_REGISTERS / PACKET_ROWS; ++p) {
    Packet packet;
    GPUSR_UNROLL for (int i = 0; i < PACKET_ROWS; ++i) {
      packet.row[i] = tile.part[p * PACKET_ROWS + i];
    }
    reinterpret_cast<Packet*>(to)[p * WARP] = packet;
  }
}

// Other warps run while one waits for memory.
GPUSR_FN void prefetch_tile(const char*, i64) {}

// Writes the tile's first `rows` values in order, to any address.
GPUSR_FN void store_rows(Real* to, const Tile& tile, int rows) {
  GPUSR_EACH(j) {
    const int row = (j / PACKET_ROWS * WARP + lane_index()) * PACKET_ROWS + j % PACKET_ROWS;
    if (row < rows) to[row] = tile.part[j];
  }
}

GPUSR_FN Real first_row(const Tile& tile) { return __shfl_sync(FULL_WARP, tile.part[0], 0); }
GPUSR_FN bool any_lane(bool mask) { return mask; }
GPUSR_FN bool any_row(bool mask) { return __any_sync(FULL_WARP, mask); }

template <class T>
GPUSR_FN T sum_rows(T x) {
  GPUSR_UNROLL for (int half = WARP / 2; half > 0; half /= 2) {
    x += __shfl_xor_sync(FULL_WARP, x, half);
  }
  return x;
}

template <class T>
GPUSR_FN T least_of_rows(T x) {
  GPUSR_UNROLL for (int half = WARP / 2; half > 0; half /= 2) {
    x = lesser(x, __shfl_xor_sync(FULL_WARP, x, half));
  }
  return x;
}

#if GPUSR_BITS == 32
GPUSR_FN float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
GPUSR_FN float absolute(float a) { return fabsf(a); }

GPUSR_FN float quick_divide(float a, float b) { return __fdividef(a, b); }

// IEEE division and square root branch to a subroutine. These do not. One Newton step on the
// hardware's estimate makes exact results exact, so that x/x - 1 is zero, as in NumPy.
GPUSR_FN float divide(float a, float b) {
  if (fabsf(b) > 0x1p126f) {  // 1/b would be subnormal
    a *= 0.25f;
    b *= 0.25f;
  }
  const float reciprocal = __fdividef(1.0f, b);
  const float quotient = a * reciprocal;
  const float remainder = fmaf(-b, quotient, a);
  // Zeros and infinities fail this test, and their quotient is already right.
  const bool refine = fabsf(remainder) < fabsf(a);
  return refine ? fmaf(remainder, reciprocal, quotient) : quotient;
}

GPUSR_FN float square_root(float a) {
  const float reciprocal = rsqrtf(a);
  const float root = a * reciprocal;
  const float refined = fmaf(fmaf(-root, root, a), 0.5f * reciprocal, root);
  // Zero and infinity are their own roots, and give NaN above.
  return a >= 0.0f && refined != refined ? a : refined;
}

#define GPUSR_NATIVE_EXP expf
#else
GPUSR_FN double multiply_add(double a, double b, double c) { return fma(a, b, c); }
GPUSR_FN double absolute(double a) { return fabs(a); }
GPUSR_FN double divide(double a, double b) { return a / b; }
GPUSR_FN double quick_divide(double a, double b) { return a / b; }
GPUSR_FN double square_root(double a) { return sqrt(a); }
#endif

GPUSR_FN Lanes fused_multiply_add(Lanes a, Lanes b, Lanes c) { return multiply_add(a, b, c); }

template <class F>
GPUSR_FN Lanes map_lanes(Lanes a, Lanes b, F f) {
  return f(a, b);
}

template <class Function>
GPUSR_OUT_OF_LINE Lanes call_out_of_line(Lanes a, Lanes b) {
  return Function::slow(a, b);
}

// a = Function::slow(a, b), for functions too large to inline once for each row.
template <class Function>
GPUSR_FN void map_out_of_line(Tile& a, const Tile& b) {
  GPUSR_EACH(j) a.part[j] = call_out_of_line<Function>(a.part[j], b.part[j]);
}

// The places may overlap.
template <class T>
GPUSR_FN void move_values(T* to, const T* from, int count) {
  GPUSR_NO_UNROLL for (int i = 0; i < count; ++i) {
    const int place = to > from ? count - 1 - i : i;
    to[place] = from[place];
  }
}

GPUSR_FN i32 next_index(i32* counter) { return atomicAdd(counter, 1); }

GPUSR_FN void keep_least(u64* least, u64 value) {
  // A stale read is only ever too large, and the test spares most threads the atomic.
  if (value < *least) atomicMin(least, value);
}
