// A node's best value, and how much a division of it lowers the loss, from sums of derivatives.
#pragma once

#include "core/base/arithmetic.h"
#include "core/base/span.h"
#include "core/tree/histogram.h"

namespace tfbt {

// All in the units of the summed derivatives.
struct Regularisation {
  double l1 = 0;
  double l2 = 0;
  double tree_complexity = 0;
  double min_node_weight = 0;      // A child's Hessian norm must exceed it.
  double dead_node_threshold = 0;  // Either its gradient or its Hessian norm must exceed this.
  double min_examples = 1;         // More than 1 needs a counted layout.
  double max_step = kInfinity;     // Bounds each value, where Newton's step can run away.
};

// The sums left of each candidate division, by lane so that scoring vectorises over candidates.
struct Candidates {
  double* sums;  // [lanes, stride]
  int64_t stride;
  int64_t size;

  double* lane(int64_t index) const { return sums + index * stride; }
};

// The steps that a monotone constraint leaves open to one output of a node's children.
struct StepRange {
  double low, high;
};

class SplitScorer {
 public:
  SplitScorer(const HistogramLayout& layout, const Regularisation& regularisation);

  const HistogramLayout& layout() const { return layout_; }
  const Regularisation& regularisation() const { return regularisation_; }

  // Writes Newton's step for each output.
  void Solve(const double* sums, double* values) const;

  // With a node's score -G.v, this is
  // score(left) + score(right) - score(total) for each candidate; -inf where a child is infeasible.
  void Gains(const Candidates& left, const double* total, double* gains) const;
  // The same with each step kept in its range, from the Hessian's diagonal. With a `direction`, an
  // output whose two steps are ordered against it gains nothing.
  void MonotoneGains(const Candidates& left, const double* total, Span<StepRange> ranges,
                     int direction, double* gains) const;
  bool IsFeasible(const double* left, const double* total) const;

  // What is added to the Hessians of the children of a node that has this one.
  double Ridge(double hessian) const;

 private:
  double SolveFull(const double* sums, double* values) const;
  void DiagonalGains(const Candidates& left, const double* total, double* gains) const;
  void FullGains(const Candidates& left, const double* total, double* gains) const;
  void RuleOut(const Candidates& left, const double* total, double* gains) const;

  HistogramLayout layout_;
  Regularisation regularisation_;
};

}  // namespace tfbt
