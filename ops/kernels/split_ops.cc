// The learner's stages as stateless ops: binning, summing derivatives, and finding splits.
#include <cmath>

#include "core/base/buffer.h"
#include "core/base/errors.h"
#include "core/base/span.h"
#include "core/cpu/histogram_builder.h"
#include "kernels/arguments.h"

namespace tfbt {
namespace {

constexpr int64_t kAny = Call::kAny;

BinnedTable ReadTable(Call& call, const BinMap& bins, bool by_row) {
  const Batch batch = ReadBatch(call);
  batch.Check(bins.kinds());
  BinnedTable table(bins, batch.num_rows, by_row);
  for (int64_t chunk = 0; chunk < table.num_chunks(); ++chunk) {
    table.Fill(chunk, batch, chunk * kChunkRows);
  }
  return table;
}

HistogramLayout ReadLayout(Call& call, int64_t num_outputs) {
  CheckOutputs(num_outputs);
  HistogramLayout layout;
  layout.outputs = static_cast<int>(num_outputs);
  layout.full = call.Scalar<bool>("full_hessian");
  layout.counted = layout.pooled = true;
  layout.Check();
  return layout;
}

// bins: int32 [rows, features]; 0 for a feature without cuts or categories.
void Bucketize(Call& call) {
  const BinMap bins(ReadBinning(call));
  const BinnedTable table = ReadTable(call, bins, /*by_row=*/false);
  const int64_t width = bins.num_features();
  int32_t* out = call.Output<int32_t>("bins", {table.num_rows(), width});
  std::fill_n(out, table.num_rows() * width, 0);
  std::vector<uint16_t> scratch(kChunkRows);
  for (int64_t first = 0; first < table.num_rows(); first += kChunkRows) {
    const BinnedChunk& chunk = table.chunk(first / kChunkRows);
    const int64_t count = chunk.num_rows;
    for (int f = 0; f < width; ++f) {
      if (bins[f].num_bins() == 0) continue;
      VisitBins(chunk.Column(f, 0, count, reinterpret_cast<uint8_t*>(scratch.data())),
                bins[f].bin_bytes(), [&](auto* column) {
                  for (int64_t i = 0; i < count; ++i) out[(first + i) * width + f] = column[i];
                });
    }
  }
}
const Op<Bucketize> bucketize({"TfbtBucketize",
                               BatchSpec() + BinningSpec() + ThreadsSpec(),
                               {"bins: int32"}});

// histograms: float64 [num_nodes, bins, lanes], with counts. A feature's bins start at its offset.
void AccumulateStats(Call& call) {
  const BinMap bins(ReadBinning(call));
  const BinnedTable table = ReadTable(call, bins, /*by_row=*/true);
  const int64_t num_rows = table.num_rows();
  const Span<float> gradients = call.Input<float>("gradients", {num_rows, kAny});
  const HistogramLayout layout = ReadLayout(call, call.Dim("gradients", 1));
  const Span<float> hessians = call.Input<float>("hessians", {num_rows, layout.outputs});
  const Span<float> cross = call.Input<float>("cross", {num_rows, layout.num_cross()});
  const int num_nodes = call.Scalar<int32_t>("num_nodes");
  Require(num_nodes >= 1 && num_nodes <= 1 << 20, "num_nodes must be from 1 to 2^20; received ",
          num_nodes, ".");
  CheckHistogramMemory(num_nodes, bins, layout);
  RowPartition partition;
  partition.Assign(table, call.Input<int32_t>("node_ids", {num_rows}), num_nodes);

  RoundedDerivatives derivatives(layout, 1);
  derivatives.StartPass(num_rows);
  derivatives.Write(0, num_rows, {gradients.data(), hessians.data(), cross.data()}, nullptr);
  Reducer alone;
  derivatives.Round(0, num_rows, alone, [] {});
  double* out = call.Output<double>("histograms", {num_nodes, bins.total_bins(), layout.lanes()});
  std::vector<int> nodes;
  std::vector<double*> histograms;
  for (int node = 0; node < num_nodes; ++node) {
    nodes.push_back(node);
    histograms.push_back(out + node * HistogramSize(bins, layout));
  }
  BuildHistograms(table, derivatives, partition, nodes, histograms);
  call.Output("offsets", {Size(bins.offsets())}, bins.offsets());
}
const Op<AccumulateStats> accumulate_stats({"TfbtAccumulateStats",
                                            BatchSpec() + BinningSpec() +
                                                Specs{"node_ids: int32", "num_nodes: int32",
                                                      "gradients: float", "hessians: float",
                                                      "cross: float", "full_hessian: bool"} +
                                                ThreadsSpec(),
                                            {"histograms: double", "offsets: int64"}});

// One tree for each node, in the ensemble's arrays: a stump, or a lone leaf if no split is
// feasible.
void FindBestSplits(Call& call) {
  const BinMap bins(ReadBinning(call));
  const HistogramLayout layout = ReadLayout(call, call.Scalar<int32_t>("num_outputs"));
  const SplitScorer scorer(layout, ReadRegularisation(call));
  const Span<double> given =
      call.Input<double>("histograms", {kAny, bins.total_bins(), layout.lanes()});
  Buffer<double> storage;
  double* sums = CheckedHistograms(given, storage);
  std::vector<double*> histograms;
  for (int64_t at = 0; at < given.size(); at += HistogramSize(bins, layout))
    histograms.push_back(&sums[at]);
  std::vector<int> features = bins.dense();
  features.insert(features.end(), bins.sparse().begin(), bins.sparse().end());
  const bool shared = call.Scalar<bool>("oblivious");
  const std::vector<Node> splits =
      FindSplits(histograms, shared, features, bins, scorer, ReadCategoryOptions(call));

  std::vector<Tree> stumps(histograms.size());
  for (size_t i = 0; i < stumps.size(); ++i) {
    Tree& stump = stumps[i];
    const Node& split = splits[shared ? 0 : i];
    std::vector<std::vector<double>> parts{{histograms[i], histograms[i] + layout.lanes()}};
    if (!split.is_leaf()) {
      BothSides sides;
      SumChildren(split, histograms[i], bins, layout, sides);
      parts.insert(parts.end(), sides.begin(), sides.end());
    }
    stump.nodes.resize(parts.size());
    stump.nodes[0] = split;
    stump.nodes[0].left = 1;
    std::vector<double> values(layout.outputs);
    for (size_t id = 0; id < parts.size(); ++id) {
      stump.nodes[id].cover = layout.Trace(parts[id].data());
      scorer.Solve(parts[id].data(), values.data());
      stump.values.insert(stump.values.end(), values.begin(), values.end());
    }
  }
  WriteEnsemble(call, stumps, layout.outputs, 0);
}
const Op<FindBestSplits> find_splits({"TfbtFindSplits",
                                      Specs{"histograms: double", "num_outputs: int32",
                                            "full_hessian: bool", "oblivious: bool"} +
                                          BinningSpec() + SplitOptionsSpec() + ThreadsSpec(),
                                      EnsembleSpec()});

}  // namespace
}  // namespace tfbt
