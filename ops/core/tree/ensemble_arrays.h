// The flat arrays that store trees (see docs/format.md).
#pragma once

#include "core/tree/tree.h"

namespace tfbt {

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

}  // namespace tfbt
