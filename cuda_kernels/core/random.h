// Counter-based random numbers. A stream belongs to one program of one generation, so results
// depend on neither threads nor the back end. The mixing function is SplitMix64's.
#pragma once

class Random {
  static constexpr u64 GOLDEN = 0x9e3779b97f4a7c15ull;
  u64 counter_;

  static GPUSR_FN u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
  }

  GPUSR_FN u32 next() { return u32(mix(counter_ += GOLDEN) >> 32); }

 public:
  GPUSR_FN Random(u64 seed, u64 generation, u64 program)
      : counter_(mix(mix(mix(seed + GOLDEN) + generation) + program)) {}

  // Returns the 32 bits that would come after `skipped` further draws, and does not move on.
  GPUSR_FN u64 ahead(u64 skipped) const { return mix(counter_ + (skipped + 1) * GOLDEN) >> 32; }

  GPUSR_FN int below(i64 bound) { return int(u64(next()) * u64(bound) >> 32); }
  GPUSR_FN double uniform() { return next() * 0x1p-32; }
  GPUSR_FN bool occurs(double probability) { return uniform() < probability; }

  // Near a standard normal, with no library call whose rounding could differ between back ends.
  GPUSR_FN double bell() {
    double sum = 0;
    for (int i = 0; i < 3; ++i) sum += uniform();
    return 2 * sum - 3;
  }
};
