// What the passes of `SplitBound` work from, whatever their instruction set.
#pragma once

#include <cmath>

#include "core/tree/split_scorer.h"

namespace tfbt {

// With g and h the sums on one side of a threshold, and `padded` for h + ridge, its score before
// any noise is base + weight * (g - mean * padded)^2 / (padded * (weight - padded)).
struct BoundTerms {
  BoundTerms(const double* total, const SplitScorer& scorer, double noise)
      : layout(scorer.layout()),
        limits(scorer.regularisation()),
        hessian(total[1]),
        ridge(scorer.Ridge(hessian)),
        weight(hessian + 2 * ridge),
        mean(total[0] / weight),
        parent(total[0] * total[0] / (hessian + ridge) + (noise > 0) * limits.tree_complexity),
        base(total[0] * total[0] / weight - parent),
        count(layout.Count(total)),
        noise(noise),
        unit(noise > 0 ? noise * noise : 1) {}

  // With a tag, adding this to a Hessian leaves its count, less the fewest allowed, in the lowest
  // bits. Both sides have enough rows if that is at most `spare_rows`.
  double tag_shift() const {
    return (0x1p52 - limits.min_examples) * layout.tag.unit + layout.tag.quantum();
  }
  int64_t tag_bits() const { return (int64_t{1} << layout.tag.bits) - 1; }
  int64_t spare_rows() const {
    return layout.tag ? static_cast<int64_t>(count - 2 * limits.min_examples) : 0;
  }

  const HistogramLayout& layout;
  const Regularisation& limits;
  const double hessian, ridge, weight, mean, parent, base, count, noise;
  const double unit;  // Of scores that are held in float32.
};

// It has two bins besides the missing one, which is the first of its `cells`.
struct BoundedFeature {
  const double* cells;
  int num_bins;
  uint64_t key;  // The one that AddNoise gets.

  bool has_missing() const { return cells[1] > 0; }
};

struct BinRange {
  int first, end;
};

}  // namespace tfbt
