// GPU entry point for extending children by a library's terms. A warp takes one child at a time.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/extension.h"

extern "C" __global__ __launch_bounds__(GPUSR_BLOCK_THREADS) void extend(const ExtendArgs args) {
  each_queued_task<FitWorker>(
      args, [&](i64 task, FitWorker& worker) { extend_child(args, task, worker); });
}
