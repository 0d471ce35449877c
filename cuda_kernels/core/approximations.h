// Float32 functions on whole registers, without branches. Each carries NaN and infinity through
// as NumPy does. scripts/fit_polynomials.py gives the coefficients; docs/numerics.md the budgets.
#pragma once

namespace approximate {

constexpr float HALF_PI = 1.5707964f;
// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
constexpr float ROUNDER = 12582912.0f;
constexpr u32 SIGN = 0x80000000u;

GPUSR_FN LaneBits bits_of(Lanes x) { return bit_cast<LaneBits>(x); }
GPUSR_FN Lanes from_bits(LaneBits x) { return bit_cast<Lanes>(x); }

GPUSR_FN Lanes with_sign_of(Lanes x, Lanes magnitude) {
  return from_bits(bits_of(magnitude) | (bits_of(x) & SIGN));
}

// Coefficients run from the lowest power up.
GPUSR_FN Lanes polynomial(Lanes, float last) { return splat(last); }

template <class... Higher>
GPUSR_FN Lanes polynomial(Lanes x, float lowest, Higher... higher) {
  return multiply_add(polynomial(x, higher...), x, splat(lowest));
}

// x + x^3 * (a polynomial in x^2)
template <class... Coefficients>
GPUSR_FN Lanes odd_series(Lanes x, Coefficients... coefficients) {
  const Lanes square = x * x;
  // Adding +0 costs nothing, and lets -0 keep its sign.
  return multiply_add(polynomial(square, 0.0f, coefficients...), x, x);
}

// Four functions are common enough to have two forms. `usual` is short, and right wherever the
// `key` is at most the `LIMIT`. `anywhere` gives the same value there, and is right elsewhere too.
// A wave has a third, `small`, which gives that value sooner up to its `SMALL_LIMIT`.

constexpr u32 ONE = 0x3f800000u, SMALLEST = 0x00800000u, INFINITE = 0x7f800000u;

struct Exp {
  static constexpr u32 LIMIT = 0x42ac0000u;  // 86
  static GPUSR_FN LaneBits key(Lanes x) { return bits_of(absolute(x)); }

  // exp(x) = 2^k * fraction, where `rounded` is ROUNDER + k.
  static GPUSR_FN Lanes rounded(Lanes x) {
    return multiply_add(x, splat(1.442695f), splat(ROUNDER));
  }

  static GPUSR_FN Lanes fraction(Lanes x) {
    // log(2) in two parts. The first is short enough for its multiples to be exact.
    const Lanes k = rounded(x) - ROUNDER;
    const Lanes r =
        multiply_add(k, splat(0.00021219444f), multiply_add(k, splat(-0.693359375f), x));
    return polynomial(r, 1.0f, 1.0f, 0.49999994f, 0.16666521f, 0.04166839f, 0.008368734f,
                      0.0013814726f);
  }

  static GPUSR_FN Lanes usual(Lanes x) {
    return from_bits(bits_of(fraction(x)) + (bits_of(rounded(x)) << 23));
  }

  static GPUSR_FN Lanes anywhere(Lanes x) {
    // Both comparisons are false for NaN, which therefore survives.
    x = splat(89.0f) < x ? splat(89.0f) : x;
    x = splat(-104.0f) > x ? splat(-104.0f) : x;
    // 2^k as two factors, because k can lie just outside the range of exponents.
    const LaneBits biased = bits_of(rounded(x)) + 254u, half = biased >> 1;
    return fraction(x) * from_bits(half << 23) * from_bits((biased - half) << 23);
  }
};

GPUSR_FN Lanes exp(Lanes x) {
#ifdef GPUSR_NATIVE_EXP
  return GPUSR_NATIVE_EXP(x);
#else
  return Exp::anywhere(x);
#endif
}

struct Log {
  static constexpr u32 LIMIT = INFINITE - SMALLEST - 1;
  static GPUSR_FN LaneBits key(Lanes x) { return bits_of(x) - SMALLEST; }

  static GPUSR_FN Lanes usual(Lanes x) {
    // x = 2^k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    constexpr u32 ROOT_HALF = 0x3f3504f3u;
    const LaneBits moved = bits_of(x) + (ONE - ROOT_HALF);
    const Lanes k = from_bits((moved >> 23) + 0x4b400000u) - (ROUNDER + 127.0f);
    const Lanes f = from_bits((moved & 0x007fffffu) + ROOT_HALF) - 1.0f;
    const Lanes tail =
        polynomial(f, -0.49999988f, 0.33333325f, -0.25001583f, 0.2000197f, -0.16609092f,
                   0.14181906f, -0.13242996f, 0.12903872f, -0.0762103f);
    return multiply_add(k, splat(0.6931472f), multiply_add(tail * f, f, f));
  }

  static GPUSR_FN Lanes anywhere(Lanes x) {
    const Lanes inf = splat(float(infinity())), nan = splat(float(not_a_number()));
    const Lanes positive = x < inf ? usual(x) : x, other = x == 0.0f ? -inf : nan;
    return x > 0.0f ? positive : other;
  }
};

// x * 2/pi modulo 4, for finite x beyond 2^-7, with 62 bits after the point (Payne and Hanek).
// Only a window of 96 bits of 2/pi matters: earlier ones add multiples of 4.
GPUSR_FN u64 quarter_turns(float x) {
  constexpr u64 A = 0xa2f9836eull, B = 0x4e441529fc2757d1ull, C = 0xf534ddc0db629599ull,
                D = 0x3c439041fe5163abull;
  const u32 bits = bit_cast<u32>(x), start = (bits >> 23 & 0xff) - 120;
  const u32 word = start / 64, shift = start % 64;
  const u64 first = word == 0 ? A : word == 1 ? B : C;
  const u64 second = word == 0 ? B : word == 1 ? C : D;
  const u64 third = word == 0 ? C : D;
  const u64 high = first << shift | second >> 1 >> (63 - shift);
  const u64 low = (second << shift | third >> 1 >> (63 - shift)) >> 32;
  const u64 mantissa = (bits & 0x007fffffu) | 0x00800000u;
  const u64 turns = mantissa * high + (mantissa * low >> 32);
  return bits & SIGN ? 0 - turns : turns;
}

// sin(x + quarters * pi/2), as the sine of an angle between -pi/2 and pi/2.
template <int quarters>
struct Wave {
  // Up to 100,000, three parts of pi leave an accurate rest.
  static constexpr u32 LIMIT = 0x47c35000u;
  static constexpr float PI_HIGH = 3.1415925f, PI_MIDDLE = 1.5099579e-07f, PI_LOW = 1.0780606e-14f;
  static GPUSR_FN LaneBits key(Lanes x) { return bits_of(absolute(x)); }

  static GPUSR_FN Lanes near_angle(Lanes x) {
    constexpr float INVERSE_PI = 0.31830987f;
    if (quarters) x = absolute(x);
    const Lanes rounded = quarters ? multiply_add(x, splat(INVERSE_PI), splat(0.5f)) + ROUNDER
                                   : multiply_add(x, splat(INVERSE_PI), splat(ROUNDER));
    const Lanes k = quarters ? rounded - ROUNDER - 0.5f : rounded - ROUNDER;
    // The parts have one sign, so -0 stays -0.
    Lanes rest = fused_multiply_add(k, splat(-PI_HIGH), x);
    rest = fused_multiply_add(k, splat(-PI_MIDDLE), rest);
    rest = multiply_add(k, splat(-PI_LOW), rest);
    return from_bits(bits_of(rest) ^ bits_of(rounded) << 31);
  }

  static GPUSR_FN float far_angle(float x) {
    const u64 turns = quarter_turns(x) + (u64(quarters) << 62);
    const u32 sign = u32((turns + (1ull << 62)) >> 32) & SIGN;
    // x - x turns an infinity into NaN.
    const float rest = float(double(i64(turns << 1)) * (1.5707963267948966 * 0x1p-63)) + (x - x);
    return bit_cast<float>(bit_cast<u32>(rest) ^ sign);
  }

  // Each fit is one that, with its rounding, reaches 1 at pi/2 and never exceeds it.
  static GPUSR_FN Lanes sine(Lanes angle) {
#ifdef GPUSR_NO_FMA
    return odd_series(angle, -0.16666658f, 0.008333035f, -0.00019807159f, 2.6001705e-06f);
#else
    return odd_series(angle, -0.1666666f, 0.008333059f, -0.00019809013f, 2.6044063e-06f);
#endif
  }

  static GPUSR_FN Lanes usual(Lanes x) { return sine(near_angle(x)); }

  static constexpr u32 SMALL_LIMIT = quarters ? 0x40490000u : 0x3fc90000u;  // below pi and pi/2
  static GPUSR_FN Lanes small(Lanes x) {
    return sine(quarters ? PI_HIGH / 2 - absolute(x) + PI_MIDDLE / 2 + PI_LOW / 2 : x);
  }

  // For derivatives. It errs by as much as an ulp in x would make it, and needs no slow path.
  static GPUSR_FN Lanes rough(Lanes x) {
    const Lanes half_turns = multiply_add(x, splat(0.31830987f), splat(0.5f * quarters));
    const Lanes rounded = half_turns + ROUNDER;
    const Lanes rest = (half_turns - (rounded - ROUNDER)) * (2 * HALF_PI);
    return sine(from_bits(bits_of(rest) ^ bits_of(rounded) << 31));
  }

  static GPUSR_FN Lanes anywhere(Lanes x) {
    const LaneMask is_far = absolute(x) > bit_cast<float>(LIMIT);
    if (!any_lane(is_far)) return usual(x);
    const Lanes far = map_lanes(x, x, [](float x, float) { return far_angle(x); });
    return sine(is_far ? far : near_angle(x));
  }
};

using Sin = Wave<0>;
using Cos = Wave<1>;

GPUSR_FN Lanes tan(Lanes x) { return divide(Sin::anywhere(x), Cos::anywhere(x)); }

GPUSR_FN Lanes tanh(Lanes x) {
  const Lanes size = absolute(x);
  const Lanes small =
      odd_series(size, -0.3333328f, 0.13331442f, -0.053739715f, 0.020639086f, -0.005704985f);
  const Lanes large = 1.0f - divide(splat(2.0f), exp(size + size) + 1.0f);
  return with_sign_of(x, size < 0.625f ? small : large);
}

GPUSR_FN Lanes log10(Lanes x) { return Log::anywhere(x) * float(LOG10_E); }

// This is exp(size)/2, which stays finite a little beyond where exp overflows.
GPUSR_FN Lanes half_exp(Lanes size) {
  const LaneMask is_large = size > 80.0f;
  return exp(is_large ? size - 1.0f : size) * (is_large ? splat(1.3591409f) : splat(0.5f));
}

GPUSR_FN Lanes sinh(Lanes x) {
  const Lanes size = absolute(x), half = half_exp(size);
  const Lanes small = odd_series(size, 0.16666716f, 0.008330284f, 0.00020372195f);
  return with_sign_of(x, size < 1.0f ? small : half - divide(splat(0.25f), half));
}

GPUSR_FN Lanes cosh(Lanes x) {
  const Lanes half = half_exp(absolute(x));
  return half + divide(splat(0.25f), half);
}

GPUSR_FN Lanes erf(Lanes x) {
  // The value rounds to 1 from 4 on. NaN fails the comparison, and therefore survives.
  const Lanes size = absolute(x) > 4.0f ? splat(4.0f) : absolute(x);
  const Lanes small =
      size * polynomial(size * size, 1.1283791f, -0.37612626f, 0.112835854f, -0.026853813f,
                        0.0051883287f, -0.0008010202f, 7.853887e-05f);
  const Lanes log_erfc = polynomial(size, -0.0004114588f, -1.1271607f, -0.6372792f, -0.104740344f,
                                    0.023264412f, -0.003604754f, 0.0003411231f, -1.4681226e-05f);
  return with_sign_of(x, size < 1.0f ? small : 1.0f - exp(log_erfc));
}

GPUSR_FN Lanes atan(Lanes x) {
  const Lanes size = absolute(x), inverse = divide(splat(1.0f), size);
  const Lanes angle =
      odd_series(size > 1.0f ? inverse : size, -0.33333153f, 0.19993773f, -0.14211056f, 0.10666004f,
                 -0.075522125f, 0.043211836f, -0.016367912f, 0.002920688f);
  return with_sign_of(x, size > 1.0f ? HALF_PI - angle : angle);
}

// asin(size) up to 1/2, and half of acos(size) above.
GPUSR_FN Lanes folded_asin(Lanes size) {
  const Lanes root = square_root(0.5f - 0.5f * size);
  return odd_series(size > 0.5f ? root : size, 0.16666752f, 0.074952975f, 0.04547038f, 0.024179501f,
                    0.042166334f);
}

GPUSR_FN Lanes asin(Lanes x) {
  const Lanes size = absolute(x), angle = folded_asin(size);
  return with_sign_of(x, size > 0.5f ? HALF_PI - 2.0f * angle : angle);
}

GPUSR_FN Lanes acos(Lanes x) {
  const Lanes size = absolute(x), angle = with_sign_of(x, folded_asin(size));
  const Lanes outer = x > 0.0f ? 2.0f * angle : 2.0f * (HALF_PI + angle);
  return size > 0.5f ? outer : HALF_PI - angle;
}

}  // namespace approximate
