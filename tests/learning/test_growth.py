"""Each growth option has the effect that it promises, in memory and streaming."""

import numpy as np
import pytest
import scipy.sparse
from support import Classifier, Regressor, fitted, mixed, numeric, three_classes

X, Y = numeric(500, 8)
FRAME, TARGET = mixed(500)
BOTH_WAYS = pytest.mark.parametrize("layer_size", [None, 500], ids=["memory", "streaming"])


def trees_of(model):
    """Each tree's splits, as (depth, feature, threshold) in node order."""
    nodes, thresholds = model.ensemble_nodes.numpy(), model.ensemble_thresholds.numpy()
    trees = []
    for root in model.ensemble_trees.numpy()[:, 0]:
        queue, splits = [(root, 0)], []
        for node, depth in queue:
            feature, left, _ = nodes[node]
            if feature >= 0:
                splits.append((depth, feature, thresholds[node]))
                queue += [(left, depth + 1), (left + 1, depth + 1)]
        trees.append(splits)
    return trees


def steps_of(model, x):
    """What each round adds to the logits."""
    return np.diff(
        [model.predict_logits(x, num_trees=n) for n in range(model.num_rounds + 1)], axis=0
    )


@pytest.mark.parametrize("strategy", ["diagonal_hessian", "full_hessian", "tree_per_class"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"growing_mode": "layer_by_layer"},
        {"weak_learner_type": "oblivious"},
        {"weak_learner_type": "oblivious", "growing_mode": "layer_by_layer"},
        {"pruning_mode": "post_prune", "tree_complexity": 1.0, "categorical_split": "equality"},
        {"each_tree_start": {"feature": "count", "threshold": 2}, "growing_mode": "layer_by_layer"},
        {"dropout_probability": 0.5, "subsample": 0.7, "feature_fraction_per_level": 0.7},
    ],
    ids=str,
)
def test_streaming_and_memory_are_one_learner(options, strategy):
    # Categories need no warm-up, so both ways count attempts, and so draw at random, alike.
    frame = FRAME[["city", "count"]].assign(size=np.round(FRAME["size"]))
    if "each_tree_start" not in options:
        frame = frame.astype("category")
    weights = np.random.default_rng(0).uniform(1, 2, len(frame))
    options = {"num_trees": 4, "max_tree_depth": 3, "multi_class_strategy": strategy, **options}
    options["learning_rate"] = 0.1
    models = [Classifier(None, size, center_bias=False, **options) for size in (None, len(frame))]
    for model in models:
        fitted(model, frame, three_classes(TARGET), sample_weight=weights, batch_size=170)
        assert model.evaluate(frame, three_classes(TARGET), verbose=0) < np.log(3) - 0.1
    if "subsample" not in options:  # Rows hash by their bins, which a stream lays out with room.
        np.testing.assert_allclose(*(m.predict_logits(frame) for m in models), atol=1e-5)


@BOTH_WAYS
@pytest.mark.parametrize("kind", ["numbers", "categories", "sparse", "sets"])
def test_oblivious_trees_have_one_test_a_layer(kind, layer_size):
    x = {
        "numbers": X,
        "categories": {str(i): np.char.add("c", np.round(X[:, i]).astype(str)) for i in range(3)},
        "sparse": scipy.sparse.csr_matrix(np.where(X > 0, X, 0)),
        "sets": {"tags": [np.flatnonzero(row > 0).tolist() for row in X]},
    }[kind]
    model = Regressor(
        None,
        layer_size,
        num_trees=5,
        max_tree_depth=3,
        weak_learner_type="oblivious",
        learning_rate=0.5,
    )
    for splits in trees_of(fitted(model, x, Y)):
        assert (len(splits), len(set(splits))) == (7, 3)
    assert model.evaluate(x, Y, verbose=0) < 0.6 * Y.var()


@BOTH_WAYS
def test_feature_fractions(layer_size):
    def features_used(group_of, **options):
        groups = {}
        for index, splits in enumerate(
            trees_of(fitted(Regressor(None, layer_size, num_trees=8, l2=0.0, **options), X, Y))
        ):
            for depth, feature, _ in splits:
                groups.setdefault(group_of(index, depth), set()).add(feature)
        return [frozenset(features) for features in groups.values()]

    by_tree = features_used(lambda tree, _: tree, feature_fraction_per_tree=0.25)
    by_level = features_used(lambda *place: place, feature_fraction_per_level=0.25)
    for groups in (by_tree, by_level):
        assert max(map(len, groups)) == 2
        assert len(set(groups)) > 3
    assert max(map(len, features_used(lambda tree, _: tree, feature_fraction_per_level=0.25))) > 2


@BOTH_WAYS
def test_the_cap_on_columns(layer_size):
    model = Regressor(
        None, layer_size, num_trees=30, max_tree_depth=1, max_number_of_unique_feature_columns=1
    )
    assert (
        sum(count > 0 for count in fitted(model, X, Y).feature_importances("count").values()) == 1
    )


def test_subsample_sums_about_that_share_of_rows():
    model = fitted(Regressor(num_trees=20, subsample=0.3), X, Y)
    rows = model.ensemble_node_stats.numpy()[model.ensemble_trees.numpy()[:, 0], 1] / 2
    assert rows.mean() == pytest.approx(0.3 * len(X), rel=0.06)
    assert len(set(rows)) > 5


@BOTH_WAYS
def test_every_tree_starts_from_the_template(layer_size):
    start = {"feature": "7", "threshold": 0.25, "right": {"feature": "6", "threshold": -1.0}}
    model = Regressor(
        None, layer_size, num_trees=4, max_tree_depth=4, each_tree_start=start, learning_rate=0.3
    )
    for splits in trees_of(fitted(model, X, Y)):
        assert {(0, 7, 0.25), (1, 6, -1.0)} < set(splits)
        assert max(depth for depth, _, _ in splits) == 3
    np.testing.assert_allclose(model.ensemble_weights.numpy(), [0.3] * 4)


def test_a_template_that_cannot_grow_still_fits_its_leaves():
    start = {"feature": "city", "categories": ["Lima", "Köln"]}
    model = Regressor(
        num_trees=1, each_tree_start=start, tree_complexity=1e9, learning_rate=1.0, l2=0.0
    )
    chosen = FRAME["city"].isin(start["categories"])
    expected = np.where(chosen, TARGET[chosen].mean(), TARGET[~chosen].mean())
    np.testing.assert_allclose(
        fitted(model, FRAME, TARGET).predict(FRAME)[:, 0], expected, atol=1e-5
    )


@BOTH_WAYS
def test_dropout_shares_out_the_dropped_weight(layer_size):
    def weights(**options):
        model = Regressor(None, layer_size, num_trees=4, learning_rate=0.5, **options)
        return fitted(model, X, Y).ensemble_weights.numpy()

    np.testing.assert_allclose(weights(dropout_probability=1.0), [0.125] * 4, rtol=1e-6)
    assert (weights(dropout_probability=1.0, probability_of_skipping_dropout=1.0) == 0.5).all()


@pytest.mark.parametrize("options", [{"dropout_probability": 0.3}, {"average_last_n_trees": 3}])
def test_validation_follows_reweighted_trees(options):
    model, validation = Regressor(num_trees=12, **options), numeric(100, 8, seed=1)
    history = model.fit(X, Y, validation_data=validation, verbose=0)
    assert history.history["val_loss"][-1] == pytest.approx(model.evaluate(*validation, verbose=0))


@pytest.mark.parametrize(
    "options", [{"average_last_n_trees": 4}, {"average_last_percent_trees": 0.4}]
)
def test_averaging_is_the_mean_of_the_last_ensembles(options):
    plain, averaged = (fitted(Regressor(num_trees=9, **o), X, Y) for o in ({}, options))
    expected = np.mean([plain.predict(X, num_trees=n) for n in range(6, 10)], axis=0)
    np.testing.assert_allclose(averaged.predict(X), expected, atol=1e-5)


def test_a_leaf_index_determines_what_its_tree_adds():
    model = fitted(Regressor(num_trees=3, output_leaf_index=True), X, Y)
    leaves = model.predict(X)["leaf_index"]
    assert not leaves[:, 0].any()
    for tree, step in zip(leaves.T[1:], steps_of(model, X), strict=True):
        assert all(np.ptp(step[tree == leaf]) < 1e-5 for leaf in set(tree))
    np.testing.assert_array_equal(model.predict_leaf_index(X, num_trees=2), leaves[:, :3])


def test_importances_rank_the_true_features_first():
    importances = fitted(Regressor(num_trees=20), X, Y).feature_importances()
    assert next(iter(importances)) == "0"
    assert set(list(importances)[:3]) == {"0", "1", "2"}


def test_deep_trees_fit_every_row():
    model = Regressor(num_trees=1, max_tree_depth=64, learning_rate=1.0, l2=0.0, num_quantiles=1000)
    np.testing.assert_allclose(fitted(model, X, Y).predict(X)[:, 0], Y, atol=1e-5)
