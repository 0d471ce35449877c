// The CPU's side of a block that fits one program at a time: it is a single thread.
// gpu/block.h offers the same names.
#pragma once

#include "cpu/lanes.h"

GPUSR_FN constexpr int block_warps() { return 1; }
GPUSR_FN constexpr int warp_in_block() { return 0; }
GPUSR_FN constexpr int block_threads() { return 1; }
GPUSR_FN constexpr int thread_in_block() { return 0; }
GPUSR_FN void sync_block() {}
GPUSR_FN bool any_in_block(bool vote) { return vote; }

GPUSR_FN constexpr u32 own_offset() { return 0; }

template <class T>
GPUSR_FN T pinned(T value) {
  return value;
}

// The same values. GCC would otherwise load them again for each instruction that reads them.
GPUSR_FN Lanes in_register(Lanes values) {
#if defined(__AVX512F__)
  asm("" : "+v"(values));
#endif
  return values;
}

template <class Byte>
GPUSR_FN Byte* in_device_memory(Byte* pointer) {
  return pointer;
}

// A step's tiles are loaded and stored within its case, because the registers cannot hold them all.
struct TileInput {
  const char* from;

  GPUSR_FN explicit TileInput(const char* from) : from(from) {}
  GPUSR_FN Tile operator*() const { return load_tile(from); }
};

struct TileOutput {
  char* to;

  GPUSR_FN void set(const Tile& result) const { store_tile(to, result); }
  GPUSR_FN void finish() const {}
};

template <int N, class Place, class F>
GPUSR_FN void each_loaded(int count, Place place, F f) {
  GPUSR_UNROLL for (int n = 0; n < N; ++n) {
    if (!n || n < count) f(n, load_tile(place(n)));
  }
}

template <int N>
class CommonPackets {
  const char* start_;
  u32 offsets_[N];

 public:
  template <class Offset>
  GPUSR_FN CommonPackets(const char* start, Offset offset) : start_(start) {
    GPUSR_UNROLL for (int n = 0; n < N; ++n) offsets_[n] = offset(n);
  }
  GPUSR_FN void fetch() const {}
  GPUSR_FN Packet operator[](int n) const {
    return *reinterpret_cast<const Packet*>(start_ + offsets_[n]);
  }
  GPUSR_FN void advance() { start_ += sizeof(Packet); }
};

GPUSR_FN Real as_uniform(Real value) { return value; }

constexpr int SUMS_AT_ONCE = 4;

GPUSR_FN void store_sums(Real* to, const Lanes (&sums)[SUMS_AT_ONCE], int count) {
  GPUSR_UNROLL for (int n = 0; n < SUMS_AT_ONCE; ++n) {
    if (n < count) to[n] = sum_rows(sums[n]);
  }
}
