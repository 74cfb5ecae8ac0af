"""What is chosen from the data: noise in splits, and sampling by gradient."""

import numpy as np
import pytest
from support import PLAIN, Classifier, Regressor, assert_same_bytes, fitted, numeric

GRADIENT = {"subsample": 0.3, "sampling_method": "gradient"}


def test_noise_smooths_a_small_model():
    (x, y), test = numeric(500), numeric(5000, seed=1)
    plain, noisy = (fitted(Regressor(num_trees=300, **options), x, y) for options in (PLAIN, {}))
    assert noisy.evaluate(*test, verbose=0) < 0.95 * plain.evaluate(*test, verbose=0)


def test_noise_leaves_a_clean_step_where_it_is():
    x = np.random.default_rng(0).integers(0, 200, (3000, 3)).astype(float)
    model = fitted(Regressor(num_trees=30, max_tree_depth=1), x, x[:, 1] > 77)
    splits = model.ensemble_nodes.numpy()[:, 0] >= 0
    np.testing.assert_allclose(model.ensemble_thresholds.numpy()[splits], 77.5, atol=1e-3)


def test_sampling_by_gradient_keeps_sums_unbiased():
    x, y = numeric(20_000)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = fitted(Regressor(num_trees=20, **GRADIENT), x, y, sample_weight=weights)
    covers = model.ensemble_node_stats.numpy()[model.ensemble_trees.numpy()[:, 0], 1]
    assert covers.std() > 0
    assert covers.mean() == pytest.approx(2 * weights.sum(), rel=0.02)


def test_it_stays_nearer_the_whole_than_uniform_sampling_where_a_class_is_rare():
    x, y = numeric(30_000)
    whole, by_gradient, uniform = (
        fitted(Classifier(num_trees=10, max_tree_depth=2, **options), x, y > 6).predict_logits(x)
        for options in ({}, {**GRADIENT, "subsample": 0.1}, {"subsample": 0.1})
    )
    assert np.abs(by_gradient - whole).mean() < 0.7 * np.abs(uniform - whole).mean()


def test_it_resumes_exactly_and_ignores_the_order_of_rows():
    x, y = numeric(20_000)
    whole = fitted(Classifier(num_trees=12, **GRADIENT), x.round(1), y > 0)
    parts = fitted(Classifier(num_trees=7, **GRADIENT), x.round(1), y > 0)
    parts.num_trees = 12
    assert_same_bytes(fitted(parts, x.round(1)[::-1], y[::-1] > 0), whole)


@pytest.mark.parametrize("classes", [2, 3])
def test_columns_that_are_nearly_all_one_value_give_the_same_trees(classes):
    """They are stored apart, which a copy with one such column too few for that never is."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random((3000, 12)) < 0.08, rng.integers(0, 5, (3000, 12)), 2.0)
    y = np.digitize(x[:, :11] @ rng.standard_normal(11) + rng.standard_normal(3000), [-4, 0, 4])
    y = y.argsort().argsort() * classes // len(y)
    x[:, 11] = x[:, 0]  # Ties go to the first column, so this one is never chosen.
    apart, together = (
        fitted(Classifier(num_trees=5, **PLAIN), x[:, :width], y).predict(x[:, :width])
        for width in (12, 11)
    )
    np.testing.assert_array_equal(apart, together)
