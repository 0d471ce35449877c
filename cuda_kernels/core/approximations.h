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

// log(2) in two parts. The first is short enough for its multiples to be exact.
constexpr float LOG2_HIGH = 0.693359375f, LOG2_LOW = -0.00021219444f;

GPUSR_FN Lanes exp(Lanes x) {
#ifdef GPUSR_NATIVE_EXP
  return GPUSR_NATIVE_EXP(x);
#else
  // Both comparisons are false for NaN, which therefore survives.
  x = splat(89.0f) < x ? splat(89.0f) : x;
  x = splat(-104.0f) > x ? splat(-104.0f) : x;
  const Lanes rounded = multiply_add(x, splat(1.442695f), splat(ROUNDER));
  const Lanes k = rounded - ROUNDER;
  const Lanes r = multiply_add(k, splat(-LOG2_LOW), multiply_add(k, splat(-LOG2_HIGH), x));
  const Lanes near =
      polynomial(r, 1.0f, 1.0f, 0.49999994f, 0.16666521f, 0.04166839f, 0.008368734f, 0.0013814726f);
  // 2^k as two factors, because k can lie just outside the range of exponents.
  const LaneBits biased = bits_of(rounded) + 254u, half = biased >> 1;
  return near * from_bits(half << 23) * from_bits((biased - half) << 23);
#endif
}

GPUSR_FN Lanes log(Lanes x) {
  // x = 2^k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  constexpr u32 ROOT_HALF = 0x3f3504f3u, ONE = 0x3f800000u;
  const LaneBits moved = bits_of(x) + (ONE - ROOT_HALF);
  const Lanes k = from_bits((moved >> 23) + 0x4b400000u) - (ROUNDER + 127.0f);
  const Lanes f = from_bits((moved & 0x007fffffu) + ROOT_HALF) - 1.0f;
  const Lanes tail = polynomial(f, -0.49999988f, 0.33333325f, -0.25001583f, 0.2000197f,
                                -0.16609092f, 0.14181906f, -0.13242996f, 0.12903872f, -0.0762103f);
  const Lanes near = multiply_add(tail * f, f, f);
  const Lanes inf = splat(float(infinity()));
  const Lanes nan = splat(float(not_a_number()));
  const Lanes regular = multiply_add(k, splat(0.6931472f), near);
  const Lanes positive = x < inf ? regular : x, other = x == 0.0f ? -inf : nan;
  return x > 0.0f ? positive : other;
}

// x = quadrant * pi/2 + rest, where only the quadrant's two low bits count.
struct Angle {
  Lanes rest;
  LaneBits quadrant;
};

// Up to here, three parts of pi/2 leave an accurate rest. All are positive, so -0 stays -0.
constexpr float NEAR_ANGLE = 100000.0f;

GPUSR_FN Angle near_angle(Lanes x) {
  const Lanes rounded = multiply_add(x, splat(0.63661975f), splat(ROUNDER));
  const Lanes k = rounded - ROUNDER;
  Lanes rest = fused_multiply_add(k, splat(-1.5707963f), x);
  rest = fused_multiply_add(k, splat(-7.5497894e-08f), rest);
  return {multiply_add(k, splat(-5.390303e-15f), rest), bits_of(rounded)};
}

// x * 2/pi modulo 4, for finite x beyond NEAR_ANGLE, with 62 bits after the point (Payne and
// Hanek). Only a window of 96 bits of 2/pi matters: earlier ones add multiples of 4.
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

GPUSR_FN LaneMask is_far(Lanes x) { return absolute(x) > NEAR_ANGLE; }

GPUSR_FN Angle any_angle(Lanes x) {
  const Angle near = near_angle(x);
  if (!any_lane(is_far(x))) return near;
  const Lanes rest = map_lanes(near.rest, x, [](float rest, float x) {
    if (!(fabsf(x) > NEAR_ANGLE)) return rest;
    // x - x turns an infinity into NaN.
    return float(i64(quarter_turns(x) << 2)) * (HALF_PI * 0x1p-64f) + (x - x);
  });
  const Lanes quadrant = map_lanes(from_bits(near.quadrant), x, [](float quadrant, float x) {
    if (!(fabsf(x) > NEAR_ANGLE)) return quadrant;
    return ROUNDER + float(u32((quarter_turns(x) + (1ull << 61)) >> 62));
  });
  return {rest, bits_of(quadrant)};
}

GPUSR_FN Lanes small_sin(Lanes x) {
  return odd_series(x, -0.16666654f, 0.008332103f, -0.00019507276f);
}

GPUSR_FN Lanes small_cos(Lanes x) {
  return polynomial(x * x, 1.0f, -0.5f, 0.041666616f, -0.001388657f, 2.4373168e-05f);
}

GPUSR_FN Lanes sin(Angle angle) {
  const Lanes sine = small_sin(angle.rest), cosine = small_cos(angle.rest);
  const Lanes value = (angle.quadrant & 1u) == 0u ? sine : cosine;
  return from_bits(bits_of(value) ^ (angle.quadrant << 30 & SIGN));
}

GPUSR_FN Lanes cos(Angle angle) { return sin({angle.rest, angle.quadrant + 1u}); }

GPUSR_FN Lanes tan(Angle angle) {
  const Lanes sine = small_sin(angle.rest), cosine = small_cos(angle.rest);
  const LaneMask even = (angle.quadrant & 1u) == 0u;
  return divide(even ? sine : -cosine, even ? cosine : sine);
}

GPUSR_FN Lanes tanh(Lanes x) {
  const Lanes size = absolute(x);
  const Lanes small =
      odd_series(size, -0.3333328f, 0.13331442f, -0.053739715f, 0.020639086f, -0.005704985f);
  const Lanes large = 1.0f - divide(splat(2.0f), exp(size + size) + 1.0f);
  return with_sign_of(x, size < 0.625f ? small : large);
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
