// Integrates a population of systems of differential equations over the intervals between rows.
// A task takes one system across one tile of intervals, by the classical Runge-Kutta method.
//
// The table's columns are each interval's length, its first states, its first inputs, and the
// changes of those inputs. A program's variables are the states and then the inputs.
#pragma once

#include "core/operators.h"

#define GPUSR_UNARY_STEP(name)     \
  case FIRST_UNARY + name##_index: \
    op::name::apply(top, top);     \
    break;

#define GPUSR_BINARY_STEP(name)       \
  case FIRST_BINARY + name##_index: { \
    const Tile right = top;           \
    top = stack[--depth];             \
    op::name::apply(top, right);      \
    break;                            \
  }

class RungeKutta {
  const IntegrateArgs& args_;
  const i64 system_, tile_;
  const u32 lane_offset_;
  Tile stage_[MAX_STATES];  // the states at which the slopes are taken

  GPUSR_FN i64 place(i64 column) const {
    return (column * args_.tiles + tile_) * TILE_ROWS * sizeof(Real) + lane_offset_;
  }

  GPUSR_FN Tile column(i64 index) const {
    return load_tile(reinterpret_cast<const char*>(args_.table) + place(index));
  }

  static GPUSR_FN Tile plus(Tile a, Real factor, const Tile& b) {
    GPUSR_EACH(j) a.part[j] += splat(factor) * b.part[j];
    return a;
  }

  static GPUSR_FN Tile filled(Real value) {
    Tile tile;
    GPUSR_EACH(j) tile.part[j] = splat(value);
    return tile;
  }

  // Returns a state's slope times the interval's length, once that share of it has passed.
  GPUSR_OUT_OF_LINE Tile slope(int state, Real share) const {
    const i64 program = system_ * args_.states + state, first = program * args_.width;
    Tile stack[MAX_DEPTH], top = filled(0);
    for (int node = 0, depth = 0; node < args_.lengths[program]; ++node) {
      const double operand = args_.operands[first + node];
      switch (args_.opcodes[first + node]) {
        case CONSTANT:
          stack[depth++] = top;
          top = filled(Real(operand));
          break;
        case VARIABLE: {
          const int index = int(operand);
          stack[depth++] = top;
          top = index < args_.states
                    ? stage_[index]
                    : plus(column(1 + index), share, column(1 + index + args_.inputs));
          break;
        }
          GPUSR_UNARY(GPUSR_UNARY_STEP)
          GPUSR_BINARY(GPUSR_BINARY_STEP)
      }
    }
    op::mul::apply(top, column(0));
    return top;
  }

 public:
  GPUSR_FN RungeKutta(const IntegrateArgs& args, i64 task, u32 lane_offset)
      : args_(args),
        system_(task / args.tiles),
        tile_(task % args.tiles),
        lane_offset_(lane_offset) {}

  // Writes each state's change, which keeps more digits than its end would.
  GPUSR_FN void run() {
    const int states = int(args_.states), steps = args_.steps[system_];
    const Real step = Real(1) / steps;
    Tile changes[MAX_STATES], moves[MAX_STATES];
    for (int i = 0; i < states; ++i) changes[i] = filled(0);
    for (int taken = 0; taken < steps; ++taken) {
      for (int i = 0; i < states; ++i) moves[i] = changes[i];
      Tile before[MAX_STATES];
      for (int i = 0; i < states; ++i) before[i] = changes[i];
      GPUSR_NO_UNROLL for (int stage = 0; stage < 4; ++stage) {
        const Real passed = Real((stage + 1) / 2) / 2, ahead = Real(stage / 2 + 1) / 2;
        const Real weight = Real(stage % 3 ? 2 : 1) / 6;
        for (int i = 0; i < states; ++i) {
          const Tile start = plus(column(1 + i), 1, filled(args_.shifts[system_ * states + i]));
          stage_[i] = plus(start, 1, moves[i]);
        }
        for (int i = 0; i < states; ++i) {
          const Tile change = slope(i, (taken + passed) * step);
          changes[i] = plus(changes[i], weight * step, change);
          moves[i] = plus(before[i], ahead * step, change);
        }
      }
    }
    for (int i = 0; i < states; ++i) {
      store_tile(reinterpret_cast<char*>(args_.changes) + place(system_ * states + i), changes[i]);
    }
  }
};
