// The vector path of listing the bins that hold rows, which among many categories are few.
#pragma once

#include "core/base/simd.h"

#ifdef TFBT_X86

namespace tfbt {

// For cells of two lanes, and a multiple of eight bins from `first`. `out` needs room for all of
// them. Returns how many it has listed.
TFBT_AVX2 inline int64_t ListOccupiedAvx2(const double* cells, int first, int end, int* out) {
  int64_t size = 0;
  for (int64_t bin = first; bin < end; bin += 8) {
    unsigned occupied = 0;
    for (int half = 0; half < 8; half += 4) {
      const double* at = cells + 2 * (bin + half);
      const __m256d mixed = _mm256_unpackhi_pd(_mm256_loadu_pd(at), _mm256_loadu_pd(at + 4));
      const __m256d hessians = _mm256_permute4x64_pd(mixed, 0xD8);
      occupied |= _mm256_movemask_pd(_mm256_cmp_pd(hessians, _mm256_setzero_pd(), _CMP_GT_OQ))
                  << half;
    }
    const __m256i places = _mm256_cvtepu8_epi32(_mm_loadu_si64(kSetBits[occupied].data()));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + size),
                        _mm256_add_epi32(places, _mm256_set1_epi32(static_cast<int>(bin))));
    size += __builtin_popcount(occupied);
  }
  return size;
}

}  // namespace tfbt
#endif
