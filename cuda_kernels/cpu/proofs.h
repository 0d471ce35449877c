// Proves that a program is monotonic, or keeps to a bound, throughout a box of inputs.
//
// Intervals on a whole box are too wide where a variable occurs twice, so the box is bisected until
// each part is proved, or the centre of one refutes the claim.
#pragma once

#include "core/intervals.h"

// The enclosures that one claim may take, and the bisections above any box.
constexpr int PROOF_WORK = 20000, PROOF_DEPTH = 80;

namespace slope {

// A slope may be infinite, as that of a root at zero, or of a step. Zero times that is zero.
inline Interval times(Interval a, Interval b) {
  if (!(a.low <= a.high && b.low <= b.high)) return interval::undefined();
  const auto product = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const Interval one = interval::between(product(a.low, b.low), product(a.low, b.high));
  const Interval other = interval::between(product(a.high, b.low), product(a.high, b.high));
  return {lesser(one.low, other.low), greater(one.high, other.high)};
}

inline Interval inverse(Interval positive) { return {1 / positive.high, 1 / fabs(positive.low)}; }

inline Interval of_arcsine(Interval a) {
  return inverse(interval::sqrt(interval::sub({1, 1}, interval::square(a))));
}

inline Interval of_power(Interval a, Interval b) {
  const Interval lower = interval::sub(b, {1, 1});
  if (a.low != 0 || lower.low >= 0) return times(b, interval::pow(a, lower));
  const double least = lesser(::pow(a.high, lower.low), ::pow(a.high, lower.high));
  return times(b, {lower.high <= 0 ? least : 0, infinity()});
}

// A power of zero falls from 1 to 0 as the exponent leaves zero.
inline Interval by_exponent(Interval a, Interval b, Interval v) {
  if (a.low == 0 && a.high == 0) return {b.low > 0 ? 0 : -infinity(), 0};
  return times(v, interval::log(a));
}

// The derivative of an operator by its first argument, or its second. v is its value.
inline Interval of_operator(int opcode, bool by_second, Interval a, Interval b, Interval v) {
  using namespace interval;
  constexpr Interval ONE = {1, 1}, MINUS_ONE = {-1, -1};
  const auto chosen = [](bool always, bool never) { return Interval{1.0 * always, 1.0 * !never}; };
  const Interval own = by_second ? b : a, other = by_second ? a : b;
  switch (opcode - FIRST_BINARY) {
    case add_index:
      return ONE;
    case sub_index:
      return by_second ? MINUS_ONE : ONE;
    case mul_index:
      return other;
    case div_index:
      return by_second ? neg(div(div(a, b), b)) : inv(b);
    case pow_index:
      return by_second ? by_exponent(a, b, v) : of_power(a, b);
    case min_index:
      return chosen(own.high<other.low, own.low> other.high);
    case max_index:
      return chosen(own.low > other.high, own.high < other.low);
  }
  switch (UnaryIndex(opcode - FIRST_UNARY)) {
    case neg_index:
      return MINUS_ONE;
    case inv_index:
      return neg(square(v));
    case square_index:
      return add(a, a);
    case cube_index:
      return times({3, 3}, square(a));
    case sqrt_index:
      return inverse(add(v, v));
    case exp_index:
      return v;
    case log_index:
      return inv(a);
    case sin_index:
      return cos(a);
    case cos_index:
      return neg(sin(a));
    case tan_index:
      return add(ONE, square(v));
    case tanh_index:
      return sub(ONE, square(v));
    case asin_index:
      return of_arcsine(a);
    case acos_index:
      return neg(of_arcsine(a));
    case atan_index:
      return inv(add(ONE, square(a)));
    case log10_index:
      return div({LOG10_E, LOG10_E}, a);
    case sinh_index:
      return cosh(a);
    case cosh_index:
      return sinh(a);
    case erf_index:
      return times({TWO_OVER_ROOT_PI, TWO_OVER_ROOT_PI}, exp(neg(square(a))));
    case abs_index:
      return a.low >= 0 ? ONE : a.high <= 0 ? MINUS_ONE : Interval{-1, 1};
    case step_index:
      return {0, v.low < v.high ? infinity() : 0};
  }
  return undefined();
}

}  // namespace slope

struct Sloped {
  Interval value, slope;
};

#define GPUSR_UNARY_BOUNDS(name)   \
  case FIRST_UNARY + name##_index: \
    return interval::name(a);

#define GPUSR_BINARY_BOUNDS(name)   \
  case FIRST_BINARY + name##_index: \
    return interval::name(a, b);

inline Interval operator_bounds(int opcode, Interval a, Interval b) {
  switch (opcode) {
    GPUSR_UNARY(GPUSR_UNARY_BOUNDS)
    GPUSR_BINARY(GPUSR_BINARY_BOUNDS)
  }
  return interval::undefined();
}

// The chain rule on intervals. A slope that is not known is unbounded.
inline Sloped sloped_enclosure(const Tree& tree, const u8* bodies, const Sloped* variables) {
  Sloped stack[MAX_SIZE / 2 + 1];
  int depth = 0;
  for (int node = 0; node < tree.length; ++node) {
    const int opcode = tree.opcodes[node], count = arity(opcode);
    const double operand = tree.operands[node];
    const Sloped* arguments = stack + (depth -= count);
    Sloped result = {{operand, operand}, {0, 0}};
    if (opcode == VARIABLE) {
      result = variables[int(operand)];
    } else if (opcode >= FIRST_DEFINED) {
      result = sloped_enclosure(body_of(bodies, opcode), bodies, arguments);
    } else if (count) {
      const Interval a = arguments[0].value, b = arguments[count - 1].value;
      result.value = operator_bounds(opcode, a, b);
      for (int side = 0; side < count; ++side) {
        const Interval inner = arguments[side].slope;
        if (inner.low == 0 && inner.high == 0) continue;
        const Interval outer = slope::of_operator(opcode, side, a, b, result.value);
        result.slope = interval::add(result.slope, slope::times(outer, inner));
      }
      if (!(result.slope.low <= result.slope.high)) result.slope = {-infinity(), infinity()};
    }
    if (!result.value.is_finite()) return {interval::undefined(), interval::undefined()};
    stack[depth++] = result;
  }
  return stack[0];
}

// It claims that sign * (the slope by a variable) is never negative. Without a variable, the same
// goes for sign * (value - limit).
class Proof {
  const Tree tree_;
  const u8* bodies_;
  const int variables_, variable_;
  const double sign_, limit_;
  const Interval* ranges_;
  Interval box_[MAX_SIZE / 2 + 1];
  int work_ = 0;

  Sloped enclosed(const Interval* box, int by) {
    Sloped variables[MAX_SIZE / 2 + 1];
    for (int i = 0; i < variables_; ++i)
      variables[i] = {box[i], {1.0 * (i == by), 1.0 * (i == by)}};
    ++work_;
    return sloped_enclosure(tree_, bodies_, variables);
  }

  Interval signed_by_claim(Interval a) const { return sign_ > 0 ? a : interval::neg(a); }

  Interval claimed(const Interval* box) {
    const Sloped found = enclosed(box, variable_);
    return signed_by_claim(variable_ < 0 ? interval::sub(found.value, {limit_, limit_})
                                         : found.slope);
  }

  // At least zero if the box is proved. Where the value is monotonic, its least is at an end.
  double margin() {
    Interval face[MAX_SIZE / 2 + 1];
    for (int i = 0; i < variables_; ++i) face[i] = box_[i];
    double least = claimed(face).low;
    if (variable_ < 0 && least < 0) {
      for (int i = 0; i < variables_; ++i) {
        const Interval slope = signed_by_claim(enclosed(face, i).slope);
        if (slope.low >= 0) face[i].high = face[i].low;
        if (slope.high <= 0) face[i].low = face[i].high;
      }
      least = claimed(face).low;
    }
    return least > -1e300 ? least : -1e300;
  }

  // A range over decades is halved in its logarithm.
  static double middle(Interval a) {
    return a.low > 0 && a.high > 10 * a.low ? sqrt(a.low) * sqrt(a.high) : a.low / 2 + a.high / 2;
  }

  bool is_refuted() {
    Interval centre[MAX_SIZE / 2 + 1];
    for (int i = 0; i < variables_; ++i) centre[i] = {middle(box_[i]), middle(box_[i])};
    return !(claimed(centre).high >= 0);
  }

  Interval half(Interval whole, bool is_upper) const {
    return is_upper ? Interval{middle(whole), whole.high} : Interval{whole.low, middle(whole)};
  }

  // The variable whose halves come closest to a proof. Among equals it is the widest.
  int best_split() {
    int best = -1;
    double best_score = -infinity(), best_width = 0;
    for (int i = 0; i < variables_; ++i) {
      const Interval whole = box_[i];
      if (!(whole.low < middle(whole) && middle(whole) < whole.high)) continue;
      double score = 0;
      for (int is_upper = 0; is_upper < 2; ++is_upper) {
        box_[i] = half(whole, is_upper);
        score += variables_ > 1 ? lesser(margin(), 0.0) : 0;
      }
      box_[i] = whole;
      const double width = (whole.high - whole.low) / (ranges_[i].high - ranges_[i].low);
      // A range that is already narrow must gain more, or one variable would take every turn.
      score *= 1 - 0.2 * sqrt(width);
      if (score > best_score || (score == best_score && width > best_width)) {
        best = i, best_score = score, best_width = width;
      }
    }
    return best;
  }

 public:
  Proof(const ProveArgs& args, i64 claim)
      : tree_{args.opcodes, args.operands, args.lengths[0]},
        bodies_(args.bodies),
        variables_(int(args.variables)),
        variable_(int(args.claims[3 * claim])),
        sign_(args.claims[3 * claim + 1]),
        limit_(args.claims[3 * claim + 2]),
        ranges_(reinterpret_cast<const Interval*>(args.ranges)) {
    for (int i = 0; i < variables_; ++i) box_[i] = ranges_[i];
  }

  bool holds(int depth = 0) {
    if (margin() >= 0) return true;
    if (work_ > PROOF_WORK || depth > PROOF_DEPTH || is_refuted()) return false;
    const int split = best_split();
    if (split < 0) return false;
    const Interval whole = box_[split];
    for (int is_upper = 0; is_upper < 2; ++is_upper) {
      box_[split] = half(whole, is_upper);
      if (!holds(depth + 1)) return false;
    }
    box_[split] = whole;
    return true;
  }
};
