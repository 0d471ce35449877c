// The top-level terms of a program, each of which gets a coefficient in closed form.
#pragma once

#include "core/trees.h"

// A node that joins terms, the root of a term, or any other node.
enum Role { JOIN, ROOT, INNER };

// Calls f(node, role) from the last node to the first. At most `limit` terms are told apart.
// It has no branch on a node, which a CPU would often mispredict.
template <class F>
GPUSR_FN int each_role(const Tree& tree, int model, int limit, F f) {
  static_assert(sub_index == add_index + 1 && div_index == mul_index + 1, "joins come in pairs");
  const int join = FIRST_BINARY + (model == SUM_OF_TERMS ? add_index : mul_index);
  if (model == WHOLE_PROGRAM) limit = 1;
  int terms = 1;
  GPUSR_NO_UNROLL for (int node = tree.length - 1, open = 0; node >= 0; --node) {
    const int opcode = tree.opcodes[node], is_inner = open > 0;
    const int joins = (1 - is_inner) & (u32(opcode - join) < 2) & (terms < limit);
    f(node, Role(1 + is_inner - joins));
    terms += joins;
    open += arity(opcode) - is_inner - 2 * joins;
  }
  return terms;
}

// Each coefficient but the first adds `term_cost` nodes. A program that has no room for them
// within `size_limit` stays whole.
GPUSR_FN bool has_room(const View& view, const Tree& tree, int terms) {
  return tree.length + view.term_cost * (terms - 1) <= view.size_limit;
}

GPUSR_FN int count_terms(const View& view, const Tree& tree) {
  const int terms = each_role(tree, view.model, MAX_TERMS, [](int, Role) {});
  return has_room(view, tree, terms) ? terms : 1;
}
