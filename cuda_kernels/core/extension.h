// Extends a program by the best of many small terms, at about the cost of fitting a few children.
//
// To first order, adding k t to a node changes the outputs by k g t, where g is their derivative
// by that node. So each term t of a library is scored by how much of the residual g t explains,
// beyond what the program's own coefficients and constants can. A lane takes one term at a time.
#pragma once

#include "core/child.h"
#include "core/least_squares.h"

// A term that the program explains to within this share of its squared length is passed over.
constexpr Real EXPLAINED = 1e-4;
// The low bits of a score hold its term's index.
constexpr Word TERM_MASK = MAX_LIBRARY - 1;
// The shares of extensions that go at the top level, that multiply a node, and that divide it.
constexpr double TOP_SHARE = 0.2, FACTOR_SHARE = 0.5, DIVISOR_SHARE = 0.3;
// A constant within this share of 0 or 1 is left out.
constexpr double NEGLIGIBLE = 0.05;

static_assert(block_warps() == 1, "a lane takes a term, and reads the rows of all lanes");

struct BestTerm {
  int index;
  Real coefficient;  // 0 if no term helps
};

class Extension : public Child<ExtendArgs> {
  Random random_;
  LeastSquares& problem_;

  // The library is [tiles of terms, rows of all samples + 1, TILE_ROWS]. The last row holds
  // indices.
  GPUSR_FN const char* library_row(int tile, i64 row) const {
    const char* library = own_rows(reinterpret_cast<const char*>(args_.library));
    return library + (tile * (args_.library_rows + 1) + row) * TILE_BYTES;
  }

  // For a tile of terms, the sums over the rows of each term times N columns. They are those from
  // `first` on, with `last` in place of any beyond it. Column -1 is g^2, which multiplies squares.
  template <int N, bool has_squares>
  GPUSR_FN void sum_products(int terms, int first, int last, Tile* sums) const {
    const Columns& columns = problem_.columns;
    GPUSR_UNROLL for (int n = 0; n < N; ++n) sums[n] = literal_tile(0);
    const char* row = library_row(terms, view_.first_row);
    const i64 next_terms = (args_.library_rows + 1) * TILE_BYTES;
    GPUSR_NO_UNROLL for (int tile = 0; tile < view_.tiles; ++tile) {
      const auto offset = [&](int n) -> u32 {
        return (has_squares && !n ? columns.slots - 2 : lesser(first + n, last)) * TILE_BYTES;
      };
      CommonPackets<N> packets(in_device_memory(columns.start_of(tile, 0)), offset);
      const int rows = lesser(view_.rows - tile * TILE_ROWS, TILE_ROWS);
      GPUSR_NO_UNROLL for (int done = 0; done < rows; done += PACKET_ROWS) {
        Lanes values[PACKET_ROWS][TILE_REGISTERS];
        GPUSR_UNROLL for (int i = 0; i < PACKET_ROWS; ++i) {
          // The rows that follow are another sample's, so padding takes an earlier one.
          const Tile loaded = load_tile(row + (done + i < rows ? i : 0) * TILE_BYTES);
          GPUSR_EACH(j) values[i][j] = in_register(loaded.part[j]);
        }
        if (has_squares) prefetch_tile(row, next_terms);
        packets.fetch();
        GPUSR_UNROLL for (int n = 0; n < N; ++n) {
          const Packet factors = packets[n];
          GPUSR_UNROLL for (int i = 0; i < PACKET_ROWS; ++i) {
            const Lanes factor = splat(factors.row[i]);
            GPUSR_EACH(j) {
              const Lanes term = has_squares && !n ? values[i][j] * values[i][j] : values[i][j];
              sums[n].part[j] = multiply_add(term, factor, sums[n].part[j]);
            }
          }
        }
        row += PACKET_ROWS * TILE_BYTES;
        packets.advance();
      }
    }
  }

  // What a tile of terms has along the residual, and its squared length before and after the
  // program has explained what it can.
  struct Projected {
    Tile along, squares, left;
  };

  template <int N, bool has_squares>
  GPUSR_FN void project_terms(int terms, int first, int count, Projected& found) const {
    Tile parts[N];
    sum_products<N, has_squares>(terms, first, count, parts);
    if (has_squares) found.squares = found.left = parts[0];
    GPUSR_UNROLL for (int n = has_squares; n < N; ++n) {
      const Tile& part = parts[n];
      if (first + n >= count) {
        found.along = part;
      } else {
        GPUSR_EACH(j) {
          found.left.part[j] = multiply_add(-part.part[j], part.part[j], found.left.part[j]);
        }
      }
    }
  }

  // The first `count` columns are orthonormal ones times g, and the next is the residual
  // times g. The last but one is g^2. The library begins with its smallest terms, so a short scan
  // favours those.
  GPUSR_FN BestTerm scan(int count, Real loss) {
    int tiles = 1 + random_.below(args_.library_tiles);
    if (random_.occurs(0.5)) tiles = 1 + random_.below(tiles);
    Lanes least = splat(loss), coefficients = splat(0);
    GPUSR_NO_UNROLL for (int tile = 0; tile < tiles; ++tile) {
      // A short program takes a pass with half of the sums, and few need more than one whole pass.
      constexpr int WHOLE = TILES_IN_REGISTERS, HALF = WHOLE > 4 ? WHOLE / 2 : WHOLE;
      Projected found = {};
      if (HALF < WHOLE && count + 2 <= HALF) {
        project_terms<HALF, true>(tile, -1, count, found);
      } else {
        project_terms<WHOLE, true>(tile, -1, count, found);
      }
      GPUSR_NO_UNROLL for (int first = WHOLE - 1; first <= count; first += HALF) {
        project_terms<HALF, false>(tile, first, count, found);
      }
      const Tile &along = found.along, &squares = found.squares, &left = found.left;
      const Tile indices = load_tile(library_row(tile, args_.library_rows));
      GPUSR_EACH(j) {
        const Lanes coefficient = quick_divide(along.part[j], left.part[j]);
        const Lanes rest = loss - coefficient * along.part[j], floor = splat(EXPLAINED * loss);
        const LaneBits bits = bit_cast<LaneBits>(rest < floor ? floor : rest) & ~TERM_MASK;
        const Lanes score = bit_cast<Lanes>(bits | bit_cast<LaneBits>(indices.part[j]));
        const LaneMask is_better = (score < least) & (left.part[j] > EXPLAINED * squares.part[j]);
        least = is_better ? score : least;
        coefficients = is_better ? coefficient : coefficients;
      }
    }
    const Real best = least_of_rows(least);
    return {int(bit_cast<Word>(best) & TERM_MASK),
            sum_rows(least == best ? coefficients : splat(0))};
  }

  GPUSR_FN void multiply_column(int to, int from, int by, Real factor) const {
    const Columns& columns = problem_.columns;
    GPUSR_NO_UNROLL for (int tile = 0; tile < columns.tiles; ++tile) {
      Tile values =
          applied<op::mul>(load_tile(columns.at(tile, from)), load_tile(columns.at(tile, by)));
      GPUSR_EACH(j) values.part[j] *= factor;
      store_tile(columns.at(tile, to), values);
    }
  }

  // The last of the problem's derivatives is g, unless that is the weights, as `at_top`.
  // With `has_offset`, the extension brings a constant whose derivative is g itself.
  GPUSR_FN BestTerm best_term(bool at_top, bool has_offset) {
    Columns& columns = problem_.columns;
    const int residual = problem_.residual(), slope = residual - 1, first = problem_.regressors;
    const int end = first + problem_.tape.constants;
    GPUSR_NO_UNROLL for (int tile = 0; tile < columns.tiles; ++tile) {
      const char* weights = problem_.regression(tile, WEIGHT_COLUMN);
      store_tile(columns.at(tile, slope), load_tile(at_top ? weights : columns.at(tile, end - 1)));
    }
    const Lengths of_slope = columns.project(slope, 0, 0, true);
    const Real length = of_slope.square;
    if (!(length > 0 && length < Real(infinity()))) return {};
    const int count = lesser(end - (!at_top && !has_offset), MAX_PRODUCTS);
    GPUSR_NO_UNROLL for (int k = first; k < count; ++k) {
      const Real inverse = columns.project(k, 0, k, true).inverse();
      once([&] { columns.inverses[k] = inverse; });
    }
    const Real loss = columns.project(residual, first, count, false).left;
    int kept = 0;
    GPUSR_NO_UNROLL for (int k = 0; k < count; ++k) {
      const Real inverse = columns.inverses[k];
      if (inverse > 0) multiply_column(kept++, k, slope, Real(sqrt(inverse / length)));
    }
    const Real unit = 1 / Real(sqrt(length));
    multiply_column(kept, residual, slope, unit);
    multiply_column(slope, slope, slope, 1 / length);
    problem_.close();  // its barrier also lets each lane read the rows of all
    BestTerm best = scan(kept, loss);
    best.coefficient *= of_slope.factor * unit;
    return best;
  }

  // What follows the node in postfix order. `k` is the coefficient of the term at unit size.
  GPUSR_FN Block extension(int term, double k, bool at_top, bool multiplies, bool is_root) {
    Block block;
    GPUSR_NO_UNROLL for (int node = 0; node < args_.term_lengths[term]; ++node) {
      const int place = term * MAX_TERM_SIZE + node;
      block.then(args_.term_opcodes[place], args_.term_operands[place]);
    }
    const double size = args_.term_sizes[term];
    const bool is_product = view_.model == PRODUCT_OF_POWERS;
    if (at_top && !is_product) return block.then(ADD);
    if (at_top && block.opcodes[block.length - 1] == FIRST_UNARY + log_index) {
      --block.length;
      return block.then(MUL);
    }
    if (!at_top && !multiplies) {
      if (fabs(fabs(k / size) - 1) < NEGLIGIBLE) return block.then(k > 0 ? ADD : SUB);
      return block.then(CONSTANT, k / size).then(MUL).then(ADD);
    }
    // To first order, s (1 + k t) is s / (1 - k t). The scale of a whole term is free.
    if (is_root && fabs(k) * NEGLIGIBLE > 1) return block.then(MUL);
    const bool divides = random_.occurs(DIVISOR_SHARE);
    k = (divides ? -k : k) / size;
    if (at_top || is_root) return block.then(CONSTANT, 1 / k).then(ADD).then(divides ? DIV : MUL);
    return block.then(CONSTANT, k).then(MUL).then(CONSTANT, 1).then(ADD).then(divides ? DIV : MUL);
  }

 public:
  GPUSR_FN Extension(const ExtendArgs& args, i64 child, LeastSquares& problem)
      : Child(args, child), random_(island_.seed, ~island_.age, child), problem_(problem) {
    problem.open(args, int(island_.view));
    resume();
  }

  GPUSR_FN void make() {
    const bool is_linear = view_.model != WHOLE_PROGRAM;
    const int node = is_linear && random_.occurs(TOP_SHARE) ? -1 : random_.below(child_.length);
    const bool multiplies =
        node >= 0 && child_.opcodes[node] != CONSTANT && random_.occurs(FACTOR_SHARE);
    problem_.pose(args_, tree(), {true, nullptr, node, multiplies});
    const Tape& tape = problem_.tape;
    if (!tape.is_whole) return;
    const Real found = problem_.fill_columns({true, true, tape.constants > 0}, Real(infinity()));
    const Real loss = problem_.loss(found, true);
    if (!(loss > Real(args_.least_loss) && loss < Real(infinity()))) return;
    once([&] { problem_.solve_coefficients(); });
    const bool is_root =
        is_linear && tape.unknown_term >= 0 && tape.roots[tape.unknown_term] == node;
    const bool at_top = tape.unknown_term < 0;
    const BestTerm best = best_term(at_top, multiplies);
    const double k = best.coefficient / (at_top ? 1 : problem_.coefficients[tape.unknown_term]);
    if (!is_first_thread() || !(fabs(k) > 1e-30 && fabs(k) < 1e30)) return;
    // What is added to a whole term is a term of its own.
    const bool is_term = at_top || (is_root && !multiplies && view_.model == SUM_OF_TERMS);
    const Block block = extension(best.index, k, is_term, multiplies, is_root);
    const int end = is_term ? child_.length : node + 1;
    if (!splice({end, end}, block)) return;
    if (!is_usable()) splice({end, end + block.length}, Block());
    place();
  }
};

GPUSR_FN void extend_child(const ExtendArgs& args, i64 task, LeastSquares& problem) {
  Extension(args, args.first + task * args.stride, problem).make();
}
