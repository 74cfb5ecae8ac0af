// The AVX-512 pass of `SplitBound`, for cells of two lanes: sixteen thresholds at a time, with the
// sums in float64 and the rest in float32.
#pragma once

#include "core/base/simd.h"
#include "core/tree/split_bound_terms.h"
#include "core/tree/split_noise.h"

#ifdef TFBT_X86

namespace tfbt::avx512 {

// The running sums of cells, four at a time. The last four are summed in two steps, and added to
// the running sums of four cells ago, so that only one addition waits for the one before.
struct RunningCells {
  __m512d cells, pairs, sums;

  template <int kLanes>
  TFBT_AVX512 static __m512d Earlier(__m512d now, __m512d before) {
    return _mm512_castsi512_pd(_mm512_maskz_alignr_epi64(0xFF, _mm512_castpd_si512(now),
                                                         _mm512_castpd_si512(before), 8 - kLanes));
  }
  TFBT_AVX512 __m512d Add(__m512d next) {
    const __m512d next_pairs = next + Earlier<2>(next, cells);
    sums += next_pairs + Earlier<4>(next_pairs, pairs);
    cells = next, pairs = next_pairs;
    return sums;
  }
};

TFBT_AVX512 inline __m512 ToFloats(const __m512d (&halves)[2]) {
  const __m512 low = _mm512_castps256_ps512(_mm512_maskz_cvtpd_ps(0xFF, halves[0]));
  const __m256d high = _mm256_castps_pd(_mm512_maskz_cvtpd_ps(0xFF, halves[1]));
  return _mm512_castpd_ps(_mm512_maskz_insertf64x4(0xFF, _mm512_castps_pd(low), high, 1));
}

// Calls `visit(scores, which are feasible, first bin)`. The scores are in the terms' unit.
template <bool kTagged, bool kNoisy, class Visit>
TFBT_AVX512 inline void Pass(const BoundTerms& terms, const BoundedFeature feature,
                             bool missing_right, const Visit& visit) {
  const __m512i even = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), odd = even + 1;
  const __m512d zero = _mm512_setzero_pd();
  const double* cells = feature.cells;
  const double g = missing_right ? 0 : cells[0], h = missing_right ? 0 : cells[1];
  RunningCells running{zero, zero, _mm512_setr_pd(g, h, g, h, g, h, g, h)};
  // Hessians are taken as shares of the whole, and gradients in units that need no factor later.
  const double inverse = 1 / terms.weight, scale = std::sqrt(inverse / terms.unit);
  const __m512d per_weight = _mm512_set1_pd(inverse), ridge = _mm512_set1_pd(terms.ridge * inverse);
  const __m512d pull = _mm512_set1_pd(terms.mean * terms.weight * scale);
  const __m512d lightest = _mm512_set1_pd(terms.limits.min_node_weight);
  const __m512i tag_bits = _mm512_set1_epi64(terms.tag_bits());
  const __m512i spare = _mm512_set1_epi64(terms.spare_rows());
  const double hessian = terms.hessian, shift = terms.tag_shift();
  const float base = _mm_cvtss_f32(_mm_cvtpd_ps(_mm_set1_pd(terms.base / terms.unit)));
  const float* draws = kNoisy ? NoiseDraws() : nullptr;
  const auto sixteen = [&](int bin, int count) TFBT_AVX512 __attribute__((always_inline)) {
    const uint32_t present = _bzhi_u32(~0u, 2 * count);
    __m512d excesses[2], products[2];
    __mmask8 fit[2];
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const double* at = cells + 2 * (bin + 8 * half);
      const __m512d a = _mm512_maskz_loadu_pd(present >> 16 * half, at);
      const __m512d b = _mm512_maskz_loadu_pd(present >> (16 * half + 8), at + 8);
      const __m512d low = running.Add(a), high = running.Add(b);
      const __m512d own = _mm512_permutex2var_pd(low, odd, high), other = hessian - own;
      const __m512d share = _mm512_fmadd_pd(own, per_weight, ridge);
      excesses[half] =
          _mm512_fnmadd_pd(share, pull, _mm512_permutex2var_pd(low, even, high) * scale);
      products[half] = share * _mm512_fmadd_pd(other, per_weight, ridge);
      fit[half] = kNoisy ? _mm512_cmp_pd_mask(_mm512_permutex2var_pd(a, odd, b), zero, _CMP_GT_OQ)
                         : _bzhi_u32(~0u, count) >> 8 * half;
      fit[half] = kTagged
                      ? _mm512_mask_cmple_epi64_mask(
                            fit[half], _mm512_castpd_si512(own + shift) & tag_bits, spare)
                      : _mm512_mask_cmp_pd_mask(fit[half], _mm512_maskz_min_pd(0xFF, own, other),
                                                lightest, _CMP_GT_OQ);
    }
    const __m512 excess = ToFloats(excesses), none = _mm512_setzero_ps();
    __m512 scores = excess * excess / ToFloats(products) + base;
    if constexpr (kNoisy) {
      const __m512 draw = _mm512_loadu_ps(draws + (feature.key + bin) % kNumDraws);
      scores = _mm512_maskz_max_ps(0xFFFF, none, scores);
      scores = _mm512_fmadd_ps(_mm512_maskz_sqrt_ps(0xFFFF, scores), draw + draw, scores);
      scores = _mm512_maskz_max_ps(0xFFFF, none, scores);
    }
    visit(scores, _mm512_kunpackb(fit[1], fit[0]), bin);
  };
  int bin = 1;
  for (; bin + 16 <= feature.num_bins; bin += 16) sixteen(bin, 16);
  if (bin < feature.num_bins) sixteen(bin, feature.num_bins - bin);
}

template <class Visit>
TFBT_AVX512 inline void Scan(const BoundTerms& terms, const BoundedFeature& feature,
                             const Visit& visit) {
  for (int right = 0; right <= feature.has_missing(); ++right) {
    if (terms.layout.tag) {
      terms.noise > 0 ? Pass<true, true>(terms, feature, right, visit)
                      : Pass<true, false>(terms, feature, right, visit);
    } else {
      terms.noise > 0 ? Pass<false, true>(terms, feature, right, visit)
                      : Pass<false, false>(terms, feature, right, visit);
    }
  }
}

// Infinite if a score is beyond float32.
TFBT_AVX512 __attribute__((flatten)) inline double TopScore(const BoundTerms& terms,
                                                            const BoundedFeature& feature) {
  __m512 tops = _mm512_set1_ps(-kInfinity), sums = _mm512_setzero_ps();
  Scan(terms, feature, [&](__m512 scores, __mmask16 fit, int) TFBT_AVX512 {
    tops = _mm512_mask_max_ps(tops, fit, scores, tops);
    sums = _mm512_mask_add_ps(sums, fit, scores, sums);
  });
  if (_mm512_cmp_ps_mask(sums - sums, sums - sums, _CMP_UNORD_Q)) return kInfinity;
  tops = _mm512_maskz_max_ps(0xFFFF, tops, _mm512_maskz_shuffle_f32x4(0xFFFF, tops, tops, 0x4E));
  tops = _mm512_maskz_max_ps(0xFFFF, tops, _mm512_maskz_shuffle_f32x4(0xFFFF, tops, tops, 0xB1));
  return std::max(std::max(tops[0], tops[1]), std::max(tops[2], tops[3])) * terms.unit;
}

// The range of the thresholds that score at least `least`.
TFBT_AVX512 __attribute__((flatten)) inline BinRange BinsNear(const BoundTerms& terms,
                                                              const BoundedFeature& feature,
                                                              double least) {
  const __m512 limit = _mm512_set1_ps(_mm_cvtss_f32(_mm_cvtpd_ps(_mm_set1_pd(least / terms.unit))));
  BinRange range{feature.num_bins, 0};
  Scan(terms, feature, [&](__m512 scores, __mmask16 fit, int bin) TFBT_AVX512 {
    const unsigned near = _mm512_mask_cmp_ps_mask(fit, scores, limit, _CMP_GE_OQ);
    range.first = std::min<int>(range.first, near ? bin + _tzcnt_u32(near) : range.first);
    range.end = std::max(range.end, near ? bin + 32 - __builtin_clz(near | 1) : 0);
  });
  return range;
}

}  // namespace tfbt::avx512
#endif
