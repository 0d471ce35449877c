// What both compilers need before anything else. NVRTC has no standard headers.
#pragma once

using u8 = unsigned char;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

// Each source is compiled once for each dtype.
#if GPUSR_BITS == 32
using Real = float;
using Word = u32;
#else
using Real = double;
using Word = u64;
#endif

#ifdef __CUDACC__
#define GPUSR_FN __device__ __forceinline__
#define GPUSR_INLINED
#define GPUSR_OUT_OF_LINE __device__ __noinline__
// A long part of `fit`. With these inlined, NVRTC takes up to four times as long.
#define GPUSR_LONG_FN GPUSR_OUT_OF_LINE
#define GPUSR_UNROLL _Pragma("unroll")
// NVRTC unrolls any loop four times or more, which only costs time where it makes a few turns.
#define GPUSR_NO_UNROLL _Pragma("unroll 1")
#else
#include <math.h>
// Debug builds do not force inlining, and so compile several times as fast.
#ifndef GPUSR_FN
#define GPUSR_FN inline __attribute__((always_inline))
#endif
// For a lambda that uses vectors, which a call would pass through memory.
#define GPUSR_INLINED __attribute__((always_inline))
#define GPUSR_OUT_OF_LINE __attribute__((noinline))
#define GPUSR_LONG_FN GPUSR_FN
#define GPUSR_UNROLL _Pragma("GCC unroll 16")
#define GPUSR_NO_UNROLL
#endif

#include "generated.h"

#define GPUSR_ENUMERATE(name) name##_index,
enum UnaryIndex { GPUSR_UNARY(GPUSR_ENUMERATE) };
enum BinaryIndex { GPUSR_BINARY(GPUSR_ENUMERATE) };

template <class To, class From>
GPUSR_FN To bit_cast(From from) {
  union {
    From from;
    To to;
  } both = {from};
  return both.to;
}

constexpr double LOG10_E = 0.4342944819032518, TWO_OVER_ROOT_PI = 1.1283791670955126;

GPUSR_FN double infinity() { return bit_cast<double>(0x7ff0000000000000ull); }
GPUSR_FN double not_a_number() { return bit_cast<double>(0x7ff8000000000000ull); }

template <class T>
GPUSR_FN T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
GPUSR_FN T greater(T a, T b) {
  return a < b ? b : a;
}

// After the built-in operators come the user's: the binary ones, then the unary ones.
GPUSR_FN int arity(int opcode) {
  return (opcode >= FIRST_UNARY) + (opcode >= FIRST_BINARY) - (opcode >= FIRST_DEFINED_UNARY);
}
