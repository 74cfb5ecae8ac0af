// The metrics that depend on the order of the scores. A score that is NaN counts as the lowest.
#pragma once

#include "core/objective/metric.h"

namespace tfbt {

struct CurveAreas {
  double roc, average_precision;  // Each is 0 without the answers that it needs.
};

// Each output of each row is one answer, which is positive unless its label is 0.
CurveAreas ExactAreas(const ScoredRows& rows);

// Writes the weighted sum of the queries' NDCG over the top `k` places (all, for 0), and the sum of
// their weights. A query weighs the mean of its rows. Tied scores count in the worst order.
void SumNdcg(const ScoredRows& rows, int64_t k, double* sums);

}  // namespace tfbt
