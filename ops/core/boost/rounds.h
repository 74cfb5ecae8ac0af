// Several rounds in a row, with the losses and metrics after each.
#pragma once

#include "core/boost/booster.h"
#include "core/objective/metric.h"

namespace tfbt {

// What is measured after every round.
struct Watched {
  std::vector<std::shared_ptr<const BinnedDataset>> for_loss, for_metrics;
  std::vector<Metric> metrics;
};

struct Rounds {
  std::vector<Tree> trees;
  int64_t first_node = 0;
  std::vector<int64_t> tree_counts;  // Of `trees`, after each round. One may add none.
  std::vector<double> losses;        // [rounds, for_loss]
  std::vector<double> sums;          // [rounds, for_metrics, TotalSize(metrics)]
};

// The booster needs a native loss, and must not reweight its finished trees.
Rounds BoostRounds(Booster& booster, const BinnedDataset& data, float learning_rate,
                   int64_t num_rounds, const Watched& watched);

}  // namespace tfbt
