// Trees in terms of raw values, and the flat arrays that store them (see docs/format.md).
#pragma once

#include "core/bins.h"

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

// The arrays of an ensemble. `Array` is Span to read them and std::vector to write them.
template <template <class...> class Array>
struct EnsembleArrays {
  static constexpr int kTreeFields = 5, kNodeFields = 3, kStatFields = 2;
  Array<int32_t> trees;  // [trees, (root, output, round, layers, finalized)]
  Array<float> weights;  // [trees]
  Array<int32_t> nodes;  // [nodes, (feature, left, missing_left)]
  Array<double> thresholds;
  Array<double> node_stats;   // [nodes, (gain, cover)]
  Array<float> values;        // [nodes, width]
  Array<int64_t> categories;  // node << 32 | id, ascending
  int64_t width = 1;
};

// Checks every index, so that the trees are safe to walk whatever the arrays held.
std::vector<Tree> ReadTrees(const EnsembleArrays<Span>& arrays, const std::vector<Kind>& kinds,
                            int64_t num_outputs);

// Numbers the nodes from `first_node`, ready to append to that many.
EnsembleArrays<std::vector> WriteTrees(const std::vector<Tree>& trees, int width,
                                       int64_t first_node);

// Extends each feature's cuts and category count to cover the trees' tests, and maps them.
BinMap CoveringBins(const std::vector<Kind>& kinds, std::vector<std::vector<double>> cuts,
                    std::vector<int32_t> num_categories, const std::vector<const Tree*>& trees);

}  // namespace tfbt
