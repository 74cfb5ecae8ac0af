"""The keywords that the constructors pass on, as type checkers and editors read them.

Their defaults and descriptions are with the classes that take them. A test keeps the two in step.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import keras

from tf_boosted.config import LearnerConfig


class LearnerKeywords(TypedDict, total=False):
    learning_rate: float
    dropout_probability: float
    probability_of_skipping_dropout: float
    l1: float
    l2: float | None
    tree_complexity: float
    min_node_weight: float | None
    max_tree_depth: int | None
    max_leaves: int | None
    weak_learner_type: str
    growing_mode: str
    pruning_mode: str
    each_tree_start: Mapping[str, Any] | None
    multi_class_strategy: str
    num_quantiles: int
    categorical_split: str
    feature_fraction_per_tree: float | None
    feature_fraction_per_level: float | None
    max_number_of_unique_feature_columns: int | None
    average_last_n_trees: int | None
    average_last_percent_trees: float | None
    min_examples_per_leaf: int
    subsample: float | None
    sampling_method: str | None
    split_noise: float | None
    monotone_constraints: Mapping[str, int] | None
    interaction_constraints: Sequence[Sequence[str]] | None
    category_statistics: bool | None
    category_smoothing: float | None
    max_categories_per_split: int
    max_step: float | None
    bias_tolerance: float | None
    dead_node_threshold: float
    balance_outputs: bool
    calendar_parts: bool
    choose_num_trees: bool


class TableKeywords(LearnerKeywords, total=False):
    """Those that the scikit-learn estimators share with every model."""

    num_trees: int | None
    preset: str | None
    categorical_features: Sequence[Any] | None
    text_features: Sequence[Any] | None
    time_column: str | None
    group_column: str | None
    sparse_absent: str
    preprocessing: keras.layers.Layer | None


class ModelKeywords(TableKeywords, total=False):
    weight_column_name: str | None
    feature_engineering_fn: Callable[..., Any] | None
    output_leaf_index: bool
    override_global_step_value: int | None
    seed: int
    name: str | None
    dtype: Any
    trainable: bool


class RankerKeywords(ModelKeywords, total=False):
    feature_columns: Sequence[Any] | None
    offset_column_name: str | None
    logits_modifier_function: Callable[..., Any] | None


class TreeKeywords(RankerKeywords, total=False):
    center_bias: bool


class CombinedKeywords(ModelKeywords, total=False):
    dnn: keras.Model | None
    dnn_hidden_units: Sequence[int] | None
    dnn_feature_columns: Sequence[Any] | None
    dnn_optimizer: Any
    dnn_activation_fn: Any
    dnn_dropout: float | None
    dnn_input_layer_to_tree: bool | str | None
    dnn_steps_to_train: int | None
    dnn_to_tree_distillation_param: tuple[float, Any] | None
    predict_with_tree_only: bool
    tree_feature_columns: Sequence[Any] | None
    tree_learner_config: LearnerConfig | None
    tree_examples_per_layer: int | Callable[[int], int] | None
    tree_center_bias: bool | None


class EstimatorKeywords(TableKeywords, total=False):
    """Those that scikit-learn's classifier and regressor pass on."""

    center_bias: bool
    offset_column_name: str | None
    callbacks: Any
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    random_state: Any
    verbose: int
