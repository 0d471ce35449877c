// The user's limits on the shape of a formula. gpusr/spec/constraints.py lays them out.
#pragma once

#include "core/trees.h"

// A child that breaks a rule is made afresh, up to this many times.
constexpr int CONSTRAINT_ATTEMPTS = 8;

struct Nesting {
  i32 outer, inner, depth;
};

// Its nestings follow it.
struct Constraints {
  i32 costs[OPCODE_COUNT], constant_exponents, nestings;
};

// The size, with each operator at its cost. `constraints` may be null.
GPUSR_FN int complexity(const i32* constraints, const Tree& tree) {
  if (!constraints) return tree.length;
  int sum = 0;
  for (int node = 0; node < tree.length; ++node) {
    sum += reinterpret_cast<const Constraints*>(constraints)->costs[tree.opcodes[node]];
  }
  return sum;
}

GPUSR_FN bool keeps_nesting(const Nesting& nesting, const Tree& tree) {
  u8 depths[(MAX_SIZE + 1) / 2];  // of the inner operator, in each subtree on the stack
  for (int node = 0, top = 0; node < tree.length; ++node) {
    const int opcode = tree.opcodes[node];
    int below = 0;
    for (int left = arity(opcode); left > 0; --left) below = greater<int>(below, depths[--top]);
    if (opcode == nesting.outer && below > nesting.depth) return false;
    depths[top++] = u8(below + (opcode == nesting.inner));
  }
  return true;
}

GPUSR_OUT_OF_LINE bool meets_constraints(const i32* words, Tree tree, int size_limit) {
  const Constraints* constraints = reinterpret_cast<const Constraints*>(words);
  if (complexity(words, tree) > size_limit) return false;
  for (int node = 1; constraints->constant_exponents && node < tree.length; ++node) {
    const bool is_power = tree.opcodes[node] == FIRST_BINARY + pow_index;
    if (is_power && tree.opcodes[node - 1] != CONSTANT) return false;
  }
  for (int i = 0; i < constraints->nestings; ++i) {
    if (!keeps_nesting(reinterpret_cast<const Nesting*>(constraints + 1)[i], tree)) return false;
  }
  return true;
}
