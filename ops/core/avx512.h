// AVX-512 versions of the three loops that prediction spends its time in.
#pragma once

#include "core/bins.h"
#include "core/simd.h"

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
TFBT_AVX512 inline int64_t SearchAvx512(const float* tree, const float* values, int stride,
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

// As SweepAvx2, for a threshold on byte bins. `slots` is padded to 64 rows.
TFBT_AVX512 inline void SweepAvx512(const BinTest& test, const uint8_t* bins, int from, int to,
                                    int64_t count, uint8_t* slots) {
  const __m512i shift = _mm512_set1_epi8(static_cast<char>(-!test.missing_left));
  const __m512i last = _mm512_set1_epi8(static_cast<char>(test.last_left - !test.missing_left));
  const __m512i source = _mm512_set1_epi8(static_cast<char>(from));
  const __m512i target = _mm512_set1_epi8(static_cast<char>(to));
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += 64) {
    const __m512i slot = _mm512_loadu_si512(slots + i);
    const __mmask64 moves =
        _mm512_mask_cmpgt_epu8_mask(_mm512_cmpeq_epi8_mask(slot, source),
                                    _mm512_add_epi8(_mm512_loadu_si512(bins + i), shift), last);
    _mm512_storeu_si512(slots + i, _mm512_mask_blend_epi8(moves, slot, target));
  }
}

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
