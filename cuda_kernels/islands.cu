// GPU entry points for islands of niches: a thread for each child, member or niche.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/vary.h"

extern "C" __global__ void vary(const VaryArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(child, args.count) vary_child(args, child);
}

extern "C" __global__ void fill_holes(const FillHolesArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(child, args.count) fill_child(args, child);
}

extern "C" __global__ void keep_constants(const KeepConstantsArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(child, args.count) keep_child_constants(args, child);
}

extern "C" __global__ void compete(const CompeteArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(member, args.count) compete_for_niche(args, member);
}

extern "C" __global__ void admit(const AdmitArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(niche, args.count) admit_winner(args, niche);
}

extern "C" __global__ void review(const ReviewArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(island, args.count) review_island(args, island);
}
