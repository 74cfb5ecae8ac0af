"""Labels of any scale: several outputs side by side, and custom losses."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import r2_score
from support import Estimator, QuantileRegressor, Regressor, assert_same_bytes, fitted

import tf_boosted as tfbt

RNG = np.random.default_rng(14)
X = RNG.standard_normal((4000, 4))
TWO = np.c_[X[:, 0], np.sin(2 * X[:, 1]) + X[:, 2] / 2] + 0.1 * RNG.standard_normal((4000, 2))
REAL = 5 + X[:, 0] + np.exp(X[:, 1] / 2 - 0.7) * RNG.standard_normal(4000)
AMOUNTS = np.exp(0.6 * X[:, 0]) * RNG.gamma(3, 1 / 3, 4000)
QUICK = {"num_trees": 40, "learning_rate": 0.15}


def with_loss(loss, **options):
    model = Regressor(**QUICK | options)
    model.compile(loss=loss)
    return model


MAKERS = {
    "squared": lambda: Regressor(**QUICK),
    "full hessian": lambda: Regressor(**QUICK, multi_class_strategy="full_hessian"),
    "sampled": lambda: Regressor(**QUICK, subsample=0.5, sampling_method="gradient"),
    "stream": lambda: Regressor(None, 2000, max_tree_depth=4, **QUICK),
    "monotone": lambda: Regressor(**QUICK, monotone_constraints={"0": 1, "2": 1}),
    "median": lambda: QuantileRegressor(quantiles=0.5, **QUICK),
    "mae": lambda: with_loss("mae"),
    # It is linear for one target and quadratic for the other, so their balance drifts.
    "huber": lambda: with_loss("huber", num_trees=120),
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_small_target_is_learned_beside_a_large_one(name):
    y = TWO * [1e5, 1e-2]
    model = fitted(MAKERS[name](), X[:2000], y[:2000], 2000)
    assert r2_score(y[2000:], model.predict(X[2000:]), multioutput="raw_values").min() > 0.9


def test_rescaling_one_target_rescales_only_its_predictions():
    first, second = (
        fitted(Regressor(num_trees=20), X, TWO * [scale, 1]) for scale in (2**4, 2**20)
    )
    np.testing.assert_allclose(second.predict(X), first.predict(X) * [2**16, 1], rtol=1e-5)


def test_balance_can_be_switched_off_for_the_plain_sum_of_squares():
    y = TWO * [1e5, 1]
    model = fitted(Regressor(num_trees=3, max_tree_depth=2, balance_outputs=False), X, y)
    assert set(model.ensemble_nodes.numpy()[:, 0]) == {-1, 0}


def test_the_scales_are_saved_so_that_training_resumes_exactly(tmp_path):
    y = TWO * [1e5, 1]
    fitted(Regressor(num_trees=3), X, y).save(tmp_path / "part.keras")
    loaded = keras.saving.load_model(tmp_path / "part.keras")
    loaded.num_trees = 6
    assert_same_bytes(fitted(loaded, X, y), fitted(Regressor(num_trees=6), X, y))


def located(penalty):
    """The loss of a location and a log scale."""
    return lambda y, z: z[:, 1:] + penalty((y - z[:, :1]) * tf.exp(-z[:, 1:]))


# A loss, its labels, and its best constant as a function of them.
LOSSES = {
    "gaussian": (located(lambda r: r * r / 2), REAL, lambda y: [y.mean(), np.log(y.std())]),
    "far gaussian": (
        located(lambda r: r * r / 2),
        REAL + 1000,
        lambda y: [y.mean(), np.log(y.std())],
    ),
    "laplace": (
        located(tf.abs),
        REAL,
        lambda y: [np.median(y), np.log(np.abs(y - np.median(y)).mean())],
    ),
    "plain deviation": (
        lambda y, z: tf.math.log(z[:, 1:]) + tf.square((y - z[:, :1]) / z[:, 1:]) / 2,
        REAL,
        lambda y: [y.mean(), y.std()],
    ),
    "gamma": (lambda y, z: y * tf.exp(-z) + z, AMOUNTS, lambda y: [np.log(y.mean())]),
    "poisson": (lambda y, z: tf.exp(z) - y * z, AMOUNTS, lambda y: [np.log(y.mean())]),
    "squared exp": (lambda y, z: tf.square(tf.exp(z) - y), AMOUNTS, lambda y: [np.log(y.mean())]),
    "absolute": (lambda y, z: tf.abs(y - z), REAL, lambda y: [np.median(y)]),
    "mostly zero": (lambda y, z: tf.abs(y - z), AMOUNTS * (X[:, 1] > 0.3), lambda y: [0]),
}


@pytest.mark.parametrize("scale", [1e-6, 1e9])
@pytest.mark.parametrize("name", LOSSES)
def test_a_custom_loss_starts_at_the_best_constant_and_goes_down(name, scale):
    loss, y, best = LOSSES[name]
    x, y = X[:2001], y[:2001] * scale
    head = tfbt.heads.CustomLossHead(loss, logit_dimension=len(best(y)))
    model = fitted(Estimator(head=head, num_trees=20), x, y)
    staged = [model.predict(x, num_trees=count).astype(float) for count in range(0, 21, 4)]
    losses = np.array([np.mean(loss(y[:, None], logits)) for logits in staged])
    least = np.mean(loss(y[:, None], np.tile(best(y), (len(y), 1)).astype(float)))
    assert (np.diff(losses) < 0).all()
    assert losses[0] - least < 1e-3 * (losses[0] - losses[-1])
    assert abs(np.corrcoef(staged[-1][:, 0], y)[0, 1]) > 0.4


@pytest.mark.parametrize("layer_size", [None, 2000], ids=["memory", "stream"])
def test_a_gaussian_loss_learns_as_much_at_any_scale(layer_size):
    def gain(scale):
        head = tfbt.heads.CustomLossHead(LOSSES["gaussian"][0], logit_dimension=2)
        model = Estimator(
            None, layer_size, head=head, num_trees=20, learning_rate=0.15, max_tree_depth=3
        )
        y = REAL * scale
        loss = fitted(model, X[:2000], y[:2000], 2000).evaluate(X[2000:], y[2000:], verbose=0)
        return np.log(y.std()) + 0.5 - loss

    gains = [gain(scale) for scale in (1e-5, 1, 1e5)]
    assert min(gains) > max(0.6, max(gains) - 0.03)
