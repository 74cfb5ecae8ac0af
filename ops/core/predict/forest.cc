#include "core/predict/forest.h"

#include "core/base/threads.h"
#include "core/data/binned_table.h"

namespace tfbt {

Forest::Forest(const std::vector<Tree>& trees, const std::vector<Kind>& kinds, int64_t num_outputs)
    : bins_(BinsOfTrees(kinds, trees)), num_outputs_(num_outputs) {
  for (const Tree& tree : trees) routers_.emplace_back(tree, bins_);
}

template <class Visit>
void Forest::ForEachBlock(const Batch& batch, const Visit& visit) const {
  ParallelBlocks(batch.num_rows, kRouteRows, [&](int64_t first, int64_t count) {
    BinnedTable table(bins_, count, /*by_row=*/false);
    table.Fill(0, batch, first);
    visit(table.chunk(0), first, count);
  });
}

void Forest::Predict(const Batch& batch, Span<double> bias, Span<float> weights,
                     double* logits) const {
  ForEachBlock(batch, [&](const BinnedChunk& chunk, int64_t first, int64_t count) {
    double* block = logits + first * num_outputs_;
    for (int64_t i = 0; i < count; ++i)
      std::copy(bias.begin(), bias.end(), block + i * num_outputs_);
    for (int64_t t = 0; t < weights.size(); ++t) {
      if (weights[t] != 0) routers_[t].Add(chunk, 0, count, weights[t], num_outputs_, block);
    }
  });
}

void Forest::FindLeaves(const Batch& batch, int64_t num_trees, int32_t* leaves) const {
  ForEachBlock(batch, [&](const BinnedChunk& chunk, int64_t first, int64_t count) {
    for (int64_t t = 0; t < num_trees; ++t) {
      routers_[t].FindLeaves(chunk, 0, count, num_trees, leaves + first * num_trees + t);
    }
  });
}

}  // namespace tfbt
