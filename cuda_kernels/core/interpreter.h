// Runs lowered code on a tile of rows.
//
// The table is [tiles, columns, TILE_ROWS]. Its first two columns are the standardised target and
// the weight. Consecutive tiles form a segment, and one task is one program on one segment.
#pragma once

#include "core/lower.h"
#include "core/operators.h"

enum LeadingColumn { TARGET_COLUMN, WEIGHT_COLUMN };
constexpr u32 TARGET_OFFSET = TARGET_COLUMN * TILE_BYTES,
              WEIGHT_OFFSET = WEIGHT_COLUMN * TILE_BYTES;

GPUSR_FN Tile literal_tile(Word bits) {
  Tile tile;
  GPUSR_EACH(j) tile.part[j] = splat(bit_cast<Real>(bits));
  return tile;
}

template <class Operator>
GPUSR_FN void apply_swapped(Tile& accumulator, Tile operand) {
  Operator::apply(operand, accumulator);
  accumulator = operand;
}

#define GPUSR_UNARY_CASE(name)                 \
  case int(UNARY_STEPS) + name##_index:        \
    op::name::apply(accumulator, accumulator); \
    break;

#define GPUSR_FORM_CASES(name, form, operand)                          \
  case int(BINARY_STEPS) + int(FORMS) * name##_index + form:           \
    op::name::apply(accumulator, operand);                             \
    break;                                                             \
  case int(BINARY_STEPS) + int(FORMS) * name##_index + form + SWAPPED: \
    apply_swapped<op::name>(accumulator, operand);                     \
    break;

#define GPUSR_BINARY_CASES(name)                               \
  GPUSR_FORM_CASES(name, COLUMN, load_tile(columns + operand)) \
  GPUSR_FORM_CASES(name, LITERAL, literal_tile(operand))       \
  GPUSR_FORM_CASES(name, STACK, load_tile(stack + operand))

GPUSR_FN Tile run(const Instruction* code, const char* columns, char* stack) {
  Tile accumulator = {};
  for (Instruction next = *code;;) {
    const Instruction instruction = next;
    next = *++code;
    const auto push = [&] {
      const Word slot_end = instruction.step >> 8;
      if (slot_end) store_tile(stack + slot_end - TILE_BYTES, accumulator);
    };
    const Word operand = instruction.operand;
    switch (u32(instruction.step) & 0xff) {
      case FINISH:
        return accumulator;
      case int(LOAD) + COLUMN:
        push();
        accumulator = load_tile(columns + operand);
        break;
      case int(LOAD) + LITERAL:
        push();
        // The mask is always zero. Plain copies here would make the CUDA assembler keep two
        // accumulators, and copy one to the other at every dispatch.
        GPUSR_EACH(j) {
          const LaneBits nothing =
              bit_cast<LaneBits>(accumulator.part[j]) & (instruction.step >> 31);
          accumulator.part[j] = bit_cast<Lanes>(nothing | operand);
        }
        break;
        GPUSR_UNARY(GPUSR_UNARY_CASE)
        GPUSR_BINARY(GPUSR_BINARY_CASES)
      default:
        __builtin_unreachable();
    }
  }
}

// What a thread brings to every task: its stack, and where its rows start within a tile.
struct Worker {
  char* stack;
  u32 lane_offset;
};

struct Task {
  const Instruction* code;
  char* stack;
  const char* columns;
  u32 tile_bytes;
  int tiles;

  GPUSR_FN Tile outputs(int) const { return run(code, columns, stack); }

  template <class Args>
  GPUSR_FN Task(const Args& args, i64 program, i64 segment, const Worker& worker)
      : code(reinterpret_cast<const Instruction*>(args.code) + program * code_length(args.width)),
        stack(worker.stack),
        tile_bytes(u32(args.table_columns) * TILE_BYTES) {
    const i64 first = segment * args.segment_tiles;
    columns = reinterpret_cast<const char*>(args.table) + first * tile_bytes + worker.lane_offset;
    tiles = int(lesser(args.segment_tiles, args.tiles - first));
  }
};

GPUSR_FN void predict_task(const PredictArgs& args, u32 index, const Worker& worker) {
  const i64 segment = index / u32(args.programs), program = index % u32(args.programs);
  Task task(args, program, segment, worker);
  for (int tile = 0; tile < task.tiles; ++tile, task.columns += task.tile_bytes) {
    const i64 first = (segment * args.segment_tiles + tile) * TILE_ROWS;
    Real* outputs = args.outputs + program * args.rows + first;
    const int rows = int(lesser<i64>(TILE_ROWS, args.rows - first));
    store_rows(outputs, task.outputs(tile), rows);
  }
}
