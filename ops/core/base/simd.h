// Chooses vector code at run time. Every path gives the same bits.
#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#define TFBT_X86 1
#define TFBT_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define TFBT_AVX512 \
  __attribute__((target("avx2,bmi,bmi2,popcnt,avx512f,avx512bw,avx512vbmi,avx512vbmi2")))
#endif

namespace tfbt {

#ifdef TFBT_X86
// TF_BOOSTED_SIMD=portable or avx2 sets a ceiling.
inline bool SimdIsCappedAt(const char* level) {
  const char* choice = std::getenv("TF_BOOSTED_SIMD");
  return choice != nullptr && std::strcmp(choice, level) == 0;
}

inline bool UseAvx2() {
  static const bool use = !SimdIsCappedAt("portable") && __builtin_cpu_supports("avx2") &&
                          __builtin_cpu_supports("bmi2");
  return use;
}

// VBMI2 also marks the processors that run wide registers without slowing down.
inline bool UseAvx512() {
  static const bool use =
      UseAvx2() && !SimdIsCappedAt("avx2") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
  return use;
}

template <class Body>
TFBT_AVX2 __attribute__((flatten)) void RunWithAvx2(const Body& body) {
  body();
}

template <class Body>
TFBT_AVX512 __attribute__((flatten)) void RunWithAvx512(const Body& body) {
  body();
}
#endif

// Keeps the compiler from folding constants into an index, where they cost an instruction each,
// instead of into the address, where they are free; and from vectorising a lookup, which is slower.
inline size_t Opaque(size_t index) {
  asm("" : "+r"(index));
  return index;
}

// For each byte, the places of its set bits, lowest first.
inline constexpr auto kSetBits = [] {
  std::array<std::array<uint8_t, 8>, 256> places{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, at = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) places[byte][at++] = static_cast<uint8_t>(bit);
    }
  }
  return places;
}();

// Runs `body`, and all that it calls inline, compiled for the best instruction set at hand.
template <class Body>
void Vectorised(const Body& body) {
#ifdef TFBT_X86
  if (UseAvx2()) return RunWithAvx2(body);
#endif
  body();
}

// The same with the widest registers, for long loops of arithmetic.
template <class Body>
void WidelyVectorised(const Body& body) {
#ifdef TFBT_X86
  if (UseAvx512()) return RunWithAvx512(body);
#endif
  Vectorised(body);
}

}  // namespace tfbt
