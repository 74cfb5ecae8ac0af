"""Interaction values and explanations against a background, by their definitions."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
import xgboost
from support import Classifier, Regressor, fitted, mixed, numeric, three_classes

import tf_boosted as tfbt
from tf_boosted.explaining import shapley

FRAME, TARGET = mixed()
FRAME["noise"], TARGET = (
    FRAME["size"].to_numpy()[::-1],
    TARGET * (1 + FRAME["count"] % 2).to_numpy(),
)
SMALL = {"num_trees": 6, "max_tree_depth": 5, "learning_rate": 0.3}


def by_definition(model, row, background):
    """Values and interactions, from the model's mean logits on every mixture of the rows."""
    names, worth = list(background), {}
    count, everyone = len(names), frozenset(range(len(names)))
    for size in range(count + 1):
        for some in itertools.combinations(everyone, size):
            x = background.assign(**{names[i]: row[names[i]] for i in some})
            worth[frozenset(some)] = model.predict_logits(x).mean(axis=0)
    values = np.zeros((count, len(worth[everyone])))
    pairs = np.zeros((count, *values.shape))
    for some, alone in worth.items():
        for i in everyone - some:
            values[i] += (worth[some | {i}] - alone) / count / math.comb(count - 1, len(some))
        for i, j in itertools.permutations(everyone - some, 2):
            joint = worth[some | {i, j}] - worth[some | {i}] - worth[some | {j}] + alone
            pairs[i, j] += joint / 2 / (count - 1) / math.comb(count - 2, len(some))
    pairs[range(count), range(count)] = values - pairs.sum(axis=1)
    return values, pairs, worth[frozenset()]


@pytest.mark.parametrize("strategy", ["diagonal_hessian", "tree_per_class"])
def test_a_background_meets_the_definition(strategy, monkeypatch):
    monkeypatch.setattr(shapley, "_BACKGROUND_ROWS", 70)
    model = Classifier(
        **SMALL, dtype="float64", multi_class_strategy=strategy, category_statistics=False
    )
    fitted(model, FRAME, three_classes(TARGET)).calibrate(FRAME, three_classes(TARGET))
    x, background = FRAME[:100], FRAME[300:]
    found = model.explain(x, background=background, interactions=True)
    for row in (0, 70, 99):
        values, pairs, base = by_definition(model, x.iloc[row], background)
        np.testing.assert_allclose(found.values[row], values, atol=1e-10)
        np.testing.assert_allclose(found.interaction_values[row], pairs, atol=1e-10)
        np.testing.assert_allclose(found.base_values[row], base, atol=1e-10)
    alone = model.explain(x, background=(part for part in (background[:30], background[30:])))
    np.testing.assert_allclose(alone.values, found.values, atol=1e-12)
    assert alone.interaction_values is None


@pytest.mark.parametrize("classes", [2, 3])
def test_interactions_are_xgboosts(classes):
    x, target = numeric(1000, 6)
    x[::7, 1] = np.nan
    source = xgboost.XGBClassifier(n_estimators=10, max_depth=6).fit(
        x, three_classes(target) % classes
    )
    wanted = source.get_booster().predict(xgboost.DMatrix(x[:70]), pred_interactions=True)
    wanted = wanted.reshape(70, -1, 7, 7)[:, :, :6, :6].transpose(0, 2, 3, 1)
    found = tfbt.from_xgboost(source).explain(x[:70], interactions=True).interaction_values
    np.testing.assert_allclose(found, wanted, atol=1e-5)


SPARSE = scipy.sparse.random(400, 5, 0.3, format="csr", random_state=0)
TAGS = [["a", "b"][: count % 3] for count in FRAME["count"]]


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (lambda: Regressor(**SMALL, category_statistics=True), FRAME.astype({"count": "category"})),
        (lambda: Regressor(**SMALL, preset="accurate"), FRAME),
        (lambda: Regressor(**SMALL, offset_column_name="count"), FRAME),
        (lambda: Regressor(**SMALL), {**FRAME, "sparse": SPARSE, "tags": TAGS}),
        (lambda: tfbt.DNNBoostedTreeCombinedRegressor(num_trees=3), FRAME),
    ],
)
def test_all_add_up_and_a_background_has_no_effect_on_itself(make, x):
    model = fitted(make(), x, TARGET)
    for background in (None, x):
        found = model.explain(x, interactions=True, background=background)
        pairs = found.interaction_values
        np.testing.assert_allclose(pairs, pairs.swapaxes(1, 2), atol=1e-10)
        np.testing.assert_allclose(pairs.sum(axis=2), found.values, atol=1e-10)
        total = found.values.sum(axis=1) + found.base_values
        np.testing.assert_allclose(total, model.predict_logits(x), atol=1e-4)
    np.testing.assert_allclose(found.values.mean(axis=0), 0, atol=1e-6)
    assert np.abs(found.values).max() > 0.1


def test_no_rows_and_no_trees():
    model = fitted(Regressor(**SMALL), FRAME, TARGET)
    assert model.explain(FRAME[:0], interactions=True).interaction_values.shape == (0, 4, 4, 1)
    assert not model.explain(FRAME, interactions=True, num_trees=0).interaction_values.any()
    with pytest.raises(ValueError, match="background has no rows"):
        model.explain(FRAME, background=FRAME[:0])


def test_an_explanation_as_tables():
    x = FRAME.set_axis([f"row {i}" for i in range(len(FRAME))])
    found = fitted(Regressor(**SMALL), x, TARGET).explain(x[5:50])
    frame = found.to_frame()
    pd.testing.assert_frame_equal(
        frame, pd.DataFrame(found.values[:, :, 0], x.index[5:50], list(x))
    )
    for direction, key in {"both": abs, "up": lambda v: v, "down": lambda v: -v}.items():
        reasons = found.reasons(2, direction=direction)
        assert list(reasons) == ["row", "rank", "column", "value", "contribution"]
        for name, values in frame.iterrows():
            wanted = key(values)[key(values) > 0].nlargest(2).index
            own = reasons[reasons["row"] == name]
            assert list(own["column"]) == list(wanted)
            assert list(own["contribution"]) == list(values[wanted])
    cities = found.reasons(4).query("column == 'city'")
    assert list(cities["value"]) == list(x.loc[cities["row"], "city"].fillna("missing or unseen"))


def test_the_tables_of_several_classes():
    labels = np.array(["low", "mid", "top"])[three_classes(TARGET)]
    model = fitted(Classifier(**SMALL), FRAME, labels)
    found = model.explain(
        tf.data.Dataset.from_tensor_slices(dict(FRAME.fillna({"city": ""}))).batch(150)
    )
    np.testing.assert_array_equal(found.to_frame()["top"], found.values[:, :, 2])
    assert list(found.reasons(1)["output"]) == list(model.predict_classes(FRAME))
    assert set(found.reasons(output="mid")["output"]) == {"mid"}
    with pytest.raises(ValueError, match="output must be one of 'low'"):
        found.to_frame("high")


def test_the_dependence_on_two_columns_is_the_mean_prediction():
    model = fitted(Regressor(**SMALL), FRAME, TARGET)
    (cities, sizes), means = model.partial_dependence(FRAME, ["city", "size"], num_points=6)
    wanted = [[model.predict(FRAME.assign(city=c, size=s)).mean(0) for s in sizes] for c in cities]
    np.testing.assert_allclose(means, wanted, atol=1e-5)
    ax = model.plot_partial_dependence(FRAME, ("city", "size"), num_points=6)
    np.testing.assert_array_equal(ax.collections[0].get_array().reshape(6, 5), means[:, :, 0].T)
    assert [label.get_text() for label in ax.get_xticklabels()] == list(cities)
    x, target = numeric()
    model = fitted(Regressor(**SMALL), x, target)
    (first, second), means = model.partial_dependence(x, [2, 0], num_points=3)
    x[:, 2], x[:, 0] = first[0], second[2]
    assert means[0, 2] == pytest.approx(model.predict(x).mean(0), abs=1e-5)
    with pytest.raises(ValueError, match="two that differ"):
        model.partial_dependence(x, [0, 0])


def test_a_token_is_a_reason_by_being_present_or_absent():
    x = {"review": ["good food", "bad food", "plain food"] * 20}
    model = fitted(Regressor(num_trees=5, text_features=["review"]), x, [1, 0, 0] * 20)
    found = model.explain({"review": ["good", "bad"]}, tokens=True).reasons(1)
    assert found[["column", "value"]].values.tolist() == [
        ["review: good", "present"],
        ["review: good", "absent"],
    ]
