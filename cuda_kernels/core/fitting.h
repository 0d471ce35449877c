// Fits a program's constants by Levenberg-Marquardt. At each point the coefficients of its terms
// are solved in closed form, and the step allows for that (Kaufman's variable projection).
//
// The table's columns are the weighted target, the roots of the weights, the features, and an
// orthonormal basis of what every program gets for free, such as an intercept. The target is
// orthogonal to that basis. A task is one program on all rows.
#pragma once

#include "core/columns.h"
#include "core/tape.h"

constexpr Real LEAST_DAMPING = 8 * REAL_EPSILON, FIRST_DAMPING = 1000 * REAL_EPSILON;
constexpr Real DAMPING_AFTER_MISS = 0.003, DAMPING_RISE = 20, DAMPING_FALL = 0.1;
// A step that halves the loss is not counted, up to this many times the allowed steps.
constexpr int EXTRA_STEPS_FACTOR = 3;
// A program is given up if this multiple of the predicted gain would not bring it to its cutoff.
constexpr Real OPTIMISM = 1.5;

GPUSR_FN int packed(int row, int column) { return row * (row + 1) / 2 + column; }

// The Gauss-Newton equations at one point, with the derivatives scaled to unit length.
struct NormalEquations {
  Real matrix[MAX_FITTED * (MAX_FITTED + 1) / 2], gradient[MAX_FITTED];
  Real units[MAX_FITTED];  // the change in a constant for a unit of the solution

  // Solves with Cholesky's factors, and returns the fall in the loss that the step should bring.
  GPUSR_LONG_FN Real solve(int size, Real damping, Real* step) const {
    Real lower[MAX_FITTED * (MAX_FITTED + 1) / 2], gain = 0;
    for (int i = 0; i < size; ++i) {
      Real* row = lower + packed(i, 0);
      Real pivot = 1 + damping, forward = gradient[i];
      for (int j = 0; j < i; ++j) {
        const Real* above = lower + packed(j, 0);
        Real sum = matrix[packed(i, j)];
        for (int k = 0; k < j; ++k) sum -= row[k] * above[k];
        row[j] = sum * above[j];
        pivot -= row[j] * row[j];
        forward -= row[j] * step[j];
      }
      // The diagonal holds inverses.
      row[i] = 1 / Real(sqrt(greater(pivot, damping)));
      step[i] = forward * row[i];
      gain += step[i] * step[i];
    }
    for (int i = size - 1; i >= 0; --i) {
      step[i] *= lower[packed(i, i)];
      for (int j = 0; j < i; ++j) step[j] -= lower[packed(i, j)] * step[i];
    }
    return gain;
  }
};

// The worker's columns are the basis, the terms, the derivatives, and last the residual.
class LeastSquares {
  const FitArgs& args_;
  const char* table_;
  const Columns columns_;
  const int basis_, regressors_, residual_;
  Real inverses_[MAX_BASIS + MAX_TERMS], coefficients_[MAX_TERMS];

  GPUSR_FN bool is_linear() const { return args_.model != WHOLE_PROGRAM; }

  GPUSR_LONG_FN void fill_columns() {
    for (int tile = 0; tile < columns_.tiles; ++tile) {
      const char* row = table_ + i64(tile) * args_.table_columns * TILE_BYTES;
      tape.sweep_up(row);
      store_tile(columns_.at(tile, residual_), load_tile(row + TARGET_OFFSET));
      for (int term = 0; term < tape.terms; ++term) {
        Tile values = tape.term(term, row);
        const Tile weights = load_tile(row + WEIGHT_OFFSET);
        const bool logarithmic = args_.model == PRODUCT_OF_POWERS;
        if (tape.is_fitted(term)) {
          tape.start_chain(term, logarithmic ? applied<op::div>(weights, values) : weights);
        }
        if (logarithmic) values = applied<op::log>(applied<op::abs>(values, values), values);
        op::mul::apply(values, weights);
        if (!is_linear()) values = applied<op::sub>(load_tile(row + TARGET_OFFSET), values);
        store_tile(columns_.at(tile, is_linear() ? basis_ + term : residual_), values);
      }
      if (tape.constants) tape.sweep_down(row);
      for (int k = 0; k < tape.constants; ++k) {
        store_tile(columns_.at(tile, regressors_ + k), tape.derivative(k));
      }
    }
  }

 public:
  Tape tape;

  GPUSR_FN LeastSquares(const FitArgs& args, const Tree& tree, const u8* frozen, const char* table,
                        const Columns& columns, char* tape_memory)
      : args_(args),
        table_(table),
        columns_(columns),
        basis_(int(args.basis)),
        regressors_(is_linear() ? basis_ + count_terms(args, tree) : 0),
        residual_(columns.slots - 1),
        tape(args, tree, frozen, tape_memory) {
    for (int k = 0; k < basis_; ++k) inverses_[k] = 1;
    coefficients_[0] = 1;
  }

  // At the tape's constants. A term that earlier ones explain gets a coefficient of zero.
  GPUSR_FN Real loss() {
    fill_columns();
    if (!is_linear()) return columns_.square(residual_);
    Real triangle[MAX_TERMS * (MAX_TERMS + 1) / 2], parts[MAX_BASIS + MAX_TERMS];
    for (int term = 0; term < tape.terms; ++term) {
      const int column = basis_ + term;
      const Real square = columns_.moderate(column, triangle[packed(term, term)]);
      if (!(square < Real(infinity()))) return Real(infinity());
      const Real left = columns_.project(column, square, column, inverses_, parts);
      inverses_[column] = left > COLLINEAR * square ? 1 / left : 0;
      for (int k = 0; k < term; ++k) triangle[packed(term, k)] = parts[basis_ + k];
    }
    const Real left = columns_.project(residual_, 1, regressors_, inverses_, parts);
    for (int term = tape.terms - 1; term >= 0; --term) {
      const Real part = parts[basis_ + term];
      for (int k = 0; k < term; ++k) parts[basis_ + k] -= triangle[packed(term, k)] * part;
      coefficients_[term] = part * triangle[packed(term, term)];
    }
    return left;
  }

  // At the point of the last loss. A constant that the coefficients make redundant stays put.
  GPUSR_FN void linearise(NormalEquations& equations) const {
    Real scales[MAX_FITTED], parts[MAX_BASIS + MAX_TERMS];
    for (int i = 0; i < tape.constants; ++i) {
      Real factor, *row = equations.matrix + packed(i, 0);
      const Real square = columns_.moderate(regressors_ + i, factor);
      const Real left = columns_.project(regressors_ + i, square, regressors_, inverses_, parts);
      const Real coefficient = coefficients_[tape.constant_terms[i]];
      const bool matters = left > COLLINEAR * square && coefficient != 0;
      scales[i] = matters ? 1 / Real(sqrt(left)) : 0;
      equations.units[i] = matters ? scales[i] * factor / coefficient : 0;
      if (i) columns_.products(regressors_ + i, regressors_, i, row);
      for (int j = 0; j < i; ++j) row[j] *= scales[i] * scales[j];
    }
    columns_.products(residual_, regressors_, tape.constants, equations.gradient);
    for (int i = 0; i < tape.constants; ++i) equations.gradient[i] *= scales[i];
  }

  // Writes each term's coefficient, as of the last loss, at the place of the term's root node.
  GPUSR_FN void write_coefficients(double* by_node) const {
    for (int term = 0; term < tape.terms; ++term) by_node[tape.roots[term]] = coefficients_[term];
  }

  // Equal for programs whose residuals are equal, unless rounding tips a digit.
  GPUSR_FN u64 fingerprint(Real loss) const {
    const Tile residuals = load_tile(columns_.at(0, residual_));
    const Real skew = sum_rows(lane_products(residuals, applied<op::abs>(residuals, residuals)));
    const Real first = first_row(residuals) / Real(sqrt(loss));
    const u64 digits =
        u64(u8(int(64 * skew / loss + Real(64.5)))) << 8 | u8(int(64 * first + Real(64.5)));
    return bit_cast<u64>(double(loss)) >> 43 << 16 | digits;
  }
};

// A worker's memory: its tape, then its columns. The basis is copied in once.
struct FitWorker {
  char* tape;
  const char* table;
  Columns columns;

  GPUSR_FN FitWorker(const FitArgs& args, i64 index, u32 lane_offset)
      : tape(reinterpret_cast<char*>(args.scratch) + lane_offset +
             index * (2 * args.tape_width + args.tiles * args.slots) * TILE_BYTES),
        table(reinterpret_cast<const char*>(args.table) + lane_offset),
        columns{tape + 2 * args.tape_width * TILE_BYTES, int(args.tiles), int(args.slots)} {
    for (int tile = 0; tile < columns.tiles; ++tile) {
      const char* basis = table + ((tile + 1) * args.table_columns - args.basis) * TILE_BYTES;
      for (int k = 0; k < args.basis; ++k) {
        store_tile(columns.at(tile, k), load_tile(basis + k * TILE_BYTES));
      }
    }
  }
};

GPUSR_FN void fit_program(const FitArgs& args, i64 program, const FitWorker& worker) {
  double* operands = args.operands + program * args.width;
  const Tree tree = {args.opcodes + program * args.width, operands, args.lengths[program]};
  const u8* frozen = args.frozen ? args.frozen + program * args.width : nullptr;
  LeastSquares problem(args, tree, frozen, worker.table, worker.columns, worker.tape);
  Tape& tape = problem.tape;
  const Real cutoff = Real(args.cutoffs ? args.cutoffs[program] : infinity());
  const Real floor = Real(args.least_loss);

  NormalEquations equations;
  Real best[MAX_FITTED], trial[MAX_FITTED], loss = Real(infinity()), damping = FIRST_DAMPING;
  for (int k = 0; k < tape.constants; ++k) trial[k] = Real(operands[tape.constant_nodes[k]]);
  u64 fingerprint = 0;
  bool moved = false;
  const bool is_defined = tape.is_whole && (!args.bounds || args.bounds[2 * program] < infinity());
  for (int round = 0, counted = 0; is_defined; ++round) {
    const Real found = problem.loss();
    const bool better = found < loss;
    counted += !(found + found < loss);
    if (better) {
      loss = greater(found, floor);
      moved = round > 0;
      fingerprint = loss > floor && loss < cutoff ? problem.fingerprint(loss) : 0;
      for (int k = 0; k < tape.constants; ++k) best[k] = trial[k];
      if (args.coefficients && is_first_lane()) {
        problem.write_coefficients(args.coefficients + program * args.width);
      }
    }
    const bool spent = counted >= args.iterations || round >= EXTRA_STEPS_FACTOR * args.iterations;
    if (spent || !tape.constants || loss == floor || loss == Real(infinity())) break;
    if (better) problem.linearise(equations);
    damping = !better ? greater(damping * DAMPING_RISE, DAMPING_AFTER_MISS)
              : moved ? greater(damping * DAMPING_FALL, LEAST_DAMPING)
                      : damping;
    const Real gain = equations.solve(tape.constants, damping, trial);
    if (!(gain > Real(args.tolerance) * loss) || loss - OPTIMISM * gain >= cutoff) break;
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
