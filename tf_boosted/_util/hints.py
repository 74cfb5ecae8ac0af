"""What to say to someone who uses a name that another booster has, and a model does not."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])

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
# The same for the arguments of their `fit` and `predict`. A user may assign these names to a model.
_NAMES_IN_CALLS = {
    "num_trees": "iteration_range num_iteration ntree_limit ntree_end",
    "verbose": "verbose_eval",
    "validation_data": "eval_set evals valid_sets X_val",
    "X_val": "eval_set evals valid_sets validation_data",
    "sample_weight_val": "sample_weight_eval_set eval_sample_weight",
    "offset_column_name": "base_margin init_score baseline",
    "query_column": "qid group group_id",
}
_WEIGHTS = 'It takes a dict from your labels to weights, such as {0: 1, 1: 10}, or "balanced".'
# Where the name alone is not enough.
_NOTES = {
    "class_weight": _WEIGHTS,
    "n_iter_no_change": "It needs early_stopping=True.",
    "validation_data": "It takes one pair (x, y).",
    "X_val": "Pass its labels as y_val, and early_stopping=True to the constructor.",
    "loss": 'It takes names such as "log_loss", "squared_error" and "poisson".',
    "offset_column_name": "It names a column of x.",
    "query_column": "It names a column of x.",
}
# For a class that has no argument of the same meaning.
_ADVICE = {
    "The class chooses the loss. For another, pass it to compile, or pass one of tf_boosted.heads "
    "to GradientBoostedDecisionTreeEstimator.": "loss objective loss_function",
    "Pass metrics to a Keras model's compile. The scikit-learn estimators take none, and stop "
    "early on their loss.": "metric metrics eval_metric scoring",
    f"Pass class_weight to a classifier's fit. {_WEIGHTS}": "class_weight "
    + _OTHER_NAMES["class_weight"],
    "Pass callbacks=[keras.callbacks.EarlyStopping(patience=50, restore_best_weights=True)] to "
    "fit, with validation_data.": "early_stopping n_iter_no_change "
    + _OTHER_NAMES["n_iter_no_change"],
    "Pass validation_split to fit.": "validation_fraction",
    "Pass verbose to fit.": "verbose verbosity silent",
    "All CPUs are used. For fewer, call tf.config.threading.set_intra_op_parallelism_threads(n) "
    "at the start of the program.": "n_jobs nthread num_threads thread_count",
    "Set max_leaves to grow the best split first.": "grow_policy",
    "Columns of text or of a category type need no setting.": "enable_categorical",
}
_ADVICE_IN_CALLS = {
    "Use GradientBoostedDecisionTreeEstimator or DNNBoostedTreeCombinedEstimator.": "head",
    "Call explain.": "pred_contribs pred_contrib pred_interactions",
    "Call predict_logits.": "output_margin raw_score",
    "Call predict_leaf_index.": "pred_leaf",
}
# Other boosters' attributes, and what a Keras model has instead, and a scikit-learn estimator.
_ATTRIBUTES = {
    "best_iteration best_iteration_ best_ntree_limit n_estimators_ tree_count_": (
        "num_rounds is the number of rounds, which with EarlyStopping(restore_best_weights=True) "
        "are those up to the best.",
        "n_iter_ is the number of rounds, which with early_stopping are those up to the best.",
    ),
    "best_score best_score_ evals_result evals_result_": (
        "The History that fit returns has the logs of each round.",
        "model_.history.history has the logs of each round.",
    ),
    "feature_importances_ feature_importance get_feature_importance": (
        "Call feature_importances().",
        "Use feature_importances_.",
    ),
    "get_booster booster_": ("The model is its own booster.", "model_ is the trained model."),
    "save_model": ("Call save, or export to serve it.", "Pickle it, or call model_.save."),
}
_BY_ATTRIBUTE = {name: advice for names, advice in _ATTRIBUTES.items() for name in names.split()}


def _owner(name: str, table: Mapping[str, str], among: Collection[str]) -> str:
    """The key, among these, that lists the name."""
    return next((key for key in sorted(among) if name in table.get(key, "").split()), "")


def _our_name(name: str, known: Collection[str]) -> str:
    return _owner(name, _OTHER_NAMES, known) or _owner(name, _NAMES_IN_CALLS, known)


def _with_note(sentence: str, ours: str) -> str:
    return f"{sentence} {_NOTES.get(ours, '')}".rstrip()


def translation(name: str, known: Collection[str]) -> str:
    """If the name is another booster's setting, a sentence that says what takes its place."""
    if ours := _owner(name, _OTHER_NAMES, known):
        return _with_note(f"Did you mean {ours!r}?", ours)
    return _owner(name, _ADVICE, _ADVICE)


def hint(name: str, known: Collection[str]) -> str:
    """A sentence to append to an error, or nothing."""
    if ours := _our_name(name, known):
        return _with_note(f" Did you mean {ours!r}?", ours)
    if advice := translation(name, known) or _owner(name, _ADVICE_IN_CALLS, _ADVICE_IN_CALLS):
        return f" {advice}"
    # Only a slip of the hand: many names are alike, such as max_drop and max_step, but unrelated.
    near = [ours for ours in known if abs(len(ours) - len(name)) <= 2]
    close = difflib.get_close_matches(name.lower(), near, n=1, cutoff=0.8)
    return f" Did you mean {close[0]!r}?" if close else ""


def hinting(method: _Method) -> _Method:
    """Refuses a keyword that the method lacks with a hint, which may point to the constructor."""
    known = inspect.signature(method).parameters

    @functools.wraps(method)
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        for name in kwargs.keys() - known.keys():
            settings = inspect.signature(type(self).__init__).parameters
            setting = name if name in settings else _our_name(name, settings)
            advice = hint(name, known)
            if setting and not _our_name(name, known):
                advice = _with_note(f" Pass {setting} to the constructor.", setting)
            raise TypeError(f"{method.__name__} has no argument {name!r}.{advice}")
        return method(self, *args, **kwargs)

    return cast(_Method, checked)


def missing_attribute(self: object, name: str, is_estimator: bool) -> Any:
    """For `__getattr__`. Any other name raises what it would have, as a property may."""
    if name in _BY_ATTRIBUTE and not hasattr(type(self), name):
        advice = _BY_ATTRIBUTE[name][is_estimator]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}. {advice}")
    return object.__getattribute__(self, name)
