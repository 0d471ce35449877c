// The top-level terms of a program, each of which gets a coefficient in closed form.
#pragma once

#include "core/trees.h"

GPUSR_FN bool joins_terms(int opcode, i64 model) {
  const int index = opcode - FIRST_BINARY;
  if (model == SUM_OF_TERMS) return index == add_index || index == sub_index;
  return model == PRODUCT_OF_POWERS && (index == mul_index || index == div_index);
}

// Calls f(span) for each term, from the last to the first. At most `limit` terms are told apart.
template <class F>
GPUSR_FN int each_term(const Tree& tree, i64 model, int limit, F f) {
  int terms = 1;
  for (int node = tree.length - 1; node >= 0;) {
    if (terms < limit && joins_terms(tree.opcodes[node], model)) {
      ++terms;
      --node;
    } else {
      const Span span = tree.subtree(node);
      f(span);
      node = span.start - 1;
    }
  }
  return terms;
}

// Each coefficient but the first adds `term_cost` nodes. A program that has no room for them
// within `size_limit` stays whole.
template <class Args>
GPUSR_FN int count_terms(const Args& args, const Tree& tree) {
  const int terms = each_term(tree, args.model, MAX_TERMS, [](Span) {});
  return tree.length + args.term_cost * (terms - 1) <= args.size_limit ? terms : 1;
}
