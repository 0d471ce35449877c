// GPU entry point for extending children by a library's terms. A block is one warp, and takes one
// child at a time.
#define GPUSR_ONE_WARP
#include "gpu/block.h"
// The platform comes first.
#include "core/extension.h"

// Sixteen resident blocks leave each thread 128 registers.
#define GPUSR_EXTENDING_KERNEL extern "C" __global__ __launch_bounds__(WARP, 16)

GPUSR_EXTENDING_KERNEL void extend(const __grid_constant__ ExtendArgs args) {
  each_queued_task<LeastSquares>(
      args, [&](i64 task, LeastSquares& problem) { extend_child(args, task, problem); });
}
