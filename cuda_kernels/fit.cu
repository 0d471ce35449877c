// GPU entry point for fitting constants. A block takes one program at a time, and has as many
// warps as its table's tiles are wide.
#include "gpu/block.h"
// The platform comes first.
#include "core/fitting.h"

#define GPUSR_FITTING_KERNEL extern "C" __global__ __launch_bounds__(GPUSR_FITTING_THREADS)

GPUSR_FITTING_KERNEL void fit(const __grid_constant__ FitArgs args) {
  each_queued_task<LeastSquares>(
      args, [&](i64 program, LeastSquares& problem) { fit_program(args, program, problem); });
}
