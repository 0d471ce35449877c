// Encloses a program's float64 outputs over a box of inputs (Keijzer, 2003), or finds that it may
// be undefined there. One thread takes one program.
//
// Correct rounding is monotonic, so + - * / and sqrt need no outward step to enclose what NumPy
// computes. The other functions are widened, because maths libraries differ.
#pragma once

#include "core/trees.h"

struct Interval {
  double low, high;

  GPUSR_FN bool is_finite() const { return fabs(low) < infinity() && fabs(high) < infinity(); }
  GPUSR_FN bool holds_zero() const { return low <= 0 && 0 <= high; }
};

namespace interval {

constexpr double PI = 3.141592653589793;
// Eight ulps: four for NumPy's functions, two for CUDA's, and a margin.
constexpr double LIBRARY_ERROR = 0x1p-49;
// What a result may be off by once it underflows.
constexpr double UNDERFLOW_ERROR = 0x1p-1070;

GPUSR_FN Interval undefined() { return {not_a_number(), not_a_number()}; }

GPUSR_FN Interval between(double a, double b) { return a < b ? Interval{a, b} : Interval{b, a}; }

GPUSR_FN Interval hull(Interval a, Interval b) {
  if (!a.is_finite() || !b.is_finite()) return undefined();
  return {lesser(a.low, b.low), greater(a.high, b.high)};
}

// Zero stays, so that sqrt(log(x)) is defined from x = 1.
GPUSR_FN Interval widened(Interval a) {
  return {a.low - fabs(a.low) * LIBRARY_ERROR, a.high + fabs(a.high) * LIBRARY_ERROR};
}

GPUSR_FN Interval widened_positive(Interval a) {
  a = widened(a);
  return {greater(a.low - UNDERFLOW_ERROR, 0.0), a.high + UNDERFLOW_ERROR};
}

GPUSR_FN Interval within_one(Interval a) { return {greater(a.low, -1.0), lesser(a.high, 1.0)}; }

// Whether the interval may hold (k + phase) * period for a whole k.
GPUSR_FN bool reaches(Interval a, double phase, double period) {
  const double low = a.low / period - phase, high = a.high / period - phase;
  const double slack = LIBRARY_ERROR * (1 + fabs(low) + fabs(high));
  return floor(high + slack) >= low - slack;
}

// A sine or cosine, whose peaks lie at `phase` of each turn.
template <class F>
GPUSR_FN Interval wave(Interval a, double phase, F f) {
  const bool peak = reaches(a, phase, 2 * PI), trough = reaches(a, phase + 0.5, 2 * PI);
  if (peak && trough) return {-1, 1};
  const Interval ends = within_one(widened(between(f(a.low), f(a.high))));
  return {trough ? -1 : ends.low, peak ? 1 : ends.high};
}

// A rule for each operator. Its arguments are finite, and an end that is not means undefined.

GPUSR_FN Interval add(Interval a, Interval b) { return {a.low + b.low, a.high + b.high}; }
GPUSR_FN Interval sub(Interval a, Interval b) { return {a.low - b.high, a.high - b.low}; }

GPUSR_FN Interval mul(Interval a, Interval b) {
  return hull(between(a.low * b.low, a.low * b.high), between(a.high * b.low, a.high * b.high));
}

GPUSR_FN Interval div(Interval a, Interval b) {
  if (b.holds_zero()) return undefined();
  return hull(between(a.low / b.low, a.low / b.high), between(a.high / b.low, a.high / b.high));
}

GPUSR_FN Interval min(Interval a, Interval b) {
  return {lesser(a.low, b.low), lesser(a.high, b.high)};
}

GPUSR_FN Interval max(Interval a, Interval b) {
  return {greater(a.low, b.low), greater(a.high, b.high)};
}

GPUSR_FN Interval neg(Interval a) { return {-a.high, -a.low}; }
GPUSR_FN Interval inv(Interval a) { return div({1, 1}, a); }

GPUSR_FN Interval abs(Interval a) {
  const Interval sizes = between(fabs(a.low), fabs(a.high));
  return {a.holds_zero() ? 0 : sizes.low, sizes.high};
}

GPUSR_FN Interval step(Interval a) { return {1.0 * (a.low > 0), 1.0 * (a.high > 0)}; }
GPUSR_FN Interval square(Interval a) { return mul(abs(a), abs(a)); }
GPUSR_FN Interval cube(Interval a) { return {a.low * a.low * a.low, a.high * a.high * a.high}; }
GPUSR_FN Interval sqrt(Interval a) { return {::sqrt(a.low), ::sqrt(a.high)}; }
GPUSR_FN Interval log(Interval a) { return widened({::log(a.low), ::log(a.high)}); }
GPUSR_FN Interval asin(Interval a) { return widened({::asin(a.low), ::asin(a.high)}); }
GPUSR_FN Interval acos(Interval a) { return widened({::acos(a.high), ::acos(a.low)}); }
GPUSR_FN Interval atan(Interval a) { return widened({::atan(a.low), ::atan(a.high)}); }
GPUSR_FN Interval tanh(Interval a) { return within_one(widened({::tanh(a.low), ::tanh(a.high)})); }
GPUSR_FN Interval log10(Interval a) { return widened({::log10(a.low), ::log10(a.high)}); }
GPUSR_FN Interval sinh(Interval a) { return widened({::sinh(a.low), ::sinh(a.high)}); }

GPUSR_FN Interval cosh(Interval a) {
  const Interval ends = widened({::cosh(abs(a).low), ::cosh(abs(a).high)});
  return {greater(ends.low, 1.0), ends.high};
}

// A subnormal end needs an absolute margin, which must not change its sign.
GPUSR_FN Interval erf(Interval a) {
  const Interval ends = widened({::erf(a.low), ::erf(a.high)});
  return within_one({ends.low - lesser(fabs(ends.low), UNDERFLOW_ERROR),
                     ends.high + lesser(fabs(ends.high), UNDERFLOW_ERROR)});
}

GPUSR_FN Interval exp(Interval a) {
  const Interval ends = widened_positive({::exp(a.low), ::exp(a.high)});
  return {a.low == 0 ? 1 : ends.low, a.high == 0 ? 1 : ends.high};
}

GPUSR_FN Interval sin(Interval a) {
  return wave(a, 0.25, [](double x) { return ::sin(x); });
}

GPUSR_FN Interval cos(Interval a) {
  return wave(a, 0, [](double x) { return ::cos(x); });
}

GPUSR_FN Interval tan(Interval a) {
  return reaches(a, 0.5, PI) ? undefined() : widened({::tan(a.low), ::tan(a.high)});
}

// For a base that is not negative, the power is monotonic in each argument.
GPUSR_OUT_OF_LINE Interval positive_pow(Interval a, Interval b) {
  const Interval corners = hull(between(::pow(a.low, b.low), ::pow(a.low, b.high)),
                                between(::pow(a.high, b.low), ::pow(a.high, b.high)));
  return widened_positive(corners);
}

GPUSR_FN Interval pow(Interval a, Interval b) {
  if (a.low >= 0) return positive_pow(a, b);
  if (b.low != b.high || b.low != floor(b.low)) return undefined();
  if (b.low == 2 * floor(b.low / 2)) return positive_pow(abs(a), b);
  const Interval left = neg(positive_pow({greater(-a.high, 0.0), -a.low}, b));
  return a.high < 0 ? left : hull(left, positive_pow({0, a.high}, b));
}

}  // namespace interval

#define GPUSR_UNARY_RULE(name)     \
  case FIRST_UNARY + name##_index: \
    top = interval::name(top);     \
    break;

#define GPUSR_BINARY_RULE(name)                \
  case FIRST_BINARY + name##_index:            \
    top = interval::name(stack[--depth], top); \
    break;

// For one of the user's operators, the walk turns to its body, and comes back.
template <class Args>
GPUSR_FN Interval enclosure(const Args& args, i64 program) {
  const Tree whole = {args.opcodes + program * args.width, args.operands + program * args.width,
                      args.lengths[program]};
  const Interval* ranges = reinterpret_cast<const Interval*>(args.ranges);
  Interval stack[(MAX_SIZE + MAX_BODY) / 2 + 1], arguments[2] = {}, top = {};
  Tree tree = whole;
  for (int node = 0, depth = 0, caller = -1; node < tree.length; ++node) {
    const int opcode = tree.opcodes[node];
    const double operand = tree.operands[node];
    switch (opcode) {
      case CONSTANT:
        stack[depth++] = top;
        top = {operand, operand};
        break;
      case VARIABLE:
        stack[depth++] = top;
        top = caller < 0 ? ranges[int(operand)] : arguments[int(operand)];
        break;
        GPUSR_UNARY(GPUSR_UNARY_RULE)
        GPUSR_BINARY(GPUSR_BINARY_RULE)
      default:
        for (int i = arity(opcode) - 1; i >= 0; --i) {
          arguments[i] = top;
          top = stack[--depth];
        }
        tree = body_of(args.bodies, opcode);
        caller = node;
        node = -1;
    }
    if (!top.is_finite()) return interval::undefined();
    if (caller >= 0 && node == tree.length - 1) {
      tree = whole;
      node = caller;
      caller = -1;
    }
  }
  return top;
}

GPUSR_FN void enclose_program(const EncloseArgs& args, i64 program) {
  reinterpret_cast<Interval*>(args.bounds)[program] = enclosure(args, program);
}
