#include "core/objective/lambdarank.h"

#include <cmath>
#include <numeric>

#include "core/base/errors.h"
#include "core/base/fast_math.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

void RankQuery(Span<double> scores, Span<double> relevance, int64_t truncation, float* gradients,
               float* hessians, double* losses) {
  const int64_t size = scores.size();
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  // Ties put the less relevant item first, so that a sorted input earns nothing.
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return scores[a] != scores[b] ? scores[a] > scores[b] : relevance[a] < relevance[b];
  });
  std::vector<double> gains(size), discounts(size), g(size), h(size);
  for (int64_t place = 0; place < size; ++place) {
    gains[place] = std::exp2(relevance[order[place]]) - 1;
    discounts[place] = 1 / std::log2(place + 2.0);
  }
  std::vector<double> best = gains;
  std::sort(best.rbegin(), best.rend());
  const double ideal = std::inner_product(best.begin(), best.end(), discounts.begin(), 0.0);
  const double reached = std::inner_product(gains.begin(), gains.end(), discounts.begin(), 0.0);
  double pull = 0;
  for (int64_t i = 0; i < std::min(size, truncation); ++i) {
    for (int64_t j = i + 1; j < size; ++j) {
      if (gains[i] == gains[j]) continue;
      const double stake = std::abs(gains[i] - gains[j]) * (discounts[i] - discounts[j]) / ideal;
      const double odds = ExpOfNegative(static_cast<float>(scores[order[j]] - scores[order[i]]));
      const double swapped = odds / (1 + odds);
      const double slope = stake * (gains[i] > gains[j] ? -swapped : 1 - swapped);
      const double curvature = stake * swapped * (1 - swapped);
      g[i] += slope, g[j] -= slope;
      h[i] += curvature, h[j] += curvature;
      pull += 2 * std::abs(slope);
    }
  }
  // Damps queries with many misplaced pairs, so that long ones do not drown out the rest.
  const double scale = pull > 0 ? std::log1p(pull) / (pull * std::log(2.0)) : 0;
  for (int64_t place = 0; place < size; ++place) {
    gradients[order[place]] = static_cast<float>(scale * g[place]);
    hessians[order[place]] = static_cast<float>(scale * h[place]);
    losses[place] = ideal > 0 ? 1 - reached / ideal : 0;
  }
}

}  // namespace

void LambdaRank(Span<double> scores, Span<double> relevance, Span<int64_t> query_splits,
                int64_t truncation, float* gradients, float* hessians, double* losses) {
  Require(relevance.size() == scores.size(), "relevance has ", relevance.size(),
          " entries, but scores has ", scores.size(), ".");
  Require(truncation >= 1, "truncation must be positive; received ", truncation, ".");
  CheckSplits(query_splits, query_splits.size() - 1, scores.size(), "query_splits");
  for (int64_t i = 0; i < scores.size(); ++i) {
    Require(std::isfinite(scores[i]), "scores must be finite; received ", scores[i], ".");
    Require(relevance[i] >= 0 && relevance[i] <= 100, "relevance must be from 0 to 100; received ",
            relevance[i], ".");
  }
  ParallelBlocks(query_splits.size() - 1, 16, [&](int64_t first, int64_t count) {
    for (int64_t query = first; query < first + count; ++query) {
      const int64_t begin = query_splits[query], end = query_splits[query + 1];
      RankQuery(scores.Slice(begin, end), relevance.Slice(begin, end), truncation,
                gradients + begin, hessians + begin, losses + begin);
    }
  });
}

}  // namespace tfbt
