// A worker's matrix of rows by columns, stored as [tiles, slots, TILE_ROWS], and the Gram-Schmidt
// steps on it. Orthogonal columns give a residual that is summed directly, so that float32 tells
// near-perfect fits apart, which the normal equations would not.
#pragma once

#include "core/interpreter.h"

constexpr int MAX_PRODUCTS = MAX_BASIS + MAX_TERMS;
static_assert(MAX_PRODUCTS >= MAX_FITTED, "derivatives are multiplied with each other too");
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

struct Columns {
  char* memory;
  int tiles, slots;

  GPUSR_FN char* at(int tile, int column) const {
    return memory + (i64(tile) * slots + column) * TILE_BYTES;
  }

  GPUSR_FN Real square(int column) const {
    Lanes sum = splat(0);
    for (int tile = 0; tile < tiles; ++tile) {
      const Tile values = load_tile(at(tile, column));
      sum += lane_products(values, values);
    }
    return sum_rows(sum);
  }

  // Brings the column to a moderate size. Returns its squared length, and the factor it took.
  GPUSR_LONG_FN Real moderate(int column, Real& factor) const {
    factor = 1;
    const Real found = square(column);
    if (!(found > LARGE_SQUARE || found < 1 / LARGE_SQUARE)) return found;
    Lanes sum = splat(0);
    for (int tile = 0; tile < tiles; ++tile) {
      const Tile values = load_tile(at(tile, column));
      GPUSR_EACH(j) sum += absolute(values.part[j]);
    }
    const Real size = sum_rows(sum);
    if (!(1 / size < Real(infinity()))) return 0;
    factor = 1 / size;
    for (int tile = 0; tile < tiles; ++tile) {
      Tile values = load_tile(at(tile, column));
      GPUSR_EACH(j) values.part[j] *= factor;
      store_tile(at(tile, column), values);
    }
    return square(column);
  }

  // The products of a column with `count` others, from `first` on.
  GPUSR_LONG_FN void products(int column, int first, int count, Real* results) const {
    Lanes sums[MAX_PRODUCTS];
    for (int tile = 0; tile < tiles; ++tile) {
      const Tile values = load_tile(at(tile, column));
      const char* other = at(tile, first);
      for (int k = 0; k < count; ++k, other += TILE_BYTES) {
        const Lanes part = lane_products(values, load_tile(other));
        if (tiles == 1) results[k] = sum_rows(part);
        sums[k] = tile ? sums[k] + part : part;
      }
    }
    if (tiles == 1) return;
    for (int k = 0; k < count; ++k) results[k] = sum_rows(sums[k]);
  }

  // `project` for one tile, which stays in registers.
  GPUSR_FN Real project_tile(int column, Real square, int first, int count, const Real* inverses,
                             Real* parts) const {
    Tile values = load_tile(at(0, column));
    const int known = first;
    for (int pass = 0; pass < 2 && count; ++pass, first = 0) {
      const Tile whole = values;
      for (int k = first; k < count; ++k) {
        const Tile along = load_tile(at(0, k));
        const Real share = sum_rows(lane_products(whole, along)) * inverses[k];
        parts[k] = pass && k >= known ? parts[k] + share : share;
        GPUSR_EACH(j) values.part[j] = multiply_add(along.part[j], splat(-share), values.part[j]);
      }
      const Real before = square;
      square = sum_rows(lane_products(values, values));
      if (!(square < CANCELLED * before)) break;
    }
    store_tile(at(0, column), values);
    return square;
  }

  // Takes from a column its parts along the first `count`, which are orthogonal and have the
  // given inverse squared lengths. It is known to have none along those before `first`.
  // Returns the squared length that is left.
  GPUSR_LONG_FN Real project(int column, Real square, int first, int count, const Real* inverses,
                             Real* parts) const {
    if (tiles == 1) return project_tile(column, square, first, count, inverses, parts);
    const int known = first;
    for (int pass = 0; pass < 2 && count; ++pass, first = 0) {
      Real shares[MAX_PRODUCTS];
      products(column, first, count - first, shares + first);
      for (int k = first; k < count; ++k) {
        shares[k] *= inverses[k];
        parts[k] = pass && k >= known ? parts[k] + shares[k] : shares[k];
      }
      Lanes sum = splat(0);
      for (int tile = 0; tile < tiles; ++tile) {
        Tile values = load_tile(at(tile, column));
        const char* other = at(tile, first);
        for (int k = first; k < count; ++k, other += TILE_BYTES) {
          const Tile along = load_tile(other);
          const Lanes share = splat(-shares[k]);
          GPUSR_EACH(j) values.part[j] = multiply_add(along.part[j], share, values.part[j]);
        }
        store_tile(at(tile, column), values);
        sum += lane_products(values, values);
      }
      const Real before = square;
      square = sum_rows(sum);
      if (!(square < CANCELLED * before)) break;
    }
    return square;
  }
};
