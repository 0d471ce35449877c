// Merges a program's segments in float64, and either writes its statistics or asks for a careful
// pass in a better frame. docs/numerics.md explains the thresholds.
#pragma once

#include "core/moments.h"
#include "core/statistics.h"

#if GPUSR_BITS == 32
constexpr double EPSILON = 0x1p-23;
constexpr double TINY_SQUARES = 1e-24;  // below this, squares may have underflowed
constexpr double RESCALE = 0x1p88;      // brings any overflowed or underflowed square into range
constexpr double MAX_LOSS_OF_DIGITS = 0x1p9;
#else
constexpr double EPSILON = 0x1p-52;
constexpr double TINY_SQUARES = 1e-280;
constexpr double RESCALE = 0x1p760;
constexpr double MAX_LOSS_OF_DIGITS = 0x1p16;
#endif
constexpr double MAX_CANCELLATION = 16;
constexpr double CONSTANT_ULPS = 16;

struct Totals {
  double d, dd, de, e, ee;
  double summed_squares;  // what dd would be if nothing cancelled; it sets the rounding error
  double poison;          // NaN if any output is not finite
};

// One pass over one program. The fast one has the shift of the first segment.
struct Pass {
  i64 program;
  Frame frame;
  bool is_careful, may_retry;
};

// `segment` holds the sums of the weights and of the weighted target.
GPUSR_FN void add_segment(Totals& totals, const Sums& sums, const double* segment,
                          const Pass& pass) {
  const double weight = segment[0], target = segment[1], scale = pass.frame.scale;
  const double moved = sums.shift * scale - pass.frame.shift * scale;
  const double d = pass.is_careful ? double(sums.d) : sums.d / double(DAMPING);
  totals.d += d + moved * weight;
  totals.dd += sums.dd + moved * (2 * d + moved * weight);
  totals.de += sums.de + moved * target;
  totals.e += pass.is_careful ? double(sums.e) : target;
  totals.ee += pass.is_careful ? double(sums.ee) : weight;
  totals.summed_squares += sums.dd + moved * moved * weight;
  totals.poison += sums.d - sums.d;
}

// Writes the program's statistics, or calls `retry` with the frame for another pass.
template <class Args, class Retry>
GPUSR_FN void conclude(const Args& args, const Pass& pass, const Totals& totals, Retry retry) {
  const auto request_pass = [&](double shift, double scale, double slope) {
    retry(Frame{Real(shift), Real(scale), Real(slope)});
  };
  const i64 program = pass.program;
  const double shift = pass.frame.shift, scale = pass.frame.scale;
  if (!pass.is_careful) {
    if (totals.poison != 0) return write_invalid(args, program);
    // The margin leaves room to move the shift without overflowing.
    if (!(totals.summed_squares < (GPUSR_BITS == 32 ? 1e36 : 1e300))) {
      return request_pass(shift, 1 / RESCALE, 0);
    }
    // Beside a larger shift, no difference is small enough to underflow.
    if (totals.summed_squares < TINY_SQUARES && fabs(shift) < 0x1p-10) {
      return request_pass(shift, RESCALE, 0);
    }
  }

  const double share = 1 / args.total_weight;
  const double d = totals.d * share, e = totals.e * share;
  const double summed = totals.summed_squares * share, ee = totals.ee * share;
  const double variance = greater(totals.dd * share - d * d, 0.0);
  const double covariance = totals.de * share - d * e;
  const double correction = variance > 0 ? covariance / variance : 0;
  const double slope = pass.frame.slope + correction;
  const double residual = greater(ee - e * e - correction * covariance, 0.0);
  const double centre = shift * scale + d, noise = CONSTANT_ULPS * EPSILON * fabs(centre);

  if (pass.may_retry && sqrt(summed) > noise) {
    if (summed > MAX_CANCELLATION * variance) {
      return request_pass(centre / scale, scale, 0);
    }
    // The residual is a difference of terms of this size. Rounding t leaves a floor anyway.
    const double terms = ee * (summed / variance);
    if (args.target_deviation > 0 && terms > MAX_LOSS_OF_DIGITS * (residual + squared(EPSILON))) {
      return request_pass(centre / scale, scale, slope);
    }
  }

  // Normalising makes the two shares add up to var(t), whatever the rounding.
  const double deviation = sqrt(variance), fitted = slope * deviation;
  const double total = fitted * fitted + residual;
  const double unexplained = total > 0 ? residual / total : 1;
  write_statistics(args, program,
                   {centre / scale, deviation / scale, fitted * args.target_deviation,
                    sqrt(unexplained) * args.target_deviation, deviation <= noise});
}

GPUSR_FN const Sums& sums_of(const MergeSumsArgs& args, i64 program, i64 segment) {
  return reinterpret_cast<const Sums*>(args.sums)[segment * args.programs + program];
}

GPUSR_FN i64 merge_count(const MergeSumsArgs& args) {
  return args.careful ? *args.pending_count : args.programs;
}

GPUSR_FN Pass start_merging(const MergeSumsArgs& args, i64 item) {
  const bool may_retry = args.may_retry;
  if (!args.careful) return {item, {sums_of(args, item, 0).shift, FAST_SCALE, 0}, false, may_retry};
  const i64 program = args.pending[item];
  return {program, reinterpret_cast<const Frame*>(args.frames)[program], true, may_retry};
}

// Adds every `step`-th segment from `first` on.
GPUSR_FN Totals merge_segments(const MergeSumsArgs& args, const Pass& pass, int first, int step) {
  Totals totals = {};
  for (i64 segment = first; segment < args.segments; segment += step) {
    const Sums sums = sums_of(args, pass.program, segment);
    add_segment(totals, sums, args.segment_totals + 2 * segment, pass);
  }
  return totals;
}

GPUSR_FN void write_or_retry(const MergeSumsArgs& args, const Pass& pass, const Totals& totals) {
  conclude(args, pass, totals, [&](Frame frame) {
    reinterpret_cast<Frame*>(args.frames)[pass.program] = frame;
    // The list's order varies from run to run, and no result depends on it.
    args.retry[next_index(args.retry_count)] = i32(pass.program);
  });
}
