// One generation of genetic programming. Each child is chosen, edited and written by one thread,
// and never exceeds the tensors' width.
#pragma once

#include "core/constraints.h"

constexpr int MAX_GROWN_SIZE = 7, CUT_ATTEMPTS = 4;

// Losses compare by their leading 22 bits, so that rounding does not decide between equals.
// Their bit patterns are ordered as they are, with infinity last, because none is negative.
GPUSR_FN u64 loss_rank(double loss) { return bit_cast<u64>(loss) >> (INDEX_BITS - 1); }

// champions[size] becomes the least (rank, index) among programs of that size with a finite loss.
GPUSR_FN void offer_champion(const FindChampionsArgs& args, i64 program) {
  const double loss = args.losses[program];
  if (!(loss < infinity())) return;
  const u8* opcodes = args.constraints ? args.opcodes + program * args.width : nullptr;
  const int size = complexity(args.constraints, {opcodes, nullptr, args.lengths[program]});
  keep_least(args.champions + size, loss_rank(loss) << INDEX_BITS | u64(program));
}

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

struct Breeder {
  const BreedArgs& args;
  const Grammar grammar;
  Random random;
  TreeWriter child;

  GPUSR_FN Breeder(const BreedArgs& args, i64 program)
      : args(args),
        grammar(args),
        random(args.seed, args.generation, program),
        child(args, program) {}

  GPUSR_FN Tree parent(i64 index) const {
    return {args.parent_opcodes + index * args.width, args.parent_operands + index * args.width,
            args.parent_lengths[index]};
  }

  // The lowest loss wins, and among equals the shortest program.
  GPUSR_FN Tree tournament() {
    int winner = 0;
    u64 best = ~0ull;
    for (int round = 0; round < args.tournament_size; ++round) {
      const int rival = random.below(args.parents);
      const u64 rank = loss_rank(args.losses[rival]) << 8 | u64(args.parent_lengths[rival]);
      if (rank < best) {
        best = rank;
        winner = rival;
      }
    }
    return parent(winner);
  }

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
  GPUSR_FN void insert_above(const Tree& tree, Span cut, int room) {
    const int spare = room - cut.size();
    const int choices = (spare > 0 ? grammar.unary : 0) + (spare > 1 ? grammar.binary : 0);
    if (choices == 0) return grow_within(room);
    const int choice = random.below(choices);
    const bool binary = choice >= grammar.unary, new_first = random.occurs(0.5);
    if (binary && new_first) grow_within(lesser(spare - 1, 3));
    child.copy(tree, cut);
    if (binary && !new_first) grow_within(lesser(spare - 1, 3));
    child.opcodes[child.length] = grammar.operators[choice];
    child.operands[child.length++] = 0;
  }

  // Keeps only a part of the subtree.
  GPUSR_FN void hoist(const Tree& tree, Span cut) {
    child.copy(tree, tree.subtree(cut.start + random.below(greater(cut.size() - 1, 1))));
  }

  GPUSR_FN void replace_node() {
    const int node = random.below(child.length), arguments = arity(child.opcodes[node]);
    if (arguments == 0) return child.set_leaf(node, grammar, random);
    const int first = arguments == 1 ? 0 : grammar.unary;
    const int choices = arguments == 1 ? grammar.unary : grammar.binary;
    child.opcodes[node] = grammar.operators[first + random.below(choices)];
  }

  // Steps range over four orders of magnitude, to serve both early and late in a run.
  GPUSR_FN void nudge_constant() {
    int chosen = -1;
    for (int node = 0, seen = 0; node < child.length; ++node) {
      if (child.opcodes[node] == CONSTANT && random.below(++seen) == 0) chosen = node;
    }
    if (chosen < 0) return replace_node();
    double step = random.bell();
    step /= double(1 << random.below(12));
    const double nudged = child.operands[chosen] * (1 + step);
    if (fabs(nudged) < 1e30) child.operands[chosen] = nudged;
  }

  GPUSR_FN void vary() {
    enum Edit { CROSSOVER, REGROW, INSERT, HOIST, REPLACE_NODE, NUDGE_CONSTANT };
    const Tree tree = tournament();
    const int edit = random.occurs(args.crossover_probability)
                         ? int(CROSSOVER)
                         : REGROW + random.below(NUDGE_CONSTANT);
    const Span cut = edit < REPLACE_NODE ? random_subtree(tree) : Span{0, 0};
    const int room = int(args.width) - tree.length + cut.size();
    child.copy(tree, {0, cut.start});
    if (edit == CROSSOVER) {
      const Tree donor = tournament();
      child.copy(donor, fitting_subtree(donor, room));
    }
    if (edit == REGROW) grow_within(room);
    if (edit == INSERT) insert_above(tree, cut, room);
    if (edit == HOIST) hoist(tree, cut);
    child.copy(tree, {cut.end, tree.length});
    if (edit == REPLACE_NODE) replace_node();
    if (edit == NUDGE_CONSTANT) nudge_constant();
  }
};

GPUSR_FN void breed_program(const BreedArgs& args, i64 program) {
  Breeder breeder(args, program);
  TreeWriter& child = breeder.child;
  const bool is_elite = program < args.elite_count;
  for (int attempt = 0; !is_elite && !child.length && attempt < CONSTRAINT_ATTEMPTS; ++attempt) {
    breeder.vary();
    if (args.constraints && !meets_constraints(args.constraints, child.tree(), int(args.width)))
      child.length = 0;
  }
  if (!child.length) {
    const Tree kept = is_elite ? breeder.parent(args.elites[program]) : breeder.tournament();
    child.copy(kept, {0, kept.length});
  }
  child.finish(args, program);
}
