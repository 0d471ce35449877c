// Random programs, and the edits of genetic programming. Each child is written by one thread, and
// never exceeds the tensors' width, which is at least its mother's.
#pragma once

#include "core/constraints.h"

constexpr int MAX_GROWN_SIZE = 7, CUT_ATTEMPTS = 4;

// Sizes are uniform over the feasible ones. The caller makes both bounds feasible.
GPUSR_FN void generate_program(const GenerateArgs& args, i64 program) {
  Random random(args.seed, 0, program);
  const Grammar grammar(args);
  const int step = grammar.unary ? 1 : 2;
  const int choices = int(args.max_size - args.min_size) / step + 1;
  TreeWriter writer(args, program);
  for (int attempt = 0;; ++attempt) {
    const int size = int(args.min_size) + step * random.below(choices);
    writer.length = 0;
    // A leaf keeps every rule.
    writer.grow(attempt < CONSTRAINT_ATTEMPTS ? size : 1, grammar, random);
    if (!args.constraints || meets_constraints(args.constraints, writer.tree(), int(args.width)))
      break;
  }
  writer.finish(args, program);
}

// Returns a child's parent. Without `rows`, that is the program in the child's own place.
GPUSR_FN Tree parent_of(i64 child, const i64* rows, const u8* opcodes, const double* operands,
                        const i32* lengths, i64 width) {
  const i64 row = rows ? rows[child] : child;
  return {opcodes + row * width, operands + row * width, lengths[row]};
}

// Each edit appends to the child, and returns whether it could be made.
struct Breeder {
  const BreedArgs& args;
  const Grammar grammar;
  Random random;
  TreeWriter child;

  GPUSR_FN Breeder(const BreedArgs& args, i64 program)
      : args(args), grammar(args), random(args.seed, args.stream, program), child(args, program) {}

  // Half of all nodes are leaves, and swapping those changes little, so a leaf is drawn again once.
  GPUSR_FN Span random_subtree(const Tree& tree) {
    int root = random.below(tree.length);
    if (arity(tree.opcodes[root]) == 0) root = random.below(tree.length);
    return tree.subtree(root);
  }

  // A subtree of at most `room` nodes. The first node is a leaf, and always fits.
  GPUSR_FN Span fitting_subtree(const Tree& tree, int room) {
    for (int attempt = 0; attempt < CUT_ATTEMPTS; ++attempt) {
      const Span span = random_subtree(tree);
      if (span.size() <= room) return span;
    }
    return {0, 1};
  }

  GPUSR_FN void grow_within(int room) {
    child.grow(grammar.feasible(1 + random.below(lesser(room, MAX_GROWN_SIZE))), grammar, random);
  }

  // Keeps the subtree, as an argument of a new operator.
  GPUSR_FN bool insert_above(const Tree& tree, Span cut, int room) {
    const int spare = room - cut.size();
    const int choices = (spare > 0 ? grammar.unary : 0) + (spare > 1 ? grammar.binary : 0);
    if (choices == 0) return false;
    const int choice = random.below(choices);
    const bool binary = choice >= grammar.unary, new_first = random.occurs(0.5);
    if (binary && new_first) grow_within(lesser(spare - 1, 3));
    child.copy(tree, cut);
    if (binary && !new_first) grow_within(lesser(spare - 1, 3));
    child.opcodes[child.length] = grammar.operators[choice];
    child.operands[child.length++] = 0;
    return true;
  }

  // Keeps only a part of the subtree.
  GPUSR_FN bool hoist(const Tree& tree, Span cut) {
    if (cut.size() == 1) return false;
    child.copy(tree, tree.subtree(cut.start + random.below(cut.size() - 1)));
    return true;
  }

  GPUSR_FN bool replace_node(const Tree& tree) {
    const int node = random.below(tree.length), arguments = arity(tree.opcodes[node]);
    const int first = arguments == 1 ? 0 : grammar.unary;
    const int choices = arguments == 1 ? grammar.unary : grammar.binary;
    if (arguments == 0) {
      child.set_leaf(node, grammar, random);
    } else if (choices) {
      child.opcodes[node] = grammar.operators[first + random.below(choices)];
    }
    return child.opcodes[node] != tree.opcodes[node] || child.operands[node] != tree.operands[node];
  }

  // Steps range over four orders of magnitude, to serve both early and late in a run.
  GPUSR_FN bool nudge_constant() {
    int chosen = -1;
    for (int node = 0, seen = 0; node < child.length; ++node) {
      if (child.opcodes[node] == CONSTANT && random.below(++seen) == 0) chosen = node;
    }
    if (chosen < 0) return false;
    double step = random.bell();
    step /= double(1 << random.below(12));
    const double value = child.operands[chosen];
    child.operands[chosen] = value == 0 ? step : value * (1 + step);
    return fabs(child.operands[chosen]) < infinity();
  }

  GPUSR_FN int any_mutation() {
    int kind = random.below(MUTATIONS);
    while (!(args.mutations >> kind & 1)) kind = random.below(MUTATIONS);
    return kind;
  }

  GPUSR_FN bool edit(const Tree& tree, i64 program, bool is_crossover) {
    const int kind = is_crossover ? -1 : any_mutation();
    const bool is_of_one_node = kind == POINT_MUTATION || kind == CONSTANT_MUTATION;
    const Span cut = is_of_one_node ? Span{0, 0} : random_subtree(tree);
    const int room = int(args.width) - tree.length + cut.size();
    child.copy(tree, {0, cut.start});
    if (is_crossover) {
      const Tree father = parent_of(program, args.father_rows, args.father_opcodes,
                                    args.father_operands, args.father_lengths, args.father_width);
      child.copy(father, fitting_subtree(father, room));
    }
    if (kind == SUBTREE_MUTATION) grow_within(room);
    if (kind == INSERT_MUTATION && !insert_above(tree, cut, room)) return false;
    if (kind == HOIST_MUTATION && !hoist(tree, cut)) return false;
    child.copy(tree, {cut.end, tree.length});
    if (kind == POINT_MUTATION) return replace_node(tree);
    return kind != CONSTANT_MUTATION || nudge_constant();
  }
};

// An edit that cannot be made, or that breaks a rule, is drawn again. The first `elites` children,
// and those with no edit, are copies of their mothers.
GPUSR_FN void breed_program(const BreedArgs& args, i64 program) {
  Breeder breeder(args, program);
  TreeWriter& child = breeder.child;
  const Tree mother = parent_of(program, args.mother_rows, args.mother_opcodes,
                                args.mother_operands, args.mother_lengths, args.mother_width);
  const double lot = breeder.random.uniform();
  const bool is_edited =
      program >= args.elites && lot < args.crossover_probability + args.mutation_probability;
  for (int attempt = 0; is_edited && !child.length && attempt < CONSTRAINT_ATTEMPTS; ++attempt) {
    const bool is_made = breeder.edit(mother, program, lot < args.crossover_probability);
    const i32* rules = args.constraints;
    if (!is_made || (rules && !meets_constraints(rules, child.tree(), int(args.width))))
      child.length = 0;
  }
  if (!child.length) child.copy(mother, {0, mother.length});
  child.finish(args, program);
}
