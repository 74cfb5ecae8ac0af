"""The scikit-learn wrappers."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import Regressor, fitted, label_is_a_column, mixed, numeric, three_classes

import tf_boosted as tfbt
from tf_boosted.sklearn import BoostedTreesClassifier, BoostedTreesRegressor

FRAME, TARGET = mixed()
LABELS = np.array(["low", "mid", "top"])[three_classes(TARGET)]
QUICK = {"num_trees": 8, "learning_rate": 0.4}
NOT_REPEATS = "A weight is no count of rows: the defaults follow the rows, and ignore its scale."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": NOT_REPEATS,
    "check_sample_weight_equivalence_on_sparse_data": NOT_REPEATS,
}


@pytest.mark.filterwarnings("ignore::tf_boosted.BoostedTreesWarning")
@parametrize_with_checks(
    [BoostedTreesClassifier(**QUICK), BoostedTreesRegressor(**QUICK)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_setting_is_a_parameter():
    parameters = clone(BoostedTreesRegressor(l1=2.0)).set_params(subsample=0.5).get_params()
    wanted = {field.name: field.default for field in dataclasses.fields(tfbt.LearnerConfig)}
    assert parameters.items() >= {**wanted, "l1": 2.0, "subsample": 0.5}.items()
    assert repr(BoostedTreesClassifier(l1=2.0)) == "BoostedTreesClassifier(l1=2.0)"
    with pytest.raises(TypeError, match="Did you mean 'max_tree_depth'"):
        BoostedTreesClassifier(max_depth=3)


def test_it_is_the_keras_model():
    weights = np.linspace(0.5, 2, 400)
    ours = BoostedTreesRegressor(**QUICK, subsample=0.7, random_state=3).fit(FRAME, TARGET, weights)
    model = fitted(Regressor(**QUICK, subsample=0.7, seed=3), FRAME, TARGET, sample_weight=weights)
    np.testing.assert_allclose(ours.predict(FRAME), model.predict(FRAME)[:, 0], atol=1e-5)
    gains = np.array([model.feature_importances()[name] for name in FRAME])
    np.testing.assert_allclose(ours.feature_importances_, gains / gains.sum(), atol=1e-5)


def test_a_search_over_a_pipeline_with_text():
    scale = make_column_transformer((StandardScaler(), ["size"]), remainder="passthrough")
    pipeline = make_pipeline(scale.set_output(transform="pandas"), BoostedTreesClassifier(**QUICK))
    grid = {"boostedtreesclassifier__l2": [1e6, 1.0]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(FRAME, LABELS)
    assert search.best_params_ == {"boostedtreesclassifier__l2": 1.0}
    copy = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(copy.predict_proba(FRAME), search.predict_proba(FRAME))
    assert (copy.predict(FRAME) == LABELS).mean() > 0.85


@pytest.mark.parametrize("convert", [lambda f: f.to_numpy(), lambda f: f.to_numpy().tolist()])
def test_text_may_sit_beside_numbers_in_a_matrix(convert):
    by_name = BoostedTreesRegressor(**QUICK, subsample=1.0).fit(FRAME, TARGET)
    by_place = clone(by_name).fit(convert(FRAME), TARGET)
    np.testing.assert_allclose(by_place.predict(convert(FRAME)), by_name.predict(FRAME))


def test_importances_have_a_place_for_every_sparse_column():
    x, y = numeric()
    x = scipy.sparse.csr_matrix(np.column_stack([np.zeros(400), x, np.zeros(400)]))
    importances = BoostedTreesRegressor(**QUICK).fit(x, y).feature_importances_
    assert (len(importances), importances.argmax(), importances[0]) == (6, 1, 0)


@pytest.mark.parametrize("given", [False, True])
def test_early_stopping_keeps_the_best_round(given):
    frame, target = mixed(seed=1)
    held = {"X_val": frame, "y_val": np.where(target > 0, "top", "low")} if given else {}
    estimator = BoostedTreesClassifier(
        num_trees=500, learning_rate=0.5, early_stopping=True, n_iter_no_change=4
    )
    losses = estimator.fit(FRAME, LABELS, **held).model_.history.history["val_loss"]
    assert estimator.n_iter_ == np.argmin(losses) + 1 == len(losses) - 4


def test_class_weights_are_by_label():
    weighted = BoostedTreesClassifier(**QUICK, class_weight={"top": 2.5}).fit(FRAME, LABELS)
    by_row = BoostedTreesClassifier(**QUICK).fit(FRAME, LABELS, np.where(LABELS == "top", 2.5, 1))
    np.testing.assert_array_equal(weighted.predict_proba(FRAME), by_row.predict_proba(FRAME))


def test_whole_weights_are_weights_like_any_other():
    weights = 1.0 + np.arange(400) % 3
    ours = BoostedTreesRegressor(**QUICK).fit(FRAME, TARGET, weights)
    model = fitted(Regressor(**QUICK, dtype="float64"), FRAME, TARGET, sample_weight=weights)
    np.testing.assert_array_equal(ours.predict(FRAME), model.predict(FRAME)[:, 0])


@pytest.mark.parametrize("factor", [3, 1e-7])
def test_class_and_sample_weights_multiply(factor):
    x, y = numeric()[0], TARGET > 0
    weights = np.where(y, 3.0, 1.0)
    both = BoostedTreesClassifier(**QUICK, class_weight={True: factor}).fit(x, y, weights)
    by_row = BoostedTreesClassifier(**QUICK).fit(x, y, weights * np.where(y, factor, 1))
    np.testing.assert_array_equal(both.decision_function(x), by_row.decision_function(x))


@pytest.mark.parametrize("fitted_on", [None, [0, 1, 2, 3], [2, 0, 3, 1], [7, 8, 9, 10], "abcd"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_integer_column_labels_are_taken_by_position(fitted_on):
    x, y = numeric()
    train = x if fitted_on is None else pd.DataFrame(x, columns=list(fitted_on))
    relabelled = pd.DataFrame(x, columns=[3, 2, 1, 0])
    estimator = BoostedTreesRegressor(**QUICK).fit(train, y, X_val=relabelled, y_val=y)
    expected = BoostedTreesRegressor(**QUICK).fit(x, y).predict(x)
    np.testing.assert_array_equal(estimator.predict(relabelled), expected)
    loss = estimator.model_.history.history["val_loss"][-1]
    assert loss == pytest.approx(np.mean((expected - y) ** 2), rel=1e-5)
    del estimator._columns_in  # As in an older pickle.
    np.testing.assert_array_equal(estimator.predict(relabelled), expected)


CODES = pd.DataFrame({"a": np.arange(400.0) % 7, "k": np.arange(400) % 3})


def kinds_read(x, given):
    estimator = BoostedTreesRegressor(num_trees=2, categorical_features=given).fit(x, CODES.k)
    return [spec.kind for spec in estimator.model_._as_trained().schema.columns]


@pytest.mark.parametrize("given", [[1], np.array([1]), [False, True], np.array([False, True])])
def test_categories_by_position_or_mask(given):
    tables = [CODES, CODES.set_axis([10, 20], axis=1), pl.from_pandas(CODES), pa.table(CODES)]
    for x in (*tables, CODES.to_numpy()):
        assert kinds_read(x, given) == ["number", "category"]


@label_is_a_column
def test_categories_by_label():
    assert kinds_read(CODES, ["k"]) == ["number", "category"]
    assert kinds_read(CODES.set_axis([10, 20], axis=1), [20]) == ["number", "category"]
    from_one = CODES.set_axis([1, 2], axis=1)
    assert kinds_read(from_one, ["1"]) == ["category", "number"]
    with pytest.warns(tfbt.BoostedTreesWarning, match="taken as a position"):
        assert kinds_read(from_one, [1]) == ["number", "category"]
    with pytest.raises(ValueError, match="mask of 1 columns, but X has 2"):
        kinds_read(CODES, [True])
    with pytest.raises(ValueError, match="names '5'"):
        kinds_read(CODES, [5])


def test_a_pickle_gets_the_defaults_of_parameters_that_it_lacks():
    estimator = BoostedTreesClassifier(**QUICK).fit(FRAME, LABELS)
    expected = estimator.get_params()
    del estimator.max_categories_per_split, estimator.class_weight
    assert clone(pickle.loads(pickle.dumps(estimator))).get_params() == expected


def test_another_loss():
    y = np.where(np.arange(400) % 10, TARGET, 1000)
    robust = BoostedTreesRegressor(**QUICK, loss="mae").fit(FRAME, y)
    assert np.median(np.abs(robust.predict(FRAME) - TARGET)) < 2


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    estimator = BoostedTreesClassifier(**QUICK).fit(FRAME, LABELS)
    before = estimator.predict(FRAME)
    with pytest.raises(ValueError, match="learning_rate"):
        estimator.set_params(learning_rate=-1).fit(*numeric()[:1], TARGET > 0)
    np.testing.assert_array_equal(estimator.predict(FRAME), before)
