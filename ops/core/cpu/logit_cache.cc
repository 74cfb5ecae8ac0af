#include "core/cpu/logit_cache.h"

#include <numeric>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/threads.h"

namespace tfbt {
namespace {

void StartLogits(const RowBlock& rows, Span<double> bias, double* logits) {
  const int64_t outputs = bias.size();
  const double* offsets = rows.offsets;
  for (int64_t i = 0; i < rows.count; ++i) {
    for (int64_t k = 0; k < outputs; ++k) {
      logits[i * outputs + k] = bias[k] + (offsets ? offsets[i * outputs + k] : 0);
    }
  }
}

void AddTrees(const RowBlock& rows, const RoutedEnsemble& ensemble, Span<float> weights,
              int64_t from, double* logits) {
  for (int64_t t = from; t < weights.size(); ++t) {
    if (weights[t] == 0) continue;
    const auto& [router, on_earlier_bins] = ensemble.trees[t];
    router.Add(on_earlier_bins ? *rows.earlier_bins : *rows.bins, rows.first_in_chunk(), rows.count,
               weights[t], ensemble.bias.size(), logits);
  }
}

}  // namespace

double LogitCache::SumOverBlocks(const BinnedDataset& data, const RoutedEnsemble& ensemble,
                                 const WeightedTrees& trees, const Visit& visit) {
  const int64_t num_rows = data.num_rows(), outputs = ensemble.bias.size();
  std::vector<std::pair<TreeRouter, float>> unfinished;
  for (const Tree* tree : trees.unfinished) {
    unfinished.emplace_back(TreeRouter(*tree, data.maps().current), tree->weight);
  }
  const bool cached = trees.lasting, plain = cached && trees.dropped.empty() && unfinished.empty();
  // Should a block fail, the cache is part old and part new, so it counts as lost until the end.
  const int64_t num_applied = cached ? std::exchange(num_applied_, -1) : -1;
  if (cached) logits_.Reserve(num_rows * outputs);
  std::vector<double> sums(CeilDiv(num_rows, kRouteRows));
  const auto visit_block = [&](int64_t block) {
    thread_local Buffer<double> scratch;
    const int64_t first = block * kRouteRows, count = std::min(kRouteRows, num_rows - first);
    const RowBlock rows = data.Block(first, count);
    double* base = cached ? &logits_[first * outputs] : scratch.Reserve(count * outputs);
    if (num_applied < 0) StartLogits(rows, ensemble.bias, base);
    AddTrees(rows, ensemble, trees.weights, std::max<int64_t>(num_applied, 0), base);
    double* logits = plain ? base : scratch.Reserve(count * outputs);
    if (logits != base) std::copy_n(base, count * outputs, logits);
    AddTrees(rows, ensemble, trees.dropped, 0, logits);
    for (const auto& [router, weight] : unfinished) {
      router.Add(*rows.bins, rows.first_in_chunk(), count, weight, outputs, logits);
    }
    sums[block] = visit(rows, logits);
  };
  const auto visit_chunks = [&](int64_t first_chunk, int64_t end_chunk) {
    const int64_t begin = first_chunk * kChunkRows / kRouteRows;
    const int64_t size = std::min(end_chunk * kChunkRows / kRouteRows, Size(sums)) - begin;
    // Runs of blocks, so that each thread reads long stretches of a column.
    const int64_t run = std::clamp<int64_t>(size / (8 * NumThreads()), 1, 16);
    ParallelBlocks(size, run, [&](int64_t first, int64_t count) {
      for (int64_t block = first; block < first + count; ++block) visit_block(begin + block);
    });
  };
  if (plain && std::max<int64_t>(num_applied, 0) == trees.weights.size()) {
    visit_chunks(0, data.table().num_chunks());  // No bin is read.
  } else {
    data.table().Scan(Pager::kChunks, visit_chunks);
  }
  if (cached) num_applied_ = trees.weights.size();
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace tfbt
