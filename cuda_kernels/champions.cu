// GPU entry point for the best program of each size. It is compiled apart from breeding, which the
// default search does not need.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/breed.h"

extern "C" __global__ void find_champions(const FindChampionsArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(program, args.count) offer_champion(args, program);
}
