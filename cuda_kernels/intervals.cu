// GPU entry point for interval arithmetic: a thread for each program.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/intervals.h"

extern "C" __global__ void enclose(const EncloseArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(program, args.count) enclose_program(args, program);
}
