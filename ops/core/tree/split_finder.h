// Finds the best test for a node, from its histogram.
#pragma once

#include <array>

#include "core/base/span.h"
#include "core/tree/split_scorer.h"
#include "core/tree/tree.h"

namespace tfbt {

struct CategoryOptions {
  bool sets = false;  // Otherwise one category is tested against the rest.
  // In Hessian weight. It pulls light categories towards the node's mean when they are ordered,
  // and in a column of many categories, what lighter ones than this gain is trusted less.
  double smoothing = 0;
  int max_set_size = 64;
};

struct LeafRules {
  uint64_t key = 0;              // Seeds the noise.
  std::vector<int32_t> columns;  // The only ones that it may test, ascending; empty for any.
  std::vector<StepRange> steps;  // By output; empty without monotone constraints.
};

// What steers a search besides the gains. By default, nothing.
struct SplitRules {
  Span<int32_t> columns, directions;  // By feature; see ConstraintOptions.
  double noise = 0;                   // See AddNoise.
  std::vector<LeafRules> leaves;      // By histogram.
};

// The best split of each histogram among `features` (ascending), as a childless Node whose gain is
// net of the tree complexity; a leaf if no split is feasible. With `shared`, the one split that is
// best for all the histograms together, as in an oblivious tree.
//
// Ties go to the first feature, then to missing-left, then to the lowest bin.
// Fills in the histograms' absent bins.
std::vector<Node> FindSplits(const std::vector<double*>& histograms, bool shared,
                             const std::vector<int>& features, const BinMap& bins,
                             const SplitScorer& scorer, const CategoryOptions& options,
                             const SplitRules& rules = {});

// The sums that a split sends left and right, [lanes] each.
using BothSides = std::array<std::vector<double>, 2>;
void SumChildren(const Node& split, const double* histogram, const BinMap& bins,
                 const HistogramLayout& layout, BothSides& sums);

}  // namespace tfbt
