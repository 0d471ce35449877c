// Islands of niches. A niche holds the best program yet of one size, so an island has `width` of
// them. Members are the niches, island by island, and then the children.
//
// A generation's children enter in two steps. The contest is a minimum of integers, so no order of
// threads changes its result.
#pragma once

#include "core/intervals.h"
#include "core/selection.h"

constexpr u64 VACANT = ~0ull;

template <class Args>
GPUSR_FN Tree member_tree(const Args& args, i64 member) {
  return {args.opcodes + member * args.width, args.operands + member * args.width,
          args.lengths[member]};
}

// 1. Each member competes for its niche. A child that may be undefined within the ranges first has
// its loss multiplied by a handicap.
GPUSR_FN void compete_for_niche(const CompeteArgs& args, i64 member) {
  double loss = args.losses[member];
  if (member >= args.niches) {
    const double cutoff = args.cutoffs[member - args.niches], handicap = args.handicap;
    if (loss < cutoff && handicap > 1 && !enclosure(args, member).is_finite()) loss *= handicap;
    args.losses[member] = loss = loss < cutoff ? loss : infinity();
  }
  if (!(loss < infinity())) return;
  keep_least(args.winners + args.target_niches[member],
             loss_rank(loss) << INDEX_BITS | u64(member));
}

// 2. Each niche takes in its winner, and clears its contest.
GPUSR_FN void admit_winner(const AdmitArgs& args, i64 niche) {
  const u64 key = args.winners[niche];
  const i64 winner = key & INDEX_MASK;
  if (key == VACANT) {
    args.losses[niche] = infinity();
  } else if (winner != niche) {
    const Tree tree = member_tree(args, winner);
    TreeWriter(args, niche).copy(tree, {0, tree.length});
    args.lengths[niche] = tree.length;
    args.losses[niche] = args.losses[winner];
    args.is_sent[niche] = false;
  }
  args.winners[niche] = VACANT;
}
