// The vector path of split finding: a bound on a numeric feature's best score, in one pass over
// its bins. Only thresholds whose bound could win are then searched, so the result is unchanged.
#pragma once

#include "core/base/arithmetic.h"
#include "core/base/simd.h"
#include "core/tree/split_noise.h"
#include "core/tree/split_scorer.h"

#ifdef TFBT_X86

namespace tfbt {

// For one output, and exact sums. A feature needs two bins besides the missing one, which is the
// first of its `cells`. `key` is the one that AddNoise gets.
class SplitBoundAvx2 {
 public:
  SplitBoundAvx2(const double* total, const SplitScorer& scorer, double noise)
      : total_(total),
        layout_(scorer.layout()),
        limits_(scorer.regularisation()),
        ridge_(scorer.Ridge(total[1])),
        weight_(total[1] + 2 * ridge_),
        parent_(total[0] * total[0] / (total[1] + ridge_) + (noise > 0) * limits_.tree_complexity),
        base_(total[0] * total[0] / weight_ - parent_),
        count_(layout_.Count(total)),
        noise_(noise) {}

  TFBT_AVX2 double Bound(const double* cells, int num_bins, uint64_t key) const {
    __m256d tops = _mm256_set1_pd(-1);
    Scan(cells, num_bins, key,
         [&](__m256d ranks, int, int) TFBT_AVX2 { tops = _mm256_max_pd(ranks, tops); });
    const double top = std::max(std::max(tops[0], tops[1]), std::max(tops[2], tops[3]));
    if (top < 0) return -kInfinity;
    const double score = noise_ > 0 ? top : base_ + weight_ * top;
    return score + Allowance(score);
  }

  // A range of bins, and a score that no threshold outside it passes.
  struct Range {
    int first, end;
    double most_of_others;
  };
  TFBT_AVX2 Range Contenders(const double* cells, int num_bins, uint64_t key, double bound) const {
    const double least = bound - 5 * Allowance(bound);
    const __m256d rank = _mm256_set1_pd(noise_ > 0 ? least : (least - base_) / weight_);
    Range range{num_bins, 0, least + 2 * Allowance(bound)};
    Scan(cells, num_bins, key, [&](__m256d ranks, int low, int high) TFBT_AVX2 {
      const int near = _mm256_movemask_pd(_mm256_cmp_pd(ranks, rank, _CMP_GE_OQ));
      if (__builtin_expect(near == 0, true)) return;
      range.first = std::min(range.first, near & 3 ? std::min(low, high - 1) : high - 1);
      range.end = std::max(range.end, near & 12 ? std::max(low + 2, high + 1) : low + 2);
    });
    return range;
  }

 private:
  enum class Counts { kNone, kInTag, kInLane };

  // For rounding.
  double Allowance(double score) const {
    return 1e-5 * (std::abs(score) + 10 * noise_ * noise_) + 1e-9 * parent_;
  }

  // Sums a pair of lanes from both ends at once: a gain is the same from either side of a split.
  struct Ends {
    __m256d sums;
    // For the thresholds at the bins low, low + 1, high and high - 1.
    __m256d first_lane, second_lane, second_in_bin;

    TFBT_AVX2 void Advance(const double* low, const double* high, int lanes) {
      const __m256d a = _mm256_loadu2_m128d(high, low),
                    b = _mm256_loadu2_m128d(high - lanes, low + lanes);
      const __m256d once = sums + a, twice = sums + (a + b);
      const __m256d outer = _mm256_blend_pd(once, sums, 12),
                    inner = _mm256_blend_pd(twice, once, 12);
      sums = twice;
      first_lane = _mm256_unpacklo_pd(outer, inner);
      second_lane = _mm256_unpackhi_pd(outer, inner);
      second_in_bin = _mm256_unpackhi_pd(a, b);
    }
  };

  template <class Visit>
  TFBT_AVX2 void Scan(const double* cells, int num_bins, uint64_t key, const Visit& visit) const {
    const auto run = [&](auto counts) TFBT_AVX2 {
      for (int missing_right = 0; missing_right <= (cells[1] > 0); ++missing_right) {
        noise_ > 0 ? Pass<counts, true>(cells, num_bins, missing_right, key, visit)
                   : Pass<counts, false>(cells, num_bins, missing_right, key, visit);
      }
    };
    if (layout_.tag) return run(std::integral_constant<Counts, Counts::kInTag>());
    if (layout_.counted) return run(std::integral_constant<Counts, Counts::kInLane>());
    run(std::integral_constant<Counts, Counts::kNone>());
  }

  // Visits four thresholds' ranks at a time, which are NaN where a child would be too small. With
  // noise a rank is the score, if that is positive. Without, the score is base_ + weight_ * rank.
  template <Counts kCounts, bool kNoisy, class Visit>
  TFBT_AVX2 void Pass(const double* cells, int num_bins, bool missing_right, uint64_t key,
                      const Visit& visit) const {
    constexpr int kLanes = kCounts == Counts::kInLane ? 4 : 2;
    const auto start = [&](int lane) TFBT_AVX2 {
      const __m128d missing = _mm_loadu_pd(cells + lane), none = _mm_setzero_pd();
      return missing_right ? _mm256_set_m128d(missing, none) : _mm256_set_m128d(none, missing);
    };
    Ends sums{start(0), {}, {}, {}}, counts{start(kLanes - 2), {}, {}, {}};
    const __m256d zero = _mm256_setzero_pd(), hessian = _mm256_set1_pd(total_[1]);
    const __m256d lightest = _mm256_set1_pd(limits_.min_node_weight);
    const double ridge = ridge_, mean = total_[0] / weight_, fewest = limits_.min_examples;
    const double count = count_, base = base_, weight = weight_;
    // Adding `shift` leaves a count, less the fewest allowed, in the lowest bits.
    const CountTag tag = layout_.tag;
    const double shift = (0x1p52 - fewest) * tag.unit + tag.quantum();
    const __m256i count_bits = _mm256_set1_epi64x((int64_t{1} << tag.bits) - 1);
    const __m256i spare = _mm256_set1_epi64x(tag ? static_cast<int64_t>(count - 2 * fewest) : 0);
    const float* draws = kNoisy ? NoiseDraws() : nullptr;
    const double unit = noise_ * noise_, per_unit = kNoisy ? 1 / unit : 0;
    for (int low = 1, high = num_bins - 1; low <= high; low += 2, high -= 2) {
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
          return _mm_castsi128_ps(_mm_loadu_si64(draws + (key + bin) % kNumDraws));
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

  const double* total_;
  const HistogramLayout& layout_;
  const Regularisation& limits_;
  const double ridge_, weight_, parent_, base_, count_, noise_;
};

}  // namespace tfbt
#endif
