// Random postfix trees, and the pieces that edits are made of.
#pragma once

#include "core/random.h"

constexpr double CONSTANT_SHARE = 0.25, CONSTANT_DEVIATION = 2;

struct Grammar {
  const u8* operators;  // the unary ones, then the binary ones
  int unary, binary, variables;

  template <class Args>
  GPUSR_FN explicit Grammar(const Args& args)
      : operators(args.operators),
        unary(int(args.unary)),
        binary(int(args.binary)),
        variables(int(args.variables)) {}

  // The largest size up to `size` that a tree can have.
  GPUSR_FN int feasible(int size) const { return unary ? size : binary ? (size - 1) | 1 : 1; }
};

// The nodes from `start` up to, but without, `end`. A subtree's root is its last node.
struct Span {
  int start, end;
  GPUSR_FN int size() const { return end - start; }
};

struct Tree {
  const u8* opcodes;
  const double* operands;
  int length;

  GPUSR_FN Span subtree(int root) const {
    int start = root;
    for (int open = arity(opcodes[root]); open > 0;) open += arity(opcodes[--start]) - 1;
    return {start, root + 1};
  }
};

// The formula of one of the user's operators, whose arguments are its variables.
struct Body {
  double operands[MAX_BODY];
  i32 length;
  u8 opcodes[MAX_BODY];
};

GPUSR_FN Tree body_of(const u8* bodies, int opcode) {
  const Body& body = reinterpret_cast<const Body*>(bodies)[opcode - FIRST_DEFINED];
  return {body.opcodes, body.operands, body.length};
}

GPUSR_FN void move_nodes(u8* opcodes, double* operands, const u8* from_opcodes,
                         const double* from_operands, int count) {
  move_values(opcodes, from_opcodes, count);
  move_values(operands, from_operands, count);
}

// Appends to one row of the output tensors.
struct TreeWriter {
  u8* opcodes;
  double* operands;
  int length;

  template <class Args>
  GPUSR_FN TreeWriter(const Args& args, i64 program)
      : opcodes(args.opcodes + program * args.width),
        operands(args.operands + program * args.width),
        length(0) {}

  GPUSR_FN Tree tree() const { return {opcodes, operands, length}; }

  GPUSR_FN void copy(const Tree& from, Span span) {
    move_nodes(opcodes + length, operands + length, from.opcodes + span.start,
               from.operands + span.start, span.size());
    length += span.size();
  }

  GPUSR_FN void set_leaf(int node, const Grammar& grammar, Random& random) {
    const bool constant = random.occurs(CONSTANT_SHARE);
    opcodes[node] = constant ? CONSTANT : VARIABLE;
    operands[node] =
        constant ? CONSTANT_DEVIATION * random.bell() : random.below(grammar.variables);
  }

  // Appends a random tree of a feasible size, from its root down. Until a node is drawn, its
  // opcode holds the size that its parent gave it.
  GPUSR_FN void grow(int size, const Grammar& grammar, Random& random) {
    const int start = length;
    length += size;
    opcodes[length - 1] = u8(size);
    for (int node = length - 1; node >= start; --node) {
      const int below = opcodes[node] - 1;
      if (below == 0) {
        set_leaf(node, grammar, random);
        continue;
      }
      const int choice = random.below(grammar.unary + (below > 1 ? grammar.binary : 0));
      opcodes[node] = grammar.operators[choice];
      operands[node] = 0;
      int right = below;
      if (choice >= grammar.unary) {
        right = grammar.unary ? 1 + random.below(below - 1) : 1 + 2 * random.below(below / 2);
        opcodes[node - 1 - right] = u8(below - right);
      }
      opcodes[node - 1] = u8(right);
    }
  }

  template <class Args>
  GPUSR_FN void finish(const Args& args, i64 program) {
    args.lengths[program] = length;
    for (int node = length; node < args.width; ++node) {
      opcodes[node] = PADDING;
      operands[node] = 0;
    }
  }
};
