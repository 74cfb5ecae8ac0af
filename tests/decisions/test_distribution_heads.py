"""The normal and Gamma heads, and every new loss against SciPy's densities."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from runtimes import assert_agrees, exported
from support import Estimator, fitted

import tf_boosted as tfbt
from tf_boosted import heads
from tf_boosted.data.labels import LabelSpec

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (6000, 3))
MEANS, DEVIATIONS = 2 * X[:, 0], np.exp(X[:, 1])
Y = RNG.normal(MEANS, DEVIATIONS)
AMOUNTS = RNG.gamma(4, np.exp(X[:, 0]) / 4)
SMALL = {"num_trees": 8, "learning_rate": 0.3, "max_tree_depth": 3, "split_noise": 0.0}
OF_TIMES = {
    "normal": lambda logits: scipy.stats.lognorm(0.7, scale=np.exp(logits)),
    "logistic": lambda logits: scipy.stats.fisk(1 / 0.7, scale=np.exp(logits)),
    "extreme": lambda logits: scipy.stats.weibull_min(1 / 0.7, scale=np.exp(logits)),
}


def of_times(name):
    def losses(y, logits):
        law = OF_TIMES[name](logits[:, 0])
        return -np.where(y[:, 1], law.logpdf(y[:, 0]), law.logsf(y[:, 0]))

    return heads.AFTHead(name, 0.7), np.c_[AMOUNTS, Y > 0], losses


def of_amounts(y, logits):
    at = scipy.stats.expon.logpdf
    return at(y[:, 0], scale=y[:, 0]) - at(y[:, 0], scale=np.exp(logits[:, 0]))


def of_normal(y, logits):
    return -scipy.stats.norm.logpdf(y[:, 0], logits[:, 0], np.exp(logits[:, 1]))


@pytest.mark.parametrize(
    ("head", "y", "wanted"),
    [
        (heads.NormalHead(), Y[:, None], of_normal),
        (heads.GammaHead(1), AMOUNTS[:, None], of_amounts),
        *map(of_times, OF_TIMES),
    ],
)
def test_a_loss_is_the_log_density_and_its_gradient_is_that_of_the_loss(head, y, wanted):
    spec = LabelSpec(head.declared().num_outputs)
    y, logits = y[:200], 2 * X[:200, : spec.num_outputs].copy()
    total, gradients, hessians, _ = head.native_loss(spec).derive(logits, y, None)
    assert total == pytest.approx(wanted(y, logits).sum(), rel=1e-9)
    traced = head.example_losses(tf.constant(y), tf.constant(logits))
    np.testing.assert_allclose(traced, wanted(y, logits), rtol=1e-6)
    for output, step in enumerate(1e-5 * np.eye(spec.num_outputs)):
        slopes = (wanted(y, logits + step) - wanted(y, logits - step)) / 2e-5
        np.testing.assert_allclose(gradients[:, output], slopes, rtol=1e-4, atol=1e-5)
    assert (hessians > 0).all()


def test_a_bare_fit_finds_the_mean_and_the_deviation():
    model = Estimator(head=heads.NormalHead())
    model.compile(metrics=["mae"])
    means, deviations = fitted(model, X[:5000], Y[:5000]).predict(X[5000:]).T
    # The divergence from the truth. With the true mean and one deviation for all, it is 0.3.
    ratios, gaps = DEVIATIONS[5000:] / deviations, (means - MEANS[5000:]) / deviations
    assert np.mean((ratios**2 + gaps**2 - 1) / 2 - np.log(ratios)) < 0.03
    loss, error = model.evaluate(X[5000:], Y[5000:], verbose=0)
    assert loss == pytest.approx(-scipy.stats.norm.logpdf(Y[5000:], means, deviations).mean())
    assert error == pytest.approx(np.abs(Y[5000:] - means).mean(), rel=1e-5)


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
@pytest.mark.parametrize("layer", [None, 6000])
@pytest.mark.parametrize(("head", "y"), [(heads.NormalHead(), Y), (heads.GammaHead(), AMOUNTS)])
def test_predictions_follow_the_scale_of_the_labels(head, y, layer, scale):
    plain, scaled = (
        fitted(Estimator(None, layer, head=head, **SMALL), X, y * factor).predict(X) / factor
        for factor in (1, scale)
    )
    assert np.corrcoef(plain[:, 0], X[:, 0])[0, 1] > 0.9
    np.testing.assert_allclose(scaled, plain, atol=2e-3)


@pytest.mark.parametrize(("head", "y"), [(heads.NormalHead(), Y), (heads.GammaHead(), AMOUNTS)])
def test_a_weight_counts_as_copies(head, y):
    x, y, counts = X[:900].round(1), y[:900], 1 + np.arange(900) % 3
    settings = {"head": head, "l2": 1.0, "min_node_weight": 0.0, **SMALL}
    weighted = fitted(Estimator(**settings), x, y, sample_weight=counts)
    copied = fitted(Estimator(**settings), x.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(weighted.predict(x), copied.predict(x), atol=1e-4)


def test_an_offset_moves_the_mean_and_scales_an_amount(tmp_path):
    x, shift = {"a": X[:, 0], "b": X[:, 1]}, 3 * X[:, 2]
    for head, y, moved, change in [
        (heads.GammaHead(), AMOUNTS, AMOUNTS * np.exp(shift), shift[:, None]),
        (heads.NormalHead(), Y, Y + shift, np.c_[shift, 0 * shift]),
    ]:
        settings = {"head": head, "l2": 1.0, **SMALL, "num_trees": 20}
        plain = fitted(Estimator(**settings), x, y)
        model = fitted(Estimator(offset_column_name="o", **settings), x | {"o": shift}, moved)
        found = model.predict_logits(x | {"o": shift}) - change
        assert np.abs(found - plain.predict_logits(x)).mean() < 0.03
    some = {name: values[:20] for name, values in (x | {"o": shift}).items()}
    for format in ("tf_saved_model", "onnx", "litert", "json"):
        assert_agrees(model, exported(model, format, tmp_path)(some), some)


def test_labels_that_are_fitted_exactly_leave_a_small_deviation():
    settings = {**SMALL, "num_trees": 200}
    found = fitted(Estimator(head=heads.NormalHead(), **settings), X.round(), 2 * X[:, 0].round())
    means, deviations = found.predict(X.round()).T
    np.testing.assert_allclose(means, 2 * X[:, 0].round(), atol=1e-3)
    assert ((deviations > 1e-5) & (deviations < 1e-3)).all()


def test_a_network_can_be_blended_with_a_normal_head():
    model = tfbt.DNNBoostedTreeCombinedEstimator(head=heads.NormalHead())
    means, deviations = fitted(model, X[:1500], 1000 * Y[:1500]).predict(X[1500:]).T / 1000
    assert np.abs(means - MEANS[1500:]).mean() < 0.2
    assert np.abs(np.log(deviations / DEVIATIONS[1500:])).mean() < 0.2


@pytest.mark.parametrize(
    ("head", "y", "message"),
    [
        (heads.GammaHead(), np.r_[0, AMOUNTS[1:]], "needs positive labels, but y has 0"),
        (heads.GammaHead(), -AMOUNTS, "needs positive labels"),
        (heads.NormalHead(), X[:, :2], "one label for each row"),
        (heads.NormalHead(), Y * 1e20, "Rescale y"),
    ],
)
def test_bad_labels_are_named(head, y, message):
    with pytest.raises(ValueError, match=message):
        fitted(Estimator(head=head, **SMALL), X, y)
