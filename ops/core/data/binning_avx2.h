// The vector paths of binning: for one value at a time, and for eight.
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

// Compares each value with sixteen cuts at once, in two steps. `cuts` has from 16 to 256 entries, a
// multiple of 16, and ends with +inf.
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

namespace binning_avx2 {

TFBT_AVX2 inline __m256i Load(const int32_t* at) {
  return _mm256_load_si256(reinterpret_cast<const __m256i*>(at));
}
TFBT_AVX2 inline void Store(int32_t* at, __m256i lanes) {
  _mm256_store_si256(reinterpret_cast<__m256i*>(at), lanes);
}

// Each lane's entry of `nodes`, by the low bits of its index. Only two bits pick within a register.
template <int kCount>
TFBT_AVX2 __m256 PickNode(const float* nodes, __m256i index) {
  if constexpr (kCount == 4) {
    return _mm256_permutevar_ps(_mm256_broadcast_ps(reinterpret_cast<const __m128*>(nodes)), index);
  } else {
    const __m256i is_later = _mm256_slli_epi32(index, 32 - __builtin_ctz(kCount));
    return _mm256_blendv_ps(PickNode<kCount / 2>(nodes, index),
                            PickNode<kCount / 2>(nodes + kCount / 2, index),
                            _mm256_castsi256_ps(is_later));
  }
}

TFBT_AVX2 inline __m256i IsBelow(__m256 cuts, __m256 values) {
  return _mm256_castps_si256(_mm256_cmp_ps(cuts, values, _CMP_LT_OQ));
}

// From the level of kCount nodes to the next. `places` count from the left of their level.
template <int kCount>
TFBT_AVX2 void Descend(const float* __restrict tree, const float* values, int64_t count,
                       int32_t* __restrict places) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += 8) {
    const __m256i place = Load(places + i);
    const __m256i later =
        IsBelow(PickNode<kCount>(tree + kCount, place), _mm256_load_ps(values + i));
    Store(places + i, _mm256_sub_epi32(_mm256_add_epi32(place, place), later));
  }
}

// For four values, a byte for each of the eight cuts of its group: -1 if the cut is below.
TFBT_AVX2 inline __m256i FlagsBelow(const float* cuts, const int32_t* groups, const float* values) {
  __m256i flags[4];
  for (int i = 0; i < 4; ++i) {
    flags[i] = IsBelow(_mm256_loadu_ps(cuts + 8 * groups[i]), _mm256_broadcast_ss(values + i));
  }
  return _mm256_packs_epi16(_mm256_packs_epi32(flags[0], flags[1]),
                            _mm256_packs_epi32(flags[2], flags[3]));
}

}  // namespace binning_avx2

// Values go down the top five levels of the cuts' search `tree`, which leaves each with eight cuts
// to count. Every step is a loop of its own, as one long chain would leave the processor waiting.
// Returns how many values it has binned.
TFBT_AVX2 inline int64_t BinEightsAvx2(const float* tree, const float* cuts, const float* values,
                                       int64_t stride, int64_t count, uint8_t* bins) {
  using namespace binning_avx2;
  constexpr int64_t kRun = 256;
  alignas(32) float run[kRun];
  alignas(32) int32_t places[kRun], below[kRun];
  const int64_t done = count / 8 * 8;
  for (int64_t first = 0; first < done; first += kRun) {
    const int64_t size = std::min(kRun, done - first);
    for (int64_t i = 0; i < size; i += 4) {
      const float* at = values + (first + i) * stride;
      _mm_store_ps(run + i, _mm_setr_ps(at[0], at[stride], at[2 * stride], at[3 * stride]));
    }
    for (int64_t i = 0; i < size; ++i)
      places[i] = (tree[1] < run[i]) + (tree[2] < run[i]) + (tree[3] < run[i]);
    Descend<4>(tree, run, size, places);
    Descend<8>(tree, run, size, places);
    Descend<16>(tree, run, size, places);
    for (int64_t i = 0; i < size; i += 8) {
      const __m256i a = FlagsBelow(cuts, places + i, run + i);
      const __m256i b = FlagsBelow(cuts, places + i + 4, run + i + 4);
      Store(below + i,
            _mm256_add_epi8(_mm256_blend_epi32(a, b, 0xF0), _mm256_permute2x128_si256(a, b, 0x21)));
    }
    for (int64_t i = 0; i < size; i += 8) {
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), Load(below + i));
      Store(below + i, _mm256_madd_epi16(pairs, _mm256_set1_epi16(-1)));
    }
    for (int64_t i = 0; i < size; ++i) {
      bins[first + i] = static_cast<uint8_t>(8 * places[i] + below[i] + !std::isnan(run[i]));
    }
  }
  return done;
}

}  // namespace tfbt
#endif
