"""Calibrated probabilities against scikit-learn, and intervals against their definition."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from runtimes import FORMATS, assert_agrees, exported
from sklearn.linear_model import LogisticRegression
from support import (
    Classifier,
    Estimator,
    Ranker,
    Regressor,
    assert_same_bytes,
    coin,
    fitted,
    summary_of,
    three_classes,
)

import tf_boosted as tfbt
from tf_boosted import heads

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (16_000, 3)).astype(np.float32)
AMOUNTS = RNG.gamma(3, np.exp(1.5 * X[:, 0]))
RARE = coin(RNG, 2 * X[:, 0] - 2)
THREE = three_classes(X[:, 0] + RNG.normal(0, 0.7, len(X)))
TRAIN, HELD, TEST = slice(2000), slice(2000, 8000), slice(8000, None)
SMALL = {"num_trees": 12, "learning_rate": 0.3, "max_tree_depth": 3, "split_noise": 0.0}


def calibrated(model, y, **arguments):
    fitted(model, X[TRAIN], y[TRAIN], **arguments).calibrate(X[HELD], y[HELD])
    return model


@pytest.mark.parametrize("weights", [None, 1e6 * (np.arange(6000) % 3)])
def test_two_classes_get_platts_scaling(weights):
    model = fitted(Classifier(**SMALL), X[TRAIN], RARE[TRAIN], class_weight={1: 8})
    held, test = model.predict_logits(X[HELD]), model.predict_logits(X[TEST])
    wanted = LogisticRegression(C=1e9, tol=1e-8).fit(held, RARE[HELD], weights).predict_proba(test)
    for _ in range(2):  # The second starts from the trees' own logits again.
        model.calibrate(X[HELD], RARE[HELD], weights)
        np.testing.assert_allclose(model.predict_proba(X[TEST]), wanted, atol=1e-3)
    assert "Calibrated: probabilities, on" in summary_of(model)


@pytest.mark.parametrize(
    ("head", "y"),
    [(heads.MultiClassHead(), THREE), (heads.MultiLabelHead(), np.c_[RARE, THREE > 0])],
)
def test_an_overfitted_model_gets_the_right_shares_and_a_lower_loss(head, y):
    model = Estimator(head=head, num_trees=30, learning_rate=1.0, max_tree_depth=6, l2=0.1)
    before = fitted(model, X[TRAIN], y[TRAIN]).evaluate(X[TEST], y[TEST], verbose=0)
    model.calibrate(tf.data.Dataset.from_tensor_slices((X[HELD], y[HELD])).batch(1000))
    assert model.evaluate(X[TEST], y[TEST], verbose=0) < 0.8 * before
    answers = np.eye(3)[y] if y.ndim == 1 else y
    np.testing.assert_allclose(model.predict(X[HELD]).mean(0), answers[HELD].mean(0), atol=1e-4)
    explained = model.explain(X[:50])
    total = explained.values.sum(axis=1) + explained.base_values
    np.testing.assert_allclose(total, model.predict_logits(X[:50]), atol=1e-5)


def test_separate_or_reversed_classes_keep_the_order_and_stay_finite():
    model = fitted(Classifier(**SMALL, dtype="float64"), X[TRAIN], RARE[TRAIN])
    before = model.predict_logits(X[HELD])[:, 0]
    for y in (before > -2, before < -2):
        model.calibrate(X[HELD], y.astype(int))
        assert np.corrcoef(model.predict_logits(X[HELD])[:, 0], before)[0, 1] == pytest.approx(1)
        assert model.predict(X[HELD]).mean() == pytest.approx(y.mean(), abs=1e-3)


@pytest.mark.parametrize("y", [RARE, THREE])
def test_probabilities_reach_every_export_and_a_graph(y, tmp_path):
    model = calibrated(Classifier(**SMALL), y, class_weight={1: 8})
    for format in FORMATS:
        assert_agrees(model, exported(model, format, tmp_path)(X[:30]), X[:30])
    np.testing.assert_allclose(tf.function(model)(X[:30]), model.predict(X[:30]), atol=1e-6)


def test_an_interval_ends_at_the_conformal_ranks():
    model = fitted(Regressor(**SMALL, dtype="float64"), X[TRAIN], AMOUNTS[TRAIN])
    x, y = X[2000:2099], AMOUNTS[2000:2099]
    model.calibrate(x, y)
    errors = np.sort(y - model.predict(x)[:, 0])
    for coverage, rank in [(0.9, 5), (0.98, 1), (0.85, 7)]:
        ends = model.predict_interval(X[:9], coverage) - model.predict(X[:9])
        np.testing.assert_allclose(ends, np.tile(errors[[rank - 1, -rank]], (9, 1)))
    with pytest.raises(ValueError, match=r"coverage=0\.99 needs at least 199 rows.* given 99"):
        model.predict_interval(X, 0.99)


@pytest.mark.parametrize(
    ("head", "adapts"),
    [
        (heads.RegressionHead(), False),
        (heads.QuantileHead(0.5), False),
        (heads.QuantileHead([0.9, 0.1, 0.5]), True),
        (heads.NormalHead(), True),
        (heads.GammaHead(), True),
        (heads.PoissonHead(), True),
    ],
)
def test_intervals_cover_new_rows(head, adapts):
    model, y = calibrated(Estimator(head=head, **SMALL), AMOUNTS), AMOUNTS[TEST]
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X[TEST], coverage).T
        tails = [(y < low).mean(), (y > high).mean()]
        assert tails == pytest.approx([(1 - coverage) / 2] * 2, abs=0.025 * (1.4 - coverage))
    widths = high - low
    assert (widths[X[TEST, 0] > 0.5].mean() > 2 * widths[X[TEST, 0] < -0.5].mean()) == adapts


def test_intervals_heed_weights_and_several_labels():
    y, weights = np.c_[AMOUNTS, 1e6 * X[:, 1] * AMOUNTS], np.where(X[:, 0] > 0.3, 9.0, 1.0)
    model = fitted(Regressor(**SMALL), X[TRAIN], y[TRAIN])
    model.calibrate(X[HELD], y[HELD], weights[HELD])
    low, high = model.predict_interval(X[TEST]).transpose(2, 0, 1)
    covered = np.average((low <= y[TEST]) & (y[TEST] <= high), 0, weights[TEST])
    assert covered == pytest.approx([0.9, 0.9], abs=0.02)


@pytest.mark.parametrize(
    "head", [heads.GammaHead(), heads.NormalHead(), heads.QuantileHead([0.1, 0.9])]
)
def test_intervals_are_saved_and_served(head, tmp_path):
    model = fitted(Estimator(head=head, **SMALL), X[TRAIN], AMOUNTS[TRAIN])
    model.export(tmp_path / "earlier", verbose=False)
    model.calibrate(X[HELD], AMOUNTS[HELD])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    wanted = model.predict_interval(X[:30], 0.8)
    np.testing.assert_array_equal(loaded.predict_interval(X[:30], 0.8), wanted)
    served = exported(loaded, "tf_saved_model", tmp_path, coverage=0.8, like=tmp_path / "earlier")
    np.testing.assert_allclose(served(X[:30])["interval"], wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("layer", [None, 2000])
def test_more_training_drops_it_with_a_warning(layer):
    model = calibrated(Classifier(None, layer, **SMALL), RARE)
    other, before = (
        fitted(Classifier(None, layer, **SMALL), X[TRAIN], RARE[TRAIN]),
        model.predict(X),
    )
    model.num_trees = other.num_trees = 14
    with pytest.raises(ValueError, match="rows"):
        model.fit(X[:10], RARE[:9])
    np.testing.assert_array_equal(model.predict(X), before)
    with pytest.warns(tfbt.BoostedTreesWarning, match="calibration is dropped"):
        fitted(model, X[TRAIN], RARE[TRAIN])
    assert_same_bytes(model, fitted(other, X[TRAIN], RARE[TRAIN]))


def test_a_step_of_a_network_drops_it_too():
    model = tfbt.DNNBoostedTreeCombinedRegressor(dnn_hidden_units=[4], dnn_steps_to_train=5)
    model.train_on_batch(X[TRAIN], AMOUNTS[TRAIN])
    model.calibrate(X[HELD], AMOUNTS[HELD])
    assert model.predict_interval(X[:5]).shape == (5, 2)
    with pytest.warns(tfbt.BoostedTreesWarning, match="calibration is dropped"):
        model.train_on_batch(X[TRAIN], AMOUNTS[TRAIN])
    with pytest.raises(ValueError, match="Call calibrate"):
        model.predict_interval(X[:5])


def test_mistakes_are_named(tmp_path):
    classifier = fitted(Classifier(num_trees=1), X, RARE)
    regressor = calibrated(Regressor(num_trees=1), AMOUNTS)
    lists = {"a": X[:, 0], "q": np.arange(len(X)) // 10}
    ranker = fitted(Ranker(query_column="q", num_trees=1), lists, THREE)
    for call, message in [
        (lambda: Regressor().calibrate(X, AMOUNTS), "not been trained"),
        (lambda: classifier.calibrate(X, 0 * RARE), "two classes"),
        (lambda: classifier.calibrate(X), "Labels are needed"),
        (lambda: classifier.predict_interval(X), "for regression"),
        (lambda: classifier.export(tmp_path / "a", coverage=0.9), "Call calibrate"),
        (lambda: regressor.calibrate(X[:0], AMOUNTS[:0]), "needs rows"),
        (lambda: regressor.predict_interval(X, 90), r"coverage must be in \(0, 1\)"),
        (lambda: regressor.export(tmp_path / "b", "onnx", coverage=0.9), "only for a SavedModel"),
        (lambda: ranker.calibrate(lists, THREE), "nothing to calibrate"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
