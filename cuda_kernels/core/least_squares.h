// A program's least-squares problem on one view: its loss with the best coefficients for its terms,
// and the Gauss-Newton equations for its constants (Kaufman's variable projection).
//
// A view is a table and a regression on it. A tile of the table holds the features, and for each of
// its views the weighted target, the roots of the weights, and an orthonormal basis of what every
// program gets for free, such as an intercept. The target is orthogonal to that basis.
#pragma once

#include "core/columns.h"
#include "core/normal_equations.h"
#include "core/tape.h"

// The triangles of nearly all programs fit in so many numbers.
constexpr int SMALL_TRIANGLES = 128;
static_assert(TRIANGLE_REALS >= MAX_TERMS * (MAX_TERMS + 1) / 2 + MAX_FITTED * (MAX_FITTED + 1));

// What a pass over the rows computes. The first one takes the fixed nodes too.
struct Filling {
  bool is_first, values, derivatives;
};

// A worker has one, which is its block's common state. The tape's notes and the warps' sums follow
// it. The worker's scratch holds any large triangles, the tape, and the columns. Those are the
// basis, the terms, the derivatives, spare ones, and last the residual.
class LeastSquares {
  const char* table_;
  Real* large_triangles_;
  Real* triangle_;  // the terms' parts along the orthogonal columns
  int view_index_;
  Real small_triangles_[SMALL_TRIANGLES], scales_[MAX_FITTED];

  GPUSR_FN bool is_linear() const { return view.model != WHOLE_PROGRAM; }

  // For a tile whose values are on the tape.
  GPUSR_LONG_FN void fill_derivatives(int tile) const {
    const char* weights = regression(tile, WEIGHT_COLUMN);
    const bool logarithmic = view.model == PRODUCT_OF_POWERS;
    GPUSR_NO_UNROLL for (int term = tape.fixed_terms, end = tape.terms; term < end; ++term) {
      Tile chain = load_tile(weights);
      if (logarithmic) {
        const Tile value = tape.value(tape.roots[term], tile);
        chain = by_first::log(chain, value, value, value);
      }
      tape.start_chain(term, chain);
    }
    tape.sweep_down(tile);
    char* to = columns.at(tile, regressors);
    GPUSR_NO_UNROLL for (int k = 0, end = tape.constants; k < end; ++k, to += block_tile_bytes()) {
      store_tile(to, tape.derivative(k, tile));
    }
  }

 public:
  View view;
  int regressors;
  Real coefficients[MAX_TERMS];
  Real best[MAX_FITTED], trial[MAX_FITTED], gain;  // the constants, and what a step promises
  NormalEquations equations;
  Columns columns;
  Tape tape;

  // One thread calls this before the worker's first task.
  template <class Args>
  GPUSR_FN void start(const Args& args, i64 worker) {
    const i64 tiles = 2 * args.tape_width + args.tiles * args.slots;
    large_triangles_ = args.scratch + worker * (TRIANGLE_REALS + tiles * block_tile_rows());
    char* memory = reinterpret_cast<char*>(large_triangles_ + TRIANGLE_REALS);
    columns.memory = memory + 2 * args.tape_width * block_tile_bytes();
    columns.slots = int(args.slots);
    const char* end = tape.start(memory, int(args.tape_width), columns.memory, columns.stride());
    columns.sums_offset = u32(end - reinterpret_cast<char*>(&columns));
    view_index_ = -1;
  }

  GPUSR_FN int residual() const { return columns.slots - 1; }

  // This thread's rows of one of the regression's columns.
  GPUSR_FN const char* regression(int tile, int column) const {
    return own_rows(table_ +
                    (i64(tile) * view.columns + view.target + column) * block_tile_bytes());
  }

  // Turns to a view, and copies its basis into the first columns.
  template <class Args>
  GPUSR_FN void open(const Args& args, int index) {
    if (index == view_index_) return;
    once([&] {
      view = reinterpret_cast<const View*>(args.views)[view_index_ = index];
      table_ = reinterpret_cast<const char*>(args.table) + i64(view.start) * block_tile_bytes();
      columns.tiles = view.tiles;
    });
    GPUSR_NO_UNROLL for (int tile = 0; tile < view.tiles; ++tile) {
      GPUSR_NO_UNROLL for (int k = 0; k < view.basis; ++k) {
        store_tile(columns.at(tile, k), load_tile(regression(tile, LEADING_COLUMNS + k)));
      }
    }
  }

  // Whoever writes over the basis must call this.
  GPUSR_FN void close() {
    once([&] { view_index_ = -1; });
  }

  // Takes up a program on the open view.
  template <class Args>
  GPUSR_FN void pose(const Args& args, Tree tree, Unknowns unknowns) {
    once([&]() GPUSR_INLINED {
      tape.record(args, view, table_, tree, unknowns);
      regressors = is_linear() ? view.basis + tape.terms : 0;
      GPUSR_NO_UNROLL for (int k = 0; k < view.basis; ++k) columns.inverses[k] = 1;
      coefficients[0] = 1;
      const int reals = packed(tape.terms, 0) + 2 * packed(tape.constants, 0);
      triangle_ = reals <= SMALL_TRIANGLES ? small_triangles_ : large_triangles_;
      equations.matrix = triangle_ + packed(tape.terms, 0);
    });
    tape.set_literals();
  }

  // At the tape's constants. Without terms it returns the loss, and else 0. It gives up with
  // infinity as soon as the loss cannot be below `to_beat`, as an undefined program's mostly shows
  // in its first tile. Call it in one place only, because it is long.
  GPUSR_FN Real fill_columns(Filling wanted, Real to_beat) const {
    const bool logarithmic = view.model == PRODUCT_OF_POWERS, has_terms = is_linear();
    const int tiles = columns.tiles, terms = wanted.values ? tape.terms : 0;
    const int first_term = wanted.is_first ? 0 : tape.fixed_terms;
    Lanes sum = splat(0);
    GPUSR_NO_UNROLL for (int tile = 0; tile < tiles; ++tile) {
      if (wanted.values || tiles > 1) tape.sweep_up(tile, wanted.is_first);
      const char *target = regression(tile, TARGET_COLUMN), *weights = target + block_tile_bytes();
      char *term_columns = columns.at(tile, view.basis), *residuals = columns.at(tile, residual());
      if (wanted.values && has_terms) store_tile(residuals, load_tile(target));
      GPUSR_NO_UNROLL for (int term = first_term; term < terms; ++term) {
        Tile column = tape.value(tape.roots[term], tile);
        if (logarithmic) column = applied<op::log>(applied<op::abs>(column, column), column);
        op::mul::apply(column, load_tile(weights));
        if (!has_terms) column = applied<op::sub>(load_tile(target), column);
        store_tile(has_terms ? term_columns + term * block_tile_bytes() : residuals, column);
        sum += has_terms ? column.part[0] * splat(0) : lane_products(column, column);
      }
      const bool is_checked = wanted.values && tiles > 1 && (!has_terms || !tile);
      if (is_checked && !(columns.sums().of(sum) < to_beat)) return Real(infinity());
      if (wanted.derivatives) fill_derivatives(tile);
    }
    return has_terms || !wanted.values ? 0 : columns.sums().of(sum);
  }

  // It follows the filling of the values, which `found` this. A term that earlier ones explain gets
  // a coefficient of zero.
  GPUSR_FN Real loss(Real found, bool is_first) {
    if (!is_linear() || found != 0) return found;
    const int basis = view.basis, terms = tape.terms;
    GPUSR_NO_UNROLL for (int term = is_first ? 0 : tape.fixed_terms; term < terms; ++term) {
      const Lengths lengths = columns.project(basis + term, 0, basis + term, true);
      if (!(as_uniform(lengths.square) < Real(infinity()))) return Real(infinity());
      Real* row = triangle_ + packed(term, 0);
      once_for_each(0, term + 1, [&](int k) {
        row[k] = k < term ? columns.parts[basis + k] : lengths.factor;
        if (k == term) columns.inverses[basis + term] = lengths.inverse();
      });
    }
    return columns.project(residual(), basis, regressors, false).left;
  }

  // Turns the residual's parts along the orthogonal columns into the terms' coefficients. One
  // thread calls it, straight after `loss`.
  GPUSR_FN void solve_coefficients() {
    if (!is_linear()) return;
    Real* parts = columns.parts + view.basis;
    GPUSR_NO_UNROLL for (int term = tape.terms - 1; term >= 0; --term) {
      const Real part = parts[term], *row = triangle_ + packed(term, 0);
      GPUSR_NO_UNROLL for (int k = 0; k < term; ++k) parts[k] -= row[k] * part;
      coefficients[term] = part * row[term];
    }
  }

  // At the point of the last loss, whose derivatives must be filled in. A constant that the
  // coefficients make redundant stays put.
  GPUSR_FN void linearise() {
    const int first = regressors, count = tape.constants;
    // The residual takes the last turn, and its products are the gradient.
    GPUSR_NO_UNROLL for (int i = 0; i <= count; ++i) {
      Real scale = 1, unit = 0;
      if (i < count) {
        const Lengths lengths = columns.project(first + i, 0, first, true);
        const Real coefficient = coefficients[tape.constant_terms[i]];
        const bool matters = lengths.is_independent() && coefficient != 0;
        scale = matters ? 1 / Real(sqrt(lengths.left)) : 0;
        unit = matters ? scale * lengths.factor / coefficient : 0;
      }
      if (i) columns.multiply(i < count ? first + i : residual(), first, i, false);
      Real* row = i < count ? equations.matrix + packed(i, 0) : equations.gradient;
      once_for_each(0, lesser(i + 1, count), [&](int j) {
        if (j < i) {
          row[j] = columns.sums().total(1 + j) * (scale * scales_[j]);
        } else {
          scales_[i] = scale;
          equations.units[i] = unit;
        }
      });
    }
  }

  // A view may end in pairs of probes, which are rows of negligible weight. The host sets them so
  // that a pair's residuals rise only if the program goes against monotonicity or a bound there.
  GPUSR_OUT_OF_LINE bool fails_a_probe() const {
    const auto at = [&](u32 row) {
      const char* tile = columns.start_of(row / block_tile_rows(), residual());
      return reinterpret_cast<const Real*>(tile)[row % block_tile_rows()];
    };
    bool rises = false;
    sync_block();
    GPUSR_NO_UNROLL for (int pair = thread_in_block(); pair < view.probes;
                         pair += block_threads()) {
      rises |= at(view.rows - 2 * pair - 2) < at(view.rows - 2 * pair - 1);
    }
    return any_in_block(rises);
  }
};

// The host sizes a block's shared memory by these. The first 16 bytes hold its ticket.
static_assert(16 + sizeof(LeastSquares) <= WORKER_BYTES + WORKER_REALS * sizeof(Real));
