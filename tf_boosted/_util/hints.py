"""What to say to someone who passes an argument that a model does not have."""

import difflib
from collections.abc import Collection

# Our arguments, and what XGBoost, LightGBM, CatBoost, scikit-learn and our other classes call them.
_OTHER_NAMES = {
    "num_trees": "n_estimators max_iter iterations num_iterations n_iter "
    "num_boost_round num_round num_rounds nrounds n_trees",
    "learning_rate": "eta shrinkage_rate lr",
    "max_tree_depth": "max_depth depth",
    "max_leaves": "num_leaves max_leaf_nodes",
    "num_quantiles": "max_bin max_bins border_count",
    "l1": "reg_alpha lambda_l1 l1_regularization",
    "l2": "reg_lambda lambda lambda_l2 l2_regularization l2_leaf_reg",
    "tree_complexity": "gamma min_split_loss min_split_gain min_gain_to_split "
    "min_impurity_decrease",
    "min_node_weight": "min_child_weight min_sum_hessian_in_leaf min_sum_hessian_per_leaf",
    "min_examples_per_leaf": "min_samples_leaf min_child_samples min_data_in_leaf",
    "subsample": "bagging_fraction max_samples",
    "sampling_method": "data_sample_strategy bootstrap_type",
    "feature_fraction_per_tree": "colsample_bytree feature_fraction",
    "feature_fraction_per_level": "colsample_bylevel colsample_bynode feature_fraction_bynode "
    "max_features rsm",
    "max_step": "max_delta_step",
    "dropout_probability": "rate_drop drop_rate",
    "probability_of_skipping_dropout": "skip_drop",
    "split_noise": "random_strength",
    "category_smoothing": "cat_smooth",
    "max_categories_per_split": "max_cat_threshold",
    "multi_class_strategy": "multi_strategy",
    "monotone_constraints": "monotonic_cst",
    "interaction_constraints": "interaction_cst",
    "categorical_features": "cat_features categorical_feature",
    "center_bias": "boost_from_average",
    "n_classes": "num_class num_classes classes_count",
    "quantiles": "quantile quantile_alpha",
    "seed": "random_state random_seed",
    "random_state": "seed random_seed",
    "loss": "objective loss_function",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "n_iter_no_change": "early_stopping_rounds early_stopping_round",
    "verbose": "verbosity silent",
    "tree_learner_config": "learner_config",
    "tree_examples_per_layer": "examples_per_layer",
    "tree_center_bias": "center_bias boost_from_average",
    "tree_feature_columns": "feature_columns",
}
# For a class that has no argument of the same meaning.
_ADVICE = {
    "Pass a loss to compile.": "loss objective loss_function",
    "Pass metrics to a Keras model's compile.": "metric metrics eval_metric scoring",
    "Pass class_weight to a classifier's fit.": f"class_weight {_OTHER_NAMES['class_weight']}",
    "Pass keras.callbacks.EarlyStopping to fit.": "early_stopping n_iter_no_change "
    + _OTHER_NAMES["n_iter_no_change"],
    "Pass validation_split to fit.": "validation_fraction",
    "Pass verbose to fit.": "verbose verbosity silent",
    "Threads follow TensorFlow's intra-op setting.": "n_jobs nthread num_threads thread_count",
    "Set max_leaves to grow the best split first.": "grow_policy",
    "Columns of text or of a category type need no setting.": "enable_categorical",
}


def translation(name: str, known: Collection[str]) -> str:
    """If the name is another booster's, a sentence that says what takes its place."""
    for ours in sorted(known):
        if name in _OTHER_NAMES.get(ours, "").split():
            return f"Did you mean {ours!r}?"
    return next((advice for advice, names in _ADVICE.items() if name in names.split()), "")


def hint(name: str, known: Collection[str]) -> str:
    """A sentence to append to an error, or nothing."""
    if sentence := translation(name, known):
        return f" {sentence}"
    # Only a slip of the hand: many names are alike, such as max_drop and max_step, but unrelated.
    near = [ours for ours in known if abs(len(ours) - len(name)) <= 2]
    close = difflib.get_close_matches(name.lower(), near, n=1, cutoff=0.8)
    return f" Did you mean {close[0]!r}?" if close else ""
