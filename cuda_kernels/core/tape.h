// The values of a program's terms on a tile of rows, and their derivatives by its constants.
// One sweep up the tree keeps each node's value, and one sweep down applies the chain rule.
#pragma once

#include "core/steps.h"
#include "core/terms.h"

// Where a node's values are: on the tape, in the table, or among the worker's columns.
enum Home { ON_TAPE, IN_TABLE, IN_COLUMNS };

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
// The steps, the notes and the literals follow the object in memory, sized by the tape's width.
class alignas(16) Tape {
  // The opcodes of the notes for a body's uses of its arguments.
  enum { FIRST_USE = FIRST_UNARY + FIRST_USE_CODE, FURTHER_USE };
  // A node has two tiles on the tape: its value, and its term's derivative by that.
  enum Half { VALUE, CHAIN };

  static constexpr int FIXED = 255;
  static_assert(MAX_SIZE <= FIXED, "no node has that index");

  // The tree's nodes have one each, and then those of the bodies of the user's operators.
  struct alignas(8) Note {
    u8 opcode, left, right;  // a fixed operator has the index of its step in `left`
    u8 chain;   // the node that holds its chain, which a sum shares with its arguments, or FIXED
    u32 place;  // of its value: four times its tile within its home, plus that home

    GPUSR_FN bool is_fitted() const { return chain != FIXED; }
  };

  struct Literal {
    Real value;
    u8 node;
  };

  // At most every second node is a leaf.
  static_assert(sizeof(UpStep) + sizeof(DownStep) + sizeof(Note) + sizeof(Literal) / 2 <=
                NODE_BYTES + sizeof(Real));

  // What only the recording needs.
  struct Draft {
    int notes, fixed, fitted, literals;
    int next_spare, spares;  // columns that may keep fixed values
    bool has_one_tile, has_bodies;
    u8 fitted_operators[MAX_SIZE];
  };

  const char* homes_[3];
  u32 strides_[3];
  const u8* ties_;
  int room_;  // in nodes
  int literals_, first_later_step_, steps_up_, steps_down_;
  int factor_;
  int last_tied_;  // the last node that repeats a parameter

  GPUSR_FN UpStep* up() const { return reinterpret_cast<UpStep*>(const_cast<Tape*>(this) + 1); }
  GPUSR_FN DownStep* down() const { return reinterpret_cast<DownStep*>(up() + room_); }
  GPUSR_FN Note* notes() const { return reinterpret_cast<Note*>(down() + room_); }
  GPUSR_FN Literal* literals() const { return reinterpret_cast<Literal*>(notes() + room_); }

  GPUSR_FN char* on_tape(int tile) const {
    return own_rows(const_cast<char*>(homes_[ON_TAPE]) + u32(tile) * block_tile_bytes());
  }
  GPUSR_FN char* chain_of(int node) const { return on_tape(2 * notes()[node].chain + CHAIN); }
  GPUSR_FN const char* start_of(u32 place) const {
    return homes_[place % 4] + place / 4 * block_tile_bytes();
  }

  GPUSR_FN UpStep step_up(int node, int opcode, u32 left, u32 right) const {
    const u32 to = (2 * node + VALUE) * block_tile_bytes(), code = opcode - FIRST_UNARY;
    return {start_of(left), start_of(right), strides_[left % 4], strides_[right % 4], to, code};
  }

  GPUSR_FN void note(int node, int opcode, int left, int right, bool is_fitted) {
    notes()[node] = {u8(opcode), u8(left), u8(right), u8(is_fitted ? node : FIXED), u32(8 * node)};
  }

  GPUSR_FN void note_constant(Draft& draft, int node, double value, bool is_fitted) {
    note(node, CONSTANT, 0, 0, is_fitted);
    literals()[draft.literals++] = {Real(value), u8(node)};
  }

  // The tape holds one tile, so on a longer table a fixed argument moves to a spare column.
  GPUSR_FN void keep(Draft& draft, int node) {
    Note& note = notes()[node];
    if (note.is_fitted() || note.opcode < FIRST_UNARY || note.place % 4 != ON_TAPE) return;
    if (--draft.spares < 0) return;
    const char* const old = start_of(note.place);
    note.place = 4 * draft.next_spare-- + IN_COLUMNS;
    const char* const start = start_of(note.place);
    UpStep* step = up() + note.left;
    step->to = u32(start - homes_[ON_TAPE]);
    step->stride_and_code |= strides_[IN_COLUMNS];
    // In a body, later fixed operators may read it too.
    GPUSR_NO_UNROLL while (++step < up() + draft.fixed && draft.has_bodies) {
      if (step->left == old) step->left = start, step->left_stride = strides_[IN_COLUMNS];
      if (step->right == old) step->right = start, step->right_stride = strides_[IN_COLUMNS];
    }
  }

  GPUSR_FN void note_operator(Draft& draft, int node, int opcode, int left, int right,
                              bool is_unknown = false) {
    const Note first = notes()[left], second = notes()[right];
    const bool is_fitted = (first.chain & second.chain) != FIXED || is_unknown;
    note(node, opcode, is_fitted ? left : draft.fixed, right, is_fitted);
    if (!is_fitted) {
      up()[draft.fixed++] = step_up(node, opcode, first.place, second.place);
      return;
    }
    draft.fitted_operators[draft.fitted++] = u8(node);
    if (!draft.has_one_tile) keep(draft, left), keep(draft, right);
  }

  // The body's root takes the node's own place.
  GPUSR_FN void note_body(Draft& draft, int node, Tree body, int left, int right, bool is_unknown) {
    u8 stack[MAX_BODY / 2 + 1];
    int depth = 0, last_left_use = -1, last_right_use = -1;
    GPUSR_NO_UNROLL for (int part = 0; part < body.length; ++part) {
      const int opcode = body.opcodes[part];
      int place = part == body.length - 1 ? node : draft.notes++;
      if (opcode == CONSTANT) {
        note_constant(draft, place, body.operands[part], false);
      } else if (opcode == VARIABLE) {
        const bool is_right = body.operands[part] != 0;
        const int argument = is_right ? right : left;
        if (notes()[argument].is_fitted()) {
          note_operator(draft, place, FURTHER_USE, argument, argument);
          notes()[place].place = notes()[argument].place;
          (is_right ? last_right_use : last_left_use) = place;
        } else {
          place = argument;
        }
      } else {
        const int second = stack[--depth], first = arity(opcode) == 2 ? stack[--depth] : second;
        note_operator(draft, place, opcode, first, second, is_unknown && place == node);
      }
      stack[depth++] = u8(place);
    }
    // The sweep down meets them in reverse.
    if (last_left_use >= 0) notes()[last_left_use].opcode = FIRST_USE;
    if (last_right_use >= 0) notes()[last_right_use].opcode = FIRST_USE;
  }

  GPUSR_FN void write_fitted_steps(const Draft& draft) {
    constexpr int ADD = FIRST_BINARY + add_index, SUB = FIRST_BINARY + sub_index;
    Note* const all = notes();
    UpStep* const ups = up();
    DownStep* const steps = down();
    const int most = room_ - 1;
    int count = 0;
    GPUSR_NO_UNROLL for (int i = draft.fitted - 1; i >= 0; --i) {
      const int node = draft.fitted_operators[i], index = draft.fixed + i;
      const Note note = all[node];
      ups[index] = step_up(node, note.opcode, all[note.left].place, all[note.right].place);
      GPUSR_UNROLL for (int side = 0; side < 2; ++side) {
        const int below = side ? note.right : note.left;
        const bool is_fitted = all[below].is_fitted();
        const bool shares = (note.opcode == ADD) | ((note.opcode == SUB) & !side);
        all[below].chain = shares & is_fitted ? note.chain : all[below].chain;
        // The next step writes over one that does not count.
        steps[count] = {
            u32(note.opcode - FIRST_UNARY + side * (FIRST_RIGHT_CODE - FIRST_BINARY_CODE)),
            u32(index * sizeof(UpStep)), (2 * note.chain + CHAIN) * block_tile_bytes(),
            (2 * below + CHAIN) * block_tile_bytes()};
        count += is_fitted & !shares & (!side | (note.left != note.right));
        count = lesser(count, most);
      }
    }
    // Only the uses in bodies can make more steps than nodes.
    if (count == most) is_whole = false;
    steps_up_ = draft.fixed + draft.fitted, steps_down_ = count;
    first_later_step_ = draft.spares < 0 && !draft.has_one_tile ? 0 : draft.fixed;
  }

 public:
  int terms, fixed_terms, constants;
  int unknown_term;     // that of `Unknowns::node`, unless it joins terms
  bool is_whole;        // whether it had room for the bodies
  u8 roots[MAX_TERMS];  // those of the fixed terms come first
  u8 constant_nodes[MAX_FITTED], constant_terms[MAX_FITTED];

  // It returns the end of the memory that follows the object.
  GPUSR_FN const char* start(char* memory, int width, const char* columns, u32 column_stride) {
    homes_[ON_TAPE] = memory, homes_[IN_COLUMNS] = columns;
    strides_[ON_TAPE] = 0, strides_[IN_COLUMNS] = column_stride;
    room_ = (width + 2) & ~1;
    return reinterpret_cast<char*>(literals() + room_ / 2);
  }

  // One thread records, and then all call `set_literals`. The worker's last column is taken, and
  // its first are the basis, the terms and the derivatives.
  template <class Args>
  GPUSR_FN void record(const Args& args, const View& view, const char* table, Tree tree,
                       Unknowns unknowns) {
    u8 roles[MAX_SIZE], stack[MAX_SIZE / 2 + 1];
    int all_constants = 0, term_count = 0;
    GPUSR_NO_UNROLL for (int limit = MAX_TERMS; limit; limit = !has_room(view, tree, term_count)) {
      all_constants = 0;
      term_count = each_role(tree, view.model, limit, [&](int node, Role role) {
        roles[node] = u8(role);
        all_constants += tree.opcodes[node] == CONSTANT;
      });
      if (term_count == 1) break;
    }
    const int last_spare = int(args.slots) - 2;
    homes_[IN_TABLE] = table;
    strides_[IN_TABLE] = view.columns * block_tile_bytes();
    Draft draft;
    draft.has_one_tile = view.tiles == 1;
    draft.has_bodies = args.bodies;
    draft.notes = tree.length;
    draft.fixed = draft.fitted = draft.literals = 0;
    draft.next_spare = last_spare;
    draft.spares = last_spare - view.basis - term_count - lesser(all_constants, MAX_FITTED);
    const u8* const ties = ties_ = unknowns.ties;
    is_whole = true;
    unknown_term = factor_ = -1;
    last_tied_ = 0;
    int fitted = 0, fixed_roots = 0, depth = 0;
    GPUSR_NO_UNROLL for (int node = 0, term = term_count - 1; node < tree.length; ++node) {
      const int opcode = tree.opcodes[node], role = roles[node];
      const bool is_unknown = node == unknowns.node;
      if (is_unknown && role != JOIN) unknown_term = term;
      if (opcode == VARIABLE) {
        note(node, VARIABLE, 0, 0, is_unknown);
        notes()[node].place = 4 * u32(tree.operands[node]) + IN_TABLE;
      } else if (opcode == CONSTANT) {
        const int first_use = ties ? ties[node] : node;
        const bool fits = unknowns.has_constants && fitted < MAX_FITTED && first_use == node;
        const bool is_tied = first_use < node && notes()[first_use].is_fitted();
        if (is_tied) last_tied_ = node;
        note_constant(draft, node, tree.operands[node], fits || is_tied || is_unknown);
        if (fits) {
          constant_nodes[fitted] = u8(node);
          constant_terms[fitted++] = u8(term);
        }
      } else {
        if (role == JOIN) continue;
        depth -= arity(opcode);
        const Tree body = opcode < FIRST_DEFINED ? Tree{} : body_of(args.bodies, opcode);
        if (body.length && draft.notes + body.length - 1 <= args.tape_width) {
          note_body(draft, node, body, stack[depth], node - 1, is_unknown);
        } else {
          if (body.length) is_whole = false;
          note_operator(draft, node, opcode, stack[depth], node - 1, is_unknown);
        }
      }
      stack[depth] = u8(node);
      const bool is_root = role == ROOT, is_fitted = notes()[node].is_fitted();
      depth += !is_root;
      // Until a root confirms it, the next node writes over this.
      roots[is_fitted ? term : fixed_roots] = u8(node);
      term -= is_root & is_fitted;
      fixed_roots += is_root & !is_fitted;
    }
    if (unknown_term >= 0) {
      fitted = lesser(fitted + 1, MAX_FITTED);
      constant_nodes[fitted - 1] = u8(unknowns.node);
      factor_ = unknowns.is_factor ? fitted - 1 : -1;
    }
    terms = term_count, fixed_terms = fixed_roots, constants = fitted, literals_ = draft.literals;
    write_fitted_steps(draft);
  }

  GPUSR_FN void set_constant(int node, Real value) const {
    store_tile(on_tape(2 * node + VALUE), literal_tile(bit_cast<Word>(value)));
  }

  GPUSR_FN void set_literals() const {
    const Literal *literal = literals(), *end = literal + literals_;
    GPUSR_NO_UNROLL for (; literal < end; ++literal) set_constant(literal->node, literal->value);
  }

  // Calls f(node) for each further node that holds this fitted constant.
  template <class F>
  GPUSR_FN void each_repetition(int constant, F f) const {
    const int first = constant_nodes[constant];
    GPUSR_NO_UNROLL for (int node = last_tied_; node > first; --node) {
      if (ties_[node] == first) f(node);
    }
  }

  GPUSR_FN void set_fitted(int constant, Real value) const {
    set_constant(constant_nodes[constant], value);
    each_repetition(constant, [&](int node) { set_constant(node, value); });
  }

  GPUSR_FN void sweep_up(int tile, bool is_first) const {
    run_steps(up() + (is_first ? 0 : first_later_step_), up() + steps_up_, on_tape(0), tile);
  }

  GPUSR_FN Tile value(int node, int tile) const {
    const u32 place = notes()[node].place;
    return load_tile(own_rows(start_of(place) + u64(tile) * strides_[place % 4]));
  }
  GPUSR_FN void start_chain(int term, const Tile& chain) const {
    store_tile(chain_of(roots[term]), chain);
  }

  // Needs the start of the chain for each fitted term.
  GPUSR_FN void sweep_down(int tile) const {
    run_steps(down(), down() + steps_down_, up(), on_tape(0), tile);
  }

  // Where a derivative is not finite, as that of sqrt at 0, the row has no say in the step.
  GPUSR_FN Tile derivative(int constant, int tile) const {
    Tile slopes = load_tile(chain_of(constant_nodes[constant]));
    each_repetition(constant, [&](int node) { op::add::apply(slopes, load_tile(chain_of(node))); });
    if (constant == factor_) op::mul::apply(slopes, value(constant_nodes[constant], tile));
    GPUSR_EACH(j) {
      slopes.part[j] = absolute(slopes.part[j]) < Real(infinity()) ? slopes.part[j] : splat(0);
    }
    return slopes;
  }
};
