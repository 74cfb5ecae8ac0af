"""Target statistics, and combinations of columns."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from support import Classifier, Ranker, Regressor, assert_same_bytes, fitted, three_classes


def visits(rows=4000, seed=0):
    """A target with an effect for each user, and one for each pair of shop and day."""
    effects, rng = np.random.default_rng(99), np.random.default_rng(seed)
    user, shop, day = (rng.integers(0, size, rows) for size in (400, 50, 10))
    y = effects.standard_normal(400)[user] + effects.standard_normal((50, 10))[shop, day]
    x = pd.DataFrame(
        {
            "user": [f"u{u}" for u in user],
            "shop": [f"s{s}" for s in shop],
            "day": day * 1.0,
            "noise": rng.standard_normal(rows),
        }
    )
    return x, y + 0.5 * rng.standard_normal(rows)


@pytest.fixture(scope="module")
def model():
    return fitted(Regressor(num_trees=60, learning_rate=0.1), *visits())


def tables(model):
    schema = model._as_trained().schema
    return {tuple(schema.names[m.feature] for m in t.members): t for t in schema.derived}


def test_they_find_the_combination_and_beat_set_splits(model):
    plain = fitted(Regressor(num_trees=60, learning_rate=0.1, category_statistics=False), *visits())
    losses = [m.evaluate(*visits(seed=1), verbose=0) for m in (model, plain)]
    assert ("shop", "day") in tables(model)
    assert not tables(plain)
    assert losses[0] < 0.8 * losses[1]


def test_a_table_holds_each_categorys_shrunk_mean_and_count(model):
    x, y = visits()
    groups = pd.Series(y - y.mean()).groupby(x.user).agg(["sum", "size"])
    means, counts = tables(model)["user",].values.T
    expected = groups["sum"] / (groups["size"] + 8) / np.abs(y - y.mean()).max()
    np.testing.assert_allclose(means, [*expected, 0], atol=1e-5)
    assert counts.tolist() == [*(groups["size"] + 1), 1]


def test_labels_do_not_leak_through_an_id_column():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"id": rng.integers(0, 3000, 12000), "noise": rng.random(12000)})
    y = rng.integers(0, 2, 12000)
    model = fitted(Classifier(num_trees=50, categorical_features=["id"]), x[:6000], y[:6000])
    assert tables(model)
    assert model.history.history["loss"][-1] > 0.6
    assert model.evaluate(x[6000:], y[6000:], verbose=0) < 0.71


def test_rows_that_are_only_a_category_are_still_learned():
    ids = np.random.default_rng(0).integers(0, 300, 6000)
    x, y = pd.DataFrame({"id": [f"k{i}" for i in ids]}), ids % 3 == 0
    assert (fitted(Classifier(num_trees=40), x, y).predict_classes(x) == y).mean() > 0.97


def test_the_order_of_the_rows_does_not_matter():
    x, y = visits(1500)
    order = np.random.default_rng(0).permutation(len(y))
    first, second = (
        fitted(Classifier(num_trees=5), x.iloc[rows], three_classes(y)[rows])
        for rows in (slice(None), order)
    )
    assert tables(first)
    assert_same_bytes(first, second)


def test_training_resumes_exactly_after_a_save(model, tmp_path):
    fitted(Regressor(num_trees=40, learning_rate=0.1), *visits()).save(tmp_path / "part.keras")
    loaded = keras.saving.load_model(tmp_path / "part.keras")
    loaded.num_trees = 60
    assert_same_bytes(fitted(loaded, *visits()), model)


@pytest.mark.parametrize("layer_size", [None, 4000])
def test_on_other_rows_new_trees_do_without_them(model, layer_size):
    other = Regressor(None, layer_size, num_trees=63)
    other.set_weights(model.get_weights())
    x, y = visits(seed=2)
    x.loc[::7, "user"] = "new"
    fitted(other, x, y)
    assert other.ensemble_nodes.numpy()[len(model.ensemble_nodes.numpy()) :, 0].max() < 4
    np.testing.assert_array_equal(other.predict(x[1:7], num_trees=60), model.predict(x[1:7]))
    assert other.evaluate(x, y, verbose=0) < model.evaluate(x, y, verbose=0)


def test_a_traced_call_agrees_beside_a_sparse_column():
    x, y = visits(2000)
    words = scipy.sparse.random(2000, 5, 0.3, random_state=0).tocsr()
    model = fitted(
        Regressor(num_trees=20), {**x, "words": words}, y + 3 * words[:, 2].toarray()[:, 0]
    )
    x.loc[::5, "shop"], x.loc[::7, "day"], x.loc[::9, "day"] = "unseen", np.nan, np.inf
    tensors = {name: tf.constant(column.tolist()) for name, column in x.items()}
    tensors["words"] = tf.constant(words.toarray())
    assert tables(model)
    assert model.feature_importances()["words_2"] > 0
    np.testing.assert_allclose(tf.function(model)(tensors), model.predict(tensors), atol=1e-5)


def test_a_monotone_column_joins_no_combination():
    model = fitted(Regressor(num_trees=2, monotone_constraints={"day": 1}), *visits())
    assert tables(model)
    assert not any("day" in members for members in tables(model))


def test_a_ranker_refuses_them():
    x, y = visits(200)
    with pytest.raises(ValueError, match="category_statistics and ranking"):
        fitted(Ranker(query_column="shop", category_statistics=True), x, y > 0)


def test_training_metrics_on_a_sample_see_no_labels_either():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"id": rng.integers(0, 5000, 17_000), "noise": rng.random(17_000)})
    y = rng.random(17_000) < np.where(x.id % 2, 0.3, 0.7)
    model = Classifier(num_trees=20, categorical_features=["id"])
    model.compile(metrics=["crossentropy"])
    logs = fitted(model, x, y).history.history
    assert logs["crossentropy"][-1] == pytest.approx(logs["loss"][-1], rel=0.005)


def test_a_template_may_test_a_large_column():
    x, y = visits()
    start = {"feature": "user", "categories": ["u1"]}
    model = fitted(Regressor(num_trees=1, each_tree_start=start, max_tree_depth=4), x, y)
    schema = model._as_trained().schema
    nodes, covers = model.ensemble_nodes.numpy(), model.ensemble_node_stats.numpy()[:, 1]
    assert schema.derived
    assert covers[0] == 2 * len(y)
    assert covers[nodes[0, 1]] == 2 * (x.user == "u1").sum()


def test_later_constraints_bar_the_tables_that_they_would_have(model):
    other = Regressor(num_trees=70, monotone_constraints={"day": 1})
    other.set_weights(model.get_weights())
    names = other._as_trained().schema.names
    added = fitted(other, *visits()).ensemble_nodes.numpy()[len(model.ensemble_nodes.numpy()) :, 0]
    assert not [names[f] for f in added if f >= 0 and "day" in names[f] and "&" in names[f]]


def test_a_stream_refuses_them():
    with pytest.raises(ValueError, match="category_statistics and examples_per_layer"):
        fitted(Regressor(None, 100, category_statistics=True), *visits(200))
