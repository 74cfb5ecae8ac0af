#include "core/boost/options.h"

#include <cfloat>
#include <cmath>

#include "core/base/errors.h"
#include "core/base/span.h"

namespace tfbt {

constexpr int kMaxDepth = 64;

HistogramLayout BoosterOptions::Layout(int64_t num_outputs) const {
  CheckOutputs(num_outputs);
  Require(!(tree_per_output && full_hessian), "A tree per output cannot use a full Hessian.");
  HistogramLayout layout;
  layout.outputs = tree_per_output ? 1 : static_cast<int>(num_outputs);
  layout.full = full_hessian;
  layout.counted = counted;
  return layout;
}

void BoosterOptions::Check(const BinMap& bins, int64_t num_outputs,
                           const std::optional<Tree>& pattern) const {
  Require(growth.scales.empty() || Size(growth.scales) == num_outputs,
          "output_scales must be empty, or have a row for each output.");
  for (const OutputScale& scale : growth.scales) {
    Require(std::min(scale.gradient, scale.hessian) >= FLT_MIN &&
                scale.gradient + scale.hessian <= FLT_MAX && scale.max_step > 0,
            "output_scales must be positive, and within float32's range.");
  }
  Require(growth.max_depth >= 1 && growth.max_depth <= kMaxDepth,
          "max_tree_depth must be from 1 to ", kMaxDepth, "; received ", growth.max_depth, ".");
  Require(!growth.oblivious || (!growth.post_prune && growth.max_depth <= 16),
          "Oblivious trees cannot be post-pruned, and have at most 16 layers.");
  Require(!pattern || pattern->layers < growth.max_depth,
          "each_tree_start must be shallower than max_tree_depth.");
  Require(growth.max_leaves == 0 || (growth.max_leaves >= 2 && !growth.oblivious),
          "max_leaves must be at least 2, and is not for oblivious trees.");
  Require(growth.split_noise >= 0 && growth.split_noise <= 100,
          "split_noise must be in [0, 100]; received ", growth.split_noise, ".");
  const std::vector<int32_t>& directions = growth.constraints.directions;
  Require(directions.empty() || (Size(directions) == bins.num_features() &&
                                 std::all_of(directions.begin(), directions.end(),
                                             [](int32_t d) { return d >= -1 && d <= 1; })),
          "directions must be empty, or hold -1, 0 or 1 for each feature.");
  Require(growth.weight_unit > 0 && std::isfinite(growth.weight_unit),
          "weight_unit must be positive and finite; received ", growth.weight_unit, ".");
  Require(sampling.share > 0 && sampling.share <= 1, "subsample must be in (0, 1]; received ",
          sampling.share, ".");
  for (double chance : {dropout, skip_dropout}) {
    Require(chance >= 0 && chance <= 1, "A dropout chance must be in [0, 1]; received ", chance,
            ".");
  }
  for (int feature = 0; feature < bins.num_features(); ++feature) {
    Require(bins.kinds()[feature] != Kind::kCategory || bins.num_bins(feature) < kMaxBins,
            "Training takes at most ", kMaxBins - 2, " categories in a feature.");
  }
  if (!pattern) return;
  Require(!growth.oblivious, "Oblivious trees cannot start from a template.");
  for (const Node& node : pattern->nodes) {
    Require(node.is_leaf() || directions.empty() || directions[node.feature] == 0,
            "A template cannot test a monotone feature.");
  }
}

}  // namespace tfbt
