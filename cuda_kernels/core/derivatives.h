// The partial derivatives of each operator, on a whole tile.
#pragma once

#include "core/operators.h"

template <class Operator>
GPUSR_FN Tile applied(Tile a, const Tile& b) {
  Operator::apply(a, b);
  return a;
}

// `by_first` is the derivative by the argument a, and `by_second` by b. v is the operator's value.
// Each takes the derivative g of something by v, and returns its derivative by the argument.
namespace by_first {}
namespace by_second {}

// f is the value of the operator `helper` at a.
#define GPUSR_HELPED_RULE(argument, name, helper, expression)                                \
  namespace argument {                                                                       \
  GPUSR_FN Tile name(Tile chain, const Tile& first, const Tile& second, const Tile& value) { \
    const Tile helped = applied<op::helper>(first, first);                                   \
    GPUSR_EACH(j) {                                                                          \
      [[maybe_unused]] const Lanes g = chain.part[j], a = first.part[j], b = second.part[j], \
                                   v = value.part[j], f = helped.part[j];                    \
      chain.part[j] = expression;                                                            \
    }                                                                                        \
    return chain;                                                                            \
  }                                                                                          \
  }

#define GPUSR_RULE(name, expression) GPUSR_HELPED_RULE(by_first, name, neg, expression)
#define GPUSR_RULES(name, first, second) \
  GPUSR_RULE(name, first) GPUSR_HELPED_RULE(by_second, name, neg, second)

GPUSR_RULES(add, g, g)
GPUSR_RULES(sub, g, -g)
GPUSR_RULES(mul, (g * b), (g * a))
GPUSR_RULES(div, quick_divide(g, b), quick_divide(-g* v, b))
GPUSR_RULES(min, v == a ? g : splat(0), v == a ? splat(0) : g)
GPUSR_RULES(max, v == a ? g : splat(0), v == a ? splat(0) : g)
GPUSR_RULE(pow, (g * b * quick_divide(v, a)))
GPUSR_HELPED_RULE(by_second, pow, log, (g * v * f))
GPUSR_RULE(neg, -g)
GPUSR_RULE(inv, (-g * v * v))
GPUSR_RULE(square, (g * (a + a)))
GPUSR_RULE(cube, (splat(3) * g * a * a))
GPUSR_RULE(sqrt, quick_divide(g, v + v))
GPUSR_RULE(abs, a < splat(0) ? -g : g)
GPUSR_RULE(step, splat(0))
GPUSR_RULE(exp, (g * v))
GPUSR_RULE(log, quick_divide(g, a))
#if GPUSR_BITS == 32
GPUSR_RULE(sin, (g * approximate::Cos::rough(a)))
GPUSR_RULE(cos, (-g * approximate::Sin::rough(a)))
#else
GPUSR_HELPED_RULE(by_first, sin, cos, (g * f))
GPUSR_HELPED_RULE(by_first, cos, sin, (-g * f))
#endif
GPUSR_RULE(tan, (g * (splat(1) + v * v)))
GPUSR_RULE(tanh, (g * (splat(1) - v * v)))
GPUSR_RULE(asin, quick_divide(g, square_root(splat(1) - a * a)))
GPUSR_RULE(acos, quick_divide(-g, square_root(splat(1) - a * a)))
GPUSR_RULE(atan, quick_divide(g, splat(1) + a * a))
GPUSR_RULE(log10, quick_divide(Real(LOG10_E) * g, a))
GPUSR_HELPED_RULE(by_first, sinh, cosh, (g * f))
GPUSR_HELPED_RULE(by_first, cosh, sinh, (g * f))
GPUSR_HELPED_RULE(by_first, erf, bell, (g * f * Real(TWO_OVER_ROOT_PI)))
