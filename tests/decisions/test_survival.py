"""Times until an event, against the definitions, the truth, and XGBoost."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import xgboost
from scipy import stats
from support import Estimator, Regressor, assert_same_bytes, fitted

import tf_boosted as tfbt
from tf_boosted._native.losses import cox
from tf_boosted.heads import AFTHead, CoxHead
from tf_boosted.training.calibration import survival_curves

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (4000, 3))
RISKS = 1.5 * X[:, 0] + (X[:, 1] > 0)
TIMES, ENDS = RNG.weibull(2, 4000) * np.exp(-RISKS / 2), RNG.uniform(0, 2.5, 4000)
Y = np.c_[np.minimum(TIMES, ENDS), TIMES <= ENDS]
TIED = np.c_[np.ceil(5 * Y[:, 0]), Y[:, 1]]
MOMENTS = np.array([0, 0.3, 0.6, 1.0])
TRUTH = np.exp(-np.exp(RISKS[:, None]) * MOMENTS**2)
SMALL = {"num_trees": 15, "learning_rate": 0.3, "max_tree_depth": 2, "split_noise": 0.0}
HEADS = [CoxHead(), AFTHead("extreme")]


def efron(logits, y, weights):
    """As Therneau and Grambsch give it, with risk sets in rows of the mean weight."""
    total, risks = 0.0, weights / weights.mean() * np.exp(logits)
    for time in np.unique(y[y[:, 1] == 1, 0]):
        tied = (y[:, 0] == time) & (y[:, 1] == 1)
        left = risks[y[:, 0] >= time].sum() - risks[tied].sum() * np.arange(sum(tied)) / sum(tied)
        total += weights[tied].mean() * np.log(left).sum() - weights[tied] @ logits[tied]
    return total


def harrell(y, risks, weights):
    right = total = 0.0
    for a, b in itertools.permutations(range(len(y)), 2):
        if y[a, 1] and (y[a, 0] < y[b, 0] or (y[a, 0] == y[b, 0] and not y[b, 1])):
            total += weights[a] * weights[b]
            right += weights[a] * weights[b] * (1 + np.sign(risks[a] - risks[b])) / 2
    return right / total


@pytest.mark.parametrize("weights", [np.ones(60), 0.5 + np.arange(60) % 4])
def test_cox_is_efrons_partial_likelihood(weights):
    y, logits = TIED[np.argsort(TIED[:60, 0])], RISKS[:60]
    (total, gradients, _, _), _ = cox(logits, y, weights)
    assert total == pytest.approx(efron(logits, y, weights))
    steps = 1e-6 * np.eye(60)
    slopes = [(efron(logits + s, y, weights) - efron(logits - s, y, weights)) / 2e-6 for s in steps]
    np.testing.assert_allclose(gradients[:, 0] * weights, slopes, atol=1e-5)
    assert cox(logits + 5000, y, weights)[0].total_loss == pytest.approx(total)


@pytest.mark.parametrize(("head", "sign"), [(CoxHead(), 1), (AFTHead(), -1)])
def test_concordance_counts_the_pairs(head, sign):
    model, weights = Estimator(head=head, **SMALL), 1.0 + np.arange(150) % 3
    model.compile(metrics=["concordance"], weighted_metrics=[tfbt.metrics.Concordance("heavy")])
    held = X[-150:], TIED[-150:], weights
    logs = fitted(model, X[:999], TIED[:999], validation_data=held).history.history
    risks = sign * model.predict_logits(held[0])[:, 0]
    assert logs["val_concordance"][-1] == pytest.approx(harrell(held[1], risks, np.ones(150)))
    assert logs["val_heavy"][-1] == pytest.approx(harrell(held[1], risks, weights))
    assert logs["val_concordance"][-1] > 0.7
    assert float(tfbt.metrics.Concordance()(held[1], risks)) == pytest.approx(
        logs["val_concordance"][-1]
    )
    batches = tf.data.Dataset.from_tensor_slices(held).batch(40)
    wanted = [logs[f"val_{name}"][-1] for name in ("loss", "concordance", "heavy")]
    assert model.evaluate(batches, verbose=0) == pytest.approx(wanted)


def error_of(model):
    return np.abs(model.predict_survival(X, MOMENTS) - TRUTH).mean()


@pytest.mark.parametrize("head", HEADS)
def test_a_bare_fit_finds_the_survival_curves_and_keeps_them(head, tmp_path):
    model = fitted(Estimator(head=head), X, Y)
    found = model.predict_survival(X, MOMENTS)
    assert error_of(model) < np.abs(TRUTH - TRUTH.mean(axis=0)).mean() / 4  # That of one curve.
    assert (found[:, 0] == 1).all() and (np.diff(found) <= 0).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict_survival(X, MOMENTS), found)


@pytest.mark.parametrize("head", HEADS)
def test_every_way_of_training_gives_curves(head, tmp_path, monkeypatch):
    monkeypatch.setattr(survival_curves, "_MOST_ROWS", 10_000)
    batches = tf.data.Dataset.from_tensor_slices((X, Y)).batch(2000)
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "during.keras")
    stepped = Estimator(head=head, **SMALL)
    for _ in range(15):
        stepped.train_on_batch(X, Y)
    models = [
        stepped,
        fitted(Estimator(None, 4000, head=head, **SMALL), batches),
        fitted(Estimator(head=head, preset="accurate", **SMALL), X, Y),
        tfbt.cross_validate(Estimator(head=head, **SMALL), X, Y, 3).model,
    ]
    fitted(Estimator(head=head, **SMALL | {"num_trees": 8}), X, Y, callbacks=[checkpoint])
    models.append(keras.saving.load_model(tmp_path / "during.keras"))
    assert max(map(error_of, models)) < 0.045


@pytest.mark.parametrize("head", HEADS)
def test_more_training_gives_the_model_of_one_fit(head):
    model = fitted(Estimator(head=head, **SMALL | {"num_trees": 7}), X, Y)
    model.num_trees = 15
    assert_same_bytes(fitted(model, X, Y), fitted(Estimator(head=head, **SMALL), X, Y))


@pytest.mark.parametrize("head", HEADS)
def test_the_unit_of_time_and_an_offset_change_nothing_else(head):
    plain = fitted(Estimator(head=head, **SMALL), X, Y).predict_survival(X, MOMENTS)
    slow = fitted(Estimator(head=head, **SMALL), X, Y * [2.0**40, 1])
    np.testing.assert_allclose(slow.predict_survival(X, MOMENTS * 2.0**40), plain, atol=1e-3)
    x = {"b": X[:, 1], "known": 1.5 * X[:, 0] * (1 if head.risk_sign > 0 else -0.5)}
    model = fitted(Estimator(head=head, offset_column_name="known", **SMALL), x, Y)
    assert np.abs(model.predict_survival(x, MOMENTS) - TRUTH).mean() < 0.02


def test_with_equal_risks_the_baseline_is_nelson_aalens():
    with pytest.warns(tfbt.BoostedTreesWarning, match="No tree"):
        model = fitted(Estimator(head=CoxHead(), num_trees=2), np.ones((300, 1)), Y[:300])
    times, events = Y[:300][np.argsort(Y[:300, 0])].T
    wanted = np.exp(-np.cumsum(events / np.arange(300, 0, -1)))
    np.testing.assert_allclose(model.predict_survival([[1.0]], times)[0], wanted, rtol=1e-5)


@pytest.mark.parametrize("head", HEADS)
def test_calibrate_moves_the_curves_to_other_rows(head):
    model = fitted(Estimator(head=head, **SMALL), X, Y)
    before = error_of(model)
    model.calibrate(X, np.c_[RNG.permutation(Y[:, 0]), Y[:, 1]])
    assert error_of(model) > 2 * before
    model.calibrate(X, Y)
    assert error_of(model) == pytest.approx(before, rel=0.01)


@pytest.mark.parametrize("distribution", [None, "normal", "logistic", "extreme"])
def test_xgboosts_survival_models_import(distribution):
    data = xgboost.DMatrix(X, np.where(Y[:, 1], Y[:, 0], -Y[:, 0]))
    data.set_float_info("label_lower_bound", Y[:, 0])
    data.set_float_info("label_upper_bound", np.where(Y[:, 1], Y[:, 0], np.inf))
    settings = {"objective": "survival:cox", "max_depth": 2}
    if distribution:
        settings |= {"objective": "survival:aft", "aft_loss_distribution": distribution}
        settings |= {"aft_loss_distribution_scale": 0.5}
    booster = xgboost.train(settings, data, 20)
    model = tfbt.from_xgboost(booster, num_trees=25)
    np.testing.assert_allclose(model.predict(X)[:, 0], booster.predict(data), rtol=1e-5)
    loss = model.evaluate(X, Y, verbose=0)
    if distribution:
        law = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
        scores = (np.log(MOMENTS[1:]) - booster.predict(data, output_margin=True)[:, None]) / 0.5
        found = model.predict_survival(X, MOMENTS[1:])
        np.testing.assert_allclose(found, law[distribution].sf(scores), atol=1e-5)
    else:
        with pytest.raises(ValueError, match="Call calibrate"):
            error_of(model)
    assert fitted(model, X, Y).evaluate(X, Y, verbose=0) < loss
    assert error_of(model) < 0.07


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("layer", [None, 4000])
@pytest.mark.filterwarnings("ignore:No tree could be grown")
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y * [-1, 1], "negative"),
        (Y * [1, 2], "0 or 1|1 for an event"),
        (Y * [1, 0], "no events"),
        (Y[:, 0], "two columns|2 columns|\\[rows, 2\\]"),
    ],
)
def test_bad_labels_are_named(head, layer, y, message):
    with pytest.raises(ValueError, match=message):
        fitted(Estimator(None, layer, head=head, num_trees=1), X, y)


def test_other_mistakes_are_named():
    model = fitted(Estimator(head=CoxHead(), num_trees=1), X, Y)
    for call, message in [
        (lambda: model.predict_survival(X, [-1]), "not negative"),
        (lambda: model.predict_survival(X, [np.nan]), "not negative"),
        (lambda: model.predict_interval(X), "for regression"),
        (lambda: model.calibrate(X, Y * [1, 0]), "no events"),
        (lambda: model.compile(metrics=["mae"]), "censored"),
        (lambda: model.compile(loss="mse"), "loss of its own"),
        (lambda: fitted(Regressor(num_trees=1), X, RISKS).predict_survival(X, [1]), "CoxHead"),
        (lambda: Regressor().compile(metrics=["concordance"]), "times and events"),
        (lambda: fitted(Estimator(head=AFTHead()), X, Y * [0, 1]), "event at time 0"),
        (lambda: tfbt.DNNBoostedTreeCombinedEstimator(head=CoxHead()), "Use AFTHead"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
