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

// Generalised cross-validation: a small group is easily met with constants of its own.
GPUSR_FN Real group_penalty(const View& view, int unknowns) {
  if (view.rows == view.all_rows) return 1;
  const Real ratio = Real(view.rows) / Real(view.rows - unknowns);
  return view.rows > unknowns ? ratio * ratio : Real(infinity());
}

// Puts the next constants in `trial`, and what they promise in `gain`. One thread calls it.
GPUSR_FN void propose_step(const FitArgs& args, i64 program, LeastSquares& problem, Real damping) {
  const Tape& tape = problem.tape;
  problem.gain = problem.equations.solve(tape.constants, damping, problem.trial);
  GPUSR_NO_UNROLL for (int k = 0; k < tape.constants; ++k) {
    Real value = problem.best[k] + problem.trial[k] * problem.equations.units[k];
    // An infinite constant may well give finite outputs.
    if (!(fabs(value) < Real(infinity()))) value = problem.best[k];
    if (args.ranges) {
      const double* range = args.ranges + 2 * (program * args.width + tape.constant_nodes[k]);
      value = lesser(greater(value, Real(range[0])), Real(range[1]));
    }
    problem.trial[k] = value;
  }
}

// Keeps the constants of the last loss as the best, with their coefficients. One thread calls it.
GPUSR_FN void accept_step(const FitArgs& args, i64 program, LeastSquares& problem, bool has_moved) {
  const Tape& tape = problem.tape;
  const double* operands = args.operands + program * args.width;
  GPUSR_NO_UNROLL for (int k = 0; k < tape.constants; ++k) {
    problem.best[k] = has_moved ? problem.trial[k] : Real(operands[tape.constant_nodes[k]]);
  }
  problem.solve_coefficients();
  GPUSR_NO_UNROLL for (int term = 0; args.coefficients && term < tape.terms; ++term) {
    args.coefficients[program * args.width + tape.roots[term]] = problem.coefficients[term];
  }
}

// On the problem's open view. The program takes the fitted constants if it `is_updated`.
GPUSR_FN Real fit_view(const FitArgs& args, i64 program, LeastSquares& problem, Real cutoff,
                       bool is_updated) {
  double* operands = args.operands + program * args.width;
  const Tree tree = {args.opcodes + program * args.width, operands, args.lengths[program]};
  const u8* ties = args.ties ? args.ties + program * args.width : nullptr;
  const int iterations = int(args.iterations);
  problem.pose(args, tree, {iterations > 0, ties, -1, false});
  Tape& tape = problem.tape;
  const int constants = tape.constants;
  const Real penalty = group_penalty(problem.view, problem.regressors + constants);
  cutoff /= penalty;
  // A smaller gain would be lost in the rounding of the loss.
  const Real tolerance = greater(Real(args.tolerance), 4 * REAL_EPSILON);
  const Real floor = Real(args.least_loss);

  Real loss = Real(infinity()), damping = FIRST_DAMPING;
  bool moved = false, has_failed = false;
  const bool is_defined = tape.is_whole && !is_unbounded(args, program);
  // One tile stays on the tape, so there the derivatives can wait until they are needed.
  const bool are_early = constants && problem.columns.tiles > 1;
  Filling wanted = {true, true, are_early && iterations > 1};
  for (int round = 0, counted = 0; is_defined && penalty < Real(infinity());) {
    Real found = problem.fill_columns(wanted, loss);
    bool better = true;
    if (wanted.values) {
      found = as_uniform(problem.loss(found, wanted.is_first));
      better = found < loss;
      counted += !(found + found < loss);
      if (better) {
        loss = greater(found, floor);
        moved = round > 0;
        has_failed = problem.view.probes && loss < cutoff && problem.fails_a_probe();
        if (args.coefficients || constants) {
          once([&]() GPUSR_INLINED { accept_step(args, program, problem, moved); });
        }
      }
      const bool spent = counted >= iterations || round++ >= EXTRA_STEPS_FACTOR * iterations;
      if (spent || !constants || loss == floor || loss == Real(infinity())) break;
      if (better && !wanted.derivatives) {
        wanted = {false, false, true};
        continue;
      }
    }
    if (better) problem.linearise();
    damping = !better ? greater(damping * DAMPING_RISE, DAMPING_AFTER_MISS)
              : moved ? greater(damping * DAMPING_FALL, LEAST_DAMPING)
                      : damping;
    once([&]() GPUSR_INLINED { propose_step(args, program, problem, damping); });
    const Real gain = problem.gain;
    if (!(gain > tolerance * loss) || loss - OPTIMISM * gain >= cutoff) break;
    GPUSR_NO_UNROLL for (int k = 0; k < constants; ++k) tape.set_fitted(k, problem.trial[k]);
    wanted = {false, true, are_early && counted + 1 < iterations};
  }
  if (is_updated && moved) {
    once_for_each(0, constants, [&](int k) {
      // A constant beyond the dtype's range keeps its float64 value.
      const Real value = problem.best[k];
      if (!(fabs(value) < Real(infinity()))) return;
      operands[tape.constant_nodes[k]] = value;
      tape.each_repetition(k, [&](int node) { operands[node] = value; });
    });
  }
  // A constant has a loss of 1 at most, so a program that fails a probe ranks behind any that
  // helps.
  return (loss > floor ? loss * penalty : 0) + has_failed;
}

// The program keeps the constants of the first group. Most programs reach their cutoff before the
// last one.
GPUSR_FN void fit_program(const FitArgs& args, i64 program, LeastSquares& problem) {
  const Real cutoff = Real(args.cutoffs ? args.cutoffs[program] : infinity());
  const int first = args.view_indices ? args.view_indices[program] : 0;
  Real total = 0;
  int view = first;
  do {
    problem.open(args, view);
    total += fit_view(args, program, problem, cutoff - total, view == first);
    view = problem.view.next;
  } while (view && total < cutoff);
  if (!is_first_thread()) return;
  args.losses[program] = greater(total, Real(args.least_loss));
}
