// Turns a postfix program into code for an accumulator machine: acc = op(acc, operand).
// A leaf becomes its parent's operand and costs no dispatch. Where both children are subtrees, the
// one that needs more stack runs first (Sethi and Ullman), so s slots serve 3 * 2^(s+1) - 2 nodes.
#pragma once

// Where a binary step finds its operand. A SWAPPED form computes op(operand, acc).
enum Form { COLUMN, LITERAL, STACK, SWAPPED, FORMS = 2 * SWAPPED };

enum Step {
  LOAD,  // + COLUMN or LITERAL
  FINISH = LOAD + 2,
  UNARY_STEPS,
  BINARY_STEPS = UNARY_STEPS + FIRST_BINARY - FIRST_UNARY,
};

constexpr int STACK_SLOTS = 6;
static_assert(3 * (2 << STACK_SLOTS) - 2 >= MAX_SIZE, "the stack must hold any program");
constexpr u32 TILE_BYTES = TILE_ROWS * sizeof(Real);

struct alignas(2 * sizeof(Word)) Instruction {
  Word step;     // for a load that pushes first, the end of its slot in bytes, above the low byte
  Word operand;  // the byte offset of a column or slot, or a literal's bits
};

GPUSR_FN i64 code_length(i64 width) { return width + EXTRA_STEPS; }

GPUSR_FN Word literal_bits(double value) {
  const Real rounded = Real(value);
  const bool subnormal = GPUSR_BITS == 32 && fabs(value) < 0x1p-126;
  return bit_cast<Word>(subnormal ? rounded * 0 : rounded);
}

template <class Args>
GPUSR_FN bool is_unbounded(const Args& args, i64 program) {
  return args.bounds && !(args.bounds[2 * program] < infinity());
}

// `fold(opcode, bits)` applies a function to a constant, where the table has functions tabulated.
template <class Fold>
GPUSR_FN void lower_program(const LowerArgs& args, i64 program, Fold fold) {
  const u8* opcodes = args.opcodes + program * args.width;
  const double* operands = args.operands + program * args.width;
  Instruction* code = reinterpret_cast<Instruction*>(args.code) + program * code_length(args.width);
  const int length = args.lengths[program];

  // A program without bounds becomes a NaN, which ends its scoring at the first tile.
  if (is_unbounded(args, program)) {
    code[0] = {Word(int(LOAD) + LITERAL), bit_cast<Word>(Real(not_a_number()))};
    code[1] = code[2] = {FINISH, 0};
    return;
  }

  // Upwards: each subtree's nodes, instructions and stack slots. With tabulated functions, one of
  // a variable is a leaf too, and so is any function of a constant.
  struct alignas(4) Subtree {
    u8 size, steps, slots, opcode;
  };
  Subtree subtrees[MAX_SIZE];
  Subtree last = {};
  for (int node = 0; node < length; ++node) {
    const u8 opcode = opcodes[node];
    if (opcode < FIRST_UNARY) {
      last = {1, 1, 0, opcode};
    } else if (opcode < FIRST_BINARY) {
      const i32* shifts = args.function_shifts;
      const bool is_leaf =
          shifts && (last.opcode == CONSTANT || (last.size == 1 && shifts[opcode]));
      last = {u8(last.size + 1), u8(last.steps + !is_leaf), last.slots,
              is_leaf ? last.opcode : opcode};
    } else {
      const Subtree left = subtrees[node - 1 - last.size];
      const bool pushes = left.opcode >= FIRST_UNARY && last.opcode >= FIRST_UNARY;
      const int slots = greater(left.slots, last.slots) + (pushes && left.slots == last.slots);
      last = {u8(left.size + last.size + 1), u8(left.steps + last.steps + pushes), u8(slots),
              opcode};
    }
    subtrees[node] = last;
  }

  // Downwards, writing the code from its end. Each byte of `waiting` is a subtree that runs
  // earlier and whose value is on the stack meanwhile.
  Instruction* next = code + last.steps;
  next[0] = next[1] = {FINISH, 0};
  u64 waiting = 0;
  int depth = 0;
  const auto leaf = [&](int node, int step) {
    const int first = node + 1 - subtrees[node].size;
    if (subtrees[node].opcode == CONSTANT) {
      Word bits = literal_bits(operands[first]);
      for (int above = first + 1; above <= node; ++above) bits = fold(opcodes[above], bits);
      return Instruction{Word(step + LITERAL), bits};
    }
    const i32 shift = first < node ? args.function_shifts[opcodes[node]] : 0;
    return Instruction{Word(step + COLUMN), Word(args.offsets[int(operands[first])] + shift)};
  };
  for (int node = length - 1;;) {
    const int opcode = subtrees[node].opcode;
    if (opcode < FIRST_UNARY) {
      *--next = leaf(node, LOAD + (depth * TILE_BYTES << 8));
      if (depth-- == 0) return;
      node = waiting & 0xff;
      waiting >>= 8;
    } else if (opcode < FIRST_BINARY) {
      *--next = {Word(UNARY_STEPS + opcode - FIRST_UNARY), 0};
      --node;
    } else {
      const int step = BINARY_STEPS + (opcode - FIRST_BINARY) * FORMS;
      const int right = node - 1, left = right - subtrees[right].size;
      // Of two leaves, a literal is the cheaper operand.
      if (subtrees[right].opcode < FIRST_UNARY && subtrees[left].opcode != CONSTANT) {
        *--next = leaf(right, step);
        node = left;
      } else if (subtrees[left].opcode < FIRST_UNARY) {
        *--next = leaf(left, step + SWAPPED);
        node = right;
      } else {
        const bool left_first = subtrees[left].slots >= subtrees[right].slots;
        *--next = {Word(step + STACK + (left_first ? SWAPPED : 0)), depth * TILE_BYTES};
        waiting = waiting << 8 | u8(left_first ? left : right);
        ++depth;
        node = left_first ? right : left;
      }
    }
  }
}
