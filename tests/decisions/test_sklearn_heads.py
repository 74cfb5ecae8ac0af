"""The scikit-learn wrappers give what the Keras models with the same arguments do."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from support import Estimator, Regressor, fitted, numeric

from tf_boosted import heads
from tf_boosted.sklearn import BoostedTreesClassifier, BoostedTreesRegressor

X, TARGET = numeric()
AMOUNTS = np.exp(TARGET / 3)
SMALL = {"num_trees": 5, "max_tree_depth": 3, "learning_rate": 0.3}


@pytest.mark.parametrize(
    ("arguments", "head", "loss"),
    [
        ({"loss": "squared_error"}, heads.RegressionHead(), None),
        ({"loss": "absolute_error"}, heads.RegressionHead(), "mae"),
        ({"loss": "poisson"}, heads.RegressionHead(), "poisson"),
        ({"loss": "gamma"}, heads.GammaHead(), None),
        ({"loss": "quantile", "quantile": 0.8}, heads.QuantileHead(0.8), None),
        ({"head": heads.TweedieHead(1.3)}, heads.TweedieHead(1.3), None),
    ],
)
def test_loss_names_and_heads(arguments, head, loss):
    model = Estimator(head=head, dtype="float64", **SMALL)
    model.compile(loss=loss)
    found = clone(BoostedTreesRegressor(**arguments, **SMALL)).fit(X, AMOUNTS).predict(X)
    np.testing.assert_array_equal(found, fitted(model, X, AMOUNTS).predict(X)[:, 0])


def test_a_classifiers_losses_heads_and_calibration():
    y = np.where(TARGET > 0, "yes", "no")
    plain = BoostedTreesClassifier(**SMALL).fit(X, y).predict_proba(X)
    for arguments in ({"loss": "log_loss"}, {"head": heads.BinaryHead()}):
        found = BoostedTreesClassifier(**arguments, **SMALL).fit(X, y)
        np.testing.assert_array_equal(found.predict_proba(X), plain)
    assert found.calibrate(X[:99], y[:99]).predict_proba(X[:99])[:, 1].mean() == pytest.approx(
        (y[:99] == "yes").mean(), abs=1e-3
    )
    ada = pickle.loads(pickle.dumps(BoostedTreesClassifier(loss="exponential", **SMALL).fit(X, y)))
    wanted = np.exp(-np.sign(TARGET) * ada.decision_function(X) / 2).mean()
    assert ada.model_.evaluate(X, TARGET > 0, verbose=0) == pytest.approx(wanted)
    assert ada.score(X, y) > 0.85


def test_deviations_intervals_and_survival():
    normal = BoostedTreesRegressor(head=heads.NormalHead(), **SMALL).fit(X, TARGET)
    found = np.transpose(normal.predict(X, return_std=True))
    np.testing.assert_array_equal(found, normal.model_.predict(X))
    assert normal.score(X, TARGET) > 0.5
    assert normal.calibrate(X, TARGET).predict_interval(X).shape == (400, 2)
    y = np.rec.fromarrays([X[:, 3] < 1, AMOUNTS], names=["event", "time"])
    for head in (heads.CoxHead(), heads.AFTHead()):
        estimator = BoostedTreesRegressor(head=head, **SMALL)
        assert cross_val_score(estimator, X, y, cv=2).min() > 0.75
        assert estimator.fit(X, y).predict_survival(X, [1, 2]).shape == (400, 2)


def test_an_offset_is_a_column_or_a_position():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = fitted(Regressor(offset_column_name="a", dtype="float64", **SMALL), frame, TARGET)
    for x, name in ((frame, "a"), (X, 0)):
        found = BoostedTreesRegressor(offset_column_name=name, **SMALL).fit(x, TARGET)
        np.testing.assert_array_equal(found.predict(x), model.predict(frame)[:, 0])
        assert found.feature_importances_[0] == 0 < found.feature_importances_[1]


def test_callbacks_get_a_hold_out_and_carry_nothing_between_fits(tmp_path):
    stop, history = keras.callbacks.EarlyStopping(patience=3), keras.callbacks.History()
    estimator = BoostedTreesRegressor(callbacks=[stop], learning_rate=0.5, num_trees=200)
    first = estimator.fit(X, TARGET, callbacks=[history], cache=tmp_path).n_iter_
    assert 5 < first == len(history.history["val_loss"]) < 200
    assert (tmp_path / "training.bins").exists()
    assert estimator.fit(X, 1024 * TARGET).n_iter_ == first


def test_preprocessing_survives_a_clone():
    layer = keras.layers.Rescaling(-1.0)
    found = clone(BoostedTreesRegressor(preprocessing=layer, **SMALL)).fit(X, TARGET)
    model = fitted(Regressor(preprocessing=layer, dtype="float64", **SMALL), X, TARGET)
    np.testing.assert_array_equal(found.predict(X), model.predict(X)[:, 0])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (BoostedTreesRegressor(loss="quantile"), "need each other"),
        (BoostedTreesRegressor(loss="gamma", head=heads.NormalHead()), "cannot be combined"),
        (BoostedTreesRegressor(head=heads.BinaryHead()), "is for BoostedTreesClassifier"),
        (BoostedTreesClassifier(head=heads.GammaHead()), "is for BoostedTreesRegressor"),
        (BoostedTreesClassifier(loss="exponential"), "for two classes"),
    ],
)
def test_mistakes_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, 1 + np.arange(400) % 3)
