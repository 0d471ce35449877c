// The steps of a tape's two sweeps. They are decoded once for a program, so that a step only adds
// the place of its rows, loads, computes and stores.
#pragma once

#include "core/block.h"
#include "core/derivatives.h"

// A body may use an argument many times, and each use hands its chain down to that argument.
// The last codes are those of steps down to a right argument.
enum StepCode {
  FIRST_UNARY_CODE = 0,
  FIRST_BINARY_CODE = FIRST_BINARY - FIRST_UNARY,
  FIRST_USE_CODE = FIRST_DEFINED - FIRST_UNARY,
  FURTHER_USE_CODE,
  FIRST_RIGHT_CODE,
};

// A stride is whole tiles, which leaves its low bits for a code.
constexpr u32 CODE_MASK = 127;
static_assert(TILE_BYTES > CODE_MASK && OPCODE_COUNT <= CODE_MASK);

// One operator of the sweep up. A stride leads from one tile to the next, and is 0 on the tape.
struct alignas(16) UpStep {
  const char *left, *right;
  u32 left_stride, right_stride;
  u32 to, stride_and_code;  // the result's offset from the tape's start
};

// One use of the chain rule. The others are offsets in bytes: among the steps up, and on the tape.
struct alignas(16) DownStep {
  u32 code, up_step, from, to;
};

// This thread's rows in one tile.
class TileRows {
  const u32 tile_;

 public:
  GPUSR_FN explicit TileRows(int tile) : tile_(pinned(u32(tile))) {}

  GPUSR_FN char* from(char* start, u32 stride) const {
    return in_device_memory(pinned(start + u64(tile_) * stride));
  }
  GPUSR_FN char* of(const char* start, u32 stride) const {
    return own_rows(from(const_cast<char*>(start), stride));
  }
};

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

#define GPUSR_VALUE_CASE(first, name)      \
  case first + int(name##_index):          \
    result.set(taped(*a, *b, op::name())); \
    break;
#define GPUSR_UNARY_VALUE(name) GPUSR_VALUE_CASE(FIRST_UNARY_CODE, name)
#define GPUSR_BINARY_VALUE(name) GPUSR_VALUE_CASE(FIRST_BINARY_CODE, name)

// `own_tape` is where this thread's rows start on the tape.
GPUSR_FN void run_steps(const UpStep* next, const UpStep* end, char* own_tape, int tile) {
  const TileRows rows(tile);
  own_tape = pinned(own_tape);
  GPUSR_NO_UNROLL for (; next < end; ++next) {
    const UpStep step = *next;
    const TileInput a(rows.of(step.left, step.left_stride));
    const TileInput b(rows.of(step.right, step.right_stride));
    TileOutput result = {rows.from(own_tape, step.stride_and_code & ~CODE_MASK) + step.to};
    switch (step.stride_and_code & CODE_MASK) {
      GPUSR_UNARY(GPUSR_UNARY_VALUE)
      GPUSR_BINARY(GPUSR_BINARY_VALUE)
      case FIRST_USE_CODE:
      case FURTHER_USE_CODE:
        result.set(*a);
        break;
      default:
        __builtin_unreachable();
    }
    result.finish();
  }
}

#define GPUSR_CHAIN_CASE(first, argument, name)                                        \
  case first + int(name##_index):                                                      \
    result.set(argument::name(*chain, load_tile(rows.of(step.left, step.left_stride)), \
                              load_tile(rows.of(step.right, step.right_stride)),       \
                              load_tile(own_tape + step.to)));                         \
    break;
#define GPUSR_UNARY_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_UNARY_CODE, by_first, name)
#define GPUSR_LEFT_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_BINARY_CODE, by_first, name)
#define GPUSR_RIGHT_CHAIN(name) GPUSR_CHAIN_CASE(FIRST_RIGHT_CODE, by_second, name)

GPUSR_FN void run_steps(const DownStep* next, const DownStep* end, const UpStep* steps_up,
                        char* own_tape, int tile) {
  const TileRows rows(tile);
  own_tape = in_device_memory(pinned(own_tape));
  GPUSR_NO_UNROLL for (; next < end; ++next) {
    const DownStep link = *next;
    const UpStep& step =
        *reinterpret_cast<const UpStep*>(reinterpret_cast<const char*>(steps_up) + link.up_step);
    const TileInput chain(own_tape + link.from);
    TileOutput result = {own_tape + link.to};
    switch (link.code) {
      GPUSR_UNARY(GPUSR_UNARY_CHAIN)
      GPUSR_BINARY(GPUSR_LEFT_CHAIN)
      GPUSR_BINARY(GPUSR_RIGHT_CHAIN)
      case FIRST_USE_CODE:
        result.set(*chain);
        break;
      case FURTHER_USE_CODE:
        result.set(applied<op::add>(load_tile(result.to), *chain));
        break;
      default:
        __builtin_unreachable();
    }
    result.finish();
  }
}
