// The vector path of split finding: a bound on a numeric feature's best score, in one pass over
// its bins. Only features whose bound could win are then searched, so the result is unchanged.
#pragma once

#include "core/base/arithmetic.h"
#include "core/base/simd.h"
#include "core/tree/split_noise.h"

#ifdef TFBT_X86

namespace tfbt {

// For one output, whose cells hold a gradient and a Hessian.
class SplitBoundAvx2 {
 public:
  // `ridge` is added to each Hessian, and `least_gain` taken from each gain.
  SplitBoundAvx2(const double* total, double ridge, double min_node_weight, double least_gain,
                 double noise)
      : total_(total),
        ridge_(ridge),
        min_node_weight_(min_node_weight),
        base_(total[0] * total[0] / (total[1] + ridge) + least_gain),
        noise_(noise) {}

  // `cells` starts with the missing bin; `key` is the one that AddNoise gets.
  TFBT_AVX2 double Bound(const double* cells, int num_bins, uint64_t key) const {
    double top = Best(cells, num_bins, _mm256_setzero_pd(), key);
    if (cells[1] > 0) {
      top = std::max(
          top, Best(cells, num_bins, _mm256_set_pd(cells[1], cells[0], cells[1], cells[0]), key));
    }
    // The allowance is for rounding.
    return top == -kInfinity ? top
                             : top + 1e-5 * (std::abs(top) + 10 * noise_ * noise_) + 1e-9 * base_;
  }

 private:
  // `sum` holds the (gradient, Hessian) that lies left of the first bin, twice.
  TFBT_AVX2 double Best(const double* cells, int num_bins, __m256d sum, uint64_t key) const {
    static constexpr int64_t kMasks[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    const __m256d zero = _mm256_setzero_pd(), none = _mm256_set1_pd(-kInfinity);
    const __m256d ridge = _mm256_set1_pd(ridge_), lightest = _mm256_set1_pd(min_node_weight_);
    const __m256d gradient = _mm256_set1_pd(total_[0]), hessian = _mm256_set1_pd(total_[1]);
    const float* draws = noise_ > 0 ? NoiseDraws() : nullptr;
    const double unit = noise_ * noise_, per_unit = draws ? 1 / unit : 0;
    __m256d top = none;
    for (int bin = 1; bin < num_bins; bin += 4) {
      __builtin_prefetch(cells + 2 * bin + 256);
      const auto* mask =
          reinterpret_cast<const __m256i*>(kMasks + 8 - 2 * std::min(num_bins - bin, 4));
      __m256d a = _mm256_maskload_pd(cells + 2 * bin, _mm256_loadu_si256(mask));
      __m256d b = _mm256_maskload_pd(cells + 2 * bin + 4, _mm256_loadu_si256(mask + 1));
      // Unpacking leaves four bins in the order 0, 2, 1, 3.
      const __m256d occupied = _mm256_cmp_pd(_mm256_unpackhi_pd(a, b), zero, _CMP_GT_OQ);
      if (_mm256_testz_pd(occupied, occupied)) continue;
      a += _mm256_permute2f128_pd(a, a, 0x08);
      b += _mm256_permute2f128_pd(b, b, 0x08);
      b += _mm256_permute2f128_pd(a, a, 0x11);
      const __m256d added = _mm256_permute2f128_pd(b, b, 0x11);
      a += sum, b += sum, sum += added;
      const __m256d gl = _mm256_unpacklo_pd(a, b), gr = gradient - gl;
      __m256d hl = _mm256_unpackhi_pd(a, b), hr = hessian - hl;
      const __m256d feasible =
          _mm256_and_pd(occupied, _mm256_cmp_pd(_mm256_min_pd(hl, hr), lightest, _CMP_GT_OQ));
      hl += ridge, hr += ridge;
      __m256d score = (gl * gl * hr + gr * gr * hl) / (hl * hr) - base_;
      if (draws != nullptr) {
        const __m128 draw = _mm_permute_ps(_mm_loadu_ps(draws + (key + bin) % kNumDraws), 0xD8);
        const __m256d size =
            _mm256_min_pd(_mm256_max_pd(score * per_unit, zero), _mm256_set1_pd(1e30));
        score += _mm256_cvtps_pd(_mm_sqrt_ps(_mm256_cvtpd_ps(size)) * draw) * (2 * unit);
        score = _mm256_max_pd(score, zero);
      }
      top = _mm256_max_pd(top, _mm256_blendv_pd(none, score, feasible));
    }
    return std::max(std::max(top[0], top[1]), std::max(top[2], top[3]));
  }

  const double* total_;
  const double ridge_, min_node_weight_, base_, noise_;
};

}  // namespace tfbt
#endif
