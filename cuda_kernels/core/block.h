// How the threads of a block share the fit of one program. Each has rows of its own in every tile.
// They all take the same branches, and a barrier parts each write of common state from its reads.
#pragma once

#include "core/interpreter.h"

GPUSR_FN int block_tile_rows() { return block_warps() * TILE_ROWS; }
GPUSR_FN u32 block_tile_bytes() { return block_warps() * TILE_BYTES; }
GPUSR_FN bool is_first_thread() { return thread_in_block() == 0; }

template <class Byte>
GPUSR_FN Byte* own_rows(Byte* tile) {
  return in_device_memory(tile + own_offset());
}

// Has one thread change the block's common state.
template <class F>
GPUSR_FN void once(F f) {
  sync_block();
  if (is_first_thread()) f();
  sync_block();
}

// Changes the block's common state by calling f(k) for each k from `first` up to `end`, at once.
template <class F>
GPUSR_FN void once_for_each(int first, int end, F f) {
  sync_block();
  GPUSR_NO_UNROLL for (int k = first + thread_in_block(); k < end; k += block_threads()) f(k);
  sync_block();
}

// Sums over all of a block's rows, through a part for each warp. They are added in a fixed order.
struct BlockSums {
  Real (*parts)[MAX_SUMS];

  GPUSR_FN Real* own_parts() const { return parts[warp_in_block()]; }

  GPUSR_FN Real total(int index) const {
    Real sum = parts[0][index];
    // Three loads are in flight at a time.
    GPUSR_NO_UNROLL for (int first = 1; first < block_warps(); first += 3) {
      GPUSR_UNROLL for (int warp = first; warp < first + 3; ++warp) {
        sum += warp < block_warps() ? parts[warp][index] : 0;
      }
    }
    return sum;
  }

  GPUSR_FN Real of(Lanes values) const {
    const Real sum = sum_rows(values);
    if (block_warps() == 1) return as_uniform(sum);
    sync_block();
    if (is_first_lane()) *own_parts() = sum;
    sync_block();
    return total(0);
  }
};
