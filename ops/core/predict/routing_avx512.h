// The AVX-512 path of routing: one split is put to 64 rows at once.
#pragma once

#include "core/base/lookup_avx512.h"
#include "core/data/bin_map.h"

#ifdef TFBT_X86
namespace tfbt {

// As RouteSplitAvx2, for a threshold on byte bins. `slots` is padded to 64 rows.
TFBT_AVX512 inline void RouteSplitAvx512(const BinTest& test, const uint8_t* bins, int from, int to,
                                         int64_t count, uint8_t* slots) {
  const __m512i shift = _mm512_set1_epi8(static_cast<char>(-!test.missing_left));
  const __m512i last = _mm512_set1_epi8(static_cast<char>(test.last_left - !test.missing_left));
  const __m512i source = _mm512_set1_epi8(static_cast<char>(from));
  const __m512i target = _mm512_set1_epi8(static_cast<char>(to));
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += 64) {
    __builtin_prefetch(bins + count + i, 0, 2);  // For the next block.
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
