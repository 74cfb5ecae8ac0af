#include "core/tree/tree.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"

namespace tfbt {
namespace {

// Extends each feature's cuts and category count to cover the trees' tests.
BinMap CoveringBins(Binning binning, const std::vector<Tree>& trees) {
  std::vector<bool> extended(binning.kinds.size());
  for (const Tree& tree : trees) {
    for (const Node& node : tree.nodes) {
      if (node.is_leaf()) continue;
      const int f = node.feature;
      if (binning.kinds[f] == Kind::kCategory) {
        // One more than is tested, to receive every id that no test names.
        const int32_t needed = node.categories.empty() ? 1 : node.categories.back() + 2;
        binning.num_categories[f] = std::max(binning.num_categories[f], needed);
      } else {
        binning.cuts[f].push_back(node.threshold);
        extended[f] = true;
      }
    }
  }
  for (size_t f = 0; f < extended.size(); ++f) {
    if (!extended[f]) continue;
    std::vector<double>& cuts = binning.cuts[f];
    for (double cut : cuts) Require(!std::isnan(cut), "Feature ", f, " has a NaN cut.");
    std::sort(cuts.begin(), cuts.end());
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  }
  return BinMap(std::move(binning));
}

}  // namespace

BinTest TestOf(const Node& node, const BinMap& bins) {
  const FeatureBins& feature = bins[node.feature];
  BinTest test{node.feature, node.missing_left, 0, {}};
  if (feature.kind() != Kind::kCategory) {
    test.last_left = feature.BinOf(node.threshold);
    return test;
  }
  test.is_left.resize(std::max<int64_t>(32, CeilDiv(feature.num_bins(), 8)));
  test.is_left[0] = node.missing_left;
  for (int32_t id : node.categories) test.is_left[(id + 1) >> 3] |= 1 << ((id + 1) & 7);
  return test;
}

bool CanTest(const Tree& tree, const BinMap& bins) {
  return std::all_of(tree.nodes.begin(), tree.nodes.end(), [&](const Node& node) {
    if (node.is_leaf()) return true;
    const FeatureBins& feature = bins[node.feature];
    if (feature.num_bins() == 0) return false;
    if (feature.kind() == Kind::kCategory) {
      return node.categories.empty() || node.categories.back() + 1 < feature.num_bins();
    }
    return feature.UpperBound(feature.BinOf(node.threshold)) == node.threshold;
  });
}

BinMap BinsOfTrees(const std::vector<Kind>& kinds, const std::vector<Tree>& trees) {
  Binning none;
  none.kinds = kinds;
  none.cuts.resize(kinds.size());
  none.num_categories.resize(kinds.size());
  return CoveringBins(std::move(none), trees);
}

BinMaps CoveringMaps(Binning binning, std::vector<Tree> trees, const std::optional<Tree>& pattern) {
  std::vector<Tree> growing;
  for (; !trees.empty() && !trees.back().finalized; trees.pop_back()) {
    growing.push_back(std::move(trees.back()));
  }
  std::reverse(growing.begin(), growing.end());
  if (pattern) growing.insert(growing.begin(), *pattern);
  BinMaps maps{CoveringBins(std::move(binning), growing), std::nullopt};
  // Finished trees that can run on the current bins spare the rows a second binning.
  const auto runs = [&](const Tree& tree) { return CanTest(tree, maps.current); };
  if (!std::all_of(trees.begin(), trees.end(), runs)) {
    maps.earlier = BinsOfTrees(maps.current.kinds(), trees);
  }
  return maps;
}

}  // namespace tfbt
