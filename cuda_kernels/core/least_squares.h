// A program's least-squares problem on one view: its loss with the best coefficients for its terms,
// and the Gauss-Newton equations for its constants (Kaufman's variable projection).
//
// A view is a table and a regression on it. A tile of the table holds the features, and for each of
// its views the weighted target, the roots of the weights, and an orthonormal basis of what every
// program gets for free, such as an intercept. The target is orthogonal to that basis.
#pragma once

#include "core/columns.h"
#include "core/tape.h"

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

// A worker's memory: its tape, then its columns.
struct FitWorker {
  char* tape;
  Columns columns;
  u32 lane_offset;
  View view;
  int view_index = -1;
  const char* table;

  template <class Args>
  GPUSR_FN FitWorker(const Args& args, i64 index, u32 lane_offset)
      : tape(reinterpret_cast<char*>(args.scratch) + lane_offset +
             index * (2 * args.tape_width + args.tiles * args.slots) * TILE_BYTES),
        columns{tape + 2 * args.tape_width * TILE_BYTES, 0, int(args.slots)},
        lane_offset(lane_offset) {}

  GPUSR_FN const char* features(int tile) const {
    return table + i64(tile) * view.columns * TILE_BYTES;
  }
  GPUSR_FN Rows rows(int tile) const {
    return {{tape, const_cast<char*>(features(tile)), columns.at(tile, 0)}};
  }
  GPUSR_FN const char* regression(int tile) const {
    return features(tile) + i64(view.target) * TILE_BYTES;
  }

  // Turns to a view, and copies its basis into the first columns.
  template <class Args>
  GPUSR_FN void open(const Args& args, int index) {
    if (index == view_index) return;
    view = reinterpret_cast<const View*>(args.views)[view_index = index];
    table = reinterpret_cast<const char*>(args.table) + i64(view.start) * TILE_BYTES + lane_offset;
    columns.tiles = view.tiles;
    for (int tile = 0; tile < view.tiles; ++tile) {
      for (int k = 0; k < view.basis; ++k) {
        const char* from = regression(tile) + (LEADING_COLUMNS + k) * TILE_BYTES;
        store_tile(columns.at(tile, k), load_tile(from));
      }
    }
  }
};

// Every lane reads all of these rows of one column.
GPUSR_OUT_OF_LINE bool has_rising_pair(const char* column, int slots, int first, int end) {
  const auto at = [&](int row) {
    const char* tile = column + i64(row / TILE_ROWS) * slots * TILE_BYTES;
    return reinterpret_cast<const Real*>(tile)[row % TILE_ROWS];
  };
  bool rises = false;
  sync_lanes();
  for (int row = first; row < end; row += 2) rises |= at(row) < at(row + 1);
  sync_lanes();
  return rises;
}

// The worker's columns are the basis, the terms, the derivatives, spare ones, and last the
// residual.
class LeastSquares {
  const FitWorker& worker_;
  const Columns columns_;
  const int basis_, model_;
  bool is_first_ = true, has_derivatives_ = false;
  Real triangle_[MAX_TERMS * (MAX_TERMS + 1) / 2];

  GPUSR_FN bool is_linear() const { return model_ != WHOLE_PROGRAM; }

  // Without terms it returns the loss, and else 0. It gives up with infinity as soon as the loss
  // cannot be below `to_beat`, as an undefined program's mostly shows in its first tile.
  GPUSR_OUT_OF_LINE Real fill_columns(bool values, bool derivatives, Real to_beat) {
    const bool logarithmic = model_ == PRODUCT_OF_POWERS;
    Lanes sum = splat(0);
    for (int tile = 0; tile < columns_.tiles; ++tile) {
      const Rows rows = worker_.rows(tile);
      const char* target = worker_.regression(tile) + TARGET_OFFSET;
      const char* weights = worker_.regression(tile) + WEIGHT_OFFSET;
      if (values || columns_.tiles > 1) tape.sweep_up(rows, is_first_);
      if (values && is_linear()) store_tile(columns_.at(tile, residual), load_tile(target));
      for (int term = is_first_ ? 0 : tape.fixed_terms; values && term < tape.terms; ++term) {
        Tile column = tape.value(tape.roots[term], rows);
        if (logarithmic) column = applied<op::log>(applied<op::abs>(column, column), column);
        op::mul::apply(column, load_tile(weights));
        if (!is_linear()) column = applied<op::sub>(load_tile(target), column);
        store_tile(columns_.at(tile, is_linear() ? basis_ + term : residual), column);
        sum += is_linear() ? column.part[0] * splat(0) : lane_products(column, column);
      }
      const bool is_checked = values && columns_.tiles > 1 && (!is_linear() || !tile);
      if (is_checked && !(sum_rows(sum) < to_beat)) return Real(infinity());
      if (!derivatives) continue;
      for (int term = tape.fixed_terms; term < tape.terms; ++term) {
        const Tile chain = load_tile(weights), value = tape.value(tape.roots[term], rows);
        tape.start_chain(term, logarithmic ? by_first::log(chain, value, value, value) : chain);
      }
      tape.sweep_down(rows);
      for (int k = 0; k < tape.constants; ++k) {
        store_tile(columns_.at(tile, regressors + k), tape.derivative(k, rows));
      }
    }
    has_derivatives_ = derivatives;
    return is_linear() ? 0 : sum_rows(sum);
  }

 public:
  Tape tape;
  const int residual;
  int regressors;
  Real inverses[MAX_PRODUCTS], coefficients[MAX_TERMS];

  template <class Args>
  GPUSR_FN LeastSquares(const Args& args, const FitWorker& worker, Tree tree, Unknowns unknowns)
      : worker_(worker),
        columns_(worker.columns),
        basis_(worker.view.basis),
        model_(worker.view.model),
        tape(worker.view, worker.tape),
        residual(columns_.slots - 1) {
    tape.record(args, worker.view, tree, unknowns);
    regressors = is_linear() ? basis_ + tape.terms : 0;
    for (int k = 0; k < MAX_BASIS; ++k) inverses[k] = 1;
    coefficients[0] = 1;
  }

  // At the tape's constants. A term that earlier ones explain gets a coefficient of zero.
  // One tile stays on the tape, so there the derivatives can wait until they are needed.
  GPUSR_FN Real loss(bool may_step, Real to_beat) {
    const Real found =
        fill_columns(true, may_step && tape.constants && columns_.tiles > 1, to_beat);
    const int first_term = is_first_ ? 0 : tape.fixed_terms;
    is_first_ = false;
    if (!is_linear() || found != 0) return found;
    Real parts[MAX_PRODUCTS];
    for (int term = first_term; term < tape.terms; ++term) {
      const int column = basis_ + term;
      const Real square = columns_.moderate(column, triangle_[packed(term, term)]);
      if (!(square < Real(infinity()))) return Real(infinity());
      const Real left = columns_.project(column, square, 0, column, inverses, parts);
      inverses[column] = left > COLLINEAR * square ? 1 / left : 0;
      for (int k = 0; k < term; ++k) triangle_[packed(term, k)] = parts[basis_ + k];
    }
    const Real left = columns_.project(residual, 1, basis_, regressors, inverses, parts);
    for (int term = 0; term < tape.terms; ++term) coefficients[term] = parts[basis_ + term];
    return left;
  }

  // Turns the parts along the orthogonal columns into the terms' coefficients, once for a loss.
  GPUSR_FN void solve_coefficients() {
    for (int term = tape.terms - 1; is_linear() && term >= 0; --term) {
      const Real part = coefficients[term];
      for (int k = 0; k < term; ++k) coefficients[k] -= triangle_[packed(term, k)] * part;
      coefficients[term] = part * triangle_[packed(term, term)];
    }
  }

  GPUSR_FN void differentiate() {
    if (!has_derivatives_) fill_columns(false, true, 0);
  }

  // At the point of the last loss. A constant that the coefficients make redundant stays put.
  GPUSR_FN void linearise(NormalEquations& equations) {
    differentiate();
    Real scales[MAX_FITTED], parts[MAX_PRODUCTS];
    for (int i = 0; i < tape.constants; ++i) {
      Real factor, *row = equations.matrix + packed(i, 0);
      const Real square = columns_.moderate(regressors + i, factor);
      const Real left = columns_.project(regressors + i, square, 0, regressors, inverses, parts);
      const Real coefficient = coefficients[tape.constant_terms[i]];
      const bool matters = left > COLLINEAR * square && coefficient != 0;
      scales[i] = matters ? 1 / Real(sqrt(left)) : 0;
      equations.units[i] = matters ? scales[i] * factor / coefficient : 0;
      if (i) columns_.products(regressors + i, regressors, i, row);
      for (int j = 0; j < i; ++j) row[j] *= scales[i] * scales[j];
    }
    columns_.products(residual, regressors, tape.constants, equations.gradient);
    for (int i = 0; i < tape.constants; ++i) equations.gradient[i] *= scales[i];
  }

  // A view may end in pairs of probes, which are rows of negligible weight. The host sets them so
  // that a pair's residuals rise only if the program goes against a monotony or a bound there.
  GPUSR_FN bool fails_a_probe() const {
    const View& view = worker_.view;
    return has_rising_pair(columns_.at(0, residual) - worker_.lane_offset, columns_.slots,
                           view.rows - 2 * view.probes, view.rows);
  }

  // Equal for programs whose residuals are equal, unless rounding tips a digit.
  GPUSR_FN u64 fingerprint(Real loss) const {
    const Tile residuals = load_tile(columns_.at(0, residual));
    const Real skew = sum_rows(lane_products(residuals, applied<op::abs>(residuals, residuals)));
    const Real first = first_row(residuals) / Real(sqrt(loss));
    const u64 digits =
        u64(u8(int(64 * skew / loss + Real(64.5)))) << 8 | u8(int(64 * first + Real(64.5)));
    return bit_cast<u64>(double(loss)) >> 43 << 16 | digits;
  }
};
