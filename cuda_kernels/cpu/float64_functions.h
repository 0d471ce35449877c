// The commonest float64 functions on whole registers, within two ulps, for CPUs that fuse their
// multiply-adds. They have the two forms of those in core/approximations.h. The series are
// Taylor's.
#pragma once

namespace approximate {

// Adding 1.5 * 2^52 rounds to an integer, and leaves it in the low bits.
constexpr double ROUNDER = 0x1.8p52;
constexpr u64 SIGN = 1ull << 63;
constexpr double LOG_TWO = 0x1.62e42fefa39efp-1, LOG_TWO_REST = 0x1.abc9e3b39803fp-56;

GPUSR_FN LaneBits bits_of(Lanes x) { return bit_cast<LaneBits>(x); }
GPUSR_FN Lanes from_bits(LaneBits x) { return bit_cast<Lanes>(x); }

constexpr double factorial(int n) { return n ? n * factorial(n - 1) : 1; }

// 1/first! + x/(first + step)! + x^2/(first + 2 step)! and so on, up to 1/last!.
template <int first, int step, int last>
GPUSR_FN Lanes factorial_series(Lanes x) {
  constexpr double coefficient = 1 / factorial(first);
  if constexpr (first == last) {
    return splat(coefficient);
  } else {
    return multiply_add(factorial_series<first + step, step, last>(x), x, splat(coefficient));
  }
}

// The maths library takes the rows beyond a function's limit.
template <class Function>
GPUSR_FN Lanes usual_or(double (*library)(double), Lanes x) {
  const Lanes others = map_lanes(x, x, [&](double value, double) { return library(value); });
  return Function::key(x) > Function::LIMIT ? others : Function::usual(x);
}

struct Exp {
  static constexpr u64 LIMIT = 0x4085e00000000000ull;  // 700
  static GPUSR_FN LaneBits key(Lanes x) { return bits_of(absolute(x)); }

  static GPUSR_FN Lanes usual(Lanes x) {
    const Lanes rounded = multiply_add(x, splat(1 / LOG_TWO), splat(ROUNDER)),
                k = rounded - ROUNDER;
    const Lanes rest = multiply_add(k, splat(-LOG_TWO_REST), multiply_add(k, splat(-LOG_TWO), x));
    return from_bits(bits_of(factorial_series<0, 1, 13>(rest)) + (bits_of(rounded) << 52));
  }

  static GPUSR_FN Lanes anywhere(Lanes x) { return usual_or<Exp>(::exp, x); }
};

struct Log {
  static constexpr u64 SMALLEST = 1ull << 52, LIMIT = 0x7fe * SMALLEST - 1;
  static GPUSR_FN LaneBits key(Lanes x) { return bits_of(x) - SMALLEST; }

  static GPUSR_FN Lanes usual(Lanes x) {
    // x = 2^k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    constexpr u64 ONE = 0x3ff * SMALLEST, ROOT_HALF = 0x3fe6a09e667f3bcdull;
    const LaneBits moved = bits_of(x) + (ONE - ROOT_HALF);
    const Lanes k = from_bits((moved >> 52) + bits_of(splat(ROUNDER))) - (ROUNDER + 1023);
    const Lanes f = from_bits((moved & (SMALLEST - 1)) + ROOT_HALF) - 1;
    // log(1 + f) = 2 atanh(s), whose first term is 2 s = f - s f.
    const Lanes s = f / (2 + f), square = s * s;
    Lanes tail = splat(0);
    GPUSR_UNROLL for (int n = 21; n > 1; n -= 2) tail = multiply_add(tail, square, splat(2.0 / n));
    const Lanes small = multiply_add(s, multiply_add(tail, square, -f), k * LOG_TWO_REST);
    return multiply_add(k, splat(LOG_TWO), f + small);
  }

  static GPUSR_FN Lanes anywhere(Lanes x) { return usual_or<Log>(::log, x); }
};

// sin(x + quarters * pi/2), from the sine or the cosine of an angle within pi/4 of zero.
template <int quarters>
struct Wave {
  static constexpr u64 LIMIT = 0x41cdcd6500000000ull;  // 1e9
  static GPUSR_FN LaneBits key(Lanes x) { return bits_of(absolute(x)); }

  static GPUSR_FN Lanes usual(Lanes x) {
    constexpr double HALF_PI[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54,
                                  -0x1.f1976b7ed8fbcp-110};
    Lanes angle = absolute(x);
    const Lanes rounded = multiply_add(angle, splat(1 / HALF_PI[0]), splat(ROUNDER));
    GPUSR_UNROLL for (double part : HALF_PI) {
      angle = multiply_add(ROUNDER - rounded, splat(part), angle);
    }
    const Lanes square = -angle * angle;
    const Lanes sine = multiply_add(factorial_series<3, 2, 17>(square) * square, angle, angle);
    const LaneBits turns = bits_of(rounded) + quarters;
    const Lanes size = (turns & 1) != 0 ? factorial_series<0, 2, 16>(square) : sine;
    const LaneBits sign = quarters ? turns << 62 : turns << 62 ^ bits_of(x);
    return from_bits(bits_of(size) ^ (sign & SIGN));
  }

  static GPUSR_FN Lanes anywhere(Lanes x) {
    return quarters ? usual_or<Wave>(::cos, x) : usual_or<Wave>(::sin, x);
  }
};

using Sin = Wave<0>;
using Cos = Wave<1>;

}  // namespace approximate
