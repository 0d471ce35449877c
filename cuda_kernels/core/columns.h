// A worker's matrix of rows by columns, stored as [tiles, slots, rows of a tile], and the
// Gram-Schmidt steps on it. Orthogonal columns give a residual that is summed directly, so that
// float32 tells near-perfect fits apart, which the normal equations would not.
#pragma once

#include "core/block.h"

constexpr int MAX_PRODUCTS = MAX_BASIS + MAX_TERMS;
static_assert(MAX_PRODUCTS >= MAX_FITTED, "derivatives are multiplied with each other too");
static_assert(MAX_SUMS > MAX_PRODUCTS, "a column's square follows its products");
constexpr Real REAL_EPSILON = GPUSR_BITS == 32 ? 0x1p-23 : 0x1p-52;
// What is left of a column within this share of its squared length is rounding.
constexpr Real COLLINEAR = (64 * REAL_EPSILON) * (64 * REAL_EPSILON);
// After this much cancellation, a second projection restores orthogonality (Kahan and Parlett).
constexpr Real CANCELLED = 1e-3;
// Squared lengths beyond this, or below its inverse, leave no room for products.
constexpr Real LARGE_SQUARE = GPUSR_BITS == 32 ? 1e16 : 1e120;

GPUSR_FN Lanes lane_products(const Tile& a, const Tile& b) {
  Lanes even = a.part[0] * b.part[0], odd = a.part[1] * b.part[1];
  GPUSR_UNROLL for (int j = 2; j < TILE_REGISTERS; j += 2) {
    even = multiply_add(a.part[j], b.part[j], even);
    odd = multiply_add(a.part[j + 1], b.part[j + 1], odd);
  }
  return even + odd;
}

// A column's squared length after it was multiplied by `factor`, and what a projection left of it.
struct Lengths {
  Real factor, square, left;

  GPUSR_FN bool is_independent() const { return left > COLLINEAR * square; }
  GPUSR_FN Real inverse() const { return is_independent() ? 1 / left : 0; }
};

class Columns {
  Real shares_[MAX_PRODUCTS];

  // Calls f(rows) with this thread's rows of the column in each tile.
  template <class F>
  GPUSR_FN void each_tile(int column, F f) const {
    const u32 step = stride();
    char* rows = at(0, column);
    GPUSR_NO_UNROLL for (int left = tiles; left > 0; --left, rows += step) f(rows);
  }

  // Divides the column by the sum of its sizes. It returns the factor, or 1 if there is none.
  GPUSR_OUT_OF_LINE Real moderate(int column) const {
    Lanes sum = splat(0);
    each_tile(column, [&](const char* rows) GPUSR_INLINED {
      const Tile values = load_tile(rows);
      GPUSR_EACH(j) sum += absolute(values.part[j]);
    });
    const Real factor = 1 / sums().of(sum);
    if (!(factor < Real(infinity()))) return 1;
    each_tile(column, [&](char* rows) GPUSR_INLINED {
      Tile values = load_tile(rows);
      GPUSR_EACH(j) values.part[j] *= factor;
      store_tile(rows, values);
    });
    return factor;
  }

  // Takes the shares of `count` columns from this one, and returns its squared length.
  GPUSR_FN Real subtract(int column, int first, int count) const {
    const i64 distance = i64(first - column) * block_tile_bytes();
    Lanes sum = splat(0);
    each_tile(column, [&](char* rows) GPUSR_INLINED {
      Tile values = load_tile(rows);
      const char* others = rows + distance;
      GPUSR_NO_UNROLL for (int k = first; k < count; k += SUMS_AT_ONCE) {
        each_loaded<SUMS_AT_ONCE>(
            count - k, [&](int n) { return others + n * block_tile_bytes(); },
            [&](int n, const Tile& along) GPUSR_INLINED {
              const Lanes share = splat(-shares_[k + n]);
              GPUSR_EACH(j) values.part[j] = multiply_add(along.part[j], share, values.part[j]);
            });
        others += SUMS_AT_ONCE * block_tile_bytes();
      }
      store_tile(rows, values);
      sum += lane_products(values, values);
    });
    return sums().of(sum);
  }

 public:
  char* memory;
  int tiles, slots;
  u32 sums_offset;              // from here to the warps' parts of sums
  Real inverses[MAX_PRODUCTS];  // of the orthogonal columns' squared lengths, or 0 to pass one over
  Real parts[MAX_PRODUCTS];     // what the last projection took along each of them

  GPUSR_FN BlockSums sums() const {
    const char* self = reinterpret_cast<const char*>(this);
    return {reinterpret_cast<Real(*)[MAX_SUMS]>(const_cast<char*>(self) + sums_offset)};
  }

  GPUSR_FN u32 stride() const { return slots * block_tile_bytes(); }
  // The tile as a whole.
  GPUSR_FN char* start_of(int tile, int column) const {
    return memory + (i64(tile) * slots + column) * block_tile_bytes();
  }
  GPUSR_FN char* at(int tile, int column) const { return own_rows(start_of(tile, column)); }

  // Leaves in `sums()` the column's squared length if it is wanted, and from the second place on
  // its products with `count` others, from `first` on. A barrier must follow.
  GPUSR_LONG_FN void multiply(int column, int first, int count, bool with_square) const {
    sync_block();
    Real* const results = sums().own_parts();
    GPUSR_NO_UNROLL for (int done = !with_square; done <= count; done += SUMS_AT_ONCE) {
      const int wanted = count + 1 - done;
      const i64 distance = i64(first + done - 1 - column) * block_tile_bytes();
      Lanes products[SUMS_AT_ONCE] = {};
      each_tile(column, [&](const char* rows) GPUSR_INLINED {
        const Tile values = load_tile(rows);
        const char* others = rows + distance;
        each_loaded<SUMS_AT_ONCE>(
            wanted, [&](int n) { return n || done ? others + n * block_tile_bytes() : rows; },
            [&](int n, const Tile& other)
                GPUSR_INLINED { products[n] += lane_products(values, other); });
      });
      store_sums(results + done, products, wanted);
    }
  }

  // Takes from a column its parts along the first `count`, which are orthogonal. It is known to
  // have none along those before `first`. If it `may_scale`, it first gets a moderate size.
  GPUSR_LONG_FN Lengths project(int column, int first, int count, bool may_scale) {
    const int known = first;
    Lengths found = {1, 0, 0};
    GPUSR_NO_UNROLL for (int pass = 0; pass < 2;) {
      multiply(column, first, count - first, true);
      once_for_each(first, count, [&](int k) GPUSR_INLINED {
        const Real share = shares_[k] = sums().total(1 + k - first) * inverses[k];
        parts[k] = pass && k >= known ? parts[k] + share : share;
      });
      const Real before = sums().total(0);
      if (!pass) found.square = found.left = before;
      if (may_scale && (before > LARGE_SQUARE || before < 1 / LARGE_SQUARE)) {
        found.factor = moderate(column);
        may_scale = false;
        continue;
      }
      if (!count || !(before < Real(infinity()))) break;
      found.left = subtract(column, first, count);
      if (!(found.left < CANCELLED * before)) break;
      ++pass, first = 0, may_scale = false;
    }
    return found;
  }
};
