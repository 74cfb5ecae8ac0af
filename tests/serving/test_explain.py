"""Shapley values, against their definition, against XGBoost, and by their sum."""

import functools
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from support import (
    Classifier,
    QuantileRegressor,
    Ranker,
    Regressor,
    arrays_of,
    fitted,
    mixed,
    numeric,
    run_python,
    three_classes,
)

import tf_boosted as tfbt
from tf_boosted._native.batch import Batch, Kind
from tf_boosted._native.predictor import Predictor, ShapleyGame
from tf_boosted.data.table import read_table
from tf_boosted.features.runtimes.arrays import EncodedTable

FRAME, TARGET = mixed()
SMALL = {"num_trees": 4, "max_tree_depth": 4, "learning_rate": 0.3}


def shapley_values(trees, kinds, bias, weights, players, batch):
    values, _, base = ShapleyGame(trees, kinds, bias, weights, players, False).play(batch, None)
    return values, base


def by_definition(arrays, row, players, num_outputs=1):
    """[players, outputs], and the worth of no one. A row has a value, or id, for each feature."""
    categories = set(arrays["categories"].tolist())
    by_set = {key >> 32 for key in categories}

    def expected(node, present):
        feature, left, missing_left = arrays["nodes"][node].tolist()
        if feature < 0:
            return arrays["values"][node].astype(np.float64)
        if players[feature] not in present:
            covers = arrays["node_stats"][left : left + 2, 1]
            a, b = covers / covers.sum() if covers.any() else (0.5, 0.5)
            return a * expected(left, present) + b * expected(left + 1, present)
        if np.isnan(row[feature]):
            goes_left = missing_left
        elif node in by_set:
            goes_left = node << 32 | int(row[feature]) in categories
        else:
            goes_left = row[feature] <= arrays["thresholds"][node]
        return expected(left + 1 - int(goes_left), present)

    @functools.cache
    def worth(present):
        total = np.zeros(num_outputs)
        for (root, output, *_), weight in zip(arrays["trees"], arrays["weights"], strict=True):
            value = float(weight) * expected(int(root), present)
            total[output : output + len(value)] += value
        return total

    count = max(players) + 1
    values = np.zeros((count, num_outputs))
    for player, size in itertools.product(range(count), repeat=2):
        for others in map(frozenset, itertools.combinations(set(range(count)) - {player}, size)):
            gain = worth(others | {player}) - worth(others)
            values[player] += gain / count / math.comb(count - 1, size)
    return values, worth(frozenset())


def random_tree(rng, num_splits, features, width=1, chain=False):
    """Feature 0 is a category. A fifth of the covers are 0."""
    nodes, leaves, categories = [[-1, 0, 0]], [0], []
    for feature in features[:num_splits] if chain else rng.choice(features, num_splits):
        node = leaves.pop(-1 if chain else rng.integers(len(leaves)))
        nodes[node] = [feature, len(nodes), rng.integers(2)]
        leaves += [len(nodes), len(nodes) + 1]
        nodes += [[-1, 0, 0], [-1, 0, 0]]
        if feature == 0:
            categories += [node << 32 | int(i) for i in rng.choice(12, 5, replace=False)]
    size = len(nodes)
    return {
        "trees": np.array([[0, 0, 0, 0, 1]], np.int32),
        "weights": np.array([0.7], np.float32),
        "nodes": np.array(nodes, np.int32),
        "thresholds": rng.integers(-1, 2, size).astype(np.float64),
        "node_stats": rng.random((size, 2)) * (rng.random((size, 1)) > 0.2),
        "values": rng.standard_normal((size, width)).astype(np.float32),
        "categories": np.array(sorted(categories), np.int64),
    }


@pytest.mark.parametrize("seed", range(12))
def test_random_trees_meet_the_definition(seed):
    rng, width = np.random.default_rng(seed), 1 + seed % 3
    tree = random_tree(rng, [0, 1, 12, 40][seed % 4], range(7), width)
    kinds = np.array([Kind.CATEGORY] + [Kind.NUMBER] * 6, np.int32)
    players = np.array([0, 1, 2, 3, 4, 5, 6] if seed < 8 else [0, 1, 2, 1, 3, 0, 1], np.int32)
    x = rng.choice([-2, -1, 0, 0.5, 1, np.inf, np.nan], (70, 7))
    x[:, 0] = rng.choice([*range(12), 40, np.nan], 70)
    values, base = shapley_values(tree, kinds, np.ones(width), tree["weights"], players, Batch(x))
    for row in (0, 33, 69):
        wanted, empty = by_definition(tree, x[row], players, width)
        np.testing.assert_allclose(values[row], wanted, atol=1e-12)
        np.testing.assert_allclose(base, 1 + empty, atol=1e-12)


@pytest.mark.parametrize(("depth", "num_features"), [(300, 300), (20_000, 5)])
def test_a_very_deep_tree_still_adds_up(depth, num_features):
    rng = np.random.default_rng(0)
    tree = random_tree(rng, depth, 1 + np.arange(depth) % num_features, chain=True)
    tree["node_stats"][2::2, 1] += 50  # Or nothing would reach the deep end.
    x = np.where(rng.random((5, num_features + 1)) < 0.005, -5.0, 5.0)
    kinds, players = np.zeros(x.shape[1], np.int32), np.arange(x.shape[1], dtype=np.int32)
    values, base = shapley_values(tree, kinds, np.zeros(1), tree["weights"], players, Batch(x))
    logits = Predictor(tree, kinds, np.zeros(1)).logits(Batch(x), tree["weights"])
    np.testing.assert_allclose(values.sum(axis=1) + base, logits, atol=1e-9)


@pytest.mark.parametrize("cover", [np.nan, -1.0, np.inf, 1e308, 5e-324])
def test_unsound_covers_still_add_up(cover):
    rng = np.random.default_rng(0)
    tree, x = random_tree(rng, 30, range(1, 4)), rng.standard_normal((20, 4))
    tree["node_stats"][rng.random(61) < 0.5, 1] = cover
    kinds, players = np.zeros(4, np.int32), np.arange(4, dtype=np.int32)
    values, base = shapley_values(tree, kinds, np.zeros(1), tree["weights"], players, Batch(x))
    logits = Predictor(tree, kinds, np.zeros(1)).logits(Batch(x), tree["weights"])
    np.testing.assert_allclose(values.sum(axis=1) + base, logits, atol=1e-12)


@pytest.mark.parametrize("strategy", ["diagonal_hessian", "tree_per_class"])
def test_a_model_meets_the_definition(strategy):
    x, y = numeric()
    x[::7, 1] = np.nan
    model = fitted(Classifier(**SMALL, multi_class_strategy=strategy), x, three_classes(y))
    explanation, arrays = model.explain(x[:2]), arrays_of(model)
    assert explanation.feature_names == ["0", "1", "2", "3"]
    for row in range(2):
        wanted, empty = by_definition(arrays, x[row], range(4), 3)
        np.testing.assert_allclose(explanation.values[row], wanted, atol=1e-12)
        np.testing.assert_allclose(explanation.base_values[row], empty + arrays["bias"])


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 6},
        {"max_depth": 0, "max_leaves": 60, "grow_policy": "lossguide"},
        {"max_depth": 4, "objective": "multi:softprob", "num_class": 3},
    ],
)
def test_an_imported_model_has_xgboosts_values(settings):
    xgboost = pytest.importorskip("xgboost")
    frame = pd.DataFrame(numeric(columns=10)[0]).add_prefix("x").join(FRAME)
    frame = frame.replace("Köln", "Bonn").astype({"city": "category", "size": np.float32})
    data = xgboost.DMatrix(frame, three_classes(TARGET + numeric()[1]), enable_categorical=True)
    booster = xgboost.train({"nthread": 1, **settings}, data, 5)
    wanted = booster.predict(data, pred_contribs=True, strict_shape=True).transpose(0, 2, 1)
    found = tfbt.from_xgboost(booster).explain(frame)
    assert found.feature_names == list(frame)
    # XGBoost works in float32.
    np.testing.assert_allclose(found.values, wanted[:, :-1], atol=1e-5)
    np.testing.assert_allclose(found.base_values, wanted[:, -1], atol=1e-5)


def test_a_set_is_one_player_and_columns_keep_their_order():
    rng = np.random.default_rng(0)
    has, size = rng.random((300, 3)) < 0.5, rng.standard_normal(300)
    x = {"tags": [set(np.array(["a", "b", "c"])[row]) for row in has], "size": size}
    model = fitted(Regressor(**SMALL), x, has.all(axis=1) * size + has[:, 0])
    explanation = model.explain(x)
    assert explanation.feature_names == ["tags", "size"]
    for row in range(5):
        wanted, _ = by_definition(arrays_of(model), [size[row], *has[row]], [1, 0, 0, 0])
        np.testing.assert_allclose(explanation.values[row], wanted, atol=1e-12)


def test_derived_features_are_credited_to_their_columns(capsys):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 20, (2, 3000))
    x = {"tags": [{i % 2} for i in a], "a": a, "size": rng.standard_normal(3000), "b": b}
    y = rng.standard_normal((20, 20))[a, b] + a / 10 + x["size"]
    options = {"categorical_features": ["a", "b"], "category_statistics": True}
    model = fitted(Regressor(**SMALL, **options), x, y)
    schema, arrays, found = model._as_trained().schema, arrays_of(model), model.explain(x)
    assert found.feature_names == list(x)

    sources = [frozenset(name.split(" (")[0].split(" & ")) for name in schema.names]
    groups = list(dict.fromkeys(sources))
    shares = np.array([[(name in group) / len(group) for group in groups] for name in x])
    players = [groups.index(source) for source in sources]
    tested = arrays["nodes"][arrays["nodes"][:, 0] >= 0, 0]
    assert {"a", "b"} in [sources[feature] for feature in tested]
    dense = EncodedTable(schema, read_table(x)).batch(slice(1)).dense[0]
    wanted, _ = by_definition(arrays, [*dense, 1 - a[0] % 2, a[0] % 2], players)
    np.testing.assert_allclose(found.values[0], shares @ wanted, atol=1e-12)
    counts = shares @ np.bincount(np.array(players)[tested], minlength=len(groups))
    assert model.feature_importances("count") == pytest.approx(dict(zip(x, counts, strict=True)))
    assert model.feature_importances("permutation", x, y)["b"] > 0.3
    model.summary()
    assert "a & b" in capsys.readouterr().out


def test_a_sparse_matrix_is_explained_as_its_dense_twin():
    x, y = numeric()
    x[np.abs(x) < 0.6] = 0
    model = fitted(Regressor(**SMALL), scipy.sparse.csr_matrix(x), y)
    explanation = model.explain(scipy.sparse.csr_matrix(x))
    wanted, _ = by_definition(arrays_of(model), x[3], range(4))
    np.testing.assert_allclose(explanation.values[3], wanted, atol=1e-12)
    np.testing.assert_array_equal(model.explain(x).values, explanation.values)


def doubled(logits):
    return 2 * logits


WIDE = {**FRAME, "s": scipy.sparse.random(400, 5, 0.4, random_state=0), "m": numeric()[0]}
CASES = {
    "binary": lambda: (Classifier(**SMALL), FRAME, TARGET > 0),
    "oblivious": lambda: (Regressor(**SMALL, weak_learner_type="oblivious"), FRAME, TARGET),
    "layers": lambda: (Regressor(**SMALL, growing_mode="layer_by_layer"), FRAME, TARGET),
    "leaves": lambda: (Regressor(num_trees=4, max_leaves=50), FRAME, TARGET),
    "stream": lambda: (Regressor(None, 400, **SMALL), FRAME, TARGET),
    "averaging": lambda: (Regressor(**SMALL, average_last_n_trees=3), FRAME, TARGET),
    "dropout": lambda: (Regressor(**SMALL, dropout_probability=0.5), FRAME, TARGET),
    "offsets": lambda: (Regressor(**SMALL, offset_column_name="count"), FRAME, TARGET),
    "modifier": lambda: (Regressor(**SMALL, logits_modifier_function=doubled), FRAME, TARGET),
    "quantiles": lambda: (QuantileRegressor(**SMALL, quantiles=[0.1, 0.9]), FRAME, TARGET),
    "ranking": lambda: (Ranker(**SMALL, query_column="count"), FRAME, three_classes(TARGET)),
    "absent": lambda: (Regressor(**SMALL, sparse_absent="missing"), WIDE, WIDE["s"].sum(1).A1),
    "combined": lambda: (
        tfbt.DNNBoostedTreeCombinedRegressor(**SMALL, dnn_hidden_units=[4], dnn_steps_to_train=2),
        FRAME,
        TARGET,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values_sum_to_the_logits(case):
    model, x, y = CASES[case]()
    fitted(model, x, y)
    for num_trees in (None, 2, 0):
        found = model.explain(x, num_trees=num_trees)
        assert found.values.any() == (num_trees != 0)
        assert set(found.feature_names) == set(model.feature_importances())
        np.testing.assert_allclose(
            found.values.sum(axis=1) + found.base_values,
            model.predict_logits(x, num_trees=num_trees),
            atol=1e-5,  # The logits are float32.
        )


def test_any_batching_gives_the_same_values():
    x, y = numeric()
    model = fitted(Regressor(**SMALL), x, y)
    whole = model.explain(x)
    batched = model.explain(tf.data.Dataset.from_tensor_slices(x).batch(75), steps=3)
    np.testing.assert_array_equal(batched.values, whole.values[:225])
    np.testing.assert_array_equal(model.explain(x[:1]).values, whole.values[:1])
    assert model.explain(x[:0]).values.shape == (0, 4, 1)
    with pytest.raises(ValueError, match="not been trained"):
        Regressor().explain(x)


def test_threads_and_vector_code_change_no_bit(tmp_path):
    model = fitted(Classifier(**SMALL), FRAME, three_classes(TARGET))
    model.save(tmp_path / "model.keras")
    code = """
        import sys, keras, numpy, support
        model = keras.saving.load_model(sys.argv[1] + "/model.keras")
        numpy.save(sys.argv[1] + "/values.npy", model.explain(support.mixed()[0]).values)
    """
    run_python(code, tmp_path, TF_BOOSTED_SIMD="portable", TF_NUM_INTRAOP_THREADS="3")
    assert np.load(tmp_path / "values.npy").tobytes() == model.explain(FRAME).values.tobytes()


def test_to_shap_feeds_its_plots():
    shap = pytest.importorskip("shap")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    frame = FRAME.assign(day=pd.date_range("2020-01-01", periods=400))
    found = fitted(Classifier(**SMALL), frame, TARGET > 0).explain(frame[:50]).to_shap()
    assert found.shape == (50, 4)
    np.testing.assert_array_equal(found.data[:, :2], frame[["size", "count"]][:50])
    assert list(found.display_data[:, 2]) == list(frame["city"][:50].fillna("missing"))
    assert found.display_data[3, 3] == "2020-01-04"
    labels = np.array(["low", "mid", "top"])[three_classes(TARGET)]
    several = fitted(Classifier(**SMALL), frame, labels).explain(frame[:50]).to_shap()
    for plot, argument in (
        (shap.plots.beeswarm, found),
        (shap.plots.bar, found),
        (shap.plots.waterfall, found[0]),
        (shap.plots.scatter, found[:, "city"]),
        (shap.plots.scatter, found[:, "size"]),
        (shap.plots.beeswarm, several[:, :, "top"]),
        (shap.plots.waterfall, several[0, :, 1]),
    ):
        plot(argument, show=False)
        pyplot.close("all")
