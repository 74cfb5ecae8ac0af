// Finding splits and growing trees, against trying every split on the raw rows.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/base/random.h"
#include "core/tree/category_order.h"
#include "core/tree/grower.h"
#include "testing.h"

namespace tfbt {
namespace {

using RowList = std::vector<int>;
// The sums are exact, so only the order of a gain's own arithmetic differs.
constexpr double kTolerance = 1e-9;

struct Problem {
  Problem(int64_t first, int64_t count, double l2)
      : examples(MakeExamples(first, count)), all(count) {
    std::iota(all.begin(), all.end(), 0);
    regularisation.l2 = l2;
    regularisation.tree_complexity = 0.25;
    regularisation.min_node_weight = 10;
  }

  std::vector<double> Derivatives(int row) const {
    return {examples[row].weight * (0.5 - examples[row].label), examples[row].weight};
  }

  std::vector<double> Histogram(const RowList& rows) const {
    return SlowHistogram(binning, examples, rows, 2, [this](int row) { return Derivatives(row); });
  }

  double Step(const RowList& rows) const {
    double g = 0, h = 0;
    for (int row : rows) g += Derivatives(row)[0], h += Derivatives(row)[1];
    return -g / (h + regularisation.l2);
  }

  double Gain(const Node& split, const RowList& rows) const {
    double g[2] = {}, h[2] = {};
    for (int row : rows) {
      const Example& example = examples[row];
      const bool left = GoesLeft(split, example);
      g[left] += example.weight * (0.5 - example.label);
      h[left] += example.weight;
    }
    if (std::min(h[0], h[1]) <= regularisation.min_node_weight) return -kInfinity;
    const auto score = [this](double g, double h) { return g * g / (h + regularisation.l2); };
    return score(g[0], h[0]) + score(g[1], h[1]) - score(g[0] + g[1], h[0] + h[1]) -
           regularisation.tree_complexity;
  }

  // Every test of a feature. Without `sets`, a category is only tested against all else.
  std::vector<Node> Tests(int feature, bool sets) const {
    std::vector<Node> tests;
    Node node;
    node.feature = feature;
    for (bool missing_left : {false, true}) {
      node.missing_left = missing_left;
      if (feature != kCategory) {
        for (double cut : binning.cuts[feature]) node.threshold = cut, tests.push_back(node);
        node.threshold = kInfinity, tests.push_back(node);
        continue;
      }
      for (int set = 0; set < 1 << kNumCategories; ++set) {
        node.categories.clear();
        for (int id = 0; id < kNumCategories; ++id) {
          if (set >> id & 1) node.categories.push_back(id);
        }
        if (sets || (Size(node.categories) == 1 && !missing_left)) tests.push_back(node);
      }
    }
    return tests;
  }

  Node Best(const std::vector<int>& features, const RowList& rows, bool sets = false) const {
    Node best;
    best.gain = -kInfinity;
    for (int feature : features) {
      for (Node& test : Tests(feature, sets)) {
        if ((test.gain = Gain(test, rows)) > best.gain) best = test;
      }
    }
    return best;
  }

  RowList Side(const Node& split, const RowList& rows, bool left) const {
    RowList side;
    for (int row : rows) {
      if (GoesLeft(split, examples[row]) == left) side.push_back(row);
    }
    return side;
  }

  std::vector<RowList> RowsByNode(const Tree& tree) const {
    std::vector<RowList> rows(tree.nodes.size());
    rows[0] = all;
    for (int id = 0; id < Size(rows); ++id) {
      const Node& node = tree.nodes[id];
      if (node.is_leaf()) continue;
      rows[node.left] = Side(node, rows[id], true);
      rows[node.left + 1] = Side(node, rows[id], false);
    }
    return rows;
  }

  // Shows the grower the histograms of its new leaves for as long as `apply` adds some.
  Tree Grow(const GrowthOptions& options, bool (Grower::*apply)()) const {
    const SplitScorer scorer({}, regularisation);
    Tree stump;
    stump.nodes.resize(1);
    stump.values.resize(1);
    Grower grower(stump, bins, features, scorer, options, 0);
    for (int first_new = 0; first_new == 0 || (grower.*apply)();) {
      const std::vector<RowList> rows = RowsByNode(grower.tree());
      std::vector<int> leaves;
      std::vector<std::vector<double>> storage;
      std::vector<double*> histograms;
      for (int leaf : grower.Leaves()) {
        if (leaf < first_new || grower.depth(leaf) >= options.max_depth) continue;
        leaves.push_back(leaf);
        histograms.push_back(storage.emplace_back(Histogram(rows[leaf])).data());
      }
      first_new = Size(rows);
      if (!leaves.empty()) grower.Consider(leaves, histograms, features, false);
    }
    return grower.tree();
  }

  const Binning binning = MakeBinning();
  const BinMap bins{binning};
  const std::vector<int> features{0, 1, 2, 3, 4, 5};
  const Examples examples;
  RowList all;
  Regularisation regularisation;
};

TEST(TheSplitFoundOnEachFeatureIsTheBestOfAll) {
  for (int trial = 0; trial < 4; ++trial) {
    // Sorting categories finds the best set only without l2.
    const bool sets = trial % 2;
    const Problem problem(1000 * trial, 300, sets ? 0 : 2);
    const SplitScorer scorer({}, problem.regularisation);
    CategoryOptions categories;
    categories.sets = sets;
    for (int feature : problem.features) {
      std::vector<double> histogram = problem.Histogram(problem.all);
      const Node split =
          FindSplits({histogram.data()}, false, {feature}, problem.bins, scorer, categories)[0];
      CHECK(split.feature == feature);
      CHECK(Near(split.gain, problem.Gain(split, problem.all), kTolerance));
      CHECK(Near(split.gain, problem.Best({feature}, problem.all, sets).gain, kTolerance));
    }
  }
}

// Pooled sums are searched in full, and exact ones only where a bound allows.
TEST(TheBoundOnAFeaturesGainNeverHidesTheBestSplit) {
  for (int trial = 0; trial < 48; ++trial) {
    Problem problem(500 * trial, 60 + 40 * trial, trial % 3);
    problem.regularisation.min_examples = 1 + trial % 5 * 7;
    HistogramLayout counted, tagged;
    counted.counted = counted.pooled = true;
    tagged.tag = {0x1p-32, 12};
    const std::vector<int32_t> columns = problem.features;
    const SplitRules rules{columns, {}, trial % 2 * 0.5, {{uint64_t(trial), {}, {}}}};
    const auto find = [&](const HistogramLayout& layout) {
      std::vector<double> histogram = SlowHistogram(
          problem.binning, problem.examples, problem.all, layout.lanes(), [&](int row) {
            std::vector<double> lanes = problem.Derivatives(row);
            lanes[1] += layout.tag.unit;
            if (layout.counted) lanes.push_back(1);
            return lanes;
          });
      return FindSplits({histogram.data()}, false, problem.features, problem.bins,
                        SplitScorer(layout, problem.regularisation), {}, rules)[0];
    };
    const Node expected = find(counted);
    counted.pooled = false;
    for (const Node& found : {find(counted), find(tagged)}) {
      CHECK(found.feature == expected.feature && found.threshold == expected.threshold);
      CHECK(found.missing_left == expected.missing_left && Near(found.gain, expected.gain, 1e-6));
    }
  }
}

TEST(TheBoundHoldsForAnyNumberOfBinsAndAnyScale) {
  const std::vector<int> features{0, 1, 2, 3};
  for (int trial = 0; trial < 4000; ++trial) {
    uint64_t count = 0;
    const auto draw = [&](int below) { return int(Hash(Hash(7, trial), count++) % below); };
    std::vector<double> cuts(1 + draw(trial % 2 ? 300 : 40));
    std::iota(cuts.begin(), cuts.end(), 0);
    const BinMap bins(Binning{std::vector(4, Kind::kNumber), std::vector(4, cuts), {0, 0, 0, 0}});
    const double of_gradients = std::ldexp(1, trial % 3 ? 0 : draw(200) - 100);
    const double of_hessians = std::ldexp(1, trial % 5 ? 0 : draw(200) - 100);
    const int mean = trial % 4 ? 0 : 1 << draw(16), lowest_bin = draw(2);
    std::vector<double> histogram(2 * bins.total_bins());
    for (int row = 2 + draw(600); row > 0; --row) {
      const double h = 1 + draw(8), g = draw(201) - 100 + mean * h;
      const auto add = [&](int64_t bin) {
        histogram[2 * bin] += g * of_gradients, histogram[2 * bin + 1] += h * of_hessians;
      };
      add(0);
      for (int f : features) add(bins.offset(f) + lowest_bin + draw(bins.num_bins(f) - lowest_bin));
    }
    Regularisation limits;
    limits.l2 = draw(3) * of_hessians, limits.min_node_weight = draw(3) * 8 * of_hessians;
    limits.tree_complexity = draw(2) * 1000 * of_gradients * of_gradients / of_hessians;
    const double noise = draw(3) * std::ldexp(of_gradients / std::sqrt(of_hessians), 8 - draw(16));
    const SplitRules rules{features, {}, noise, {{uint64_t(trial), {}, {}}}};
    const auto find = [&](bool in_full) {
      HistogramLayout layout;
      layout.pooled = in_full;
      return FindSplits({histogram.data()}, false, features, bins, {layout, limits}, {}, rules)[0];
    };
    const Node expected = find(true), found = find(false);
    CHECK(found.feature == expected.feature && found.threshold == expected.threshold);
    CHECK(found.missing_left == expected.missing_left && found.gain == expected.gain);
  }
}

TEST(TheEndsOfACategoryOrderAreThoseOfAPlainSort) {
  for (int size : {1, 7, 33, 256, 257, 3000}) {
    std::vector<double> histogram(2);
    std::vector<int> bins(size);
    std::iota(bins.begin(), bins.end(), 0);
    for (int bin : bins) {
      histogram.insert(histogram.end(), {double(bin * 1009 % 3001), 1});
      histogram[0] += histogram[2 + 2 * bin], histogram[1] += 1;
    }
    const std::vector<double*> nodes{histogram.data()};
    CategoryOrder order;
    order.Start(nodes, 1, {}, 0);
    order.Rate(bins, true);
    const auto [low, high] = order.Ends(20);
    std::vector<int> sorted = bins;
    std::sort(sorted.begin(), sorted.end(),
              [&](int a, int b) { return histogram[2 + 2 * a] < histogram[2 + 2 * b]; });
    CHECK(low.size() == std::min(size, 20) && high.size() == low.size());
    CHECK(std::equal(low.begin(), low.end(), sorted.begin()));
    CHECK(std::equal(high.begin(), high.end(), sorted.rbegin()));
  }
}

TEST(ANodeTooLightForTwoChildrenHasNoSplit) {
  const Problem problem(0, 6, 1);
  std::vector<double> histogram = problem.Histogram(problem.all);
  const SplitScorer scorer({}, problem.regularisation);
  CHECK(FindSplits({histogram.data()}, false, problem.features, problem.bins, scorer, {})[0]
            .is_leaf());
}

TEST(ATreeGrownByLayersHasTheBestSplitAndNewtonsStepInEveryNode) {
  const Problem problem(0, 500, 1);
  GrowthOptions options;
  options.max_depth = 4;
  const Tree tree = problem.Grow(options, &Grower::ApplyLayer);
  const std::vector<RowList> rows = problem.RowsByNode(tree);
  std::map<int, int> depths;
  CHECK(Size(rows) > 20);
  for (int id = 0; id < Size(rows); ++id) {
    const Node& node = tree.nodes[id];
    CHECK(id == 0 || Near(tree.values[id], problem.Step(rows[id]), 1e-7));  // A float32.
    if (node.is_leaf()) {
      CHECK(depths[id] == 4 || problem.Best(problem.features, rows[id]).gain < 0);
      continue;
    }
    depths[node.left] = depths[node.left + 1] = depths[id] + 1;
    CHECK(Near(node.gain, problem.Gain(node, rows[id]), kTolerance));
    CHECK(Near(node.gain, problem.Best(problem.features, rows[id]).gain, kTolerance));
  }
}

TEST(BestFirstGrowthGivesTheLeavesOfOneSplitAtATime) {
  const Problem problem(0, 500, 1);
  GrowthOptions options;
  options.max_depth = 20;
  options.max_leaves = 9;
  const Tree tree = problem.Grow(options, &Grower::ApplyBestFirst);

  std::vector<RowList> expected{problem.all}, found;
  std::vector<Node> offers{problem.Best(problem.features, problem.all)};
  while (Size(expected) < options.max_leaves) {
    const auto by_gain = [](const Node& a, const Node& b) { return a.gain < b.gain; };
    const int64_t at = std::max_element(offers.begin(), offers.end(), by_gain) - offers.begin();
    expected.push_back(problem.Side(offers[at], expected[at], false));
    expected[at] = problem.Side(offers[at], expected[at], true);
    offers.push_back(problem.Best(problem.features, expected.back()));
    offers[at] = problem.Best(problem.features, expected[at]);
  }
  const std::vector<RowList> rows = problem.RowsByNode(tree);
  for (int id = 0; id < Size(rows); ++id) {
    if (tree.nodes[id].is_leaf()) found.push_back(rows[id]);
  }
  for (auto* leaves : {&expected, &found}) std::sort(leaves->begin(), leaves->end());
  CHECK(found == expected);
}

TEST(AnObliviousLayerHasTheTestThatIsBestForAllItsNodes) {
  const Problem problem(0, 400, 1);
  GrowthOptions options;
  options.max_depth = 2;
  options.oblivious = true;
  const Tree tree = problem.Grow(options, &Grower::ApplyLayer);
  const std::vector<RowList> rows = problem.RowsByNode(tree);
  CHECK(Size(rows) == 7);
  // A node that a test does not suit gains nothing, and still pays for the split.
  const auto gain = [&](const Node& test) {
    const double unsuited = -problem.regularisation.tree_complexity;
    const double left = problem.Gain(test, rows[1]), right = problem.Gain(test, rows[2]);
    return (std::isinf(left) ? unsuited : left) + (std::isinf(right) ? unsuited : right);
  };
  double best = -kInfinity;
  for (int feature : problem.features) {
    for (const Node& test : problem.Tests(feature, false)) best = std::max(best, gain(test));
  }
  CHECK(Near(gain(tree.nodes[1]), best, kTolerance) && Near(gain(tree.nodes[2]), best, kTolerance));
  CHECK(Near(tree.nodes[1].gain + tree.nodes[2].gain, best, kTolerance));
}

}  // namespace
}  // namespace tfbt
