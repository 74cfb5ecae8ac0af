// Partitioning rows, and adding them up into histograms.
#include <algorithm>
#include <cmath>

#include "core/cpu/histogram_builder.h"
#include "core/cpu/row_sampler.h"
#include "testing.h"

namespace tfbt {
namespace {

std::vector<int> RowsOf(const RowPartition& partition, const BinnedTable& table, int node) {
  std::vector<int> rows;
  for (int64_t chunk = 0; chunk < table.num_chunks(); ++chunk) {
    for (uint16_t row : partition.Rows(node, chunk)) rows.push_back(chunk * kChunkRows + row);
  }
  return rows;
}

TEST(APartitionHasTheDrawnRowsInTheirLeavesAsATreeGrows) {
  const Examples examples = MakeExamples(0, kChunkRows + 999);
  const auto data = MakeDataset(MakeMaps(MakeBinning()), examples);
  std::vector<uint8_t> drawn;
  for (int row = 0; row < Size(examples); ++row) drawn.push_back(Hash(1, row) % 3 > 0);
  RowPartition partition;
  partition.Reset(data->table(), drawn.data());
  // With one key, a larger tree is the smaller one with more splits.
  for (int num_splits : {0, 1, 6, 40}) {
    const Tree tree = RandomTree(MakeBinning(), num_splits, 1, 5);
    // The first split is left for later, as a small node's is.
    const std::vector<int> later(num_splits == 1, 0);
    partition.Follow(tree, later);
    partition.Divide(tree, later);
    std::vector<std::vector<int>> expected(tree.nodes.size());
    for (int row = 0; row < Size(examples); ++row) {
      if (drawn[row]) expected[SlowLeaf(tree, examples[row])].push_back(row);
    }
    for (int node = 0; node < Size(tree.nodes); ++node) {
      if (!tree.nodes[node].is_leaf()) continue;
      CHECK(RowsOf(partition, data->table(), node) == expected[node]);
      CHECK(partition.Count(node) == Size(expected[node]));
    }
  }
}

TEST(ASampleByGradientHasItsShareHoweverSkewedTheyAreAndWhateverCameBefore) {
  const auto data = MakeDataset(MakeMaps(MakeBinning()), MakeExamples(0, kChunkRows));
  SamplingOptions options;
  options.share = 0.25, options.by_gradient = true;
  const auto draw = [&](RowSampler& sampler, int skew, int exponent) {
    std::vector<float> gradients;
    for (int row = 0; row < kChunkRows; ++row) {
      gradients.push_back(std::ldexp(1.f, exponent - int(Hash(3, row) % skew)));
    }
    const auto pass = [&] {
      sampler.StartPass(kChunkRows, 7);
      sampler.Draw(data->Block(0, kChunkRows), gradients.data(), 1);
    };
    Reducer alone;
    pass();
    sampler.Settle(kChunkRows, alone, pass);
    return std::vector<uint8_t>(sampler.drawn(), sampler.drawn() + kChunkRows);
  };
  RowSampler used(options);
  for (int skew : {1, 40, 4}) {
    for (int exponent : {60, -50, 0, 1}) {
      RowSampler fresh(options);
      const std::vector<uint8_t> drawn = draw(used, skew, exponent);
      CHECK(drawn == draw(fresh, skew, exponent));
      const double share = std::count(drawn.begin(), drawn.end(), 1) / double{kChunkRows};
      CHECK(std::abs(share / options.share - 1) < 0.15);
    }
  }
}

std::vector<double> WithCountsInALane(const std::vector<double>& tagged, HistogramLayout layout) {
  std::vector<double> counted;
  for (size_t at = 0; at < tagged.size(); at += 2) {
    const double* cell = &tagged[at];
    counted.insert(counted.end(), {cell[0], layout.tag.Untagged(cell[1]), layout.Count(cell), 0});
  }
  return counted;
}

// The derivatives are multiples of 1/8, which rounding keeps as they are. So the sums are equal.
void CheckHistograms(const Binning& binning, const Examples& examples, HistogramLayout layout,
                     bool narrow) {
  const int num_rows = Size(examples), outputs = layout.outputs, num_cross = layout.num_cross();
  const auto data = MakeDataset(MakeMaps(binning), examples);
  const auto eighths = [num_rows](int width, int least) {
    std::vector<float> values;
    for (int i = 0; i < num_rows * width; ++i)
      values.push_back((least + int(Hash(least, i) % 32)) / 8.f);
    return values;
  };
  const std::vector<float> g = eighths(outputs, -16), h = eighths(outputs, 1),
                           cross = eighths(num_cross, -9);
  RoundedDerivatives rounded(layout, 1, narrow);
  const auto write = [&] {
    rounded.StartPass(num_rows);
    for (int first = 0; first < num_rows; first += 1024) {
      rounded.Write(first, std::min(1024, num_rows - first),
                    {&g[first * outputs], &h[first * outputs], cross.data() + first * num_cross},
                    data->Block(first, 1).weights);
    }
  };
  write();
  Reducer alone;
  rounded.Round(0, num_rows, alone, write);
  CHECK(rounded.is_narrow() == narrow);

  // One node is large enough for several tasks, one is small, and one is empty.
  std::vector<int32_t> node_ids;
  for (int row = 0; row < num_rows; ++row) node_ids.push_back(Hash(2, row) % 20 == 0);
  RowPartition partition;
  partition.Assign(data->table(), node_ids, 3);
  const HistogramLayout summed = rounded.layout();
  CHECK(bool(summed.tag) == (narrow && layout.counted && outputs == 1));
  std::vector<std::vector<double>> found(
      3, std::vector<double>(HistogramSize(data->table().bins(), summed), NAN));
  BuildHistograms(data->table(), rounded, partition, std::vector{0, 1, 2},
                  std::vector{found[0].data(), found[1].data(), found[2].data()});
  for (int node = 0; node < 3; ++node) {
    std::vector<int> rows;
    for (int row = 0; row < num_rows; ++row) {
      if (node_ids[row] == node) rows.push_back(row);
    }
    if (summed.tag) found[node] = WithCountsInALane(found[node], summed);
    CHECK(found[node] == SlowHistogram(binning, examples, rows, layout.lanes(), [&](int row) {
            std::vector<double> lanes;
            for (const std::vector<float>* values : {&g, &h, &cross}) {
              const int width = Size(*values) / num_rows;
              for (int k = 0; k < width; ++k) {
                lanes.push_back(examples[row].weight * (*values)[row * width + k]);
              }
            }
            if (layout.counted) lanes.push_back(1);
            return lanes;
          }));
  }
}

HistogramLayout LayoutOf(int outputs, bool counted) {
  HistogramLayout layout;
  layout.outputs = outputs;
  layout.full = outputs > 2;
  layout.counted = counted;
  return layout;
}

TEST(HistogramsAreThePlainSumsInEveryLayout) {
  const Examples many = MakeExamples(0, kChunkRows + 500), few = MakeExamples(0, 2500);
  for (bool narrow : {false, true}) {
    for (const HistogramLayout& layout :
         {LayoutOf(1, false), LayoutOf(1, true), LayoutOf(3, true)}) {
      // Only many rows are rounded to 16 bits.
      CheckHistograms(MakeBinning(), narrow ? many : few, layout, narrow);
    }
  }
}

TEST(HistogramsAreThePlainSumsOverSeveralPanelsAndRareFeatures) {
  for (int num_rare : {0, 14}) {
    const int num_features = 35 + num_rare;
    const Binning binning{std::vector<Kind>(num_features, Kind::kNumber),
                          std::vector<std::vector<double>>(num_features, {0.5, 1.5, 2.5}),
                          std::vector<int32_t>(num_features)};
    Examples examples = MakeExamples(0, 600);
    for (int row = 0; row < Size(examples); ++row) {
      examples[row].values.clear();
      for (int f = 0; f < num_features; ++f) {
        const uint64_t draw = Hash(Hash(0, row), f);
        examples[row].values.push_back(f < num_rare && draw / 4 % 30 ? 2 : draw % 4);
      }
    }
    const auto data = MakeDataset(MakeMaps(binning), examples);
    CHECK(Size(data->table().panels()) == 2 && Size(data->table().rare()) == num_rare);
    CheckHistograms(binning, examples, LayoutOf(1, false), /*narrow=*/false);
  }
}

}  // namespace
}  // namespace tfbt
