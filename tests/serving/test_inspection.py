"""Importances, partial dependence and the plots."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from support import Classifier, Ranker, Regressor, arrays_of, fitted, mixed, numeric, three_classes

import tf_boosted as tfbt

FRAME, TARGET = mixed()
X, Y = numeric()
SMALL = {"num_trees": 6, "max_tree_depth": 3, "learning_rate": 0.3}
plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return fitted(Regressor(**SMALL), FRAME, TARGET, validation_data=mixed(seed=1))


def texts_of(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.figure.findobj(plt.Text) if text.get_text()]


def test_permutation_is_the_rise_in_loss(model):
    weights, order = np.linspace(1, 3, 400), np.random.default_rng(5).permutation(400)
    found = model.feature_importances(
        "permutation", FRAME, TARGET, sample_weight=weights, repeats=1, seed=5
    )
    before = model.evaluate(FRAME, TARGET, sample_weight=weights, verbose=0)
    for name in FRAME:
        shuffled = FRAME.assign(**{name: FRAME[name].to_numpy()[order]})
        after = model.evaluate(shuffled, TARGET, sample_weight=weights, verbose=0)
        assert found[name] == pytest.approx(after - before)
    assert list(found.values()) == sorted(found.values(), reverse=True)


def test_the_container_changes_nothing():
    x = np.where(np.abs(X) < 0.5, 0, X)
    sparse, frame = scipy.sparse.csr_matrix(x), pd.DataFrame(x)
    for model in (fitted(Regressor(**SMALL), given, Y) for given in (x, sparse)):
        importances = model.feature_importances("permutation", x, Y)
        dependence = model.partial_dependence(x, 1)
        dataset = tf.data.Dataset.from_tensor_slices((x, Y)).batch(150)
        for data in ((sparse, Y), (frame, Y), (dataset,)):
            assert model.feature_importances("permutation", *data) == pytest.approx(importances)
            for ours, theirs in zip(model.partial_dependence(data[0], 1), dependence, strict=True):
                np.testing.assert_array_equal(ours, theirs)


def test_permutation_of_sets_pairs_and_queries():
    tags = {"tags": [{city} for city in FRAME["city"].fillna("")], "noise": X[:, 0]}
    pairs = {"a.v": X[:, 0], "b.v": X[:, 1], "a.noise": X[:, 2], "b.noise": X[:, 3]}
    for model, x, y, best in (
        (Regressor(**SMALL), tags, TARGET, "tags"),
        (Ranker(**SMALL, ranking_model_pair_keys=("a", "b")), pairs, X[:, 0] > X[:, 1], "v"),
        (Ranker(**SMALL, query_column="count"), FRAME, FRAME["size"] > 0, "size"),
    ):
        found = fitted(model, x, y).feature_importances("permutation", x, y)
        assert found[best] > 0.8 * sum(found.values()) > 0


def test_a_changed_column_reaches_the_network_too():
    model = tfbt.DNNBoostedTreeCombinedRegressor(
        **SMALL, dnn_hidden_units=[4], dnn_steps_to_train=3, tree_feature_columns=["count"]
    )
    found = fitted(model, FRAME, TARGET).feature_importances("permutation", FRAME, TARGET)
    assert set(found) == set(FRAME)
    assert all(found.values())
    grid, means = model.partial_dependence(FRAME, "size", num_points=2)
    assert means[1, 0] == pytest.approx(model.predict(FRAME.assign(size=grid[1])).mean(), abs=1e-5)


@pytest.mark.parametrize(("name", "size"), [("size", 10), ("count", 6), ("city", 5)])
def test_partial_dependence_is_the_mean_prediction(model, name, size):
    grid, means = model.partial_dependence(FRAME, name, num_points=10)
    assert len(set(grid)) == size
    wanted = [model.predict(FRAME.assign(**{name: value})).mean(axis=0) for value in grid]
    np.testing.assert_allclose(means, wanted, atol=1e-5)


def test_a_tree_is_drawn_in_the_users_terms():
    days = pd.Series(pd.date_range("2024-01-01", periods=4)).repeat(100).to_numpy()
    x = {"day": days, "city": ["Oslo", "Lima"] * 200, "tags": [{"a"}, {"a"}, set(), set()] * 100}
    y = np.repeat([0, 0, 8, 8], 100) + np.tile([4, 0], 200) + np.tile([2, 2, 0, 0], 100)
    model = fitted(Regressor(**SMALL, subsample=1.0), x, y)
    ax = model.plot_tree(0)
    texts = texts_of(ax)
    assert sum(text.startswith("day ≤ 2024-01-02") for text in texts) == 1
    assert texts.count("city = Oslo") + texts.count("city = Lima") == 2
    assert texts.count("tags has a") == 4
    added = model.predict_logits(x, num_trees=1) - arrays_of(model)["bias"]
    assert {f"{value:+.3g}" for value in added[:, 0]} <= set(texts)
    leaves = sorted(
        (t.get_position()[1], float(t.get_text())) for t in ax.texts if t.get_text()[0] in "+-"
    )
    assert leaves[0][1] > leaves[1][1]  # Having the tag is the upper way, and adds more.
    assert texts_of(model.plot_tree(-6, max_leaves=2)).count("4 leaves") == 2


def test_charts_show_the_numbers(model):
    importances = model.feature_importances("count")
    ax = model.plot_importances("count", max_columns=2)
    assert [bar.get_width() for bar in ax.patches] == list(importances.values())[:2]
    assert [text.get_text() for text in ax.get_yticklabels()] == list(importances)[:2]
    grid, means = model.partial_dependence(FRAME, "size")
    given = plt.subplots()[1]
    assert model.plot_partial_dependence(FRAME, "size", ax=given) is given
    np.testing.assert_array_equal(given.lines[0].get_xydata(), np.column_stack([grid, means]))
    training, validation, _ = model.plot_learning_curve().lines
    assert list(training.get_ydata()) == model.history.history["loss"]
    assert list(validation.get_xdata()) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("strategy", ["diagonal_hessian", "tree_per_class"])
def test_names_stay_plain_text(strategy):
    name, broken = r"$\price$", r"_$\{}$"  # As formulas, these would raise.
    frame = pd.DataFrame({name: FRAME["city"].map(broken.format), "$a^$": FRAME["size"]})
    labels = [broken.format(label) for label in three_classes(TARGET)]
    model = fitted(Classifier(**SMALL, multi_class_strategy=strategy), frame, labels)
    assert name in texts_of(model.plot_importances())
    assert any(broken.format(1) in text for text in texts_of(model.plot_tree(1)))
    drawn = set(texts_of(model.plot_partial_dependence(frame, name)))
    assert drawn >= {name, broken.format("Oslo"), broken.format(2)}
    assert "$a^$" in texts_of(model.plot_partial_dependence(frame, "$a^$"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.feature_importances("permutation"), "needs x and y"),
        (lambda m: m.feature_importances("permutation", FRAME), "Labels are needed"),
        (lambda m: m.feature_importances("permutation", FRAME[:0], TARGET[:0]), "no rows"),
        (lambda m: m.feature_importances("gain", FRAME, TARGET), "uses no data"),
        (lambda m: m.partial_dependence(FRAME, "sise"), "Did you mean 'size'"),
        (lambda m: m.partial_dependence(FRAME.assign(size=np.nan), "size"), "has no values"),
        (lambda m: m.plot_tree(6), "index must be at most 5"),
        (lambda m: m.plot_learning_curve("auc"), "one of those logged"),
        (lambda m: Regressor().plot_learning_curve(), "no history"),
        (lambda m: Regressor().plot_tree(), "not been trained"),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model)


def test_a_missing_extra_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"tf_boosted\[plots\]"):
        model.plot_tree()
