// The AVX-512 path of partitioning, for nodes that hold a fair share of their chunk's rows.
//
// The whole column is first turned into a bit for each row. As a node's rows ascend, the bits of 32
// of them then lie close enough together to be looked up in two registers.
#pragma once

#include "core/base/simd.h"
#include "core/data/binned_chunk.h"

#ifdef TFBT_X86

namespace tfbt {

// Below one row in so many, the bits cost more than they save.
constexpr int64_t kSparsestAvx512 = 20;

// As PartitionAvx2, for a multiple of 32 rows and a column of `size` byte bins. `goes_right` has
// room for 256 bins, and `right_rows` for 32 more rows.
TFBT_AVX512 inline int64_t PartitionAvx512(const uint8_t* bins, int64_t size,
                                           const uint8_t* goes_right, uint16_t* rows, int64_t count,
                                           uint16_t* right_rows) {
  constexpr int kWindow = 1024;
  alignas(64) uint64_t by_bin[8], by_row[(kChunkRows + kWindow) / 64];
  for (int i = 0; i < 4; ++i) {
    const __m512i sides = _mm512_loadu_si512(goes_right + 64 * i);
    by_bin[i] = by_bin[i + 4] = _mm512_test_epi8_mask(sides, sides);
  }
  const __m512i table = _mm512_load_si512(by_bin), bits = _mm512_set1_epi64(0x8040201008040201);
  for (int64_t i = 0; i < size; i += 64) {
    const __m512i some = _mm512_loadu_si512(bins + i);
    by_row[i / 64] = _mm512_test_epi8_mask(
        _mm512_maskz_permutexvar_epi8(~0ull, _mm512_srli_epi16(some, 3), table),
        _mm512_maskz_permutexvar_epi8(~0ull, some, bits));
  }
  const char* bytes = reinterpret_cast<const char*>(by_row);
  int64_t num_right = 0;
  for (int64_t i = 0; i < count; i += 32) {
    const __m512i some = _mm512_loadu_si512(rows + i);
    const int first = rows[i] & ~15;
    __mmask32 right = 0;
    if (rows[i + 31] - first < kWindow) {
      const __m512i places = _mm512_sub_epi16(some, _mm512_set1_epi16(static_cast<short>(first)));
      const __m512i words = _mm512_permutex2var_epi16(_mm512_loadu_si512(bytes + first / 8),
                                                      _mm512_srli_epi16(places, 4),
                                                      _mm512_loadu_si512(bytes + first / 8 + 64));
      right =
          _mm512_test_epi16_mask(_mm512_shrdv_epi16(words, words, places), _mm512_set1_epi16(1));
    } else {
      for (int j = 31; j >= 0; --j) right = 2 * right + goes_right[bins[rows[i + j]]];
    }
    _mm512_storeu_si512(rows + i - num_right, _mm512_maskz_compress_epi16(~right, some));
    _mm512_storeu_si512(right_rows + num_right, _mm512_maskz_compress_epi16(right, some));
    num_right += __builtin_popcount(right);
  }
  return num_right;
}

}  // namespace tfbt
#endif
