// The values of a program's terms on a tile of rows, and their derivatives by its constants.
// One sweep up the tree keeps each node's value, and one sweep down applies the chain rule.
#pragma once

#include "core/derivatives.h"
#include "core/interpreter.h"
#include "core/terms.h"

// exp(b log a) is off by |b log a| ulps, which a fit can afford, and is many times as fast.
template <class Operator>
GPUSR_FN Tile taped(const Tile& a, const Tile& b, Operator) {
  return applied<Operator>(a, b);
}

#if GPUSR_BITS == 32
GPUSR_FN Tile taped(const Tile& a, const Tile& b, op::pow) {
  const auto is_whole_power = [&](int j) {
    const Lanes rounded = (b.part[j] + approximate::ROUNDER) - approximate::ROUNDER;
    return (a.part[j] <= 0.0f) & (rounded == b.part[j]);
  };
  LaneMask special = is_whole_power(0);
  GPUSR_EACH(j) special = special | is_whole_power(j);
  if (any_row(special)) return applied<op::pow>(a, b);
  const Tile exponent = applied<op::mul>(applied<op::log>(a, a), b);
  return applied<op::exp>(exponent, exponent);
}
#endif

#define GPUSR_VALUE_CASE(first, name)                                 \
  case first + name##_index:                                          \
    store_tile(value, taped(load_tile(a), load_tile(b), op::name())); \
    break;

#define GPUSR_CHAIN_CASE(first, argument, name)                                                 \
  case first + name##_index:                                                                    \
    store_tile(to,                                                                              \
               argument::name(load_tile(chain), load_tile(a), load_tile(b), load_tile(value))); \
    break;

#define GPUSR_UNARY_VALUE(name) GPUSR_VALUE_CASE(FIRST_UNARY, name)
#define GPUSR_BINARY_VALUE(name) GPUSR_VALUE_CASE(FIRST_BINARY, name)
#define GPUSR_UNARY_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_UNARY, by_first, name)
#define GPUSR_LEFT_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_BINARY, by_first, name)
#define GPUSR_RIGHT_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_BINARY, by_second, name)

class Tape {
  struct Note {
    u8 opcode, start, left;
    bool is_fitted;  // whether a fitted constant lies below
    u32 offset;      // of its value: in the table's tile for a variable, and otherwise on the tape
  };

  Note notes_[MAX_SIZE];
  u8 operators_[MAX_SIZE];  // within terms, from the leaves up
  int operator_count_ = 0;
  char* memory_;  // two tiles for each node: its value, and its term's derivative by that

  GPUSR_FN const char* value_of(int node, const char* columns) const {
    return (notes_[node].opcode == VARIABLE ? columns : memory_) + notes_[node].offset;
  }
  GPUSR_FN char* chain_of(int node) const { return memory_ + (2 * node + 1) * TILE_BYTES; }

 public:
  int terms = 0, constants = 0;
  u8 roots[MAX_TERMS];
  u8 constant_nodes[MAX_FITTED], constant_terms[MAX_FITTED];

  // `frozen` marks the constants to leave alone, and may be null.
  GPUSR_FN Tape(const FitArgs& args, const Tree& tree, const u8* frozen, char* memory)
      : memory_(memory) {
    each_term(tree, args.model, count_terms(args, tree), [&](Span span) {
      for (int node = span.start; node < span.end; ++node) {
        Note note = {tree.opcodes[node], u8(node), 0, false, 2 * node * TILE_BYTES};
        if (note.opcode == VARIABLE) {
          note.offset = (LEADING_COLUMNS + u32(tree.operands[node])) * TILE_BYTES;
        } else if (note.opcode == CONSTANT) {
          set_constant(node, Real(tree.operands[node]));
          note.is_fitted = args.iterations && constants < MAX_FITTED && !(frozen && frozen[node]);
          if (note.is_fitted) {
            constant_nodes[constants] = u8(node);
            constant_terms[constants++] = u8(terms);
          }
        } else {
          note.left = u8(note.opcode < FIRST_BINARY ? node - 1 : notes_[node - 1].start - 1);
          note.start = notes_[note.left].start;
          note.is_fitted = notes_[note.left].is_fitted || notes_[node - 1].is_fitted;
          operators_[operator_count_++] = u8(node);
        }
        notes_[node] = note;
      }
      roots[terms++] = u8(span.end - 1);
    });
  }

  GPUSR_FN void set_constant(int node, Real value) {
    store_tile(memory_ + 2 * node * TILE_BYTES, literal_tile(bit_cast<Word>(value)));
  }

  GPUSR_FN void sweep_up(const char* columns) {
    for (int i = 0; i < operator_count_; ++i) {
      const int node = operators_[i];
      const char *a = value_of(notes_[node].left, columns), *b = value_of(node - 1, columns);
      char* value = memory_ + notes_[node].offset;
      switch (notes_[node].opcode) {
        GPUSR_UNARY(GPUSR_UNARY_VALUE)
        GPUSR_BINARY(GPUSR_BINARY_VALUE)
      }
    }
  }

  GPUSR_FN Tile term(int index, const char* columns) const {
    return load_tile(value_of(roots[index], columns));
  }
  GPUSR_FN bool is_fitted(int term) const { return notes_[roots[term]].is_fitted; }
  GPUSR_FN void start_chain(int term, const Tile& chain) {
    store_tile(chain_of(roots[term]), chain);
  }

  // Needs the start of the chain for each term with a fitted constant.
  GPUSR_FN void sweep_down(const char* columns) {
    for (int i = operator_count_ - 1; i >= 0; --i) {
      const int node = operators_[i];
      const Note note = notes_[node];
      if (!note.is_fitted) continue;
      const char *a = value_of(note.left, columns), *b = value_of(node - 1, columns);
      const char *value = memory_ + note.offset, *chain = chain_of(node);
      if (notes_[note.left].is_fitted) {
        char* to = chain_of(note.left);
        switch (note.opcode) {
          GPUSR_UNARY(GPUSR_UNARY_CHAIN)
          GPUSR_BINARY(GPUSR_LEFT_CHAIN)
        }
      }
      if (notes_[node - 1].is_fitted) {
        char* to = chain_of(node - 1);
        switch (note.opcode) { GPUSR_BINARY(GPUSR_RIGHT_CHAIN) }
      }
    }
  }

  // Where a derivative is not finite, as that of sqrt at 0, the row has no say in the step.
  GPUSR_FN Tile derivative(int constant) const {
    Tile tile = load_tile(chain_of(constant_nodes[constant]));
    GPUSR_EACH(j) {
      tile.part[j] = absolute(tile.part[j]) < Real(infinity()) ? tile.part[j] : splat(0);
    }
    return tile;
  }
};
