#include "kernels/learner_options.h"

#include "core/base/errors.h"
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

}  // namespace

Specs LearnerInputsSpec() {
  return BinsSpec() + EnsembleSpec() + EnsembleSpec("start_") + SplitOptionsSpec() +
         Specs{"columns: int32",
               "bias: double",
               "attempt: int64",
               "loss_parameters: double",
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
               "feature_fraction_per_tree: double",
               "feature_fraction_per_level: double",
               "max_unique_columns: int64",
               "subsample: double",
               "dropout_probability: double",
               "probability_of_skipping_dropout: double",
               "seed: int64"};
}

Specs LearnerChoicesSpec() {
  return {"loss: string",
          "sampling_method: {'uniform', 'gradient'}",
          "multi_class_strategy: {'diagonal_hessian', 'full_hessian', 'tree_per_class'}",
          "weak_learner_type: {'normal', 'oblivious'}",
          "growing_mode: {'whole_tree', 'layer_by_layer'}",
          "pruning_mode: {'pre_prune', 'post_prune'}"};
}

LearnerStart ReadStart(Call& call) {
  LearnerStart start;
  start.kinds = ReadKinds(call);
  start.columns = call.Copy<int32_t>("columns");
  start.cuts = ReadCuts(call, Size(start.kinds));
  start.num_categories = call.Copy<int32_t>("num_categories");
  start.bias = call.Copy<double>("bias");
  start.trees = ReadEnsemble(call, start.kinds, Size(start.bias));
  const std::vector<Tree> patterns = ReadEnsemble(call, start.kinds, 1, "start_");
  Require(patterns.size() <= 1, "There is at most one tree to start from.");
  if (!patterns.empty()) start.pattern = patterns[0];
  start.attempt = call.Scalar<int64_t>("attempt");
  return start;
}

LearnerOptions ReadOptions(Call& call, int64_t num_outputs) {
  LearnerOptions options;
  if (call.Choice("loss") != "external") {
    options.loss.emplace(call.Choice("loss"), num_outputs, call.Vector<double>("loss_parameters"));
  }
  options.tree_per_output = call.Choice("multi_class_strategy") == "tree_per_class";
  options.full_hessian = call.Choice("multi_class_strategy") == "full_hessian";
  options.counted = call.Scalar<bool>("counted");
  options.allow_narrow = call.Scalar<bool>("allow_narrow");
  options.regularisation = ReadRegularisation(call);
  options.growth = {call.Scalar<int32_t>("max_tree_depth"),
                    call.Choice("weak_learner_type") == "oblivious",
                    call.Choice("growing_mode") == "layer_by_layer",
                    call.Choice("pruning_mode") == "post_prune",
                    ReadCategoryOptions(call),
                    call.Scalar<double>("weight_unit"),
                    call.Scalar<int64_t>("max_leaves"),
                    call.Scalar<double>("split_noise"),
                    ReadConstraints(call),
                    ReadScales(call)};
  options.features = {call.Scalar<double>("feature_fraction_per_tree"),
                      call.Scalar<double>("feature_fraction_per_level"),
                      call.Scalar<int64_t>("max_unique_columns")};
  options.sampling = {call.Scalar<double>("subsample"),
                      call.Choice("sampling_method") == "gradient"};
  options.dropout = call.Scalar<double>("dropout_probability");
  options.skip_dropout = call.Scalar<double>("probability_of_skipping_dropout");
  options.seed = call.Scalar<int64_t>("seed");
  return options;
}

}  // namespace tfbt
