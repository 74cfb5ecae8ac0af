// An ensemble made ready to predict from rows that are not binned.
#pragma once

#include "core/base/span.h"
#include "core/data/batch.h"
#include "core/predict/tree_router.h"

namespace tfbt {

class Forest {
 public:
  // Bins by the trees' own thresholds, and only the features that they test.
  Forest(const std::vector<Tree>& trees, const std::vector<Kind>& kinds, int64_t num_outputs);

  const BinMap& bins() const { return bins_; }
  int64_t num_trees() const { return Size(routers_); }
  int64_t num_outputs() const { return num_outputs_; }

  // logits: [rows, num_outputs] = bias + the first trees, one for each weight.
  void Predict(const Batch& batch, Span<double> bias, Span<float> weights, double* logits) const;
  // leaves: [rows, num_trees]
  void FindLeaves(const Batch& batch, int64_t num_trees, int32_t* leaves) const;

 private:
  template <class Visit>
  void ForEachBlock(const Batch& batch, const Visit& visit) const;

  BinMap bins_;
  int64_t num_outputs_;
  std::vector<TreeRouter> routers_;
};

}  // namespace tfbt
