// Chooses programs by their losses or errors. Each choice has its own random numbers, so no order
// of threads changes it.
#pragma once

#include "core/constraints.h"

constexpr u64 INDEX_MASK = (1ull << INDEX_BITS) - 1;

// Losses compare by their leading 22 bits, so that rounding does not decide between equals.
// Their bit patterns are ordered as they are, with infinity last, because none is negative.
GPUSR_FN u64 loss_rank(double loss) { return bit_cast<u64>(loss) >> (INDEX_BITS - 1); }

// champions[size] becomes the least (rank, index) among programs of that size with a finite loss.
GPUSR_FN void offer_champion(const FindChampionsArgs& args, i64 program) {
  const double loss = args.losses[program];
  if (!(loss < infinity())) return;
  const u8* opcodes = args.constraints ? args.opcodes + program * args.width : nullptr;
  const int size = complexity(args.constraints, {opcodes, nullptr, args.lengths[program]});
  keep_least(args.champions + size, loss_rank(loss) << INDEX_BITS | u64(program));
}

// Returns an integer that is ordered as any double is, with NaN last.
GPUSR_FN u64 ordered_bits(double value) {
  const u64 bits = bit_cast<u64>(value + 0.0);  // The sum turns -0 into 0.
  return value != value ? ~0ull : bits >> 63 ? ~bits : bits | 1ull << 63;
}

// The lowest loss wins, and among equals the shortest program.
GPUSR_FN void hold_tournament(const TournamentArgs& args, i64 choice) {
  Random random(args.seed, args.stream, choice);
  u64 best = 0;
  int winner = -1, shortest = 0;
  for (i64 round = 0; round < args.size; ++round) {
    const int rival = random.below(args.programs), length = args.lengths ? args.lengths[rival] : 0;
    const u64 rank = ordered_bits(args.losses[rival]) >> args.ignored_bits;
    const bool wins = (winner < 0) | (rank < best) | ((rank == best) & (length < shortest));
    best = wins ? rank : best;
    shortest = wins ? length : shortest;
    winner = wins ? rival : winner;
  }
  args.winners[choice] = winner;
}
