// Each island's progress, what it sends to the main run, and its restart once it has stalled.
//
// The islands are a ring for the main run, a main island for each other transform, and then the
// restarts. A restart's view is its sample's index times the transforms, plus its transform.
#pragma once

#include "core/niches.h"

// A loss must fall to this share of the last one to count as progress.
constexpr double PROGRESS = 0.8;

template <class Args>
GPUSR_FN Island& island_at(const Args& args, i64 index) {
  return reinterpret_cast<Island*>(args.islands)[index];
}

template <class Args>
GPUSR_FN const View& view_of(const Args& args, i64 index) {
  const i32* views = index < args.mains ? args.main_views : args.views;
  return reinterpret_cast<const View*>(views)[island_at(args, index).view];
}

// The main island that has a restart's transform.
template <class Args>
GPUSR_FN i64 main_island(const Args& args, i64 index) {
  const i64 transform = island_at(args, index).view % args.transforms;
  return transform ? args.ring + transform - 1 : index % args.ring;
}

GPUSR_FN void restart(const ReviewArgs& args, i64 index) {
  Island& island = island_at(args, index);
  Random random(island.seed, island.age, index);
  const int transform = args.transform_choices[random.below(args.choices)];
  island.view = random.below(args.samples) * args.transforms + transform;
  island.seed = i64(random.below(1 << 30)) << 30;
  island.seed |= random.below(1 << 30);
  island.age = island.progress_age = 0;
  island.loss = island.progress_loss = infinity();
  island.emigrant = -1;
  double* losses = args.losses + index * args.width;
  for (int niche = 0; niche < args.width; ++niche) losses[niche] = infinity();
}

// A champion is the best program of its size, and must gain 1 in log likelihood for each node
// that it has more than the one before. The most accurate that has not been sent goes next.
GPUSR_FN void review_island(const ReviewArgs& args, i64 index) {
  Island& island = island_at(args, index);
  const View& view = view_of(args, index);
  const double fall_per_node = view.all_rows / (view.all_rows + 2.0);
  double bar = infinity(), least = infinity();
  island.emigrant = -1;
  for (int size = 0; size < view.size_limit; ++size, bar *= fall_per_node) {
    const i64 niche = index * args.width + size;
    least = lesser(least, args.losses[niche]);
    if (!(args.losses[niche] < bar)) continue;
    bar = args.losses[niche];
    if (!args.is_sent[niche]) island.emigrant = niche;
  }
  if (island.emigrant >= 0) args.is_sent[island.emigrant] = true;
  island.loss = least;
  ++island.age;
  if (least < PROGRESS * island.progress_loss) {
    island.progress_loss = least;
    island.progress_age = island.age;
  }
  const i64 waited = island.age - island.progress_age;
  if (index >= args.mains && waited >= greater(args.patience, island.progress_age / 2)) {
    restart(args, index);
  }
}
