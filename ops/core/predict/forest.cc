#include "core/predict/forest.h"

#include "core/base/threads.h"

namespace tfbt {
namespace {

BinMap BinsOfTrees(const std::vector<Tree>& trees, const std::vector<Kind>& kinds) {
  std::vector<const Tree*> pointers;
  for (const Tree& tree : trees) pointers.push_back(&tree);
  return CoveringBins(kinds, std::vector<std::vector<double>>(kinds.size()),
                      std::vector<int32_t>(kinds.size()), pointers);
}

}  // namespace

Forest::Forest(const std::vector<Tree>& trees, const std::vector<Kind>& kinds, int64_t num_outputs)
    : Forest(BinsOfTrees(trees, kinds), num_outputs) {
  for (const Tree& tree : trees) Append(tree);
}

void Forest::Add(const BinnedTable& table, int64_t first, int64_t count, int64_t first_tree,
                 Span<float> weights, double* logits) const {
  for (int64_t t = 0; t < weights.size(); ++t) {
    if (weights[t] == 0) continue;
    routers_[first_tree + t].Add(table, first, count, weights[t], num_outputs_, logits);
  }
}

template <class Visit>
void Forest::ForEachBlock(const Batch& batch, const Visit& visit) const {
  ParallelBlocks(batch.num_rows, kRouteRows, [&](int64_t first, int64_t count) {
    BinnedTable table(bins_, /*by_row=*/false);
    table.Resize(count);
    table.Fill(0, batch, first);
    visit(table, first, count);
  });
}

void Forest::Predict(const Batch& batch, Span<double> bias, Span<float> weights,
                     double* logits) const {
  ForEachBlock(batch, [&](const BinnedTable& table, int64_t first, int64_t count) {
    double* block = logits + first * num_outputs_;
    for (int64_t i = 0; i < count; ++i)
      std::copy(bias.begin(), bias.end(), block + i * num_outputs_);
    Add(table, 0, count, 0, weights, block);
  });
}

void Forest::FindLeaves(const Batch& batch, int64_t num_trees, int32_t* leaves) const {
  ForEachBlock(batch, [&](const BinnedTable& table, int64_t first, int64_t count) {
    for (int64_t t = 0; t < num_trees; ++t) {
      routers_[t].FindLeaves(table, 0, count, num_trees, leaves + first * num_trees + t);
    }
  });
}

}  // namespace tfbt
