// A set of binned rows with their labels and their cached logits.
#pragma once

#include <functional>

#include "core/base/buffer.h"
#include "core/base/span.h"
#include "core/predict/forest.h"

namespace tfbt {

// The finished trees, as a learner runs them.
struct RunningEnsemble {
  Forest prior;  // Those it started with, if they come from other cuts and need their own bins.
  Forest grown;  // The rest, on the training bins.
  std::vector<double> bias;
  std::vector<float> weights;  // Prior, then grown.
};

// What a batch brings besides its features. Weights and offsets may be empty.
struct Targets {
  Span<double> labels;  // [rows, label_width]
  int64_t label_width = 0;
  Span<float> weights;
  Span<double> offsets;  // [rows, num_outputs], added to the logits.
};

// Which logits to compute. By default, those of the finished trees as they are weighted.
struct LogitsView {
  Span<float> reweighted;  // If not empty, a weight for each finished tree in place of its own.
  Span<float> dropped;     // If not empty, a weight to add to each finished tree's own.
  std::vector<std::pair<TreeRouter, float>> unfinished;
};

class Rows {
 public:
  // Only rows that are trained on need their bins by row; only sampled ones need keys.
  Rows(const RunningEnsemble& ensemble, bool by_row, bool keyed)
      : ensemble_(ensemble),
        table_(ensemble.grown.bins(), by_row),
        prior_table_(ensemble.prior.bins(), false),
        keyed_(keyed) {}

  // Rows come a chunk at a time, in order; `first_row` 0 starts the set anew.
  void Load(int64_t num_rows, int64_t first_row, const Batch& batch, const Targets& targets);
  void CheckLoaded() const;

  int64_t size() const { return table_.num_rows(); }
  const BinnedTable& table() const { return table_; }
  const double* labels(int64_t first) const { return labels_.data() + first * label_width_; }
  const float* weights(int64_t first) const {
    return weighted_ ? weights_.data() + first : nullptr;
  }
  // What sampling draws each row by. Until they are set, they come from the rows' positions.
  Span<uint32_t> keys() const { return {keys_.data(), keyed_ ? size() : 0}; }
  void SetKeys(Span<int64_t> keys);
  // Of each row's bins, labels, weight and offsets: equal for rows that a tree cannot tell apart.
  void HashContents(uint64_t* hashes) const;

  // Calls `visit(first, count, logits)` on blocks of rows, in parallel, and adds up its results in
  // a fixed order. The cache takes in only trees that are new, in the order that a rebuild would.
  using Visit = std::function<double(int64_t, int64_t, const double*)>;
  double SumOverBlocks(const LogitsView& view, const Visit& visit);
  // For when old trees have changed weight.
  void DropLogits() { num_applied_ = -1; }

 private:
  void StartLogits(int64_t first, int64_t count, double* logits) const;
  void AddTrees(int64_t first, int64_t count, Span<float> weights, int64_t from,
                double* logits) const;

  const RunningEnsemble& ensemble_;
  BinnedTable table_, prior_table_;
  const bool keyed_;
  bool weighted_ = false, offset_ = false;
  int64_t label_width_ = 0, num_loaded_ = -1, num_applied_ = -1;
  Buffer<double> labels_, offsets_, logits_;
  Buffer<float> weights_;
  Buffer<uint32_t> keys_;
};

}  // namespace tfbt
