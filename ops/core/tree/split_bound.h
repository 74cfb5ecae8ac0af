// The vector path of split finding: a bound on a numeric feature's best score, in one pass over
// its bins. Only thresholds whose bound could win are then searched, so the result is unchanged.
#pragma once

#include "core/tree/split_bound_avx2.h"
#include "core/tree/split_bound_avx512.h"

#ifdef TFBT_X86

namespace tfbt {

// For one output, and exact sums.
class SplitBound {
 public:
  SplitBound(const double* total, const SplitScorer& scorer, double noise)
      : terms_(total, scorer, noise), is_wide_(UseAvx512() && !scorer.layout().counted) {}

  double Bound(const BoundedFeature& feature) const {
    const double top =
        is_wide_ ? avx512::TopScore(terms_, feature) : avx2::TopScore(terms_, feature);
    return top == -kInfinity ? top : top + Allowance(top);
  }

  // A range of bins, and a score that no threshold outside it passes.
  std::pair<BinRange, double> Contenders(const BoundedFeature& feature, double bound) const {
    const double least = bound - 5 * Allowance(bound);
    return {is_wide_ ? avx512::BinsNear(terms_, feature, least)
                     : avx2::BinsNear(terms_, feature, least),
            least + 2 * Allowance(bound)};
  }

 private:
  // For rounding, some of it in float32. Under the noise's square root, an error grows.
  double Allowance(double score) const {
    const double noise = terms_.noise, base = std::abs(terms_.base);
    return 1e-5 * (std::abs(score) + 10 * noise * noise) + 1e-9 * terms_.parent + 1e-6 * base +
           0.02 * noise * std::sqrt(base) + 1e-20 * terms_.unit;
  }

  const BoundTerms terms_;
  const bool is_wide_;
};

}  // namespace tfbt
#endif
