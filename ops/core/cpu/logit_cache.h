// One model's logits on one data set, kept so that a round adds only its own trees.
#pragma once

#include <functional>

#include "core/base/buffer.h"
#include "core/base/span.h"
#include "core/boost/backend.h"
#include "core/predict/tree_router.h"

namespace tfbt {

// The finished trees, ready to run on a data set's bins.
struct RoutedEnsemble {
  struct Member {
    TreeRouter router;
    bool on_earlier_bins;
  };
  Span<double> bias;
  std::vector<Member> trees;
};

class LogitCache {
 public:
  // Calls `visit(rows, logits)` on blocks of rows, in parallel, and adds up its results in a fixed
  // order. The cache takes in only trees that are new, in the order that a rebuild would.
  using Visit = std::function<double(const RowBlock&, const double*)>;
  double SumOverBlocks(const BinnedDataset& data, const RoutedEnsemble& ensemble,
                       const WeightedTrees& trees, const Visit& visit);
  // For when the data set is another, or old trees have changed weight.
  void Forget() { num_applied_ = -1; }

 private:
  int64_t num_applied_ = -1;  // How many trees `logits_` holds; negative if not even the bias.
  Buffer<double> logits_;
};

}  // namespace tfbt
