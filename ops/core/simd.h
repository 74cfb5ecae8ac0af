// Chooses vector code at run time. Every path gives the same bits.
#pragma once

#include <cstdlib>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#define TFBT_X86 1
#define TFBT_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#endif

namespace tfbt {

// False on other processors, and when TF_BOOSTED_SIMD=portable.
inline bool UseAvx2() {
#ifdef TFBT_X86
  static const bool use = [] {
    const char* choice = std::getenv("TF_BOOSTED_SIMD");
    if (choice != nullptr && std::strcmp(choice, "portable") == 0) return false;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  }();
  return use;
#else
  return false;
#endif
}

#ifdef TFBT_X86
template <class Body>
TFBT_AVX2 __attribute__((flatten)) void RunWithAvx2(const Body& body) {
  body();
}
#endif

// Runs `body`, and all that it calls inline, compiled for the best instruction set at hand.
template <class Body>
void Vectorised(const Body& body) {
#ifdef TFBT_X86
  if (UseAvx2()) return RunWithAvx2(body);
#endif
  body();
}

}  // namespace tfbt
