// Reads a small table from vector registers, which is faster than gathering from memory.
#pragma once

#include "core/base/simd.h"

#ifdef TFBT_X86
namespace tfbt {
namespace avx512 {

// table[index] for 16 indices, from a table of `kSize` floats.
template <int kSize>
TFBT_AVX512 inline __attribute__((always_inline)) __m512 Lookup(const float* table, __m512i index) {
  if constexpr (kSize <= 32) {
    return _mm512_permutex2var_ps(_mm512_loadu_ps(table), index, _mm512_loadu_ps(table + 16));
  } else {
    const __mmask16 upper = _mm512_test_epi32_mask(index, _mm512_set1_epi32(kSize / 2));
    return _mm512_mask_blend_ps(upper, Lookup<kSize / 2>(table, index),
                                Lookup<kSize / 2>(table + kSize / 2, index));
  }
}

}  // namespace avx512
}  // namespace tfbt
#endif
