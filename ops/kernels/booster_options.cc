#include "kernels/booster_options.h"

#include "core/base/span.h"
#include "kernels/arguments.h"

namespace tfbt {
namespace {

ConstraintOptions ReadConstraints(Call& call) {
  ConstraintOptions constraints{call.Copy<int32_t>("directions"), {}};
  const Span<int32_t> columns = call.Vector<int32_t>("group_columns");
  const Span<int64_t> splits = call.Vector<int64_t>("group_splits");
  CheckSplits(splits, splits.size() - 1, columns.size(), "group_splits");
  for (int64_t i = 0; i + 1 < splits.size(); ++i) {
    constraints.groups.emplace_back(columns.data() + splits[i], columns.data() + splits[i + 1]);
  }
  return constraints;
}

std::vector<OutputScale> ReadScales(Call& call) {
  const Span<double> rows = call.Input<double>("output_scales", {Call::kAny, 3});
  std::vector<OutputScale> scales;
  for (int64_t i = 0; i < rows.size(); i += 3)
    scales.push_back({rows[i], rows[i + 1], rows[i + 2]});
  return scales;
}

GrowthOptions ReadGrowth(Call& call) {
  GrowthOptions growth;
  growth.max_depth = call.Scalar<int32_t>("max_tree_depth");
  growth.max_leaves = call.Scalar<int64_t>("max_leaves");
  growth.oblivious = call.Choice("weak_learner_type") == "oblivious";
  growth.layer_by_layer = call.Choice("growing_mode") == "layer_by_layer";
  growth.post_prune = call.Choice("pruning_mode") == "post_prune";
  growth.weight_unit = call.Scalar<double>("weight_unit");
  growth.split_noise = call.Scalar<double>("split_noise");
  growth.categories = ReadCategoryOptions(call);
  growth.constraints = ReadConstraints(call);
  growth.scales = ReadScales(call);
  return growth;
}

}  // namespace

Specs BoosterOptionsSpec() {
  return SplitOptionsSpec() + Specs{"loss_parameters: double",
                                    "counted: bool",
                                    "allow_narrow: bool",
                                    "max_tree_depth: int32",
                                    "max_leaves: int64",
                                    "split_noise: double",
                                    "directions: int32",
                                    "group_columns: int32",
                                    "group_splits: int64",
                                    "weight_unit: double",
                                    "output_scales: double",
                                    "columns: int32",
                                    "feature_fraction_per_tree: double",
                                    "feature_fraction_per_level: double",
                                    "max_unique_columns: int64",
                                    "subsample: double",
                                    "dropout_probability: double",
                                    "probability_of_skipping_dropout: double",
                                    "seed: int64"};
}

Specs BoosterChoicesSpec() {
  return {"loss: string",
          "sampling_method: {'uniform', 'gradient'}",
          "multi_class_strategy: {'diagonal_hessian', 'full_hessian', 'tree_per_class'}",
          "weak_learner_type: {'normal', 'oblivious'}",
          "growing_mode: {'whole_tree', 'layer_by_layer'}",
          "pruning_mode: {'pre_prune', 'post_prune'}"};
}

BoosterOptions ReadBoosterOptions(Call& call, int64_t num_outputs) {
  BoosterOptions options;
  if (call.Choice("loss") != "external") {
    options.loss.emplace(call.Choice("loss"), num_outputs, call.Vector<double>("loss_parameters"));
  }
  options.tree_per_output = call.Choice("multi_class_strategy") == "tree_per_class";
  options.full_hessian = call.Choice("multi_class_strategy") == "full_hessian";
  options.counted = call.Scalar<bool>("counted");
  options.allow_narrow = call.Scalar<bool>("allow_narrow");
  options.regularisation = ReadRegularisation(call);
  options.growth = ReadGrowth(call);
  // These are given in the user's weights, and compared with sums in `weight_unit`s.
  Regularisation& r = options.regularisation;
  for (double* value : {&r.l1, &r.l2, &r.tree_complexity, &r.min_node_weight,
                        &r.dead_node_threshold, &options.growth.categories.smoothing}) {
    *value /= options.growth.weight_unit;
  }
  options.features.columns = call.Copy<int32_t>("columns");
  options.features.fraction_per_tree = call.Scalar<double>("feature_fraction_per_tree");
  options.features.fraction_per_level = call.Scalar<double>("feature_fraction_per_level");
  options.features.max_unique_columns = call.Scalar<int64_t>("max_unique_columns");
  options.sampling.share = call.Scalar<double>("subsample");
  options.sampling.by_gradient = call.Choice("sampling_method") == "gradient";
  options.dropout = call.Scalar<double>("dropout_probability");
  options.skip_dropout = call.Scalar<double>("probability_of_skipping_dropout");
  options.seed = call.Scalar<int64_t>("seed");
  return options;
}

}  // namespace tfbt
