// Fits a program's constants by Levenberg-Marquardt. At each point the coefficients of its terms
// are solved in closed form, and the step allows for that. A task is one program on all rows.
#pragma once

#include "core/least_squares.h"

constexpr Real LEAST_DAMPING = 8 * REAL_EPSILON, FIRST_DAMPING = 1000 * REAL_EPSILON;
constexpr Real DAMPING_AFTER_MISS = 0.003, DAMPING_RISE = 20, DAMPING_FALL = 0.1;
// A step that halves the loss is not counted, up to this many times the allowed steps.
constexpr int EXTRA_STEPS_FACTOR = 3;
// A program is given up if this multiple of the predicted gain would not bring it to its cutoff.
constexpr Real OPTIMISM = 1.5;

GPUSR_FN void fit_program(const FitArgs& args, i64 program, FitWorker& worker) {
  worker.open(args, args.view_indices ? args.view_indices[program] : 0);
  double* operands = args.operands + program * args.width;
  const Tree tree = {args.opcodes + program * args.width, operands, args.lengths[program]};
  const u8* frozen = args.frozen ? args.frozen + program * args.width : nullptr;
  LeastSquares problem(args, worker, tree, {args.iterations > 0, frozen, -1, false});
  Tape& tape = problem.tape;
  const Real cutoff = Real(args.cutoffs ? args.cutoffs[program] : infinity());
  // A smaller gain would be lost in the rounding of the loss.
  const Real tolerance = greater(Real(args.tolerance), 4 * REAL_EPSILON);
  const Real floor = Real(args.least_loss);

  NormalEquations equations;
  Real best[MAX_FITTED], trial[MAX_FITTED], loss = Real(infinity()), damping = FIRST_DAMPING;
  for (int k = 0; k < tape.constants; ++k) trial[k] = Real(operands[tape.constant_nodes[k]]);
  u64 fingerprint = 0;
  bool moved = false;
  const bool is_defined = tape.is_whole && (!args.bounds || args.bounds[2 * program] < infinity());
  for (int round = 0, counted = 0; is_defined; ++round) {
    const Real found = problem.loss(counted + 1 < args.iterations, loss);
    const bool better = found < loss;
    counted += !(found + found < loss);
    if (better) {
      loss = greater(found, floor);
      moved = round > 0;
      fingerprint = loss > floor && loss < cutoff ? problem.fingerprint(loss) : 0;
      for (int k = 0; k < tape.constants; ++k) best[k] = trial[k];
      if (args.coefficients || tape.constants) problem.solve_coefficients();
      for (int term = 0; args.coefficients && is_first_lane() && term < tape.terms; ++term) {
        args.coefficients[program * args.width + tape.roots[term]] = problem.coefficients[term];
      }
    }
    const bool spent = counted >= args.iterations || round >= EXTRA_STEPS_FACTOR * args.iterations;
    if (spent || !tape.constants || loss == floor || loss == Real(infinity())) break;
    if (better) problem.linearise(equations);
    damping = !better ? greater(damping * DAMPING_RISE, DAMPING_AFTER_MISS)
              : moved ? greater(damping * DAMPING_FALL, LEAST_DAMPING)
                      : damping;
    const Real gain = equations.solve(tape.constants, damping, trial);
    if (!(gain > tolerance * loss) || loss - OPTIMISM * gain >= cutoff) break;
    for (int k = 0; k < tape.constants; ++k) {
      trial[k] = best[k] + trial[k] * equations.units[k];
      // An infinite constant may well give finite outputs.
      if (!(fabs(trial[k]) < infinity())) trial[k] = best[k];
      tape.set_constant(tape.constant_nodes[k], trial[k]);
    }
  }
  sync_lanes();  // each has read the operands
  if (!is_first_lane()) return;
  args.losses[program] = loss;
  args.fingerprints[program] = fingerprint;
  for (int k = 0; moved && k < tape.constants; ++k) {
    // A constant beyond the dtype's range keeps its float64 value.
    if (fabs(best[k]) < infinity()) operands[tape.constant_nodes[k]] = best[k];
  }
}
