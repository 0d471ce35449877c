// Scores a program on a table of a few tiles, where lowering it would cost more than running it.
// Each operator is applied to all rows in turn, straight from the postfix tensors, and further
// passes read the stored outputs. The results are those of the interpreter, bit for bit.
#pragma once

#include "core/merge.h"
#include "core/trees.h"

static_assert(SHORT_WIDTH <= 64, "a set of nodes is a word");

// The values of one node, a tile at a time.
struct Values {
  const char* first;
  i64 tile_step;

  GPUSR_FN Tile operator[](int tile) const { return load_tile(first + tile * tile_step); }
};

struct StoredTask {
  Values values;
  const char* columns;
  i64 tile_bytes;
  int tiles;

  GPUSR_FN Tile outputs(int tile) const { return values[tile]; }
};

GPUSR_FN bool starts_with_nan(const char* values) {
  const Lanes first = load_tile(values).part[0];
  return any_lane(first != first);
}

#define GPUSR_SWEEP_CASE(first, name)            \
  case first + name##_index:                     \
    for (int tile = 0; tile < tiles; ++tile) {   \
      Tile value = a[tile];                      \
      op::name::apply(value, b[tile]);           \
      store_tile(to + tile * TILE_BYTES, value); \
    }                                            \
    return;
#define GPUSR_UNARY_SWEEP(name) GPUSR_SWEEP_CASE(FIRST_UNARY, name)
#define GPUSR_BINARY_SWEEP(name) GPUSR_SWEEP_CASE(FIRST_BINARY, name)

GPUSR_FN void sweep_unary(int opcode, Values a, char* to, int tiles) {
  const Values b = a;
  switch (opcode) {
    GPUSR_UNARY(GPUSR_UNARY_SWEEP)
    default:
      __builtin_unreachable();
  }
}

GPUSR_FN void sweep_binary(int opcode, Values a, Values b, char* to, int tiles) {
  switch (opcode) {
    GPUSR_BINARY(GPUSR_BINARY_SWEEP)
    default:
      __builtin_unreachable();
  }
}

// A bit for each node whose opcode is `least` or more. Walking such sets needs no branch on a node.
GPUSR_FN u64 nodes_from(int least, const u8* opcodes, int width) {
  static_assert(OPCODE_COUNT <= 128, "a byte's top bit takes the carry");
  constexpr u64 EACH_BYTE = 0x0101010101010101, GATHER_TOPS = 0x0002040810204081;
  u64 nodes = 0;
  int node = 0;
  for (u64 eight; node + 8 <= width; node += 8) {
    __builtin_memcpy(&eight, opcodes + node, 8);
    const u64 tops = (eight + (128 - least) * EACH_BYTE) & 128 * EACH_BYTE;
    nodes |= tops * GATHER_TOPS >> 56 << node;
  }
  for (; node < width; ++node) nodes |= u64(opcodes[node] >= least) << node;
  return nodes;
}

#define GPUSR_EACH_NODE(node, nodes) \
  for (u64 rest = nodes, node; rest && (node = __builtin_ctzll(rest), true); rest &= rest - 1)

class ShortScorer {
  const ScoreShortArgs& args_;
  const char* const table_ = reinterpret_cast<const char*>(args_.table);
  const i64 tile_bytes_ = args_.table_columns * TILE_BYTES;
  const int tiles_ = int(args_.tiles);
  Tile literals_[SHORT_WIDTH / 2], stack_[SHORT_WIDTH / 2 * SHORT_BYTES / TILE_BYTES];
  Values values_[SHORT_WIDTH];

  // False as soon as an output is sure to be NaN.
  GPUSR_FN bool evaluate(const Tree& tree) {
    const u64 nodes = ~0ull >> (64 - tree.length);
    const u64 operators = nodes_from(FIRST_UNARY, tree.opcodes, int(args_.width)) & nodes;
    const u64 constants = ~nodes_from(VARIABLE, tree.opcodes, int(args_.width)) & nodes;
    char* literal = reinterpret_cast<char*>(literals_);
    GPUSR_EACH_NODE(node, constants) {
      store_tile(literal, literal_tile(literal_bits(tree.operands[node])));
      values_[node] = {literal, 0};
      literal += TILE_BYTES;
    }
    GPUSR_EACH_NODE(node, nodes & ~operators & ~constants) {
      values_[node] = {table_ + args_.offsets[int(tree.operands[node])], tile_bytes_};
    }
    u64 unused = nodes;
    GPUSR_EACH_NODE(node, operators) {
      const int opcode = tree.opcodes[node];
      // The unused nodes up to the first argument are the stack.
      const u64 stacked = unused & ((1ull << (node - (opcode >= FIRST_BINARY))) - 1);
      const int first = 63 - __builtin_clzll(stacked);
      unused &= ~(1ull << first | 1ull << (node - 1));
      char* to = reinterpret_cast<char*>(stack_ + (__builtin_popcountll(stacked) - 1) * tiles_);
      const Values a = values_[first], b = values_[node - 1];
      values_[node] = {to, TILE_BYTES};
      // Arithmetic takes every tile even of constants, which costs less than a mispredicted loop.
      if (opcode >= FIRST_BINARY) {
        sweep_binary(opcode, a, b, to, tiles_);
        continue;
      }
      const i32 shift = args_.function_shifts ? args_.function_shifts[opcode] : 0;
      if (shift && tree.opcodes[node - 1] == VARIABLE) {
        values_[node] = {a.first + shift, tile_bytes_};
        continue;
      }
      if (!a.tile_step) {
        // A function of a constant takes one tile, in place of that constant.
        values_[node] = a;
        to = const_cast<char*>(a.first);
      }
      sweep_unary(opcode, a, to, a.tile_step ? tiles_ : 1);
      // Functions of one argument make most NaNs, and only a power can make a number of one.
      if (starts_with_nan(to) &&
          !__builtin_memchr(tree.opcodes, FIRST_BINARY + pow_index, tree.length)) {
        return false;
      }
    }
    return true;
  }

 public:
  GPUSR_FN explicit ShortScorer(const ScoreShortArgs& args) : args_(args) {}

  GPUSR_FN void score(i64 program) {
    const Tree tree = {args_.opcodes + program * args_.width,
                       args_.operands + program * args_.width, args_.lengths[program]};
    if (is_unbounded(args_, program) || !evaluate(tree)) return write_invalid(args_, program);
    const StoredTask task = {values_[tree.length - 1], table_, tile_bytes_, tiles_};
    Sums sums = fast_sums(task, args_.weighted);
    Pass pass = {program, {sums.shift, FAST_SCALE, 0}, false, true};
    for (int passes = 1;; ++passes) {
      Totals totals = {};
      add_segment(totals, sums, args_.segment_totals, pass);
      bool is_pending = false;
      conclude(args_, pass, totals, [&](Frame frame) {
        pass = {program, frame, true, passes < CAREFUL_PASSES};
        is_pending = true;
      });
      if (!is_pending) return;
      sums = careful_sums(task, pass.frame);
    }
  }
};
