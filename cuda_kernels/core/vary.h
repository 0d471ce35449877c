// Children for islands of niches. Their constants will be fitted, so many edits add a constant at a
// value that changes little, and leave it to the fit to find a use for it.
#pragma once

#include "core/child.h"
#include "core/holes.h"

constexpr int FIRST_SIZE = 7, EDIT_ATTEMPTS = 6, SIZE_WINDOW = 6;

// Under a template, the shares of children that take one hole from another parent, that get a new
// start for one parameter, and whose edited hole gets one for its slope and intercept.
constexpr double EXCHANGE_SHARE = 0.08, RESTART_SHARE = 0.06, RESCALE_SHARE = 0.3;

class Variation : public Child<VaryArgs> {
  // What an edit may add to a borrowed subtree.
  static constexpr int MAX_BORROWED = MAX_BLOCK - 8;

  Grammar grammar_;
  i64 source_;  // the island that parents come from
  Random random_;
  int hole_ = -1;  // under a template, the one that is being edited

  GPUSR_FN int either(int one, int other) {
    return has(one) && (!has(other) || random_.occurs(0.5)) ? one : other;
  }
  GPUSR_FN int any_variable() { return random_.below(grammar_.variables); }
  GPUSR_FN int any_operator(int arguments) {
    if (arguments == 1)
      return grammar_.unary ? grammar_.operators[random_.below(grammar_.unary)] : 0;
    const int drawn = grammar_.binary ? random_.below(grammar_.binary) : -1;
    return drawn < 0 ? 0 : grammar_.operators[grammar_.unary + drawn];
  }
  // From 1/8 to 8, of either sign. Compilers may order two draws in one expression either way.
  GPUSR_FN double any_factor() {
    const double fraction = 1 + random_.uniform();
    const double size = fraction * double(1 << random_.below(6)) / 8;
    return random_.occurs(0.5) ? size : -size;
  }
  // Laws add 1 or -1 more often than all other numbers, and exp(x) - 1 fits from no other start.
  GPUSR_FN double any_offset() {
    return random_.occurs(0.4) ? any_factor() : random_.occurs(0.5) ? 1 : -1;
  }
  GPUSR_FN double small_number() { return 0.02 * any_factor(); }

  // The best of a few niches near a random size. Returns -1 if it finds none occupied.
  GPUSR_FN i64 select() {
    for (int attempt = 0, top = view_.size_limit; attempt < 4; ++attempt) {
      top = 1 + random_.below(top);
      const int window = lesser(top, SIZE_WINDOW);
      const i64 first = source_ * args_.width + top - window;
      i64 winner = -1;
      double least = infinity();
      for (int round = 0; round < args_.tournament_size; ++round) {
        const i64 rival = first + random_.below(window);
        winner = args_.losses[rival] < least ? rival : winner;
        least = lesser(least, args_.losses[rival]);
      }
      if (winner >= 0) return winner;
    }
    return -1;
  }

  GPUSR_FN Span any_subtree(const Tree& from) { return from.subtree(random_.below(from.length)); }

  GPUSR_FN Span any_term(const Tree& from) {
    u8 roots[MAX_TERMS + 1];
    int seen = 0;
    const Model model = view_.model == PRODUCT_OF_POWERS ? PRODUCT_OF_POWERS : SUM_OF_TERMS;
    each_role(from, model, MAX_TERMS, [&](int node, Role role) {
      roots[seen] = u8(node);
      seen += role == ROOT;
    });
    return from.subtree(roots[random_.below(seen)]);
  }

  GPUSR_FN Tree edited_part(const Tree& from) const {
    const Span part = hole_ < 0 ? Span{0, from.length} : body_span(args_, from, hole_);
    return {from.opcodes + part.start, from.operands + part.start, part.size()};
  }

  GPUSR_FN void borrow(Block& block, const Tree& from) {
    Span span = random_.occurs(0.4) ? any_term(from) : any_subtree(from);
    if (span.size() == 1) span = any_subtree(from);
    if (span.size() > MAX_BORROWED) span = {span.start, span.start + 1};
    move_nodes(block.opcodes + block.length, block.operands + block.length,
               from.opcodes + span.start, from.operands + span.start, span.size());
    block.length += span.size();
  }

  // Appends a subtree: a variable, a small new one, or one from the child or another parent.
  GPUSR_OUT_OF_LINE void add_subtree(Block& block) {
    const int start = block.length, source = random_.below(100);
    const i64 donor = source < 20 ? select() : -1;
    if (donor >= 0) return borrow(block, edited_part(member_tree(args_, donor)));
    if (source < 40) {
      borrow(block, tree());
      // Laws repeat their parts with other variables.
      const double change = random_.occurs(0.5) ? 0 : random_.uniform();
      for (int node = start; node < block.length; ++node) {
        if (block.opcodes[node] == VARIABLE && random_.occurs(change)) {
          block.operands[node] = any_variable();
        }
      }
    } else {
      block.then(VARIABLE, any_variable());
    }
    if (source >= 70) return;
    for (int growth = random_.below(3) + (source >= 40); growth > 0 && block.length + 6 < MAX_BLOCK;
         --growth) {
      const int kind = random_.below(10);
      if (kind < 3) {
        block.then(any_operator(1));
      } else {
        block.then(VARIABLE, any_variable());
        block.then(kind < 8 ? either(MUL, DIV) : either(ADD, SUB));
      }
    }
  }

  // Replaces the subtree's root by one of its arguments.
  GPUSR_FN bool remove_root(Span cut) {
    if (cut.size() == 1) return false;
    const Span last = tree().subtree(cut.end - 2);
    Block nothing;
    if (last.start > cut.start && random_.occurs(0.5))
      return splice({last.start, cut.end}, nothing);
    splice({cut.end - 1, cut.end}, nothing);
    return splice({cut.start, last.start}, nothing);
  }

  GPUSR_FN bool replace_root(Span cut) {
    const int node = cut.end - 1, arguments = arity(child_.opcodes[node]);
    const bool to_constant =
        !arguments && random_.occurs(child_.opcodes[node] == CONSTANT ? 0.7 : 0.1);
    const int opcode = arguments ? any_operator(arguments) : to_constant ? CONSTANT : VARIABLE;
    const double operand = arguments ? 0 : to_constant ? any_factor() : any_variable();
    if (!opcode || (opcode == child_.opcodes[node] && operand == child_.operands[node]))
      return false;
    child_.opcodes[node] = u8(opcode);
    child_.operands[node] = operand;
    return true;
  }

  // What follows s in f(s * c), or in that with a constant added.
  GPUSR_FN void add_function(Block& after) {
    const double factor = any_factor();
    after.then(CONSTANT, factor / double(1 << 2 * random_.below(3)))
        .then(MUL)
        .then(any_operator(1));
    if (random_.occurs(0.6)) after.then(CONSTANT, any_offset()).then(ADD);
  }

  // What follows the subtree s in postfix order, for each edit that keeps s as an argument.
  GPUSR_FN void extend(Block& after) {
    const int kind = random_.below(100);
    if (kind < 35) {  // s * b
      add_subtree(after);
      after.then(either(MUL, DIV));
    } else if (kind < 47) {  // s + b
      add_subtree(after);
      after.then(random_.occurs(0.9) ? either(ADD, SUB) : any_operator(2));
    } else if (kind < 57) {  // s + c b
      add_subtree(after);
      after.then(CONSTANT, small_number()).then(MUL).then(ADD);
    } else if (kind < 65) {  // s * (b + c)
      add_subtree(after);
      after.then(CONSTANT, 4 * any_factor()).then(either(ADD, SUB)).then(either(MUL, DIV));
    } else if (kind < 73) {  // s + c
      after.then(CONSTANT, random_.occurs(0.5) ? small_number() : any_offset());
      after.then(either(ADD, SUB));
    } else if (kind < 78) {  // s * c
      after.then(CONSTANT, random_.occurs(0.5) ? 1 : any_factor()).then(has(MUL) ? MUL : DIV);
    } else if (kind < 82) {  // s ** c
      after.then(CONSTANT, 1.01).then(POW);
    } else if (kind < 90) {  // f(s)
      after.then(any_operator(1));
    } else {
      add_function(after);
    }
  }

  // Inlined, this takes NVRTC ten times as long to compile for Blackwell.
  GPUSR_OUT_OF_LINE bool edit() {
    const int kind = random_.below(120);
    const Span cut = random_.occurs(0.2) ? any_term(tree()) : any_subtree(tree());
    Block block;
    if (kind < 25) return remove_root(cut);
    if (kind < 39) return replace_root(cut);
    if (kind < 53) {
      add_subtree(block);
      return splice(cut, block);
    }
    if (kind < 65) {  // a new term
      add_subtree(block);
      // A term within a hole gets no coefficient in closed form.
      if (hole_ >= 0 && random_.occurs(0.7)) block.then(CONSTANT, small_number()).then(MUL);
      block.then(view_.model == PRODUCT_OF_POWERS ? MUL : either(ADD, SUB));
      return splice({child_.length, child_.length}, block);
    }
    if (kind < 69) {  // b / s
      add_subtree(block);
      if (!has(DIV) || child_.length + block.length >= view_.size_limit) return false;
      return splice({cut.start, cut.start}, block) &&
             splice({cut.end + block.length, cut.end + block.length}, Block().then(DIV));
    }
    if (kind < 78) {  // a function of one part, in place of all that approximates it
      borrow(block, tree());
      add_function(block);
      return splice({0, child_.length}, block);
    }
    extend(block);
    return splice({cut.end, cut.end}, block);
  }

  GPUSR_FN void edit_repeatedly() {
    do {
      for (int attempt = 0; attempt < EDIT_ATTEMPTS && !edit(); ++attempt) {
      }
    } while (random_.occurs(args_.repeat_probability));
  }

  GPUSR_FN void append(int opcode, double operand = 0) {
    child_.opcodes[child_.length] = u8(opcode);
    child_.operands[child_.length++] = operand;
  }

  GPUSR_FN void restart_parameters(int first, int count) {
    const double* start = args_.starts + random_.below(args_.start_count) * args_.parameters;
    for (int k = first; k < first + count; ++k) {
      child_.operands[parameter_node(args_, tree(), k)] = start[k];
    }
  }

  GPUSR_FN void grow_filling(int largest) {
    for (int hole = 0; hole < args_.holes; ++hole) {
      grammar_.variables = args_.arities[hole];
      child_.grow(grammar_.feasible(1 + random_.below(largest)), grammar_, random_);
      if (hole) append(ADD);
    }
    for (int k = 0; k < args_.parameters; ++k) append(CONSTANT), append(ADD);
    restart_parameters(0, int(args_.parameters));
  }

  // One body is edited alone, and the rest of its parent is then put around it.
  GPUSR_FN void vary_filling(const Tree& parent) {
    const double kind = random_.uniform();
    hole_ = random_.below(args_.holes);
    grammar_.variables = args_.arities[hole_];
    const i64 other = kind < EXCHANGE_SHARE ? select() : -1;
    const Tree donor = other < 0 ? parent : member_tree(args_, other);
    child_.copy(donor, body_span(args_, donor, hole_));
    const bool restarts = kind > 1 - RESTART_SHARE;
    if (other < 0 && !restarts) edit_repeatedly();
    const Span cut = body_span(args_, parent, hole_);
    const int length = child_.length;
    child_.length = 0;
    if (parent.length - cut.size() + length - args_.exempt_nodes > view_.size_limit) return;
    move_nodes(child_.opcodes + cut.start, child_.operands + cut.start, child_.opcodes,
               child_.operands, length);
    child_.copy(parent, {0, cut.start});
    child_.length += length;
    child_.copy(parent, {cut.end, parent.length});
    const int own = PARAMETERS_PER_HOLE * hole_;
    for (int k = own; k < own + PARAMETERS_PER_HOLE; ++k) {
      child_.operands[parameter_node(args_, tree(), k)] =
          donor.operands[parameter_node(args_, donor, k)];
    }
    if (restarts) {
      restart_parameters(random_.below(args_.parameters), 1);
    } else if (other < 0 && random_.occurs(RESCALE_SHARE)) {
      restart_parameters(own, PARAMETERS_PER_HOLE);
    }
  }

  GPUSR_OUT_OF_LINE void make_filling(i64 parent, bool as_leaf) {
    if (parent >= 0) return vary_filling(member_tree(args_, parent));
    grow_filling(as_leaf ? 1 : lesser(view_.size_limit / int(args_.holes), FIRST_SIZE));
  }

 public:
  GPUSR_FN Variation(const VaryArgs& args, i64 child)
      : Child(args, child),
        grammar_(args),
        source_(home_),
        random_(island_.seed, island_.age + 1, child) {}

  GPUSR_FN void copy(i64 member) {
    const Tree from = member_tree(args_, member);
    child_.copy(from, {0, from.length});
  }

  GPUSR_FN void make(bool as_leaf, bool is_edited) {
    child_.length = 0;
    if (home_ < args_.ring && random_.occurs(args_.migration)) source_ = (home_ + 1) % args_.ring;
    const i64 parent = as_leaf ? -1 : select();
    if (args_.holes) return make_filling(parent, as_leaf);
    if (parent < 0) {
      const int size = 1 + random_.below(as_leaf ? 1 : lesser(view_.size_limit, FIRST_SIZE));
      return child_.grow(grammar_.feasible(size), grammar_, random_);
    }
    copy(parent);
    if (is_edited) edit_repeatedly();
  }
};

// The emigrants' places are followed by `given` immigrants, which the host has written. Of the
// restarts' children, one in `stride` is left as its parent is, for `extend`.
GPUSR_FN void vary_child(const VaryArgs& args, i64 item) {
  const i64 child = args.first + item;
  Variation variation(args, child);
  if (child < lesser(args.restarts, args.main_children)) {
    const i64 emigrant = island_at(args, args.mains + child).emigrant;
    if (emigrant >= 0) variation.copy(emigrant);
  } else if (child < args.restarts + args.given) {
    variation.resume();
  }
  const int beyond = int(child - args.main_children);
  const bool is_edited = beyond < 0 || !args.stride || beyond % int(args.stride);
  // A leaf keeps every rule.
  for (int attempt = 0; !variation.is_usable(); ++attempt)
    variation.make(attempt >= CONSTRAINT_ATTEMPTS, is_edited);
  variation.place();
}
