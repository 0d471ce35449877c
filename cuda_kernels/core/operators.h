// The value of each operator, on a whole tile. gpusr/expression/operators.py lists them.
#pragma once

#if GPUSR_BITS == 32
#include "core/approximations.h"
#endif

namespace op {

// Each operator is a struct with apply(a, b), which leaves its result in a. A unary one ignores b.

// A few instructions, repeated for each register of the tile.
#define GPUSR_INLINE(name, expression)                                                    \
  struct name {                                                                           \
    static GPUSR_FN Lanes value(Lanes a, [[maybe_unused]] Lanes b) { return expression; } \
    static GPUSR_FN void apply(Tile& a, const Tile& b) {                                  \
      GPUSR_EACH(j) a.part[j] = value(a.part[j], b.part[j]);                              \
    }                                                                                     \
  };

// One shared copy of a longer function.
#define GPUSR_CALLED(name, expression)                                                   \
  struct name {                                                                          \
    static GPUSR_FN Lanes slow(Lanes a, [[maybe_unused]] Lanes b) { return expression; } \
    static GPUSR_FN void apply(Tile& a, const Tile& b) { map_out_of_line<name>(a, b); }  \
  };

// The platform's maths library, a row at a time.
#define GPUSR_LIBRARY(name, expression) \
  GPUSR_CALLED(name, map_lanes(a, b, [](Real a, [[maybe_unused]] Real b) { return expression; }))

GPUSR_INLINE(add, a + b)
GPUSR_INLINE(sub, a - b)
GPUSR_INLINE(mul, (a * b))
GPUSR_INLINE(div, divide(a, b))
GPUSR_INLINE(neg, -a)
GPUSR_INLINE(inv, divide(splat(1), a))
GPUSR_INLINE(square, (a * a))
GPUSR_INLINE(cube, (a * a * a))
GPUSR_INLINE(sqrt, square_root(a))
GPUSR_INLINE(abs, absolute(a))
GPUSR_INLINE(step, a != a ? a : a > splat(0) ? splat(1) : splat(0))
GPUSR_INLINE(min, a != a ? a : a < b ? a : b)
GPUSR_INLINE(max, a != a ? a : a > b ? a : b)

// Inline while every row of the tile is usual. A row's value is the same on every path.
template <class Function, bool is_wave = false>
struct Guarded {
  static GPUSR_FN Lanes slow(Lanes a, Lanes) { return Function::anywhere(a); }
  static GPUSR_FN void apply(Tile& a, const Tile&) {
    LaneBits largest = Function::key(a.part[0]);
    GPUSR_EACH(j) {
      const LaneBits key = Function::key(a.part[j]);
      largest = key > largest ? key : largest;
    }
    if constexpr (is_wave) {
      if (!any_row(largest > Function::SMALL_LIMIT)) {
        GPUSR_EACH(j) a.part[j] = Function::small(a.part[j]);
        return;
      }
    }
    if (__builtin_expect(any_row(largest > Function::LIMIT), false)) {
      map_out_of_line<Guarded>(a, a);
    } else {
      GPUSR_EACH(j) a.part[j] = Function::usual(a.part[j]);
    }
  }
};

// No formula calls `bell`, which serves the derivative of erf.
#if GPUSR_BITS == 32
using sin = Guarded<approximate::Sin, true>;
using cos = Guarded<approximate::Cos, true>;
using log = Guarded<approximate::Log>;
#ifdef GPUSR_NATIVE_EXP
GPUSR_INLINE(exp, approximate::exp(a))
#else
using exp = Guarded<approximate::Exp>;
#endif
GPUSR_CALLED(tan, approximate::tan(a))
GPUSR_CALLED(tanh, approximate::tanh(a))
GPUSR_CALLED(asin, approximate::asin(a))
GPUSR_CALLED(acos, approximate::acos(a))
GPUSR_CALLED(atan, approximate::atan(a))
GPUSR_CALLED(log10, approximate::log10(a))
GPUSR_CALLED(sinh, approximate::sinh(a))
GPUSR_CALLED(cosh, approximate::cosh(a))
GPUSR_CALLED(erf, approximate::erf(a))
GPUSR_CALLED(bell, (approximate::exp(-a * a)))
GPUSR_LIBRARY(pow, ::powf(a, b))
#else
#ifdef GPUSR_FLOAT64_FUNCTIONS
using sin = Guarded<approximate::Sin>;
using cos = Guarded<approximate::Cos>;
using exp = Guarded<approximate::Exp>;
using log = Guarded<approximate::Log>;
#else
GPUSR_LIBRARY(sin, ::sin(a))
GPUSR_LIBRARY(cos, ::cos(a))
GPUSR_LIBRARY(exp, ::exp(a))
GPUSR_LIBRARY(log, ::log(a))
#endif
GPUSR_LIBRARY(tan, ::tan(a))
GPUSR_LIBRARY(tanh, ::tanh(a))
GPUSR_LIBRARY(asin, ::asin(a))
GPUSR_LIBRARY(acos, ::acos(a))
GPUSR_LIBRARY(atan, ::atan(a))
GPUSR_LIBRARY(log10, ::log10(a))
GPUSR_LIBRARY(sinh, ::sinh(a))
GPUSR_LIBRARY(cosh, ::cosh(a))
GPUSR_LIBRARY(erf, ::erf(a))
GPUSR_LIBRARY(bell, (::exp(-a * a)))
GPUSR_LIBRARY(pow, ::pow(a, b))
#endif

}  // namespace op
