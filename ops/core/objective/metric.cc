#include "core/objective/metric.h"

#include <cmath>

#include "core/base/buffer.h"
#include "core/base/fast_math.h"
#include "core/base/simd.h"
#include "core/base/threads.h"
#include "core/objective/ordered_metrics.h"
#include "core/objective/survival.h"

namespace tfbt {
namespace {

constexpr int64_t kBlockValues = 4096;  // Few enough to stay cached.
constexpr double kMostThresholds = 1 << 16;

ScoredRows Slice(const ScoredRows& rows, int64_t first, int64_t count) {
  const int64_t end = first + count, outputs = rows.num_outputs;
  const int64_t width = rows.labels.size() / rows.num_rows;
  return {rows.logits.Slice(first * outputs, end * outputs),
          rows.labels.Slice(first * width, end * width),
          rows.weights.empty() ? rows.weights : rows.weights.Slice(first, end),
          {},
          count,
          outputs};
}

float BinaryLogLoss(float logit, float label) {
  const float size = std::abs(logit);
  return Log1pOfFraction(ExpOfNegative(-size)) + size * (logit >= 0 ? 1 - label : label);
}

// `scratch` has room for a row.
float ClassLogLoss(Span<double> logits, int64_t label, float* scratch) {
  const double top = *std::max_element(logits.begin(), logits.end());
  for (int64_t k = 0; k < logits.size(); ++k) {
    scratch[k] = ExpOfNegative(static_cast<float>(logits[k] - top));
  }
  return static_cast<float>(top - logits[label] + std::log(OrderedSum(scratch, logits.size())));
}

// How many classes come before the label. Of equal ones, an earlier does if `ties_count`.
int64_t PlaceOf(Span<double> logits, int64_t label, bool ties_count) {
  const float own = static_cast<float>(logits[label]);
  const int64_t tied_before = ties_count ? label : 0;
  int64_t place = 0;
  for (int64_t k = 0; k < logits.size(); ++k) {
    const float other = static_cast<float>(logits[k]);
    place += (other > own) | ((other == own) & (k < tied_before));
  }
  return place;
}

// From the weight of negative and positive answers in each bucket, [1 + thresholds, 2], to the four
// counts at each threshold. The first bucket is above none.
void CountAbove(Span<double> buckets, double* counts) {
  const int64_t size = buckets.size() / 2 - 1;
  for (int positive = 0; positive < 2; ++positive) {
    double *above = counts + (1 - positive) * size, *below = counts + (2 + positive) * size;
    double sum = 0;
    for (int64_t t = size - 1; t >= 0; --t) above[t] = sum += buckets[2 * t + 2 + positive];
    sum = 0;
    for (int64_t t = 0; t < size; ++t) below[t] = sum += buckets[2 * t + positive];
  }
}

}  // namespace

Metric::Metric(int kind, int link, bool weighted, double parameter)
    : weighted_(weighted), parameter_(parameter) {
  Require(kind >= 0 && kind < kNumKinds && link >= 0 && link < kNumLinks,
          "There is no native metric of kind ", kind, " and link ", link, ".");
  kind_ = static_cast<Kind>(kind), link_ = static_cast<Link>(link);
  Require(std::abs(parameter) <= INT32_MAX, "A metric's parameter is out of range.");
  Require(kind != kCountsAtEvenThresholds || (parameter >= 3 && parameter <= kMostThresholds),
          "A metric has from 3 to 65,536 even thresholds; received ", parameter, ".");
}

int64_t Metric::size() const {
  if (kind_ == kCountsAtEvenThresholds) return 4 * static_cast<int64_t>(parameter_);
  return kind_ == kCountsAtThreshold ? 4 : kind_ >= kAuc ? 1 : 2;
}

void Metric::Check(const ScoredRows& rows) const {
  const int64_t width = kind_ == kConcordance ? 2 : takes_class() ? 1 : rows.num_outputs;
  Require(rows.num_outputs >= 1 && rows.labels.size() == rows.num_rows * width, "A metric needs ",
          width, " labels for each row, and at least one output.");
  if (kind_ == kConcordance) {
    Require(rows.num_outputs == 1 && std::abs(parameter_) == 1,
            "Concordance takes one score for each row, and a sign.");
    CheckTimesAndEvents(rows.labels);
  }
  if (kind_ == kNdcg) {
    Require(rows.num_outputs == 1, "NDCG takes one score for each row.");
    CheckSplits(rows.query_splits, rows.query_splits.size() - 1, rows.num_rows, "query_splits");
  }
  for (int64_t i = 0; (takes_class() || kind_ == kNdcg) && i < rows.num_rows; ++i) {
    const double label = rows.labels[i];
    Require(label >= 0 && (kind_ == kNdcg ? label <= 100 : label < rows.num_outputs),
            "A metric's label is out of range: ", label, ".");
  }
}

// In float32, as Keras's metrics see them.
void Metric::Predict(Span<double> logits, float* __restrict predictions) const {
  const int64_t size = logits.size();
  for (int64_t i = 0; i < size; ++i) predictions[i] = static_cast<float>(logits[i]);
  for (int64_t i = 0; link_ == kExp && i < size; ++i) predictions[i] = std::exp(predictions[i]);
  if (link_ != kSigmoid) return;
  for (int64_t i = 0; i < size; ++i) {
    const float logit = predictions[i], odds = ExpOfNegative(-std::abs(logit));
    predictions[i] = (logit >= 0 ? 1 : odds) / (1 + odds);
  }
}

void Metric::AddMeans(const ScoredRows& rows, double* sums) const {
  const int64_t outputs = rows.num_outputs, size = rows.labels.size();
  thread_local Buffer<float> storage;
  float* __restrict values = storage.Reserve(size + outputs);
  const double* __restrict labels = rows.labels.data(), * __restrict logits = rows.logits.data();
  const auto each = [=](const auto& value_of) {
    for (int64_t i = 0; i < size; ++i) values[i] = value_of(i, static_cast<float>(labels[i]));
  };
  const auto each_class = [&](const auto& value_of) {
    for (int64_t i = 0; i < size; ++i) {
      values[i] = value_of(Span<double>(logits + i * outputs, outputs), int64_t(labels[i]));
    }
  };
  const float limit = static_cast<float>(parameter_);
  if (kind_ <= kBinaryAccuracy) Predict(rows.logits, values);
  switch (kind_) {
    case kAbsoluteError:
      each([=](int64_t i, float y) { return std::abs(values[i] - y); });
      break;
    case kSquaredError:
      each([=](int64_t i, float y) { return (values[i] - y) * (values[i] - y); });
      break;
    case kBinaryAccuracy:
      each([=](int64_t i, float y) { return (values[i] > limit ? 1.f : 0.f) == y ? 1.f : 0.f; });
      break;
    case kBinaryLogLoss:
      each([=](int64_t i, float y) { return BinaryLogLoss(static_cast<float>(logits[i]), y); });
      break;
    case kClassAccuracy:
      each_class([](Span<double> row, int64_t y) { return PlaceOf(row, y, true) == 0; });
      break;
    case kClassInTopK:
      each_class([=](Span<double> row, int64_t y) { return PlaceOf(row, y, false) < limit; });
      break;
    default:
      each_class([=](Span<double> row, int64_t y) { return ClassLogLoss(row, y, values + size); });
  }
  const int64_t width = size / rows.num_rows;
  for (int64_t i = 0; i < rows.weights.size(); ++i) {
    for (int64_t k = 0; k < width; ++k) values[i * width + k] *= rows.weights[i];
  }
  sums[0] += OrderedSum(values, size) / width;
  sums[1] += rows.weights.empty() ? rows.num_rows : OrderedSum(rows.weights.data(), rows.num_rows);
}

void Metric::AddToBuckets(const ScoredRows& rows, double* buckets) const {
  const int64_t size = rows.logits.size(), outputs = rows.num_outputs;
  thread_local Buffer<float> storage;
  thread_local Buffer<int32_t> place_storage;
  float* __restrict predictions = storage.Reserve(size);
  int32_t* __restrict places = place_storage.Reserve(size);
  const double* __restrict labels = rows.labels.data();
  Predict(rows.logits, predictions);
  const float limit = static_cast<float>(parameter_), steps = std::floor(limit) - 1;
  if (kind_ == kCountsAtThreshold) {
    for (int64_t i = 0; i < size; ++i) places[i] = predictions[i] > limit;
  } else {
    // The first threshold is just below 0, and the last just above 1. NaN counts as 0.
    for (int64_t i = 0; i < size; ++i) {
      const float place = std::min(std::max(1.f, predictions[i] * steps), steps);
      const int32_t whole = static_cast<int32_t>(place);
      places[i] = whole + (static_cast<float>(whole) < place);
    }
  }
  for (int64_t i = 0; i < size; ++i) places[i] = 2 * places[i] + (float(labels[i]) != 0);
  for (int64_t i = 0; rows.weights.empty() && i < size; ++i) buckets[places[i]] += 1;
  for (int64_t i = 0; i < rows.weights.size(); ++i) {
    for (int64_t k = 0; k < outputs; ++k) buckets[places[i * outputs + k]] += rows.weights[i];
  }
}

void Metric::Measure(ScoredRows rows, double* sums) const {
  if (!weighted_) rows.weights = {};
  if (kind_ == kNdcg) return SumNdcg(rows, static_cast<int64_t>(parameter_), sums);
  if (kind_ == kConcordance) return void(*sums = Concordance(rows, parameter_));
  if (kind_ >= kAuc) {
    const CurveAreas areas = ExactAreas(rows);
    *sums = kind_ == kAuc ? areas.roc : areas.average_precision;
    return;
  }
  // Each piece of the rows has sums of its own, and these are added in order.
  const int64_t width = kind_ < kNdcg ? 2 : 2 + size() / 2;
  const int64_t block = CeilDiv(kBlockValues, rows.num_outputs);
  const int64_t piece_rows = block * CeilDiv(CeilDiv(rows.num_rows + 1, block), 64);
  std::vector<double> parts(std::max<int64_t>(CeilDiv(rows.num_rows, piece_rows), 1) * width);
  ParallelBlocks(rows.num_rows, piece_rows, [&](int64_t first, int64_t count) {
    for (int64_t at = first; at < first + count; at += block) {
      const ScoredRows some = Slice(rows, at, std::min(block, first + count - at));
      double* own = &parts[first / piece_rows * width];
      WidelyVectorised([&] { kind_ < kNdcg ? AddMeans(some, own) : AddToBuckets(some, own); });
    }
  });
  for (int64_t at = width; at < Size(parts); at += width) {
    for (int64_t i = 0; i < width; ++i) parts[i] += parts[at + i];
  }
  kind_ < kNdcg ? void(std::copy_n(parts.data(), 2, sums))
                : CountAbove({parts.data(), width}, sums);
}

int64_t TotalSize(Span<Metric> metrics) {
  int64_t size = 0;
  for (const Metric& metric : metrics) size += metric.size();
  return size;
}

void MeasureAll(Span<Metric> metrics, const ScoredRows& rows, double* sums) {
  for (const Metric& metric : metrics) {
    metric.Check(rows);
    metric.Measure(rows, sums);
    sums += metric.size();
  }
}

}  // namespace tfbt
