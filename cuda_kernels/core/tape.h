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
  // A body may use an argument many times. Each use has a note, which hands its chain down.
  enum { FIRST_USE = OPCODE_COUNT, FURTHER_USE };

  struct Note {
    u8 opcode, start, left, right;
    u32 offset : 31;    // of its value: in the table's tile for a variable, and else on the tape
    u32 is_fitted : 1;  // whether a fitted constant lies below
  };

  Note notes_[MAX_SIZE];    // the tree's nodes, then those of the bodies of the user's operators
  u8 operators_[MAX_SIZE];  // within terms, from the leaves up
  int operator_count_ = 0, note_count_;
  char* memory_;  // two tiles for each node: its value, and its term's derivative by that

  GPUSR_FN const char* value_of(int node, const char* columns) const {
    return (notes_[node].opcode == VARIABLE ? columns : memory_) + notes_[node].offset;
  }
  GPUSR_FN char* chain_of(int node) const { return memory_ + (2 * node + 1) * TILE_BYTES; }

  GPUSR_FN void note_constant(int node, double value, bool is_fitted) {
    notes_[node] = {CONSTANT, u8(node), 0, 0, 2 * node * TILE_BYTES, is_fitted};
    set_constant(node, Real(value));
  }

  GPUSR_FN void note_operator(int node, int opcode, int left, int right) {
    const bool is_fitted = notes_[left].is_fitted || notes_[right].is_fitted;
    notes_[node] = {u8(opcode), 0, u8(left), u8(right), 2 * node * TILE_BYTES, is_fitted};
    operators_[operator_count_++] = u8(node);
  }

  // The body's root takes the node's own place.
  GPUSR_FN void note_body(int node, const Tree& body, int left, int right) {
    u8 stack[MAX_BODY / 2 + 1];
    int depth = 0, last_uses[2] = {-1, -1};
    for (int part = 0; part < body.length; ++part) {
      const int opcode = body.opcodes[part];
      int place = part == body.length - 1 ? node : note_count_++;
      if (opcode == CONSTANT) {
        note_constant(place, body.operands[part], false);
      } else if (opcode == VARIABLE) {
        const int index = int(body.operands[part]), argument = index ? right : left;
        if (notes_[argument].is_fitted) {
          note_operator(place, FURTHER_USE, argument, argument);
          notes_[place].offset = notes_[argument].offset;
          last_uses[index] = place;
        } else {
          place = argument;
        }
      } else {
        const int second = stack[--depth];
        note_operator(place, opcode, arity(opcode) == 2 ? stack[--depth] : second, second);
      }
      stack[depth++] = u8(place);
    }
    // The sweep down meets them in reverse.
    for (int use : last_uses) {
      if (use >= 0) notes_[use].opcode = FIRST_USE;
    }
  }

 public:
  int terms = 0, constants = 0;
  bool is_whole = true;  // whether it had room for the bodies
  u8 roots[MAX_TERMS];
  u8 constant_nodes[MAX_FITTED], constant_terms[MAX_FITTED];

  // `frozen` marks the constants to leave alone, and may be null.
  GPUSR_FN Tape(const FitArgs& args, const Tree& tree, const u8* frozen, char* memory)
      : note_count_(tree.length), memory_(memory) {
    each_term(tree, args.model, count_terms(args, tree), [&](Span span) {
      for (int node = span.start; node < span.end; ++node) {
        const int opcode = tree.opcodes[node];
        if (opcode == VARIABLE) {
          const u32 offset = (LEADING_COLUMNS + u32(tree.operands[node])) * TILE_BYTES;
          notes_[node] = {VARIABLE, u8(node), 0, 0, offset, false};
        } else if (opcode == CONSTANT) {
          const bool fits = args.iterations && constants < MAX_FITTED && !(frozen && frozen[node]);
          note_constant(node, tree.operands[node], fits);
          if (fits) {
            constant_nodes[constants] = u8(node);
            constant_terms[constants++] = u8(terms);
          }
        } else {
          const int left = arity(opcode) == 1 ? node - 1 : notes_[node - 1].start - 1;
          const Tree body = opcode < FIRST_DEFINED ? Tree{} : body_of(args.bodies, opcode);
          if (body.length && note_count_ + body.length - 1 <= args.tape_width) {
            note_body(node, body, left, node - 1);
          } else {
            is_whole = is_whole && !body.length;
            note_operator(node, opcode, left, node - 1);
          }
          notes_[node].start = notes_[left].start;
        }
      }
      roots[terms++] = u8(span.end - 1);
    });
  }

  GPUSR_FN void set_constant(int node, Real value) {
    store_tile(memory_ + 2 * node * TILE_BYTES, literal_tile(bit_cast<Word>(value)));
  }

  GPUSR_FN void sweep_up(const char* columns) {
    for (int i = 0; i < operator_count_; ++i) {
      const Note note = notes_[operators_[i]];
      const char *a = value_of(note.left, columns), *b = value_of(note.right, columns);
      char* value = memory_ + note.offset;
      switch (note.opcode) {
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
      const char *a = value_of(note.left, columns), *b = value_of(note.right, columns);
      const char *value = memory_ + note.offset, *chain = chain_of(node);
      if (notes_[note.left].is_fitted) {
        char* to = chain_of(note.left);
        switch (note.opcode) {
          GPUSR_UNARY(GPUSR_UNARY_CHAIN)
          GPUSR_BINARY(GPUSR_LEFT_CHAIN)
          case FIRST_USE:
            store_tile(to, load_tile(chain));
            break;
          case FURTHER_USE:
            store_tile(to, applied<op::add>(load_tile(to), load_tile(chain)));
        }
      }
      if (notes_[note.right].is_fitted) {
        char* to = chain_of(note.right);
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
