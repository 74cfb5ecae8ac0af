#include "kernels/arguments.h"

#include <cmath>

#include "core/base/errors.h"
#include "core/base/simd.h"
#include "core/base/threads.h"
#include "core/tree/ensemble_arrays.h"

namespace tfbt {

constexpr int64_t kAny = Call::kAny;

Specs BatchSpec() {
  return {"dense: T", "row_splits: int64", "sparse_features: int32", "sparse_values: double"};
}

Batch ReadDense(Call& call) {
  Batch batch;
  batch.is_double = call.IsDouble("dense");
  if (batch.is_double) {
    batch.dense = call.Input<double>("dense", {kAny, kAny}).data();
  } else {
    batch.dense = call.Input<float>("dense", {kAny, kAny}).data();
  }
  batch.num_rows = call.Dim("dense", 0);
  batch.num_dense = call.Dim("dense", 1);
  return batch;
}

Batch ReadBatch(Call& call) {
  Batch batch = ReadDense(call);
  batch.row_splits = call.Vector<int64_t>("row_splits");
  batch.sparse_features = call.Vector<int32_t>("sparse_features");
  batch.sparse_values = call.Vector<double>("sparse_values");
  return batch;
}

Span<float> ReadWeights(Call& call, int64_t num_rows) {
  const Span<float> weights = call.Vector<float>("example_weights");
  Require(weights.empty() || weights.size() == num_rows, "example_weights has ", weights.size(),
          " entries for ", num_rows, " rows.");
  for (float weight : weights) {
    Require(weight >= 0 && std::isfinite(weight),
            "example_weights must be finite and not negative; received ", weight, ".");
  }
  return weights;
}

Specs BinningSpec() {
  return {"kinds: int32", "cuts: double", "cut_splits: int64", "num_categories: int32"};
}

std::vector<Kind> ReadKinds(Call& call) { return ParseKinds(call.Vector<int32_t>("kinds")); }

Binning ReadBinning(Call& call) {
  Binning binning;
  binning.kinds = ReadKinds(call);
  const int64_t num_features = Size(binning.kinds);
  const Span<double> cuts = call.Vector<double>("cuts");
  const Span<int64_t> splits = call.Vector<int64_t>("cut_splits");
  CheckSplits(splits, num_features, cuts.size(), "cut_splits");
  for (int64_t f = 0; f < num_features; ++f) {
    binning.cuts.emplace_back(cuts.data() + splits[f], cuts.data() + splits[f + 1]);
  }
  const Span<int32_t> sizes = call.Input<int32_t>("num_categories", {num_features});
  binning.num_categories.assign(sizes.begin(), sizes.end());
  return binning;
}

Specs EnsembleSpec(const std::string& prefix) {
  Specs specs{"trees: int32",       "weights: float", "nodes: int32",     "thresholds: double",
              "node_stats: double", "values: float",  "categories: int64"};
  for (std::string& spec : specs) spec = prefix + spec;
  return specs;
}

std::vector<Tree> ReadEnsemble(Call& call, const std::vector<Kind>& kinds, int64_t num_outputs,
                               const std::string& prefix) {
  using Arrays = EnsembleArrays<Span>;
  Arrays arrays{call.Input<int32_t>(prefix + "trees", {kAny, Arrays::kTreeFields}),
                call.Vector<float>(prefix + "weights"),
                call.Input<int32_t>(prefix + "nodes", {kAny, Arrays::kNodeFields}),
                call.Vector<double>(prefix + "thresholds"),
                call.Input<double>(prefix + "node_stats", {kAny, Arrays::kStatFields}),
                call.Input<float>(prefix + "values", {kAny, kAny}),
                call.Vector<int64_t>(prefix + "categories")};
  arrays.width = call.Dim(prefix + "values", 1);
  return ReadTrees(arrays, kinds, num_outputs);
}

void WriteEnsemble(Call& call, const std::vector<Tree>& trees, int width, int64_t first_node) {
  const auto arrays = WriteTrees(trees, width, first_node);
  const int64_t num_nodes = Size(arrays.thresholds);
  call.Output("trees", {Size(trees), arrays.kTreeFields}, arrays.trees);
  call.Output("weights", {Size(trees)}, arrays.weights);
  call.Output("nodes", {num_nodes, arrays.kNodeFields}, arrays.nodes);
  call.Output("thresholds", {num_nodes}, arrays.thresholds);
  call.Output("node_stats", {num_nodes, arrays.kStatFields}, arrays.node_stats);
  call.Output("values", {num_nodes, width}, arrays.values);
  call.Output("categories", {Size(arrays.categories)}, arrays.categories);
}

std::optional<Tree> ReadPattern(Call& call, const std::vector<Kind>& kinds) {
  std::vector<Tree> patterns = ReadEnsemble(call, kinds, 1, "start_");
  Require(patterns.size() <= 1, "There is at most one tree to start from.");
  if (patterns.empty()) return std::nullopt;
  return std::move(patterns[0]);
}

double* CheckedHistograms(Span<double> histograms, Buffer<double>& storage) {
  double* copy = storage.Reserve(histograms.size());
  // The bound is far above any sum of float32 values, and keeps products of sums finite.
  ParallelBlocks(histograms.size(), 1 << 15, [&](int64_t first, int64_t count) {
    int64_t num_sound = 0;
    Vectorised([&num_sound, count, in = &histograms[first], out = copy + first] {
      int64_t sound = 0;
      for (int64_t i = 0; i < count; ++i) sound += std::abs(out[i] = in[i]) < 1e80;
      num_sound = sound;
    });
    Require(num_sound == count, "histograms holds a sum that is NaN or beyond 1e80.");
  });
  return copy;
}

std::vector<Metric> ReadMetrics(Call& call) {
  const Span<double> rows = call.Input<double>("metrics", {kAny, 4});
  std::vector<Metric> metrics;
  for (int64_t i = 0; i < rows.size(); i += 4) {
    Require(std::abs(rows[i]) + std::abs(rows[i + 1]) < 1000, "There is no such native metric.");
    metrics.emplace_back(int(rows[i]), int(rows[i + 1]), rows[i + 2] != 0, rows[i + 3]);
  }
  return metrics;
}

Specs SplitOptionsSpec() {
  return {"l1: double",
          "l2: double",
          "tree_complexity: double",
          "min_node_weight: double",
          "dead_node_threshold: double",
          "min_examples_per_leaf: double",
          "max_step: double",
          "set_splits: bool",
          "category_smoothing: double",
          "max_categories_per_split: int32"};
}

Regularisation ReadRegularisation(Call& call) {
  Regularisation regularisation;
  regularisation.l1 = call.Scalar<double>("l1");
  regularisation.l2 = call.Scalar<double>("l2");
  regularisation.tree_complexity = call.Scalar<double>("tree_complexity");
  regularisation.min_node_weight = call.Scalar<double>("min_node_weight");
  regularisation.dead_node_threshold = call.Scalar<double>("dead_node_threshold");
  regularisation.min_examples = call.Scalar<double>("min_examples_per_leaf");
  regularisation.max_step = call.Scalar<double>("max_step");
  return regularisation;
}

CategoryOptions ReadCategoryOptions(Call& call) {
  CategoryOptions categories;
  categories.sets = call.Scalar<bool>("set_splits");
  categories.smoothing = call.Scalar<double>("category_smoothing");
  categories.max_set_size = call.Scalar<int32_t>("max_categories_per_split");
  return categories;
}

}  // namespace tfbt
