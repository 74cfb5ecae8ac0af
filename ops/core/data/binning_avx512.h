// The AVX-512 path of binning: sixteen values descend a tree of cuts at once.
#pragma once

#include "core/base/lookup_avx512.h"

#ifdef TFBT_X86
namespace tfbt {
namespace avx512 {

// Each step of a search waits for the last, so several vectors take their steps together.
constexpr int kWays = 4;

// Binary searches, from the level of the tree of cuts that has `kSize` nodes.
template <int kSize>
TFBT_AVX512 inline __attribute__((always_inline)) void Descend(const float* tree,
                                                               const __m512* values,
                                                               __m512i* nodes) {
  for (int way = 0; way < kWays; ++way) {
    const __m512 cut = Lookup<kSize>(tree + kSize, nodes[way]);
    const __m512i left = _mm512_add_epi32(nodes[way], nodes[way]);
    nodes[way] = _mm512_mask_add_epi32(left, _mm512_cmp_ps_mask(cut, values[way], _CMP_LT_OQ), left,
                                       _mm512_set1_epi32(1));
  }
  if constexpr (kSize < 128) Descend<2 * kSize>(tree, values, nodes);
}

}  // namespace avx512

// `tree` holds 255 cuts level by level, the level of n nodes starting at index n.
// Returns how many values it has done.
TFBT_AVX512 inline int64_t BinAvx512(const float* tree, const float* values, int stride,
                                     int64_t count, uint8_t* bins) {
  using avx512::kWays;
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  const __m512i offsets = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(stride));
  int64_t i = 0;
  for (; i + 16 * kWays <= count; i += 16 * kWays) {
    __m512 x[kWays];
    __m512i below[kWays] = {};
    for (int way = 0; way < kWays; ++way) {
      x[way] = _mm512_mask_i32gather_ps(_mm512_setzero_ps(), 0xFFFF, offsets,
                                        values + (i + 16 * way) * stride, 4);
    }
    avx512::Descend<1>(tree, x, below);
    for (int way = 0; way < kWays; ++way) {
      const __mmask16 present = _mm512_cmp_ps_mask(x[way], x[way], _CMP_ORD_Q);
      const __m512i bin = _mm512_maskz_add_epi32(present, below[way], _mm512_set1_epi32(1));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(bins + i + 16 * way),
                       _mm512_maskz_cvtepi32_epi8(0xFFFF, bin));
    }
  }
  return i;
}

}  // namespace tfbt
#endif
