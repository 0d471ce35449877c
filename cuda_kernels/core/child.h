// A child of an island while it is made: its tree, the edits' one way to change that, and its
// niche.
//
// The first `main_children` belong to the main islands, and the others to the restarts. The very
// first are one for each restart, which takes its emigrant to the main island.
#pragma once

#include "core/restarts.h"
#include "core/terms.h"

constexpr int MAX_BLOCK = 32;
constexpr int ADD = FIRST_BINARY + add_index, SUB = FIRST_BINARY + sub_index,
              MUL = FIRST_BINARY + mul_index, DIV = FIRST_BINARY + div_index,
              POW = FIRST_BINARY + pow_index;

// A few nodes on their way into a child.
struct Block {
  u8 opcodes[MAX_BLOCK];
  double operands[MAX_BLOCK];
  int length = 0;

  GPUSR_FN Block& then(int opcode, double operand = 0) {
    opcodes[length] = u8(opcode);
    operands[length++] = operand;
    return *this;
  }
};

template <class Args>
GPUSR_FN i64 island_of(const Args& args, i64 child) {
  const i64 restarts = args.restarts, mains = args.main_children;
  if (child >= mains) return args.mains + (child - mains) * restarts / (args.children - mains);
  if (child < restarts) return main_island(args, args.mains + child);
  return (child - restarts) * args.ring / (mains - restarts);
}

template <class Args>
class Child {
 protected:
  const Args& args_;
  const i64 index_, home_;
  const Island& island_;
  const View& view_;
  TreeWriter child_;

  // What counts towards the size besides the tree: its coefficients, less the nodes that are
  // exempt.
  GPUSR_FN int added_size() const {
    const int further_terms = view_.term_cost ? count_terms(view_, tree()) - 1 : 0;
    return view_.term_cost * further_terms - int(args_.exempt_nodes);
  }

 public:
  GPUSR_FN Child(const Args& args, i64 index)
      : args_(args),
        index_(index),
        home_(island_of(args, index)),
        island_(island_at(args, home_)),
        view_(view_of(args, home_)),
        child_(args, args.niches + index) {}

  GPUSR_FN Tree tree() const { return child_.tree(); }
  GPUSR_FN bool has(int opcode) const { return args_.allowed >> opcode & 1; }

  // Takes up the tree that is already in the child's place.
  GPUSR_FN void resume() { child_.length = args_.lengths[args_.niches + index_]; }

  // Puts the block in place of the nodes of `cut`, if there is room and its operators are allowed.
  GPUSR_OUT_OF_LINE bool splice(Span cut, const Block& block) {
    const int growth = block.length - cut.size();
    if (child_.length + growth > view_.size_limit) return false;
    u64 used = 0;
    for (int node = 0; node < block.length; ++node) used |= 1ull << block.opcodes[node];
    if (used & ~args_.allowed) return false;
    u8* opcodes = child_.opcodes;
    double* operands = child_.operands;
    move_nodes(opcodes + cut.end + growth, operands + cut.end + growth, opcodes + cut.end,
               operands + cut.end, child_.length - cut.end);
    move_nodes(opcodes + cut.start, operands + cut.start, block.opcodes, block.operands,
               block.length);
    child_.length += growth;
    return true;
  }

  GPUSR_FN bool is_usable() const {
    if (!child_.length || !args_.constraints) return child_.length;
    return meets_constraints(args_.constraints, tree(), view_.size_limit - added_size());
  }

  // Finds the child's niche, and the loss that it must beat there.
  GPUSR_FN void place() const {
    const int size = complexity(args_.constraints, tree()) + added_size();
    const i64 member = args_.niches + index_;
    const i64 niche = home_ * args_.width + size - 1;
    args_.lengths[member] = child_.length;
    args_.target_niches[member] = i32(niche);
    args_.cutoffs[index_] = args_.losses[niche];
    args_.view_indices[index_] = i32(island_.view);
  }
};
