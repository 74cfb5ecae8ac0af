// The AVX-512 path of adding leaves, whose values are looked up in registers.
#pragma once

#include "core/base/lookup_avx512.h"

#ifdef TFBT_X86
namespace tfbt {

// logits[i] += scale * values[slots[i]], for 64 values. Returns how many rows it has done.
TFBT_AVX512 inline int64_t AddLeavesAvx512(const float* values, const uint8_t* slots, int64_t count,
                                           double scale, double* logits) {
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(slots + i));
    alignas(64) float leaves[16];
    _mm512_store_ps(leaves, avx512::Lookup<64>(values, _mm512_maskz_cvtepu8_epi32(0xFFFF, bytes)));
    for (int half = 0; half < 16; half += 8) {
      const __m512d leaf = _mm512_maskz_cvtps_pd(0xFF, _mm256_load_ps(leaves + half));
      _mm512_storeu_pd(logits + i + half, _mm512_fmadd_pd(leaf, _mm512_set1_pd(scale),
                                                          _mm512_loadu_pd(logits + i + half)));
    }
  }
  return i;
}

}  // namespace tfbt
#endif
