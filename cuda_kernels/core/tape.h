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

#define GPUSR_CHAIN_CASE(first, side, argument, name)                                           \
  case 2 * (first + name##_index) + side:                                                       \
    store_tile(to,                                                                              \
               argument::name(load_tile(chain), load_tile(a), load_tile(b), load_tile(value))); \
    break;

#define GPUSR_UNARY_VALUE(name) GPUSR_VALUE_CASE(FIRST_UNARY, name)
#define GPUSR_BINARY_VALUE(name) GPUSR_VALUE_CASE(FIRST_BINARY, name)
#define GPUSR_UNARY_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_UNARY, 0, by_first, name)
#define GPUSR_LEFT_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_BINARY, 0, by_first, name)
#define GPUSR_RIGHT_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_BINARY, 1, by_second, name)

// Where one tile of rows starts: on the tape, in the table, and among the worker's columns.
enum Home { ON_TAPE, IN_TABLE, IN_COLUMNS };
struct Rows {
  char* homes[3];
};

// What a fit may vary.
struct Unknowns {
  bool has_constants;
  // For each constant, the first node that holds the same parameter, or FROZEN. If it is null,
  // each constant is a parameter of its own.
  const u8* ties;
  int node;        // a node whose derivative follows those by the constants, or -1
  bool is_factor;  // whether that is by a factor on the node, and not by a number added to it
};

// A node is fitted if an unknown lies below it. The others are fixed, and are computed once.
class Tape {
  // A body may use an argument many times. Each use has a note, which hands its chain down.
  enum { FIRST_USE = OPCODE_COUNT, FURTHER_USE };

  static constexpr int FIXED = 255;
  static_assert(MAX_SIZE <= FIXED, "no node has that index");

  struct alignas(8) Note {
    u8 opcode, left, right;
    u8 chain;   // the node that holds its chain, which a sum shares with its arguments, or FIXED
    u32 place;  // of its value: four times its tile within its home, plus that home

    GPUSR_FN bool is_fitted() const { return chain != FIXED; }
  };

  Note notes_[MAX_SIZE];  // the tree's nodes, then those of the bodies of the user's operators
  // Within terms, from the leaves up: the fixed ones from the front, the fitted from the back.
  u8 operators_[MAX_SIZE];
  unsigned short links_[MAX_SIZE];  // the sweep down: twice an operator's node, plus the argument
  int fixed_operators_ = 0, fitted_operators_ = 0, link_count_ = 0, note_count_;
  int next_spare_ = 0, spares_ = 0;  // columns that may keep fixed values
  int factor_ = -1;
  const u8* ties_ = nullptr;
  int last_tied_ = 0;  // the last node that repeats a parameter
  bool keeps_fixed_ = true;
  const bool has_one_tile_;
  char* memory_;  // two tiles for each node: its value, and its term's derivative by that

  GPUSR_FN char* value_of(int node, const Rows& rows) const {
    return rows.homes[notes_[node].place & 3] + u64(notes_[node].place & ~3u) * (TILE_BYTES / 4);
  }
  GPUSR_FN char* chain_of(int node) const {
    return memory_ + (2 * notes_[node].chain + 1) * TILE_BYTES;
  }

  GPUSR_FN void note(int node, int opcode, int left, int right, bool is_fitted) {
    notes_[node] = {u8(opcode), u8(left), u8(right), u8(is_fitted ? node : FIXED), u32(8 * node)};
  }

  // The tape holds one tile, so on a longer table a fixed argument moves to a spare column.
  GPUSR_FN void keep(int node) {
    Note& note = notes_[node];
    if (note.is_fitted() || note.opcode < FIRST_UNARY || (note.place & 3) == IN_COLUMNS) return;
    keeps_fixed_ = keeps_fixed_ && spares_-- > 0;
    if (keeps_fixed_) note.place = 4 * next_spare_-- + IN_COLUMNS;
  }

  GPUSR_FN void note_operator(int node, int opcode, int left, int right, bool is_unknown = false) {
    const bool is_fitted = (notes_[left].chain & notes_[right].chain) != FIXED || is_unknown;
    note(node, opcode, left, right, is_fitted);
    fitted_operators_ += is_fitted;
    operators_[is_fitted ? MAX_SIZE - fitted_operators_ : fixed_operators_] = u8(node);
    fixed_operators_ += !is_fitted;
    if (!has_one_tile_ && is_fitted) keep(left), keep(right);
  }

  // The body's root takes the node's own place.
  GPUSR_OUT_OF_LINE void note_body(int node, Tree body, int left, int right, bool is_unknown) {
    u8 stack[MAX_BODY / 2 + 1];
    int depth = 0, last_uses[2] = {-1, -1};
    for (int part = 0; part < body.length; ++part) {
      const int opcode = body.opcodes[part];
      int place = part == body.length - 1 ? node : note_count_++;
      if (opcode == CONSTANT) {
        note(place, CONSTANT, 0, 0, false);
        set_constant(place, Real(body.operands[part]));
      } else if (opcode == VARIABLE) {
        const int index = int(body.operands[part]), argument = index ? right : left;
        if (notes_[argument].is_fitted()) {
          note_operator(place, FURTHER_USE, argument, argument);
          notes_[place].place = notes_[argument].place;
          last_uses[index] = place;
        } else {
          place = argument;
        }
      } else {
        const int second = stack[--depth], first = arity(opcode) == 2 ? stack[--depth] : second;
        note_operator(place, opcode, first, second, is_unknown && place == node);
      }
      stack[depth++] = u8(place);
    }
    // The sweep down meets them in reverse.
    for (int use : last_uses) {
      if (use >= 0) notes_[use].opcode = FIRST_USE;
    }
  }

  GPUSR_FN void link_chains() {
    constexpr int ADD = FIRST_BINARY + add_index, SUB = FIRST_BINARY + sub_index;
    for (int i = MAX_SIZE - fitted_operators_; i < MAX_SIZE; ++i) {
      const int node = operators_[i];
      const Note note = notes_[node];
      GPUSR_UNROLL for (int side = 0; side < 2; ++side) {
        Note& argument = notes_[side ? note.right : note.left];
        const bool shares = (note.opcode == ADD) | ((note.opcode == SUB) & !side);
        argument.chain = shares & argument.is_fitted() ? note.chain : argument.chain;
        links_[link_count_] = (unsigned short)(2 * node + side);
        link_count_ += argument.is_fitted() & !shares & (!side | (note.left != note.right));
      }
    }
  }

 public:
  int terms, fixed_terms = 0, constants = 0;
  bool is_whole = true;  // whether it had room for the bodies
  u8 roots[MAX_TERMS];   // those of the fixed terms come first
  u8 constant_nodes[MAX_FITTED], constant_terms[MAX_FITTED];
  int unknown_term = -1;  // that of `Unknowns::node`, unless it joins terms

  GPUSR_FN Tape(const View& view, char* memory) : has_one_tile_(view.tiles == 1), memory_(memory) {}

  // The worker's last column is taken, and its first are the basis, the terms and the derivatives.
  template <class Args>
  GPUSR_LONG_FN void record(const Args& args, const View& view, Tree tree, Unknowns unknowns) {
    u8 roles[MAX_SIZE], stack[MAX_SIZE / 2 + 1];
    int all_constants = 0, depth = 0;
    terms = each_role(tree, view.model, MAX_TERMS, [&](int node, Role role) {
      roles[node] = u8(role);
      all_constants += tree.opcodes[node] == CONSTANT;
    });
    if (!has_room(view, tree, terms)) {
      terms = each_role(tree, view.model, 1, [&](int node, Role role) { roles[node] = u8(role); });
    }
    note_count_ = tree.length;
    ties_ = unknowns.ties;
    next_spare_ = int(args.slots) - 2;
    spares_ = next_spare_ - view.basis - terms - lesser(all_constants, MAX_FITTED);
    for (int node = 0, term = terms - 1; node < tree.length; ++node) {
      const int opcode = tree.opcodes[node];
      const bool is_unknown = node == unknowns.node;
      if (is_unknown && roles[node] != JOIN) unknown_term = term;
      if (opcode == VARIABLE) {
        note(node, VARIABLE, 0, 0, is_unknown);
        notes_[node].place = 4 * u32(tree.operands[node]) + IN_TABLE;
      } else if (opcode == CONSTANT) {
        const int first_use = ties_ ? ties_[node] : node;
        const bool fits = unknowns.has_constants && constants < MAX_FITTED && first_use == node;
        const bool is_tied = first_use < node && notes_[first_use].is_fitted();
        last_tied_ = is_tied ? node : last_tied_;
        note(node, CONSTANT, 0, 0, fits || is_tied || is_unknown);
        set_constant(node, Real(tree.operands[node]));
        if (fits) {
          constant_nodes[constants] = u8(node);
          constant_terms[constants++] = u8(term);
        }
      } else {
        if (roles[node] == JOIN) continue;
        depth -= arity(opcode);
        const Tree body = opcode < FIRST_DEFINED ? Tree{} : body_of(args.bodies, opcode);
        if (body.length && note_count_ + body.length - 1 <= args.tape_width) {
          note_body(node, body, stack[depth], node - 1, is_unknown);
        } else {
          is_whole = is_whole && !body.length;
          note_operator(node, opcode, stack[depth], node - 1, is_unknown);
        }
      }
      stack[depth] = u8(node);
      const bool is_root = roles[node] == ROOT, is_fitted = notes_[node].is_fitted();
      depth += !is_root;
      // Until a root confirms it, the next node writes over this.
      roots[is_fitted ? term : fixed_terms] = u8(node);
      term -= is_root & is_fitted;
      fixed_terms += is_root & !is_fitted;
    }
    if (unknown_term >= 0) {
      constants = lesser(constants + 1, MAX_FITTED);
      constant_nodes[constants - 1] = u8(unknowns.node);
      factor_ = unknowns.is_factor ? constants - 1 : -1;
    }
    link_chains();
  }

  GPUSR_FN void set_constant(int node, Real value) {
    store_tile(memory_ + 2 * node * TILE_BYTES, literal_tile(bit_cast<Word>(value)));
  }

  // Calls f(node) for each further node that holds this fitted constant.
  template <class F>
  GPUSR_FN void each_repetition(int constant, F f) const {
    for (int node = last_tied_; node > constant_nodes[constant]; --node) {
      if (ties_[node] == constant_nodes[constant]) f(node);
    }
  }

  GPUSR_FN void set_fitted(int constant, Real value) {
    set_constant(constant_nodes[constant], value);
    each_repetition(constant, [&](int node) { set_constant(node, value); });
  }

  GPUSR_FN void sweep_up(const Rows& rows, bool is_first) {
    const int fixed = is_first || !keeps_fixed_ ? fixed_operators_ : 0;
    for (int i = -fixed; i < fitted_operators_; ++i) {
      const int node = operators_[i < 0 ? fixed + i : MAX_SIZE - 1 - i];
      const Note note = notes_[node];
      const char *a = value_of(note.left, rows), *b = value_of(note.right, rows);
      char* value = value_of(node, rows);
      switch (note.opcode) {
        GPUSR_UNARY(GPUSR_UNARY_VALUE)
        GPUSR_BINARY(GPUSR_BINARY_VALUE)
      }
    }
  }

  GPUSR_FN Tile value(int node, const Rows& rows) const { return load_tile(value_of(node, rows)); }
  GPUSR_FN void start_chain(int term, const Tile& chain) {
    store_tile(chain_of(roots[term]), chain);
  }

  // Needs the start of the chain for each fitted term.
  GPUSR_FN void sweep_down(const Rows& rows) {
    for (int i = 0; i < link_count_; ++i) {
      const int node = links_[i] / 2, side = links_[i] % 2;
      const Note note = notes_[node];
      const char *a = value_of(note.left, rows), *b = value_of(note.right, rows);
      const char *value = memory_ + 2 * node * TILE_BYTES, *chain = chain_of(node);
      char* to = memory_ + (2 * (side ? note.right : note.left) + 1) * TILE_BYTES;
      switch (2 * note.opcode + side) {
        GPUSR_UNARY(GPUSR_UNARY_CHAIN)
        GPUSR_BINARY(GPUSR_LEFT_CHAIN)
        GPUSR_BINARY(GPUSR_RIGHT_CHAIN)
        case 2 * FIRST_USE:
          store_tile(to, load_tile(chain));
          break;
        case 2 * FURTHER_USE:
          store_tile(to, applied<op::add>(load_tile(to), load_tile(chain)));
      }
    }
  }

  // Where a derivative is not finite, as that of sqrt at 0, the row has no say in the step.
  GPUSR_FN Tile derivative(int constant, const Rows& rows) const {
    Tile tile = load_tile(chain_of(constant_nodes[constant]));
    each_repetition(constant, [&](int node) { op::add::apply(tile, load_tile(chain_of(node))); });
    if (constant == factor_) op::mul::apply(tile, value(constant_nodes[constant], rows));
    GPUSR_EACH(j) {
      tile.part[j] = absolute(tile.part[j]) < Real(infinity()) ? tile.part[j] : splat(0);
    }
    return tile;
  }
};
