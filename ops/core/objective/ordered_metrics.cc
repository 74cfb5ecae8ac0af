#include "core/objective/ordered_metrics.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/base/buffer.h"
#include "core/base/fast_math.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

struct Answer {
  double score;
  float hit, miss;  // Its weight is one of these.
};

double Finite(double score) { return std::min(std::max(-double{FLT_MAX}, score), double{FLT_MAX}); }

// Highest first. Even buckets bring most answers near their places, as scores are spread smoothly.
// The result is in storage of the calling thread.
Span<Answer> Sorted(const ScoredRows& rows) {
  const int64_t size = rows.logits.size(), outputs = rows.num_outputs;
  double low = kInfinity, high = -kInfinity;
  for (double score : rows.logits) {
    low = std::min(low, Finite(score)), high = std::max(high, Finite(score));
  }
  const double scale = high - low > 1e-200 ? (size - 1) / (high - low) : 0;
  const auto bucket_of = [=](double score) { return int64_t((high - Finite(score)) * scale); };
  std::vector<int64_t> next(size + 1);
  for (double score : rows.logits) ++next[bucket_of(score) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  thread_local Buffer<Answer> storage;
  Answer* answers = storage.Reserve(size);
  for (int64_t row = 0, i = 0; row < rows.num_rows; ++row) {
    const float weight = rows.weights.empty() ? 1 : rows.weights[row];
    for (int64_t k = 0; k < outputs; ++k, ++i) {
      const double score = std::isnan(rows.logits[i]) ? -kInfinity : rows.logits[i];
      const float hit = weight * (rows.labels[i] != 0);
      answers[next[bucket_of(score)]++] = {score, hit, weight - hit};
    }
  }
  const auto is_before = [](const Answer& a, const Answer& b) { return a.score > b.score; };
  for (int64_t i = 1; i < size; ++i) {
    if (!is_before(answers[i], answers[i - 1])) continue;
    const int64_t bucket = bucket_of(answers[i].score);
    std::sort(answers + (bucket > 0 ? next[bucket - 1] : 0), answers + next[bucket], is_before);
    i = next[bucket];
  }
  return {answers, size};
}

double DiscountedGains(std::vector<std::pair<double, double>>& items, int64_t k) {
  const int64_t places = k > 0 ? std::min(k, Size(items)) : Size(items);
  std::partial_sort(items.begin(), items.begin() + places, items.end());
  double sum = 0;
  for (int64_t place = 0; place < places; ++place) sum += items[place].second / std::log(place + 2);
  return sum;
}

}  // namespace

CurveAreas ExactAreas(const ScoredRows& rows) {
  const Span<Answer> answers = Sorted(rows);
  double hits = 0, misses = 0, pairs = 0, precisions = 0;
  for (int64_t i = 0; i < answers.size();) {
    double hit = 0, miss = 0;
    for (const double score = answers[i].score; i < answers.size() && answers[i].score == score;) {
      hit += answers[i].hit, miss += answers[i++].miss;
    }
    pairs += (hits + hit / 2) * miss;
    hits += hit, misses += miss;
    precisions += hit * hits / std::max(hits + misses, DBL_MIN);
  }
  return {hits * misses > 0 ? pairs / (hits * misses) : 0, hits > 0 ? precisions / hits : 0};
}

void SumNdcg(const ScoredRows& rows, int64_t k, double* sums) {
  const int64_t num_queries = rows.query_splits.size() - 1;
  std::vector<double> values(num_queries), weights(num_queries);
  ParallelBlocks(num_queries, 64, [&](int64_t first, int64_t count) {
    std::vector<std::pair<double, double>> items;  // What they are sorted by, and their gains.
    for (int64_t query = first; query < first + count; ++query) {
      const int64_t begin = rows.query_splits[query], size = rows.query_splits[query + 1] - begin;
      if (size == 0) continue;
      items.clear();
      for (int64_t i = begin; i < begin + size; ++i) {
        items.emplace_back(-static_cast<float>(Finite(rows.logits[i])),
                           std::exp2(rows.labels[i]) - 1);
      }
      const double reached = DiscountedGains(items, k);
      for (auto& [key, gain] : items) key = -gain;
      const double ideal = DiscountedGains(items, k);
      weights[query] = rows.weights.empty() ? 1 : OrderedSum(&rows.weights[begin], size) / size;
      values[query] = weights[query] * (ideal > 0 ? reached / ideal : 1);
    }
  });
  sums[0] = OrderedSum(values.data(), num_queries);
  sums[1] = OrderedSum(weights.data(), num_queries);
}

}  // namespace tfbt
