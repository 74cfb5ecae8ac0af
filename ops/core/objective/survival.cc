#include "core/objective/survival.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/radix_sort.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

constexpr double kWidestLogRatio = 600;  // No risk then rounds to 0.

// Of terms that are not negative. It is made in integers, and so is the same in any order.
template <class Term>
double RepeatableSum(int64_t begin, int64_t end, const Term& term) {
  if (end - begin == 1) return term(begin);
  double top = 0;
  for (int64_t i = begin; i < end; ++i) top = std::max(top, term(i));
  __int128 sum = 0;
  for (int64_t i = begin; top > 0 && i < end; ++i) sum += int64_t(term(i) / top * 0x1p60);
  return static_cast<double>(sum) * 0x1p-60 * top;
}

struct Ranked {
  double value;
  int64_t row;
};

template <class Value>
std::vector<Ranked> Ascending(int64_t size, const Value& value_of) {
  std::vector<Ranked> items(size);
  for (int64_t row = 0; row < size; ++row) items[row] = {value_of(row) + 0.0, row};
  RadixSort(items.data(), size);
  return items;
}

}  // namespace

void CheckTimesAndEvents(Span<double> labels) {
  for (int64_t i = 0; i + 1 < labels.size(); i += 2) {
    Require(labels[i] >= 0 && std::isfinite(labels[i]),
            "A time must be finite and not negative; received ", labels[i], ".");
    Require(labels[i + 1] == 0 || labels[i + 1] == 1, "An event flag must be 0 or 1; received ",
            labels[i + 1], ".");
  }
}

double Cox(Span<double> logits, Span<double> labels, Span<double> weights, float* gradients,
           float* hessians, double* log_hazards) {
  const int64_t size = logits.size();
  Require(labels.size() == 2 * size && (weights.empty() || weights.size() == size),
          "Each row needs a logit, a time, an event flag and, if any has one, a weight.");
  CheckTimesAndEvents(labels);
  const auto weight = [&](int64_t i) { return weights.empty() ? 1 : weights[i]; };
  const auto of_event = [&](int64_t i) { return weight(i) * labels[2 * i + 1]; };
  std::vector<int64_t> ties;  // Where each run of one time begins, and where the last ends.
  double top = -kInfinity;
  for (int64_t i = 0; i < size; ++i) {
    Require(std::abs(logits[i]) < 1e100, "The logits must be finite.");
    Require(weight(i) >= 0 && weight(i) < 1e100, "The weights must be finite and not negative.");
    Require(i == 0 || labels[2 * i - 2] <= labels[2 * i], "The times must not decrease.");
    if (i == 0 || labels[2 * i - 2] < labels[2 * i]) ties.push_back(i);
    top = std::max(top, logits[i]);
  }
  const int64_t num_times = Size(ties);
  ties.push_back(size);
  std::vector<double> risks(size), at_risk(num_times + 1);
  ParallelBlocks(size, 1 << 14, [&](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i) {
      risks[i] = std::exp(std::max(logits[i] - top, -kWidestLogRatio));
    }
  });
  for (int64_t t = num_times - 1; t >= 0; --t) {
    const auto risk = [&](int64_t i) { return weight(i) * risks[i]; };
    at_risk[t] = at_risk[t + 1] + RepeatableSum(ties[t], ties[t + 1], risk);
  }
  // Risk sets are in rows of the mean weight, so that the loss is in proportion to the weights.
  const double rows = RepeatableSum(0, size, [&](int64_t i) { return weight(i) > 0 ? 1.0 : 0.0; });
  const double unit = RepeatableSum(0, size, weight) / rows;
  double loss = 0, hazard = 0, log_hazard = -kInfinity;
  for (int64_t t = 0; t < num_times; ++t) {
    const int64_t begin = ties[t], end = ties[t + 1];
    const auto over_events = [&](const auto& term) {
      return RepeatableSum(begin, end, [&](int64_t i) { return of_event(i) * term(i); });
    };
    int64_t events = 0;
    for (int64_t i = begin; i < end; ++i) events += of_event(i) > 0;
    double at_event = hazard;  // Each tied event has left the risk set before some of the others.
    if (events > 0) {
      const double each = over_events([](int64_t) { return 1.0; }) / events;
      const double leaving = over_events([&](int64_t i) { return risks[i]; });
      loss += over_events([&](int64_t i) { return top - logits[i]; });
      for (int64_t k = 0; k < events; ++k) {
        const double gone = static_cast<double>(k) / events, left = at_risk[t] - gone * leaving;
        loss += each * std::log(left / unit);
        hazard += each / left, at_event += (1 - gone) * each / left;
      }
      log_hazard = std::log(hazard) - top;
    }
    for (int64_t i = begin; i < end; ++i) {
      const double event = labels[2 * i + 1], expected = risks[i] * (event ? at_event : hazard);
      gradients[i] = static_cast<float>(expected - event);
      hessians[i] = static_cast<float>(expected);
      log_hazards[i] = log_hazard;
    }
  }
  return loss;
}

// From the latest time back, a Fenwick tree holds the weight of the rows so far, by their scores.
double Concordance(const ScoredRows& rows, double sign) {
  const int64_t size = rows.num_rows;
  const std::vector<Ranked> by_score = Ascending(size, [&](int64_t i) {
    return std::isnan(rows.logits[i]) ? -kInfinity : sign * rows.logits[i];
  });
  std::vector<int64_t> ranks(size);  // From 1.
  for (int64_t i = 0, rank = 0; i < size; ++i) {
    ranks[by_score[i].row] = rank += i == 0 || by_score[i - 1].value < by_score[i].value;
  }
  const std::vector<Ranked> by_time =
      Ascending(size, [&](int64_t i) { return rows.labels[2 * i]; });
  std::vector<double> tree(size + 1), at_rank(size + 1);
  double later = 0, pairs = 0, right = 0;
  const auto weight = [&](int64_t row) { return rows.weights.empty() ? 1.0 : rows.weights[row]; };
  const auto add = [&](int64_t row) {
    for (int64_t at = ranks[row]; at <= size; at += at & -at) tree[at] += weight(row);
    later += weight(row), at_rank[ranks[row]] += weight(row);
  };
  const auto compare = [&](int64_t row) {
    double lower = at_rank[ranks[row]] / 2;
    for (int64_t at = ranks[row] - 1; at > 0; at -= at & -at) lower += tree[at];
    pairs += weight(row) * later, right += weight(row) * lower;
  };
  for (int64_t end = size, begin = size; end > 0; end = begin) {
    while (begin > 0 && by_time[begin - 1].value == by_time[end - 1].value) --begin;
    const auto for_each = [&](double event, const auto& visit) {
      for (int64_t i = begin; i < end; ++i) {
        if (rows.labels[2 * by_time[i].row + 1] == event) visit(by_time[i].row);
      }
    };
    for_each(0, add), for_each(1, compare), for_each(1, add);
  }
  return pairs > 0 ? right / pairs : 0;
}

}  // namespace tfbt
