// Fits a program's constants by Levenberg-Marquardt. At each point the coefficients of its terms
// are solved in closed form, and the step allows for that. A task is one program on all rows.
//
// Rows in groups are a chain of views, and each group gets constants and coefficients of its own.
#pragma once

#include "core/least_squares.h"

constexpr Real LEAST_DAMPING = 8 * REAL_EPSILON, FIRST_DAMPING = 1000 * REAL_EPSILON;
constexpr Real DAMPING_AFTER_MISS = 0.003, DAMPING_RISE = 20, DAMPING_FALL = 0.1;
// A step that halves the loss is not counted, up to this many times the allowed steps.
constexpr int EXTRA_STEPS_FACTOR = 3;
// A program is given up if this multiple of the predicted gain would not bring it to its cutoff.
constexpr Real OPTIMISM = 1.5;

struct Outcome {
  Real loss;
  u64 fingerprint;
};

// Generalised cross-validation: a small group is easily met with constants of its own.
GPUSR_FN Real group_penalty(const View& view, int unknowns) {
  if (view.rows == view.all_rows) return 1;
  const Real ratio = Real(view.rows) / Real(view.rows - unknowns);
  return view.rows > unknowns ? ratio * ratio : Real(infinity());
}

// On the worker's open view. The program takes the fitted constants if it `is_updated`.
GPUSR_FN Outcome fit_view(const FitArgs& args, i64 program, FitWorker& worker, Real cutoff,
                          bool is_updated) {
  double* operands = args.operands + program * args.width;
  const Tree tree = {args.opcodes + program * args.width, operands, args.lengths[program]};
  const u8* ties = args.ties ? args.ties + program * args.width : nullptr;
  LeastSquares problem(args, worker, tree, {args.iterations > 0, ties, -1, false});
  Tape& tape = problem.tape;
  const Real penalty = group_penalty(worker.view, problem.regressors + tape.constants);
  cutoff /= penalty;
  // A smaller gain would be lost in the rounding of the loss.
  const Real tolerance = greater(Real(args.tolerance), 4 * REAL_EPSILON);
  const Real floor = Real(args.least_loss);

  NormalEquations equations;
  Real best[MAX_FITTED], trial[MAX_FITTED], loss = Real(infinity()), damping = FIRST_DAMPING;
  for (int k = 0; k < tape.constants; ++k) trial[k] = Real(operands[tape.constant_nodes[k]]);
  u64 fingerprint = 0;
  bool moved = false, has_failed = false;
  const bool is_defined = tape.is_whole && (!args.bounds || args.bounds[2 * program] < infinity());
  for (int round = 0, counted = 0; is_defined && penalty < Real(infinity()); ++round) {
    const Real found = problem.loss(counted + 1 < args.iterations, loss);
    const bool better = found < loss;
    counted += !(found + found < loss);
    if (better) {
      loss = greater(found, floor);
      moved = round > 0;
      fingerprint = loss > floor && loss < cutoff ? problem.fingerprint(loss) : 0;
      has_failed = worker.view.probes && loss < cutoff && problem.fails_a_probe();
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
      if (args.ranges) {
        const double* range = args.ranges + 2 * (program * args.width + tape.constant_nodes[k]);
        trial[k] = lesser(greater(trial[k], Real(range[0])), Real(range[1]));
      }
      tape.set_fitted(k, trial[k]);
    }
  }
  sync_lanes();  // each has read the operands
  for (int k = 0; is_first_lane() && is_updated && moved && k < tape.constants; ++k) {
    // A constant beyond the dtype's range keeps its float64 value.
    if (!(fabs(best[k]) < infinity())) continue;
    operands[tape.constant_nodes[k]] = best[k];
    tape.each_repetition(k, [&](int node) { operands[node] = best[k]; });
  }
  sync_lanes();  // the next group starts from them
  // A constant has a loss of 1 at most, so a program that fails a probe ranks behind any that
  // helps.
  return {(loss > floor ? loss * penalty : 0) + has_failed, fingerprint};
}

// The program keeps the constants of the first group. Most programs reach their cutoff before the
// last one.
GPUSR_FN void fit_program(const FitArgs& args, i64 program, FitWorker& worker) {
  const Real cutoff = Real(args.cutoffs ? args.cutoffs[program] : infinity());
  const int first = args.view_indices ? args.view_indices[program] : 0;
  Outcome total = {0, 0};
  int view = first;
  do {
    worker.open(args, view);
    const Outcome fit = fit_view(args, program, worker, cutoff - total.loss, view == first);
    total = {total.loss + fit.loss, total.fingerprint * 0x9e3779b97f4a7c15ull + fit.fingerprint};
    view = worker.view.next;
  } while (view && total.loss < cutoff);
  if (!is_first_lane()) return;
  args.losses[program] = greater(total.loss, Real(args.least_loss));
  args.fingerprints[program] = total.fingerprint;
}
