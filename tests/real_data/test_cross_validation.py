"""`cross_validate`, against models that are fitted on each fold by hand."""

import keras
import numpy as np
import pandas as pd
import pytest
from runtimes import FORMATS, assert_agrees, exported
from sklearn.model_selection import GroupKFold, KFold
from support import Classifier, Ranker, Regressor, fitted, mixed, three_classes

import tf_boosted as tfbt

X, Y = mixed(600)
X["size"] = X["size"].round(1)  # So few values that every fold finds the cuts of all rows.
SHOPS = X.assign(shop=[f"s{i}" for i in np.random.default_rng(0).integers(60, size=600)])
EXACT = {"num_trees": 6, "max_leaves": 5, "split_noise": 0.0, "l2": 1.0, "learning_rate": 0.3}


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_it_gives_what_a_loop_over_the_folds_does(kind):
    x, y = X[["count", "city"]], Y if kind is Regressor else three_classes(Y)
    weights, splitter = np.linspace(1, 2, 600), KFold(3, shuffle=True, random_state=0)
    model = kind(**EXACT)
    model.compile(metrics=["mae" if kind is Regressor else "accuracy"])
    found = tfbt.cross_validate(model, x, y, splitter, sample_weight=weights)
    assert model.num_rounds == 0
    logits = []
    for index, (a, b) in enumerate(splitter.split(x)):
        own = kind(**EXACT)
        own.compile(metrics=["mae" if kind is Regressor else "accuracy"])
        fitted(own, x.iloc[a], y[a], sample_weight=weights[a])
        np.testing.assert_allclose(found.predictions[b], own.predict(x.iloc[b]), atol=1e-4)
        logs = own.evaluate(x.iloc[b], y[b], sample_weight=weights[b], verbose=0, return_dict=True)
        assert {k: v[index] for k, v in found.scores.items()} == pytest.approx(logs, rel=1e-3)
        logits.append(own.predict_logits(x))
    np.testing.assert_allclose(found.model.predict_logits(x), np.mean(logits, axis=0), atol=1e-4)


@pytest.fixture(scope="module")
def with_statistics():
    y = Y + SHOPS["shop"].str[1:].astype(int).to_numpy() % 2
    return tfbt.cross_validate(Regressor(learning_rate=0.5), SHOPS, y, 3), y


def test_it_stops_at_the_best_round_and_its_model_is_an_ordinary_one(with_statistics, tmp_path):
    found, y = with_statistics
    assert found.model.num_rounds == found.best_round < 100
    assert np.mean((found.predictions[:, 0] - y) ** 2) == pytest.approx(
        found.scores["loss"].mean(), rel=1e-3
    )
    found.model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    explanation = loaded.explain(SHOPS)
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, found.model.predict(SHOPS), atol=1e-4)
    before, loaded.num_trees = loaded.evaluate(SHOPS, y, verbose=0), loaded.num_rounds + 3
    assert fitted(loaded, SHOPS, y).evaluate(SHOPS, y, verbose=0) < before < y.var() / 4


@pytest.mark.parametrize("format", FORMATS)
def test_its_model_exports(with_statistics, format, tmp_path):
    model, x = with_statistics[0].model, SHOPS[:50].astype({"size": "float32"})
    assert_agrees(model, exported(model, format, tmp_path)(x), x)


def test_a_model_may_hold_lambdas():
    doubled = Regressor(feature_engineering_fn=lambda x: {"count": x["count"] * 2}, **EXACT)
    doubled.compile(loss=lambda y, p: (y - p) ** 2)
    models = doubled, Regressor(**EXACT)
    found, plain = (tfbt.cross_validate(m, X[["count"]], Y, KFold(2)) for m in models)
    np.testing.assert_allclose(found.predictions, plain.predictions, atol=1e-4)
    np.testing.assert_allclose(found.model.predict(X[["count"]]), plain.model.predict(X), atol=1e-4)


@pytest.mark.parametrize("folds", [4, GroupKFold(4)])
def test_no_label_of_a_held_out_group_is_seen(folds):
    rng = np.random.default_rng(0)
    who = np.arange(600) // 6
    x, y = pd.DataFrame({"who": who, "trait": rng.random(100)[who]}), rng.normal(size=100)[who]
    model = Regressor(num_trees=50, learning_rate=0.5, group_column="who")
    assert tfbt.cross_validate(model, x, y, folds).scores["loss"].mean() > y.var()


def test_in_time_order_each_fold_trains_on_earlier_rows():
    days = np.random.default_rng(0).permutation(400)
    x = {"when": np.datetime64("2024-01-01") + days.astype("timedelta64[D]")}
    model = Regressor(num_trees=20, learning_rate=0.5, time_column="when")
    found = tfbt.cross_validate(model, x, days * 1.0, 3).predictions[:, 0]
    np.testing.assert_array_equal(np.isnan(found), days < 100)
    assert (found < days // 100 * 100 + 10)[days >= 100].all()


def test_folds_are_stratified_and_keep_queries():
    y = np.arange(600) < 5
    found = tfbt.cross_validate(Classifier(num_trees=1, learning_rate=1e-9), X, y)
    np.testing.assert_allclose(found.predictions, 4 / 480, rtol=1e-4)
    ranker = Ranker(query_column="query", num_trees=3)
    x = X.assign(query=np.arange(600) // 200)
    assert np.isfinite(tfbt.cross_validate(ranker, x, three_classes(Y), 3).predictions).all()
    with pytest.raises(ValueError, match="too few queries for folds=4"):
        tfbt.cross_validate(ranker, x, three_classes(Y), 4)


@pytest.mark.parametrize(
    ("model", "folds", "error", "message"),
    [
        (lambda: Regressor(group_column="count"), 7, ValueError, "too few groups for folds=7"),
        (Regressor, 1, ValueError, "folds"),
        (Regressor, "five", TypeError, "folds"),
        (lambda: Regressor(None, 100), 5, ValueError, "examples_per_layer"),
        (tfbt.DNNBoostedTreeCombinedRegressor, 5, TypeError, "trees alone"),
    ],
)
def test_errors(model, folds, error, message):
    with pytest.raises(error, match=message):
        tfbt.cross_validate(model(), X, Y, folds)
