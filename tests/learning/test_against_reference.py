"""The learner against a slow NumPy booster, in memory and streaming."""

import dataclasses

import numpy as np
import pytest
from reference import Reference
from support import Classifier, Regressor, fitted

ROWS = 240
TASKS = ["regression", "two_outputs", "binary", "three_classes"]
OPTIONS = [
    {},
    {"l1": 1.5, "l2": 4.0},
    {"tree_complexity": 3.0},
    {"tree_complexity": 3.0, "pruning_mode": "post_prune"},
    {"min_node_weight": 6.1},
    {"min_examples_per_leaf": 25},
    {"multi_class_strategy": "full_hessian"},
    {"multi_class_strategy": "tree_per_class"},
]


def problem(task, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.integers(0, 12, (ROWS, 3)) / 4, rng.integers(0, 5, ROWS)])
    signal = x[:, 0] - np.abs(x[:, 1] - 1) + np.isin(x[:, 3], [1, 4]) + rng.standard_normal(ROWS)
    x[rng.random(ROWS) < 0.15, 0] = np.nan
    weights = rng.uniform(0.5, 2, ROWS)  # Uneven, so that no two divisions tie.
    if task == "binary":
        return x, signal > 1, (signal > 1)[:, None] * 1.0, weights, "logistic"
    if task == "three_classes":
        labels = np.digitize(signal, [0.5, 1.8])
        return x, labels, np.eye(3)[labels], weights, "softmax"
    y = np.column_stack([signal, x[:, 2] ** 2 - signal][: 1 + (task == "two_outputs")])
    return x, y, y, weights, "squared"


def assert_agrees(task, options, layer_size, seed=0):
    x, labels, targets, weights, loss = problem(task, seed)
    reference = Reference(loss, categorical=(3,), **options)
    settings = dataclasses.asdict(reference)
    del settings["loss"], settings["categorical"]
    model = (Regressor if loss == "squared" else Classifier)(
        None,
        layer_size,
        center_bias=False,
        categorical_features=[3],
        category_smoothing=0.0,
        **settings,
    )
    fitted(model, x, labels, sample_weight=weights, batch_size=ROWS // 3)
    # Leaves and derivatives are float32; the reference is float64 throughout.
    expected = reference.training_logits(x, targets, weights)
    np.testing.assert_allclose(model.predict_logits(x), expected, atol=1e-5)


@pytest.mark.parametrize("layer_size", [None, ROWS], ids=["memory", "streaming"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("task", TASKS)
def test_logits_agree(task, options, layer_size):
    assert_agrees(task, options, layer_size)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", ["regression", "binary"])
def test_set_splits_are_the_best_of_all_subsets(task, seed):
    # Ordering the categories is exact only without l2.
    options = {"categorical_split": "set", "l2": 0.0, "min_node_weight": 0.0, "max_tree_depth": 2}
    assert_agrees(task, options, None, seed)


def test_sixteen_bit_statistics_agree_with_exact_sums():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 8, (40_000, 3)).astype(np.float32)
    y = rng.random(len(x)) < 1 / (1 + np.exp(1 - x[:, 0] / 3 + np.cos(x[:, 1])))
    reference = Reference("logistic", num_trees=3, max_tree_depth=2)
    model = Classifier(num_trees=3, max_tree_depth=2, learning_rate=0.25, l2=1.0, center_bias=False)
    expected = reference.training_logits(x, y[:, None] * 1.0, np.ones(len(x)))
    found = fitted(model, x, y).predict_logits(x)
    # A gradient is rounded by up to 2^-16, and a Hessian is about a quarter.
    np.testing.assert_allclose(found, expected, atol=2e-4)
