"""Bad arguments and bad data get a message that names the cause, and change nothing."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import (
    Classifier,
    Estimator,
    QuantileRegressor,
    Ranker,
    Regressor,
    fitted,
    label_is_a_column,
    mixed,
    numeric,
)

import tf_boosted as tfbt

X, Y = numeric(60)
FRAME, TARGET = mixed(60)
DATASET = tf.data.Dataset.from_tensor_slices((X, Y))
SPLIT = {"feature": "0", "threshold": 0.0}


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Regressor, {"max_tree_dept": 3}, "Did you mean 'max_tree_depth'"),
        (Regressor, {"n_estimators": 3}, "Did you mean 'num_trees'"),
        (Classifier, {"nclasses": 3}, "Did you mean 'n_classes'"),
        (Regressor, {"learning_rate": 0}, r"learning_rate must be in \(0, inf\)"),
        (Regressor, {"l2": float("nan")}, "l2 must be in"),
        (Regressor, {"num_trees": 2.5}, "num_trees must be an integer"),
        (Regressor, {"max_tree_depth": 65}, "at most 64"),
        (Regressor, {"pruning_mode": "POST_PRUNE"}, "Did you mean 'post_prune'"),
        (Regressor, {"examples_per_layer": 0}, "examples_per_layer"),
        (Regressor, {"learner_config": {"l2": 1}}, "LearnerConfig"),
        (Regressor, {"feature_columns": "size"}, "list of column names"),
        (Regressor, {"sparse_absent": "nan"}, "sparse_absent"),
        (
            Regressor,
            {"weak_learner_type": "oblivious", "pruning_mode": "post_prune"},
            "oblivious.*post_prune",
        ),
        (
            Regressor,
            {"weak_learner_type": "oblivious", "each_tree_start": SPLIT},
            "each_tree_start",
        ),
        (Regressor, {"multi_class_strategy": "full_hessian", "l1": 1}, "full_hessian' and l1"),
        (
            Regressor,
            {"feature_fraction_per_tree": 0.5, "feature_fraction_per_level": 0.5},
            "per_tree and",
        ),
        (Regressor, {"average_last_n_trees": 2, "average_last_percent_trees": 0.5}, "n_trees and"),
        (Regressor, {"probability_of_skipping_dropout": 0.5}, "dropout_probability=0"),
        (Regressor, {"each_tree_start": SPLIT, "max_tree_depth": 1}, "fewer layers"),
        (Classifier, {"n_classes": 3, "label_keys": ["a", "b"]}, "label_keys"),
        (QuantileRegressor, {"quantiles": [0.5, 1]}, "quantiles must be in"),
        (Estimator, {"head": "binary"}, "tf_boosted.heads"),
        (Estimator, {"head": tfbt.heads.PoissonHead(), "label_keys": [0, 1]}, "label_keys and"),
        (Ranker, {}, "exactly one"),
        (Ranker, {"query_column": "q", "center_bias": True}, "center_bias"),
        (Ranker, {"query_column": "q", "head": tfbt.heads.BinaryHead()}, "query_column and head"),
    ],
)
def test_bad_arguments(model, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model(**arguments)


@pytest.mark.parametrize("layer_size", [None, 60], ids=["memory", "streaming"])
@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"y": Y[:-1]}, "x has 60 rows, but y has 59"),
        ({}, {"y": None}, "Labels are needed"),
        ({}, {"y": np.where(Y > 0, np.nan, Y)}, "y must be finite"),
        ({}, {"y": FRAME["city"]}, "y must hold numbers"),
        ({"label_dimension": 2}, {}, "1 columns.*2 outputs"),
        ({}, {"x": X[:0], "y": Y[:0]}, "no rows"),
        ({}, {"x": X.reshape(60, 2, 2)}, r"shape \[rows\] or \[rows, columns\]"),
        ({}, {"x": X * 1j}, "complex"),
        ({}, {"x": "table.csv"}, "received str"),
        ({}, {"x": [[1, 2], [3]] * 30}, "differ in length"),
        ({}, {"x": {"a": Y, "b": Y[:5]}}, "'b' has 5"),
        ({}, {"x": pd.DataFrame(X, columns=list("abca"))}, "repeats 'a'"),
        ({"categorical_features": ["cty"]}, {"x": FRAME}, "Did you mean 'city'"),
        ({"weight_column_name": "w"}, {"x": FRAME}, "lacks 'w'"),
        ({"each_tree_start": {**SPLIT, "feature": "city"}}, {"x": FRAME}, "cannot test 'city'"),
        ({}, {"sample_weight": -np.ones(60)}, "not negative"),
        ({}, {"sample_weight": np.full(60, np.nan)}, "finite"),
        ({}, {"sample_weight": np.zeros(60)}, "zero weight"),
        ({}, {"class_weight": {0: 1}}, "only for classifiers"),
        ({}, {"validation_data": (X[:, :3], Y)}, "3 columns; this model expects 4"),
        ({}, {"x": DATASET, "y": None}, "Batch it"),
        ({}, {"x": tf.data.Dataset.from_tensor_slices((X, X)), "y": None}, "Batch it"),
        ({}, {"x": tf.data.Dataset.from_tensor_slices((X, X[:, :3])), "y": None}, "Batch it"),
        ({}, {"x": FRAME.to_dict("records")}, "a record in each row"),
        ({}, {"x": [(X, Y)]}, "A list is read as rows"),
        ({}, {"x": DATASET.batch(8)}, "y and sample_weight must be None"),
        ({}, {"x": DATASET.batch(8).repeat(), "y": None, "epochs": 2}, "never ends"),
    ],
)
def test_bad_training_data_leaves_the_model_new(options, arguments, message, layer_size):
    model = Regressor(None, layer_size, **options)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(**{"x": X, "y": Y, **arguments}, verbose=0)
    with pytest.raises(ValueError, match="has not been trained"):
        model.predict(X)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"y": Y}, "continuous values"),
        ({}, {"y": ["a", None] * 30}, "row 1 is missing"),
        ({}, {"y": np.ones((60, 3))}, "one-hot"),
        ({"n_classes": 2}, {"y": np.arange(60) % 3}, "n_classes is 2, but y has 3"),
        ({"label_keys": ["a", "b"]}, {"y": ["a", "c"] * 30}, "'c', which is not among"),
        ({}, {"validation_data": (X, np.arange(60) % 3)}, "2, which is not among"),
        ({}, {"class_weight": {5: 2}}, "class_weight names 5"),
    ],
)
def test_bad_classes(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        Classifier(**options).fit(**{"x": X, "y": np.arange(60) % 2, **arguments}, verbose=0)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("trained_on", "given", "message"),
    [
        (X, X[:, :3], "3 columns; this model expects 4"),
        (X, X[0], r"One row has shape \[1, 4\]"),
        (FRAME, {"size": Y, "count": Y}, "lacks 'city'"),
        (FRAME, {"size": ["big"], "count": [1], "city": ["Oslo"]}, "'size' held numbers"),
        (FRAME, X[:, :3], "named columns"),
    ],
)
def test_bad_prediction_input(trained_on, given, message, traced):
    model = fitted(Regressor(num_trees=2), trained_on, Y)
    with pytest.raises((TypeError, ValueError), match=message):
        (tf.function(model) if traced else model.predict)(given)


@label_is_a_column
def test_a_sparse_matrix_of_the_wrong_width_is_never_made_dense():
    model = fitted(Regressor(num_trees=2), {"a": Y, "b": Y}, Y)
    with pytest.raises(ValueError, match="columns; this model expects 2"):
        model.predict(tf.SparseTensor([[0, 0]], [1.0], [3, 2**50]))


def test_labels_too_small_to_learn_get_a_warning():
    with pytest.warns(tfbt.BoostedTreesWarning) as caught:
        fitted(Regressor(num_trees=1), X, Y * 1e-60)
    assert "Rescale y" in str(caught[0].message)


def test_a_failed_second_fit_loses_nothing():
    model = fitted(Regressor(num_trees=2), X, Y)
    before, model.num_trees = model.predict(X), 4
    for x, y in ((X[:, :2], Y), (X, Y * 1e300)):
        with pytest.raises(ValueError, match=r"columns|float32's range"):
            fitted(model, x, y)
        np.testing.assert_array_equal(model.predict(X), before)
    assert fitted(model, X, Y).num_rounds == 4


def test_histograms_past_the_limit_are_refused_at_once():
    x, y = numeric(300, 40)
    with pytest.raises(ValueError, match="limit is 4 GiB"):
        fitted(Regressor(weak_learner_type="oblivious", max_tree_depth=16), x, y)


def test_a_config_is_frozen_and_keywords_override_it():
    config = tfbt.LearnerConfig.tfbt(l2=2)
    model = Regressor(config, max_tree_depth=3)
    assert (
        model.learner_config.l2,
        model.learner_config.max_tree_depth,
        config.max_tree_depth,
    ) == (2, 3, 6)
    with pytest.raises(AttributeError):
        config.l2 = 3
