// The vector path of partitioning: eight row numbers are sent to their two sides at once.
#pragma once

#include <array>
#include <cstdint>

#include "core/base/simd.h"

#ifdef TFBT_X86

namespace tfbt {

// For each choice among eight 16-bit values, the byte shuffle that brings the chosen to the front.
inline constexpr auto kFrontShuffles = [] {
  std::array<std::array<uint8_t, 16>, 256> shuffles{};
  for (int chosen = 0; chosen < 256; ++chosen) {
    for (int byte = 0, at = 0; byte < 16; ++byte) {
      if (chosen >> byte / 2 & 1) shuffles[chosen][at++] = static_cast<uint8_t>(byte);
    }
  }
  return shuffles;
}();

// Of a multiple of eight rows, lists those whose flag is 1. Returns how many there are.
TFBT_AVX2 inline int64_t ListDrawnAvx2(const uint8_t* drawn, int64_t count, uint16_t* rows) {
  int64_t kept = 0;
  for (int64_t first = 0; first < count; first += 8) {
    const int chosen = _mm_movemask_epi8(_mm_slli_epi16(_mm_loadu_si64(drawn + first), 7));
    const __m128i places = _mm_cvtepu8_epi16(_mm_loadu_si64(kSetBits[chosen].data()));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(rows + kept),
                     _mm_add_epi16(places, _mm_set1_epi16(static_cast<short>(first))));
    kept += __builtin_popcount(chosen);
  }
  return kept;
}

// Divides a multiple of eight rows: the left ones in place, the others into `right_rows`, which
// needs room for eight more. Returns how many go right.
template <class Bin>
TFBT_AVX2 int64_t PartitionAvx2(const Bin* bins, const uint8_t* goes_right, uint16_t* rows,
                                int64_t count, uint16_t* right_rows) {
  const auto* shuffles = reinterpret_cast<const __m128i*>(kFrontShuffles.data());
  int64_t num_right = 0;
  for (int64_t i = 0; i < count; i += 8) {
    unsigned right = 0;
#pragma GCC unroll 8
    for (int j = 7; j >= 0; --j) right = 2 * right + goes_right[bins[rows[i + j]]];
    const __m128i eight = _mm_loadu_si128(reinterpret_cast<const __m128i*>(rows + i));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(rows + i - num_right),
                     _mm_shuffle_epi8(eight, _mm_loadu_si128(shuffles + (right ^ 0xFF))));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(right_rows + num_right),
                     _mm_shuffle_epi8(eight, _mm_loadu_si128(shuffles + right)));
    num_right += __builtin_popcount(right);
  }
  return num_right;
}

}  // namespace tfbt
#endif
