// The GPU's side of a block that fits one program at a time. Its warps' tiles lie side by side and
// make one wide tile, and all that is the same for every row is kept once, in shared memory.
// cpu/block.h offers the same names.
#pragma once

#include "gpu/lanes.h"

// It holds the common packets, the block's ticket, and then its worker.
extern __shared__ Packet shared_memory[];
constexpr int COMMON_PACKETS = GPUSR_COMMON_BYTES / sizeof(Packet);

// A source whose blocks are single warps says so first, which makes its strides constants.
#ifdef GPUSR_ONE_WARP
GPUSR_FN constexpr int block_warps() { return 1; }
GPUSR_FN constexpr int warp_in_block() { return 0; }
#else
GPUSR_FN int block_warps() { return blockDim.x / WARP; }
GPUSR_FN int warp_in_block() { return threadIdx.x / WARP; }
#endif
GPUSR_FN int block_threads() { return block_warps() * WARP; }
GPUSR_FN int thread_in_block() { return threadIdx.x; }
GPUSR_FN void sync_block() { __syncthreads(); }
GPUSR_FN bool any_in_block(bool vote) { return __syncthreads_or(vote); }

// A pointer that was kept in shared memory needs this hint, or its loads take generic addresses.
template <class Byte>
GPUSR_FN Byte* in_device_memory(Byte* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// The same value, which the compiler can no longer take apart and compute again at each use.
template <class T>
GPUSR_FN T pinned(T value) {
#ifdef __CUDACC__
  if constexpr (sizeof(T) == 8) {
    asm("" : "+l"(value));
  } else {
    asm("" : "+r"(value));
  }
#endif
  return value;
}

GPUSR_FN Lanes in_register(Lanes values) { return values; }

// Where this thread's rows start in a wide tile.
GPUSR_FN u32 own_offset() {
  const u32 packets = threadIdx.x + warp_in_block() * (TILE_REGISTERS / PACKET_ROWS - 1) * WARP;
  return packets * u32(sizeof(Packet));
}

// A step's tiles are loaded before its dispatch, whose wait then overlaps theirs, and its result is
// stored after it. That also makes the cases short, and quick to compile.
struct TileInput {
  Tile tile;

  GPUSR_FN explicit TileInput(const char* from) : tile(load_tile(from)) {}
  GPUSR_FN Tile operator*() const { return tile; }
};

struct TileOutput {
  char* to;
  Tile tile = {};

  GPUSR_FN void set(const Tile& result) { tile = result; }
  GPUSR_FN void finish() const { store_tile(to, tile); }
};

// Calls f(n, tile) with the tile at place(n), for n below both N and `count`. All the loads come
// first, so that their waits overlap.
template <int N, class Place, class F>
GPUSR_FN void each_loaded(int count, Place place, F f) {
  Tile tiles[N];
  GPUSR_UNROLL for (int n = 0; n < N; ++n) tiles[n] =
      !n || n < count ? load_tile(place(n)) : Tile{};
  GPUSR_UNROLL for (int n = 0; n < N; ++n) {
    if (!n || n < count) f(n, tiles[n]);
  }
}

// A packet from each of N columns, all of which every lane of a one-warp block reads. A lane
// fetches one and shares it, since N loads in each lane would wait for memory one after another.
template <int N>
class CommonPackets {
  static_assert(N <= COMMON_PACKETS);
  const Packet* own_;

 public:
  template <class Offset>
  GPUSR_FN CommonPackets(const char* start, Offset offset)
      : own_(reinterpret_cast<const Packet*>(start + offset(lane_index() % N))) {}

  GPUSR_FN void fetch() const {
    const Packet packet = *own_;
    sync_lanes();
    if (lane_index() < N) shared_memory[lane_index()] = packet;
    sync_lanes();
  }
  GPUSR_FN Packet operator[](int n) const { return shared_memory[n]; }
  GPUSR_FN void advance() { ++own_; }
};

// For a value that all lanes have. The shuffle tells the compiler so, and it then takes each branch
// on the value to be uniform.
GPUSR_FN Real as_uniform(Real value) { return __shfl_sync(FULL_WARP, value, 0); }

constexpr int SUMS_AT_ONCE = 4;

// Stores the warp's first `count` sums. Each of two exchanges halves the sums that a lane holds,
// so all four take six shuffles.
GPUSR_FN void store_sums(Real* to, const Lanes (&sums)[SUMS_AT_ONCE], int count) {
  const int lane = lane_index();
  const auto exchange = [&](Real low, Real high, int distance) {
    const bool is_high = lane & distance;
    return (is_high ? high : low) + __shfl_xor_sync(FULL_WARP, is_high ? low : high, distance);
  };
  const Real even = exchange(sums[0], sums[2], 16), odd = exchange(sums[1], sums[3], 16);
  Real sum = exchange(even, odd, 8);
  GPUSR_UNROLL for (int half = 4; half > 0; half /= 2) sum += __shfl_xor_sync(FULL_WARP, sum, half);
  if (lane % 8 == 0 && lane / 8 < count) to[lane / 8] = sum;
}

// Calls f(task, worker) for tasks from one queue, because they differ widely in cost. Each block
// draws one ticket too many, and the last of those leaves the counter at zero for the next launch.
template <class Worker, class Args, class F>
GPUSR_FN void each_queued_task(const Args& args, F f) {
  const WarpTimer timer(args);
  i32& ticket = *reinterpret_cast<i32*>(shared_memory + COMMON_PACKETS);
  Worker& worker = *reinterpret_cast<Worker*>(shared_memory + COMMON_PACKETS + 1);
  if (!threadIdx.x) worker.start(args, blockIdx.x);
  for (;;) {
    sync_block();
    if (!threadIdx.x) {
      ticket = next_index(args.tickets);
      if (ticket == args.count + args.workers - 1) atomicExch(args.tickets, 0);
    }
    sync_block();
    const i32 task = ticket;
    if (task >= args.count) return;
    f(task, worker);
  }
}
