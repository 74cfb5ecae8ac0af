// A weighted, mergeable quantile sketch in the style of Greenwald and Khanna.
#pragma once

#include "core/base/span.h"
#include "core/data/batch.h"

namespace tfbt {

struct SketchEntry {
  double value;
  double weight;    // At least this much weight equals `value`.
  double min_rank;  // At least this much lies below it.
  double max_rank;  // At most this much lies at or below it.
};

// Entries by ascending value; the smallest and largest value seen are always kept.
//
// The weight that can lie strictly between two neighbours is at most epsilon times the total.
// Merging adds both the gaps and the totals, so it keeps that bound, in any order.
using Sketch = std::vector<SketchEntry>;

inline double TotalWeight(Span<SketchEntry> sketch) {
  return sketch.empty() ? 0 : sketch[sketch.size() - 1].max_rank;
}

void CheckSketch(Span<SketchEntry> sketch);

// Sketches of at most 1 / epsilon entries are left exact.
Sketch Merge(Span<SketchEntry> a, Span<SketchEntry> b, double epsilon);

// Adds a batch to each numeric feature's sketch. `weights` is empty or one per row.
// Missing values and rows of zero weight add nothing.
std::vector<Sketch> AddToSketches(const std::vector<Span<SketchEntry>>& sketches,
                                  const std::vector<Kind>& kinds, const Batch& batch,
                                  Span<float> weights, double epsilon);

// For sketches that were made from a sample: an exact sketch of the batch's values that they lack.
// Only numeric features whose sketch has at most `most_values` entries are looked at, and for those
// `has_missing` says whether any row is missing.
std::vector<Sketch> MissedValues(const std::vector<Span<SketchEntry>>& sketches,
                                 const std::vector<Kind>& kinds, const Batch& batch,
                                 int64_t most_values, bool* has_missing);

}  // namespace tfbt
