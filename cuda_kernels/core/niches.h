// Islands of niches. A niche holds the best program yet of one size and one kind, where the kind is
// a hash of its variables and functions. Members are the niches, island by island, then the
// children.
//
// A generation's children enter in three steps, a thread for each member. Every contest is a
// minimum of integers, so no order of threads changes its result.
#pragma once

#include "core/breed.h"
#include "core/intervals.h"

constexpr u64 VACANT = ~0ull, INDEX_MASK = (1ull << INDEX_BITS) - 1;

template <class Args>
GPUSR_FN i64 island_niches(const Args& args) {
  return args.width * args.kinds;
}

template <class Args>
GPUSR_FN Tree member_tree(const Args& args, i64 member) {
  return {args.opcodes + member * args.width, args.operands + member * args.width,
          args.lengths[member]};
}

template <class Args>
GPUSR_FN u64* claim_slot(const Args& args, i64 member) {
  const u32 niches = u32(island_niches(args)), slots = CLAIMS_PER_NICHE * niches;
  const u64 hash = args.fingerprints[member] * 0x9e3779b97f4a7c15ull >> 32;
  return args.claims + i64(args.target_niches[member] / niches) * slots + (hash * slots >> 32);
}

// 1. Of the members of an island with one fingerprint, the smallest claims it. A child that may
// be undefined within the ranges first has its loss multiplied by a handicap.
GPUSR_FN void claim_outputs(const ClaimArgs& args, i64 member) {
  double loss = args.losses[member];
  if (member >= args.niches) {
    const double cutoff = args.cutoffs[member - args.niches], handicap = args.handicap;
    if (loss < cutoff && handicap > 1 && !enclosure(args, member).is_finite()) loss *= handicap;
    args.losses[member] = loss = loss < cutoff ? loss : infinity();
  }
  if (!(loss < infinity())) return;
  const u64 rank = u64(args.sizes[member]) << 25 | loss_rank(loss) >> 8;
  keep_least(claim_slot(args, member), rank << INDEX_BITS | u64(member));
}

// 2. Those that duplicate a claimant drop out, and the rest compete for their niches.
GPUSR_FN void compete_for_niche(const CompeteArgs& args, i64 member) {
  const double loss = args.losses[member];
  if (!(loss < infinity())) return;
  const i64 claimant = *claim_slot(args, member) & INDEX_MASK;
  const bool repeats =
      claimant != member && args.fingerprints[claimant] == args.fingerprints[member];
  if (repeats && args.drop_duplicates) return;
  keep_least(args.winners + args.target_niches[member],
             loss_rank(loss) << INDEX_BITS | u64(member));
}

// 3. Each niche takes in its winner, and clears its part of the contests.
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
    args.fingerprints[niche] = args.fingerprints[winner];
    args.is_sent[niche] = false;
  }
  args.winners[niche] = VACANT;
  for (int i = 0; i < CLAIMS_PER_NICHE; ++i) args.claims[niche * CLAIMS_PER_NICHE + i] = VACANT;
}
