"""Heads, Keras losses and automatic differentiation."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics as sk
from support import (
    Classifier,
    Estimator,
    QuantileRegressor,
    Regressor,
    assert_same_bytes,
    fitted,
    label_is_a_column,
    numeric,
    three_classes,
)

from tf_boosted import heads

X, Y = numeric(600)
COUNTS = np.random.default_rng(0).poisson(np.exp(Y / 3))
WEIGHTS = np.linspace(0.5, 2, len(Y))
HEADS = {
    "binary": (heads.BinaryHead(), Y > 0),
    "classes": (heads.MultiClassHead(), three_classes(Y)),
    "labels": (heads.MultiLabelHead(), np.c_[Y > 0, X[:, 1] > 0]),
    "values": (heads.RegressionHead(), np.c_[Y, X[:, 1]]),
    "poisson": (heads.PoissonHead(), COUNTS),
    "tweedie": (heads.TweedieHead(1.4), COUNTS),
}
BOTH_WAYS = pytest.mark.parametrize("layer_size", [None, 3000], ids=["memory", "streaming"])


def skewed_groups(scale):
    """Three groups, each with a long-tailed label whose median is far from its mean."""
    group = np.arange(3000) % 3
    return group, scale * (5 * group + np.random.default_rng(0).exponential(1 + group))


@pytest.mark.parametrize("strategy", ["diagonal_hessian", "full_hessian"])
@pytest.mark.parametrize("name", HEADS)
@label_is_a_column
def test_fused_and_differentiated_losses_agree(name, strategy):
    head, y = HEADS[name]
    options = {
        "num_trees": 3,
        "max_tree_depth": 3,
        "multi_class_strategy": strategy,
        "dtype": "float64",
    }
    fused, differentiated = (
        fitted(
            Estimator(head=head, logits_modifier_function=modifier, **options),
            X,
            y,
            sample_weight=WEIGHTS,
        )
        for modifier in (None, lambda logits: logits)
    )
    np.testing.assert_allclose(differentiated.predict_logits(X), fused.predict_logits(X), atol=1e-5)
    np.testing.assert_allclose(
        differentiated.history.history["loss"], fused.history.history["loss"], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("binary", keras.losses.binary_crossentropy),
        ("classes", keras.losses.sparse_categorical_crossentropy),
        ("labels", keras.losses.binary_crossentropy),
        ("values", keras.losses.mean_squared_error),
        ("poisson", keras.losses.poisson),
    ],
)
@label_is_a_column
def test_reported_losses_are_keras_losses(name, loss):
    head, y = HEADS[name]
    model = fitted(Estimator(head=head, num_trees=5), X, y)
    expected = np.mean(loss(y.reshape(len(y), -1).astype(np.float32), model.predict(X)))
    assert model.evaluate(X, y, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_tweedie_loss_tracks_the_deviance():
    model = fitted(Estimator(head=heads.TweedieHead(1.4), num_trees=5), X, COUNTS)
    deviances = [
        sk.mean_tweedie_deviance(COUNTS, model.predict(X, num_trees=n), power=1.4)
        for n in range(1, 6)
    ]
    np.testing.assert_allclose(
        2 * np.diff(model.history.history["loss"]), np.diff(deviances), rtol=1e-3
    )


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        (Y > 0, "binary_crossentropy"),
        (Y > 0, keras.losses.BinaryCrossentropy(from_logits=True)),
        (Y > 0, keras.losses.SparseCategoricalCrossentropy()),
        (three_classes(Y), "categorical_crossentropy"),
        (three_classes(Y), keras.losses.SparseCategoricalCrossentropy(from_logits=True)),
    ],
)
def test_every_spelling_of_cross_entropy_gives_one_model(y, loss):
    model = Classifier(num_trees=3)
    model.compile(loss=loss)
    assert_same_bytes(fitted(model, X, y), fitted(Classifier(num_trees=3), X, y))


@pytest.mark.parametrize("from_logits", [False, True])
@label_is_a_column
def test_label_smoothing_bounds_the_probabilities(from_logits):
    model = Classifier(num_trees=30, learning_rate=0.5)
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits, label_smoothing=0.2))
    x = np.sign(X[:, :1])
    np.testing.assert_allclose(fitted(model, x, x > 0).predict(x), 0.5 + 0.4 * x, atol=1e-3)


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        (Y > 0, "hinge"),
        (Y > 0, "squared_hinge"),
        (Y > 0, keras.losses.BinaryFocalCrossentropy()),
        (Y > 0, "mse"),
        (three_classes(Y), keras.losses.CategoricalFocalCrossentropy()),
    ],
)
def test_other_classification_losses_learn(y, loss):
    model = Classifier(num_trees=30, learning_rate=0.1, max_tree_depth=6)
    model.compile(loss=loss)
    assert (fitted(model, X, y).predict_classes(X) == y).mean() > 0.9


@BOTH_WAYS
@pytest.mark.parametrize("scale", [1e-4, 1e5])
@pytest.mark.parametrize("loss", ["mae", "huber", "log_cosh"])
def test_losses_without_curvature_learn_their_statistic(loss, scale, layer_size):
    group, y = skewed_groups(scale)
    if loss == "log_cosh" and scale < 1:
        y, scale = y * 100, scale * 100  # Keras's formula loses all its digits near zero.
    model = Regressor(None, layer_size, num_trees=60, max_tree_depth=2, learning_rate=0.3)
    model.compile(loss=loss)
    statistic = np.mean if loss != "mae" and scale < 1 else np.median
    expected = [statistic(y[group == g]) for g in range(3)]
    np.testing.assert_allclose(
        fitted(model, group, y).predict(np.arange(3))[:, 0], expected, atol=0.05 * scale
    )


def test_a_loss_with_negative_curvature_ignores_outliers():
    group = np.arange(3000) % 3
    y = 4.0 * group + np.where(np.arange(3000) % 10 == 0, 500, 0)
    model = Regressor(num_trees=60, learning_rate=0.3)
    model.compile(loss=lambda y_true, y_pred: tf.math.log1p(tf.square(y_true - y_pred)))
    np.testing.assert_allclose(
        fitted(model, group, y).predict(np.arange(3))[:, 0], [0, 4, 8], atol=0.05
    )


@BOTH_WAYS
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_quantiles_are_those_of_the_weighted_labels(scale, layer_size):
    group, y = skewed_groups(scale)
    copies, levels = 1 + (y > np.median(y)) * 2, [0.9, 0.1, 0.5]
    model = QuantileRegressor(
        None, layer_size, quantiles=levels, num_trees=80, max_tree_depth=2, learning_rate=0.3
    )
    predictions = fitted(model, group, y, sample_weight=copies).predict(group)
    for g in range(3):
        rows = group == g
        covered = np.average(y[rows, None] <= predictions[rows], axis=0, weights=copies[rows])
        np.testing.assert_allclose(covered, levels, atol=0.02)


def test_quantiles_never_cross():
    model = fitted(QuantileRegressor(quantiles=[0.45, 0.5, 0.55], num_trees=150), X, Y)
    x = 3 * numeric(seed=1)[0]
    assert (np.diff(model.predict_logits(x)) < 0).any()
    assert (np.diff(model.predict(x)) >= 0).all()
    np.testing.assert_allclose(tf.function(model)(x), model.predict(x), atol=1e-6)


def test_an_offset_is_a_known_part_of_the_logits():
    exposure = np.random.default_rng(0).uniform(1, 50, 3000)
    x = {"group": np.arange(3000) % 2, "log_exposure": np.log(exposure)}
    y = np.random.default_rng(1).poisson(exposure * (1 + 2 * x["group"]))
    model = Estimator(head=heads.PoissonHead(), offset_column_name="log_exposure", num_trees=120)
    rates = fitted(model, x, y).predict(x)[:, 0] / exposure
    np.testing.assert_allclose(rates, 1 + 2 * x["group"], rtol=0.03)
    assert model.predict(x, num_trees=0).sum() == pytest.approx(y.sum(), rel=1e-5)
    np.testing.assert_allclose(tf.function(model)(x), model.predict(x), rtol=1e-6)


def test_training_goes_through_the_logits_modifier():
    modes = set()

    def modifier(logits, features, mode):
        modes.add(mode)
        return logits * features["scale"][:, None]

    x = {"group": np.arange(600) % 3, "scale": np.linspace(1, 9, 600)}
    y = x["group"] * x["scale"]
    model = Regressor(
        num_trees=30,
        learning_rate=0.5,
        feature_columns=["group"],
        logits_modifier_function=modifier,
    )
    np.testing.assert_allclose(fitted(model, x, y).predict(x)[:, 0], y, atol=1e-3)
    np.testing.assert_allclose(tf.function(model)(x), model.predict(x), atol=1e-5)
    assert modes == {"train", "eval", "infer"}


def test_a_custom_head_can_fit_a_mean_and_a_spread():
    def gaussian(labels, weights, logits):
        mean, log_sd = logits[:, :1], logits[:, 1:]
        return weights * (log_sd + tf.square((labels - mean) / tf.exp(log_sd)) / 2)

    def errors(labels, predictions):
        return {"error": tf.abs(labels - predictions[:, :1])}

    group = np.arange(3000) % 2
    y = np.random.default_rng(0).normal(3 * group, 1 + group)
    head = heads.CustomLossHead(
        gaussian, lambda z: tf.stack([z[:, 0], tf.exp(z[:, 1])], 1), 2, metrics_fn=errors
    )
    model = fitted(Estimator(head=head, num_trees=50, learning_rate=0.3), group, y)
    expected = [[y[group == g].mean(), y[group == g].std()] for g in range(2)]
    np.testing.assert_allclose(model.predict(np.arange(2)), expected, atol=0.01)
    error = np.abs(y - model.predict(group)[:, 0]).mean()
    assert model.history.history["error"][-1] == pytest.approx(error, rel=1e-4)


def test_unusable_losses_and_labels_are_refused():
    for loss, message in [
        (lambda y_true, y_pred: tf.stop_gradient(y_pred), "no gradient"),
        (lambda y_true, y_pred: tf.sqrt(y_pred - 1e3), "not finite"),
    ]:
        model = Regressor()
        model.compile(loss=loss)
        with pytest.raises(ValueError, match=message):
            fitted(model, X, Y)
    with pytest.raises(ValueError, match="PoissonHead needs labels from 0"):
        fitted(Estimator(head=heads.PoissonHead()), X, Y)


def clean_error(model, x, truth):
    return np.sqrt(np.mean((model.predict(x)[:, -1] - truth)[3:] ** 2))


@pytest.mark.parametrize("loss", ["pinball", "mae", "huber"])
def test_outliers_do_not_blur_a_robust_loss(loss):
    model = QuantileRegressor(quantiles=0.5) if loss == "pinball" else Regressor()
    model.num_trees = 300
    model.compile(loss=None if loss == "pinball" else loss)
    y = np.r_[[1e7] * 3, Y[3:]]
    assert clean_error(fitted(model, X, y), X, Y) < 0.25 * Y.std()


def test_each_quantile_output_has_its_own_scale():
    model = fitted(QuantileRegressor(quantiles=0.5, num_trees=300), X, np.c_[1e5 * Y, Y])
    assert clean_error(model, X, Y) < 0.3 * Y.std()


def test_a_constant_added_to_a_loss_changes_nothing_much():
    head = heads.CustomLossHead(lambda labels, logits: tf.abs(labels - logits) + 100)
    assert clean_error(fitted(Estimator(head=head, num_trees=300), X, Y), X, Y) < 0.25 * Y.std()


def test_default_regularisation_suits_the_loss_at_its_best_constant():
    plain = fitted(Estimator(head=heads.PoissonHead(), num_trees=10), X, COUNTS).predict(X)
    shifted = Estimator(head=heads.PoissonHead(), num_trees=10, offset_column_name="offset")
    x = {"x": X, "offset": np.full(len(X), np.log(1e6))}
    np.testing.assert_allclose(fitted(shifted, x, COUNTS).predict(x), plain, rtol=0.05)
    scaled = Regressor(num_trees=10, logits_modifier_function=lambda logits: logits / 128)
    expected = fitted(Regressor(num_trees=10), X, Y).predict(X)
    np.testing.assert_allclose(fitted(scaled, X, Y).predict(X), expected, atol=1e-3)


@pytest.mark.parametrize(("loss", "y"), [("poisson", COUNTS), ("msle", COUNTS), ("bce", Y > 0)])
def test_a_regressor_keeps_its_predictions_where_the_loss_is_defined(loss, y, tmp_path):
    model = Regressor(num_trees=30)
    model.compile(loss=loss)
    predictions = fitted(model, X, y).predict(X)[:, 0]
    assert predictions.min() > 0
    assert np.mean((predictions - y) ** 2) < 0.5 * np.var(y)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    np.testing.assert_array_equal(loaded.predict(X)[:, 0], predictions)


def test_quantiles_keep_their_coverage_on_new_rows_when_overfitted():
    train, (x, y) = numeric(8000), numeric(20_000, seed=1)
    large = {"num_trees": 300, "max_tree_depth": 6, "learning_rate": 0.1}
    model = fitted(QuantileRegressor(quantiles=[0.1, 0.9], **large), *train)
    np.testing.assert_allclose((y[:, None] <= model.predict(x)).mean(axis=0), [0.1, 0.9], atol=0.03)
    assert (train[1] <= model.predict(train[0])[:, 0]).mean() < 0.08


def test_a_loss_may_branch_on_a_tensor():
    def branching(y, p):
        if tf.size(y) > 0:
            return tf.square(y - p)
        return tf.abs(y - p)

    model = Regressor(num_trees=3)
    model.compile(loss=branching)
    expected = fitted(Regressor(num_trees=3), X, Y).predict(X)
    np.testing.assert_allclose(fitted(model, X, Y).predict(X), expected, atol=1e-4)


@pytest.mark.parametrize("compiles", [True, False])
def test_a_loss_on_many_rows_matches_the_fused_one(compiles):
    """So many are compiled by XLA, unless the loss has an op that it lacks."""

    def loss(y, p):
        labels = y if compiles else tf.strings.to_number(tf.strings.as_string(y))
        return keras.losses.binary_crossentropy(labels, p)

    x, y = numeric(140_000)
    own, fused = (Classifier(num_trees=2, max_tree_depth=3, subsample=1) for _ in range(2))
    own.compile(loss=loss)
    found, expected = (fitted(model, x, y > 1).predict(x) for model in (own, fused))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(own.history.history["loss"], fused.history.history["loss"], 1e-4)
