// Trees in terms of raw values, and what their tests mean for bins.
#pragma once

#include "core/base/errors.h"
#include "core/data/bin_map.h"

namespace tfbt {

constexpr int kMaxOutputs = 1 << 14;

inline void CheckOutputs(int64_t num_outputs) {
  Require(num_outputs >= 1 && num_outputs <= kMaxOutputs, "A model has from 1 to ", kMaxOutputs,
          " outputs; received ", num_outputs, ".");
}

struct Node {
  int feature = -1;  // Negative in a leaf.
  int left = 0;      // Follows its parent; the right child is `left + 1`.
  bool missing_left = false;
  double threshold = 0;             // Numbers at or below it go left.
  std::vector<int32_t> categories;  // These ids, ascending, go left.
  double gain = 0;
  double cover = 0;  // The Hessian weight that reached the node.

  bool is_leaf() const { return feature < 0; }
};

struct Tree {
  std::vector<Node> nodes;
  std::vector<float> values;  // [nodes, width]. A split keeps the value that it had as a leaf.
  int width = 1;
  int output = 0;  // The first logit that the tree adds to.
  int round = 0;
  int layers = 0;
  bool finalized = false;
  float weight = 0;
};

// The test that a split makes on bins. Its threshold must be one of the feature's cuts, or +inf.
BinTest TestOf(const Node& node, const BinMap& bins);

// Whether TestOf holds for all of the tree's splits.
bool CanTest(const Tree& tree, const BinMap& bins);

// Bins by the trees' own thresholds, and only for the features that they test.
BinMap BinsOfTrees(const std::vector<Kind>& kinds, const std::vector<Tree>& trees);

// The maps on which a booster can go on from `trees` and start each new one from `pattern`.
// `binning` gains the tests of the trees that rows are yet to be partitioned by.
BinMaps CoveringMaps(Binning binning, std::vector<Tree> trees, const std::optional<Tree>& pattern);

}  // namespace tfbt
