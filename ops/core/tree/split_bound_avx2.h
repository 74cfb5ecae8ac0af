// The AVX2 pass of `SplitBound`: four thresholds at a time.
#pragma once

#include "core/base/simd.h"
#include "core/tree/split_bound_terms.h"
#include "core/tree/split_noise.h"

#ifdef TFBT_X86

namespace tfbt::avx2 {

enum class Counts { kNone, kInTag, kInLane };

// Sums a pair of lanes from both ends at once: a gain is the same from either side of a split.
struct Ends {
  __m256d sums;
  // For the thresholds at the bins low, low + 1, high and high - 1.
  __m256d first_lane, second_lane, second_in_bin;

  TFBT_AVX2 void Advance(const double* low, const double* high, int lanes) {
    const __m256d a = _mm256_loadu2_m128d(high, low),
                  b = _mm256_loadu2_m128d(high - lanes, low + lanes);
    const __m256d once = sums + a, twice = sums + (a + b);
    const __m256d outer = _mm256_blend_pd(once, sums, 12), inner = _mm256_blend_pd(twice, once, 12);
    sums = twice;
    first_lane = _mm256_unpacklo_pd(outer, inner);
    second_lane = _mm256_unpackhi_pd(outer, inner);
    second_in_bin = _mm256_unpackhi_pd(a, b);
  }
};

// Visits four thresholds' ranks at a time, which are NaN where a child would be too small. With
// noise a rank is the score, if that is positive. Without, the score is base + weight * rank.
template <Counts kCounts, bool kNoisy, class Visit>
TFBT_AVX2 inline void Pass(const BoundTerms& terms, const BoundedFeature feature,
                           bool missing_right, const Visit& visit) {
  const double* cells = feature.cells;
  constexpr int kLanes = kCounts == Counts::kInLane ? 4 : 2;
  const auto start = [&](int lane) TFBT_AVX2 {
    const __m128d missing = _mm_loadu_pd(cells + lane), none = _mm_setzero_pd();
    return missing_right ? _mm256_set_m128d(missing, none) : _mm256_set_m128d(none, missing);
  };
  Ends sums{start(0), {}, {}, {}}, counts{start(kLanes - 2), {}, {}, {}};
  const __m256d zero = _mm256_setzero_pd(), hessian = _mm256_set1_pd(terms.hessian);
  const __m256d lightest = _mm256_set1_pd(terms.limits.min_node_weight);
  const double ridge = terms.ridge, mean = terms.mean, fewest = terms.limits.min_examples;
  const double count = terms.count, base = terms.base, weight = terms.weight;
  const double shift = terms.tag_shift(), unit = terms.unit, per_unit = 1 / unit;
  const __m256i count_bits = _mm256_set1_epi64x(terms.tag_bits());
  const __m256i spare = _mm256_set1_epi64x(terms.spare_rows());
  const float* draws = kNoisy ? NoiseDraws() : nullptr;
  for (int low = 1, high = feature.num_bins - 1; low <= high; low += 2, high -= 2) {
    sums.Advance(cells + kLanes * low, cells + kLanes * high, kLanes);
    const __m256d own = sums.second_lane, other = hessian - own;
    __m256d unfit;
    if constexpr (kCounts == Counts::kInTag) {
      const __m256i extra = _mm256_castpd_si256(own + shift) & count_bits;
      unfit = _mm256_castsi256_pd(_mm256_cmpgt_epi64(extra, spare));
    } else if constexpr (kCounts == Counts::kInLane) {
      counts.Advance(cells + kLanes * low + 2, cells + kLanes * high + 2, kLanes);
      const __m256d fewer = _mm256_min_pd(counts.first_lane, count - counts.first_lane);
      unfit = _mm256_cmp_pd(fewer, _mm256_set1_pd(fewest), _CMP_LT_OQ);
    } else {
      unfit = _mm256_cmp_pd(_mm256_min_pd(own, other), lightest, _CMP_LE_OQ);
    }
    const __m256d padded = own + ridge, excess = sums.first_lane - mean * padded;
    __m256d rank = excess * excess / (padded * (other + ridge));
    if constexpr (kNoisy) {
      const auto two = [&](int bin) {
        return _mm_castsi128_ps(_mm_loadu_si64(draws + (feature.key + bin) % kNumDraws));
      };
      const __m128 draw = _mm_shuffle_ps(two(low), two(high - 1), 0x14);
      rank = base + weight * rank;
      const __m256d size =
          _mm256_min_pd(_mm256_max_pd(rank * per_unit, zero), _mm256_set1_pd(1e30));
      rank += _mm256_cvtps_pd(_mm_sqrt_ps(_mm256_cvtpd_ps(size)) * draw) * (2 * unit);
      rank = _mm256_max_pd(rank, zero);
      unfit = _mm256_or_pd(unfit, _mm256_cmp_pd(sums.second_in_bin, zero, _CMP_LE_OQ));
    }
    visit(_mm256_or_pd(rank, unfit), low, high);
  }
}

template <class Visit>
TFBT_AVX2 inline void Scan(const BoundTerms& terms, const BoundedFeature& feature,
                           const Visit& visit) {
  const auto run = [&](auto counts) TFBT_AVX2 {
    for (int right = 0; right <= feature.has_missing(); ++right) {
      terms.noise > 0 ? Pass<counts, true>(terms, feature, right, visit)
                      : Pass<counts, false>(terms, feature, right, visit);
    }
  };
  if (terms.layout.tag) return run(std::integral_constant<Counts, Counts::kInTag>());
  if (terms.layout.counted) return run(std::integral_constant<Counts, Counts::kInLane>());
  run(std::integral_constant<Counts, Counts::kNone>());
}

TFBT_AVX2 __attribute__((flatten)) inline double TopScore(const BoundTerms& terms,
                                                          const BoundedFeature& feature) {
  __m256d tops = _mm256_set1_pd(-1);
  Scan(terms, feature,
       [&](__m256d ranks, int, int) TFBT_AVX2 { tops = _mm256_max_pd(ranks, tops); });
  const double top = std::max(std::max(tops[0], tops[1]), std::max(tops[2], tops[3]));
  return top < 0 ? -kInfinity : terms.noise > 0 ? top : terms.base + terms.weight * top;
}

// A range that holds the thresholds that score at least `least`.
TFBT_AVX2 __attribute__((flatten)) inline BinRange BinsNear(const BoundTerms& terms,
                                                            const BoundedFeature& feature,
                                                            double least) {
  const __m256d rank =
      _mm256_set1_pd(terms.noise > 0 ? least : (least - terms.base) / terms.weight);
  BinRange range{feature.num_bins, 0};
  Scan(terms, feature, [&](__m256d ranks, int low, int high) TFBT_AVX2 {
    const int near = _mm256_movemask_pd(_mm256_cmp_pd(ranks, rank, _CMP_GE_OQ));
    if (__builtin_expect(near == 0, true)) return;
    range.first = std::min(range.first, near & 3 ? std::min(low, high - 1) : high - 1);
    range.end = std::max(range.end, near & 12 ? std::max(low + 2, high + 1) : low + 2);
  });
  return range;
}

}  // namespace tfbt::avx2
#endif
