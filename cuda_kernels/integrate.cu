// GPU entry point for differential equations: a warp for each system and tile of intervals.
#include "gpu/worker.h"
// The platform comes first.
#include "core/runge_kutta.h"

extern "C" __global__ void integrate(const __grid_constant__ IntegrateArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_TASK(task, args.count) RungeKutta(args, task, lane_index() * sizeof(Packet)).run();
}
