"""Monotone and interaction constraints."""

import itertools

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import Classifier, QuantileRegressor, Regressor, fitted, mixed, three_classes

MODES = [
    {},
    {"max_leaves": 20},
    {"growing_mode": "layer_by_layer", "pruning_mode": "post_prune", "tree_complexity": 0.5},
    {"weak_learner_type": "oblivious"},
    {"weak_learner_type": "oblivious", "growing_mode": "layer_by_layer"},
    {"examples_per_layer": 600, "growing_mode": "layer_by_layer"},
    {"dropout_probability": 0.2, "l1": 1.0},
    {"each_tree_start": {"feature": "c", "threshold": 0.0}},
]
SIGNS = {"a": 1, "b": -1}


def wavy(rows=600):
    """A target that mostly follows SIGNS, but in places goes against them."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.standard_normal((rows, 4)), columns=list("abcd"))
    y = x.a + np.sin(4 * x.a) - x.b + 2 * x.b * x.c + x.a * x.d + rng.standard_normal(rows)
    x.loc[rng.random(rows) < 0.1, "a"] = np.nan
    return x, y.to_numpy()


def steps(model, x, name):
    """The change in prediction as one column rises, for some rows."""
    grid = np.r_[-np.inf, np.linspace(-3, 3, 200), np.inf]
    swept = x.iloc[np.repeat(np.arange(40), len(grid))].assign(**{name: np.tile(grid, 40)})
    return np.diff(model.predict(swept).reshape(40, len(grid), -1), axis=1)


def assert_monotone(model, x):
    for name, sign in SIGNS.items():
        changes = sign * steps(model, x, name)
        assert changes.min() >= 0
        assert changes.sum(axis=1).mean() > 0.1


@pytest.mark.parametrize("mode", MODES)
def test_monotone_constraints_hold_exactly_in_every_mode(mode):
    x, y = wavy()
    settings = {"num_trees": 12, "learning_rate": 0.5, "dtype": "float64", **mode}
    assert_monotone(fitted(Regressor(monotone_constraints=SIGNS, **settings), x, y), x)
    assert steps(fitted(Regressor(**settings), x, y), x, "a").min() < 0


@pytest.mark.parametrize("strategy", ["diagonal_hessian", "full_hessian", "tree_per_class"])
def test_they_hold_for_each_quantile(strategy):
    x, y = wavy()
    model = QuantileRegressor(
        quantiles=[0.1, 0.5, 0.9],
        num_trees=30,
        monotone_constraints=SIGNS,
        multi_class_strategy=strategy,
    )
    assert_monotone(fitted(model, x, y), x)


def test_a_true_constraint_costs_nothing_and_survives_saving(tmp_path):
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.standard_normal((4000, 3)), columns=list("abc"))
    y = 2 * x.a - x.b + x.c**2 + rng.logistic(size=4000) > 1
    free, bound = (
        fitted(Classifier(num_trees=80, monotone_constraints=signs), x[:1000], y[:1000])
        for signs in (None, SIGNS)
    )
    losses = [model.evaluate(x[1000:], y[1000:], verbose=0) for model in (bound, free)]
    assert losses[0] < losses[1]
    bound.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.num_trees = 100
    assert_monotone(fitted(loaded, x[:1000], y[:1000]), x)


def test_a_sparse_column_is_constrained_by_its_index():
    x = np.random.default_rng(0).integers(0, 5, (500, 3)) * [1.0, 1.0, 0.0]
    model = Regressor(num_trees=10, monotone_constraints={0: 1, 2: 1})
    fitted(model, scipy.sparse.csr_matrix(x), x[:, 0] + 3 * (x[:, 0] == 1))
    assert np.diff(model.predict(np.arange(5.0)[:, None] * [1, 0, 0])[:, 0]).min() >= 0


def paths(model):
    """The set of features on the way to each leaf."""
    nodes = model.ensemble_nodes.numpy()
    waiting = [(root, frozenset()) for root in model.ensemble_trees.numpy()[:, 0]]
    for node, path in waiting:
        feature, left, _ = nodes[node]
        if feature < 0:
            yield path
        else:
            waiting += [(child, path | {"abcd"[feature]}) for child in (left, left + 1)]


@pytest.mark.parametrize("mode", MODES[:6])
def test_a_path_stays_within_one_group(mode):
    x, y = wavy()
    model = Regressor(num_trees=25, interaction_constraints=[["a", "b"], ["b", "c"]], **mode)
    found = set(paths(fitted(model, x, y)))
    assert all(any(path <= set(group) for group in ("ab", "bc", "d")) for path in found)
    assert {"a", "b"} in found


def test_no_groups_make_an_additive_model():
    x, y = wavy()
    model = fitted(Regressor(num_trees=20, interaction_constraints=[], dtype="float64"), x, y)
    corners = pd.DataFrame(itertools.product([0.0], [-1, 1], [-1, 1], [0.0]), columns=x.columns)
    assert model.predict(corners)[:, 0] @ [1, -1, -1, 1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone_constraints": {"sise": 1}}, "Did you mean 'size'"),
        ({"monotone_constraints": {"city": 1}}, "no order"),
        ({"monotone_constraints": {"size": 2}}, "1 .never falling"),
        ({"monotone_constraints": {"size": 1}}, "logit for each class"),
        ({"interaction_constraints": ["size", "city"]}, "list of lists"),
        ({"interaction_constraints": [["size", "town"]]}, "'town'"),
    ],
)
def test_a_bad_constraint_is_named(options, message):
    x, y = mixed()
    with pytest.raises(ValueError, match=message):
        fitted(Classifier(num_trees=2, **options), x, three_classes(y))
