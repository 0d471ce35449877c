// Epsilon-lexicase selection, in the semi-dynamic form of La Cava et al. (2019). `errors` is
// [rows, programs]. The rows come in random order, and each keeps those programs of the pool whose
// error there is within the row's epsilon of the pool's least.
//
// A worker makes one choice at a time. Each of its lanes keeps a share of the pool and a copy of
// the rows' order, interleaved with the other lanes', and so reads only what it wrote itself.
#pragma once

#include "core/selection.h"

template <int LANES, class T>
GPUSR_FN T least_of_lanes(T value) {
  if constexpr (LANES > 1) return least_of_rows(value);
  return value;
}

template <int LANES, class T>
GPUSR_FN T sum_of_lanes(T value) {
  if constexpr (LANES > 1) return sum_rows(value);
  return value;
}

template <int LANES>
GPUSR_FN void choose_by_lexicase(const LexicaseArgs& args, i64 choice, i32* order, int lane) {
  Random random(args.seed, args.stream, choice);
  const int rows = int(args.rows);
  i32* pool = order + i64(rows) * LANES;
  i64 held = 0;
  for (i64 row = 0; row < rows; ++row) order[row * LANES] = i32(row);
  for (int step = 0; step < rows && (!step || sum_of_lanes<LANES>(int(held)) > 1); ++step) {
    const i64 drawn = step + random.below(rows - step), row = order[drawn * LANES];
    order[drawn * LANES] = order[i64(step) * LANES];
    const double* errors = args.errors + row * args.programs;
    const i64 count = held;
    held = 0;
    const auto keep_within = [&](double limit, i64 program) {
      pool[held * LANES] = i32(program);
      held += errors[program] <= limit;
    };
    if (!step) {
      const double limit = args.least_errors[row] + args.epsilons[row];
      for (i64 program = lane; program < args.programs; program += LANES) {
        keep_within(limit, program);
      }
      continue;
    }
    double least = infinity();
    for (i64 i = 0; i < count; ++i) least = lesser(least, errors[pool[i * LANES]]);
    const double limit = least_of_lanes<LANES>(least) + args.epsilons[row];
    for (i64 i = 0; i < count; ++i) keep_within(limit, pool[i * LANES]);
  }
  // Each program that is left draws a lot, so that the winner does not depend on the lanes.
  u64 lowest = ~0ull;
  for (i64 i = 0; i < held; ++i) {
    const u64 program = pool[i * LANES];
    lowest = lesser(lowest, random.ahead(program) << INDEX_BITS | program);
  }
  lowest = least_of_lanes<LANES>(lowest);
  if (!lane) args.winners[choice] = i64(lowest & INDEX_MASK);
}

template <int LANES>
GPUSR_FN void lexicase_task(const LexicaseArgs& args, i64 worker, int lane) {
  i32* memory = args.scratch + worker * args.worker_words + lane;
  for (i64 choice = worker; choice < args.choices; choice += args.count) {
    choose_by_lexicase<LANES>(args, choice, memory, lane);
  }
}
