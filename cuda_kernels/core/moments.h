// Sums a program's outputs y against the standardised target t, a segment at a time, as the tiles
// are produced. Both passes sum d = (y - shift) * scale and e = t - slope * d, with weights.
#pragma once

#include "core/interpreter.h"

struct Frame {
  Real shift, scale, slope;
};

// Stored as [segments, programs]. The fast pass has e = t, whose own sums are known.
struct alignas(2 * sizeof(Real)) Sums {
  Real shift, d, dd, de, e, ee;
};

// The fast pass halves d and damps its sum, so that neither can overflow. That sum is then finite
// exactly when every output is, which decides validity at no cost.
constexpr Real FAST_SCALE = 0.5, DAMPING = 0x1p-16;

// The shift is the output on the segment's first row. Padding repeats that row, and so adds zero.
template <class AnyTask>
GPUSR_FN Sums fast_sums(AnyTask task, bool is_weighted) {
  Real shift = 0;
  Lanes d_sum = {}, dd_sum = {}, de_sum = {};
  for (int tile = 0; tile < task.tiles; ++tile, task.columns += task.tile_bytes) {
    Tile d = task.outputs(tile);
    if (tile == 0) shift = first_row(d);
    GPUSR_EACH(j)
      d.part[j] = multiply_add(d.part[j], splat(FAST_SCALE), splat(-FAST_SCALE * shift));
    // Each tile is summed apart, so that rounding errors grow with neither count alone.
    Lanes d_tile = {}, dd_tile = {}, de_tile = {};
    const Tile target = load_tile(task.columns + TARGET_OFFSET);
    const auto add = [&](int j, Lanes weighted) {
      d_tile = multiply_add(weighted, splat(DAMPING), d_tile);
      dd_tile = multiply_add(weighted, d.part[j], dd_tile);
      de_tile = multiply_add(weighted, target.part[j], de_tile);
    };
    if (is_weighted) {
      const Tile weight = load_tile(task.columns + WEIGHT_OFFSET);
      GPUSR_EACH(j) add(j, weight.part[j] * d.part[j]);
    } else {
      GPUSR_EACH(j) add(j, d.part[j]);
    }
    d_sum += d_tile;
    dd_sum += dd_tile;
    de_sum += de_tile;
    // Most invalid programs show it at once.
    if (tile == 0 && any_row(d_sum != d_sum)) break;
  }
  return {shift, sum_rows(d_sum), sum_rows(dd_sum), sum_rows(de_sum), 0, 0};
}

// Sums again in the frame that `merge_sums` chose, for the programs that it left pending.
template <class AnyTask>
GPUSR_FN Sums careful_sums(AnyTask task, Frame frame) {
  Lanes d_sum = {}, dd_sum = {}, de_sum = {}, e_sum = {}, ee_sum = {};
  for (int tile = 0; tile < task.tiles; ++tile, task.columns += task.tile_bytes) {
    const Tile outputs = task.outputs(tile);
    const Tile target = load_tile(task.columns + TARGET_OFFSET);
    const Tile weight = load_tile(task.columns + WEIGHT_OFFSET);
    Lanes d_tile = {}, dd_tile = {}, de_tile = {}, e_tile = {}, ee_tile = {};
    GPUSR_EACH(j) {
      const Lanes w = weight.part[j];
      const Lanes scaled =
          multiply_add(outputs.part[j], splat(frame.scale), splat(-frame.shift * frame.scale));
      // A row without weight may overflow in this frame.
      const Lanes d = w > 0 ? scaled : w;
      const Lanes e = multiply_add(d, splat(-frame.slope), target.part[j]);
      d_tile += w * d;
      e_tile += w * e;
      dd_tile = multiply_add(w * d, d, dd_tile);
      de_tile = multiply_add(w * d, e, de_tile);
      ee_tile = multiply_add(w * e, e, ee_tile);
    }
    d_sum += d_tile;
    dd_sum += dd_tile;
    de_sum += de_tile;
    e_sum += e_tile;
    ee_sum += ee_tile;
  }
  return {frame.shift,      sum_rows(d_sum), sum_rows(dd_sum),
          sum_rows(de_sum), sum_rows(e_sum), sum_rows(ee_sum)};
}

GPUSR_FN Sums sum_fast_task(const SumFastArgs& args, u32 index, const Worker& worker) {
  const u32 programs = u32(args.programs);
  return fast_sums(Task(args, index % programs, index / programs, worker), args.weighted);
}

GPUSR_FN Sums sum_careful_task(const SumCarefulArgs& args, i64 program, i64 segment,
                               const Worker& worker) {
  const Frame frame = reinterpret_cast<const Frame*>(args.frames)[program];
  return careful_sums(Task(args, program, segment, worker), frame);
}
