#include "core/tree/tree.h"

#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"

namespace tfbt {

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

BinMap CoveringBins(const std::vector<Kind>& kinds, std::vector<std::vector<double>> cuts,
                    std::vector<int32_t> num_categories, const std::vector<const Tree*>& trees) {
  std::vector<bool> extended(kinds.size());
  for (const Tree* tree : trees) {
    for (const Node& node : tree->nodes) {
      if (node.is_leaf()) continue;
      const int f = node.feature;
      if (kinds[f] == Kind::kCategory) {
        // One more than is tested, to receive every id that no test names.
        const int32_t needed = node.categories.empty() ? 1 : node.categories.back() + 2;
        num_categories[f] = std::max(num_categories[f], needed);
      } else {
        cuts[f].push_back(node.threshold);
        extended[f] = true;
      }
    }
  }
  std::vector<FeatureBins> features;
  features.reserve(kinds.size());
  for (size_t f = 0; f < kinds.size(); ++f) {
    std::vector<double>& own = cuts[f];
    if (extended[f]) {
      for (double cut : own) Require(!std::isnan(cut), "Feature ", f, " has a NaN cut.");
      std::sort(own.begin(), own.end());
      own.erase(std::unique(own.begin(), own.end()), own.end());
    }
    features.emplace_back(kinds[f], std::move(own), num_categories[f]);
  }
  return BinMap(std::move(features));
}

}  // namespace tfbt
