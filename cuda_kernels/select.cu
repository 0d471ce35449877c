// GPU entry points for choosing programs. They are compiled apart from breeding, which the default
// search does not need.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/lexicase.h"
#include "core/selection.h"

extern "C" __global__ void find_champions(const FindChampionsArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(program, args.count) offer_champion(args, program);
}

extern "C" __global__ void tournament(const TournamentArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(choice, args.count) hold_tournament(args, choice);
}

// A worker is a warp.
extern "C" __global__ void lexicase(const LexicaseArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(thread, args.count * WARP) lexicase_task<WARP>(args, thread / WARP, lane_index());
}
