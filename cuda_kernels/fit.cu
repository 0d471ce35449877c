// GPU entry point for fitting constants. A warp takes one program at a time. Its lanes share the
// rows, and each repeats the small algebra, so that none waits for another.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/fitting.h"

extern "C" __global__ __launch_bounds__(GPUSR_BLOCK_THREADS) void fit(const FitArgs args) {
  each_queued_task<FitWorker>(
      args, [&](i64 program, FitWorker& worker) { fit_program(args, program, worker); });
}
