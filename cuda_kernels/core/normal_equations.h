// The Gauss-Newton equations at one point, with the derivatives scaled to unit length.
#pragma once

GPUSR_FN int packed(int row, int column) { return row * (row + 1) / 2 + column; }

struct NormalEquations {
  Real* matrix;  // its lower triangle, followed by room for another
  Real gradient[MAX_FITTED];
  Real units[MAX_FITTED];  // the change in a constant for a unit of the solution

  // Solves with Cholesky's factors, and returns the fall in the loss that the step should bring.
  GPUSR_FN Real solve(int size, Real damping, Real* __restrict__ step) const {
    const Real* __restrict__ products = matrix;
    Real* __restrict__ lower = matrix + packed(size, 0);
    Real gain = 0;
    GPUSR_NO_UNROLL for (int i = 0; i < size; ++i) {
      Real* row = lower + packed(i, 0);
      Real pivot = 1 + damping, forward = gradient[i];
      GPUSR_NO_UNROLL for (int j = 0; j < i; ++j) {
        const Real* above = lower + packed(j, 0);
        Real sum = products[packed(i, j)];
        GPUSR_NO_UNROLL for (int k = 0; k < j; ++k) sum -= row[k] * above[k];
        const Real entry = row[j] = sum * above[j];
        pivot -= entry * entry;
        forward -= entry * step[j];
      }
      // The diagonal holds inverses.
      const Real inverse = row[i] = 1 / Real(sqrt(greater(pivot, damping)));
      const Real solved = step[i] = forward * inverse;
      gain += solved * solved;
    }
    GPUSR_NO_UNROLL for (int i = size - 1; i >= 0; --i) {
      const Real solved = step[i] *= lower[packed(i, i)];
      GPUSR_NO_UNROLL for (int j = 0; j < i; ++j) step[j] -= lower[packed(i, j)] * solved;
    }
    return gain;
  }
};
