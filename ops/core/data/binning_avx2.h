// The vector path of binning: a value is compared with sixteen cuts at once, in two steps.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "core/base/simd.h"

#ifdef TFBT_X86
namespace tfbt {

// How many of the sixteen cuts lie below the value.
TFBT_AVX2 inline int CountBelow(const float* cuts, float value) {
  const __m256 x = _mm256_set1_ps(value);
  const __m256 low = _mm256_cmp_ps(_mm256_loadu_ps(cuts), x, _CMP_LT_OQ);
  const __m256 high = _mm256_cmp_ps(_mm256_loadu_ps(cuts + 8), x, _CMP_LT_OQ);
  const __m256i both = _mm256_packs_epi32(_mm256_castps_si256(low), _mm256_castps_si256(high));
  return __builtin_popcount(_mm256_movemask_epi8(both)) / 2;
}

TFBT_AVX2 inline int CountBelow(const double* cuts, double value) {
  const __m256d x = _mm256_set1_pd(value);
  __m256i below[4];
  for (int i = 0; i < 4; ++i) {
    below[i] = _mm256_castpd_si256(_mm256_cmp_pd(_mm256_loadu_pd(cuts + 4 * i), x, _CMP_LT_OQ));
  }
  const __m256i all = _mm256_packs_epi16(_mm256_packs_epi32(below[0], below[1]),
                                         _mm256_packs_epi32(below[2], below[3]));
  return __builtin_popcount(_mm256_movemask_epi8(all)) / 2;
}

// `cuts` has from 16 to 256 entries, a multiple of 16, and ends with +inf.
template <class T>
TFBT_AVX2 void BinAvx2(const std::vector<T>& cuts, const T* values, int64_t stride, int64_t count,
                       uint8_t* bins) {
  const T* all = cuts.data();
  T last_of_group[16];
  for (size_t i = 0; i < 16; ++i) last_of_group[i] = all[std::min(16 * i + 15, cuts.size() - 1)];
  for (int64_t i = 0; i < count; ++i) {
    const T value = values[i * stride];
    const int first = 16 * CountBelow(last_of_group, value);
    bins[i] = static_cast<uint8_t>(first + CountBelow(all + first, value) + !std::isnan(value));
  }
}

}  // namespace tfbt
#endif
