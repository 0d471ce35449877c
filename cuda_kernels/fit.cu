// GPU entry point for fitting constants. A warp takes one program at a time. Its lanes share the
// rows, and each repeats the small algebra, so that none waits for another.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/fitting.h"

extern "C" __global__ __launch_bounds__(GPUSR_BLOCK_THREADS) void fit(const FitArgs args) {
  const i64 index = i64(blockIdx.x) * (blockDim.x / WARP) + warp_index();
  if (index >= args.workers) return;
  const FitWorker worker(args, index, lane_index() * sizeof(Packet));
  for (i64 program = index; program < args.count; program += args.workers) {
    fit_program(args, program, worker);
  }
}
