// The common metrics, as the sums that Keras keeps in their variables.
#pragma once

#include "core/base/span.h"

namespace tfbt {

// The arrays are by row. Weights, and the splits between queries, may be empty.
struct ScoredRows {
  Span<double> logits, labels;
  Span<float> weights;
  Span<int64_t> query_splits;
  int64_t num_rows, num_outputs;
};

class Metric {
 public:
  // A label for each output, unless it is said to be a class index. The op takes these numbers.
  enum Kind {
    // Two sums: of the rows' weighted values, each a mean over its outputs, and of the weights.
    kAbsoluteError,
    kSquaredError,
    kBinaryAccuracy,  // The parameter is the threshold.
    kBinaryLogLoss,
    kClassAccuracy,  // This and the next two take a class index.
    kClassInTopK,    // The parameter is k.
    kClassLogLoss,
    kNdcg,  // The same, but over queries. The parameter is k, or 0 for all places.
    // True and false positives, then true and false negatives, above each of some thresholds.
    kCountsAtThreshold,       // The parameter is the one threshold.
    kCountsAtEvenThresholds,  // The parameter is their number.
    // One value, which is not a sum. The scores are the logits, and the outputs are pooled.
    kAuc,
    kAveragePrecision,
    kConcordance,  // Of times and event flags. The parameter is 1 for risks, and -1 for times.
    kNumKinds
  };
  enum Link { kIdentity, kSigmoid, kExp, kNumLinks };

  Metric(int kind, int link, bool weighted, double parameter);

  int64_t size() const;
  // Refuses rows that this metric cannot measure.
  void Check(const ScoredRows& rows) const;
  // Writes `size()` values, which do not depend on the number of threads.
  void Measure(ScoredRows rows, double* sums) const;

 private:
  bool takes_class() const { return kind_ >= kClassAccuracy && kind_ <= kClassLogLoss; }
  void AddMeans(const ScoredRows& rows, double* sums) const;
  void AddToBuckets(const ScoredRows& rows, double* buckets) const;
  void Predict(Span<double> logits, float* predictions) const;

  Kind kind_;
  Link link_;
  bool weighted_;
  double parameter_;
};

int64_t TotalSize(Span<Metric> metrics);
// Checks the rows, and writes each metric's values after the last one's.
void MeasureAll(Span<Metric> metrics, const ScoredRows& rows, double* sums);

}  // namespace tfbt
