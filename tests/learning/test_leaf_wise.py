"""Growth under `max_leaves`."""

import heapq

import numpy as np
import pytest
from reference import Reference
from support import PLAIN, Regressor, assert_same_bytes, fitted, numeric

import tf_boosted as tfbt


def best_first_values(x, y, weights, max_leaves, max_depth):
    """One tree's value for each row, a split at a time."""
    reference = Reference("squared")
    g, h = (-2 * y * weights)[:, None], (2 * weights)[:, None, None]
    values, queue = np.zeros(len(y)), []

    def offer(rows, depth):
        value, score, _ = reference.solve(g[rows], h[rows])
        values[rows] = value[0]
        offers = [
            (sum(reference.solve(g[rows[s]], h[rows[s]])[1] for s in (left, ~left)) - score, left)
            for left in reference.divisions(x[rows])
            if 0 < left.sum() < len(rows) and depth < max_depth
        ]
        gain, left = max(offers, key=lambda offer: offer[0], default=(-1, None))
        if gain >= 0:
            heapq.heappush(queue, (-gain, depth, rows[left], rows[~left]))

    offer(np.arange(len(y)), 0)
    for _ in range(max_leaves - 1):
        if queue:
            _, depth, left, right = heapq.heappop(queue)
            offer(left, depth + 1), offer(right, depth + 1)
    return values


@pytest.mark.parametrize(("max_leaves", "max_depth"), [(2, 64), (7, 64), (40, 64), (20, 5)])
def test_several_splits_a_step_give_the_tree_of_one_at_a_time(max_leaves, max_depth):
    rng = np.random.default_rng(max_leaves)
    x, weights = rng.integers(0, 16, (400, 3)).astype(float), rng.uniform(0.5, 2, 400)
    y = 1.5 ** x[:, 0] / 20 + np.sin(x[:, 1]) + rng.standard_normal(400)
    shape = {"max_leaves": max_leaves, "max_tree_depth": max_depth}
    model = Regressor(
        num_trees=1, center_bias=False, **PLAIN | shape | {"learning_rate": 1, "l2": 1}
    )
    fitted(model, x, y, sample_weight=weights)
    expected = best_first_values(x, y, weights, max_leaves, max_depth)
    np.testing.assert_allclose(model.predict(x)[:, 0], expected, atol=1e-5)


def test_max_leaves_lifts_the_default_depth():
    x = np.arange(30.0)[:, None]
    model = fitted(Regressor(num_trees=1, max_leaves=14, l2=0, subsample=1), x, 4.0 ** x[:, 0])
    assert model.ensemble_trees.numpy()[0, 3] > 10


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"growing_mode": "layer_by_layer"},
        {"pruning_mode": "post_prune"},
        {"examples_per_layer": 400},
        {"each_tree_start": {"feature": 3, "threshold": 0.0}},
        {"feature_fraction_per_level": 0.5},
    ],
)
def test_every_mode_fills_the_leaves_and_no_more(options):
    x, y = numeric()
    model = fitted(Regressor(num_trees=3, max_leaves=11, **options), x, y)
    roots = model.ensemble_trees.numpy()[:, 0]
    assert np.diff(roots, append=len(model.ensemble_nodes.numpy())).tolist() == [21] * 3


def test_oblivious_trees_take_no_max_leaves():
    with pytest.raises(ValueError, match="max_leaves"):
        tfbt.LearnerConfig(weak_learner_type="oblivious", max_leaves=8)


def test_columns_of_premature_splits_do_not_count_towards_the_cap():
    x, y = numeric(600, 12)
    options = {"max_leaves": 4, "max_number_of_unique_feature_columns": 5, "learning_rate": 0.5}
    parts = fitted(Regressor(num_trees=1, **options), x, y)
    for count in range(2, 16):
        parts.num_trees = count
        fitted(parts, x, y)
    assert_same_bytes(parts, fitted(Regressor(num_trees=15, **options), x, y))
