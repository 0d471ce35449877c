// A warp takes one task at a time, so that dispatch is uniform and is paid once for each tile.
// Neighbouring warps run different programs on the same segment, which then stays in L1.
#pragma once

#include "gpu/lanes.h"
// The platform comes first.
#include "core/interpreter.h"

// The warps' stacks. No thread reads what another wrote, so no barrier is needed.
extern __shared__ Packet shared_memory[];

constexpr int BLOCK_WARPS = GPUSR_BLOCK_THREADS / WARP;

#define GPUSR_INTERPRETER_KERNEL \
  extern "C" __global__ __launch_bounds__(GPUSR_BLOCK_THREADS, GPUSR_MIN_BLOCKS)

#define GPUSR_EACH_TASK(task, count)                                          \
  for (u32 task = blockIdx.x * BLOCK_WARPS + warp_index(); task < u32(count); \
       task += gridDim.x * BLOCK_WARPS)

GPUSR_FN Worker this_worker(u32 slots) {
  const u32 lane_offset = lane_index() * sizeof(Packet);
  char* stack = reinterpret_cast<char*>(shared_memory) + threadIdx.x / WARP * slots * TILE_BYTES;
  return {held_in_register(stack) + lane_offset, lane_offset};
}
