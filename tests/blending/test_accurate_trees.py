"""`preset="accurate"` for models of trees alone."""

import re

import keras
import numpy as np
import pandas as pd
import pytest
from runtimes import FORMATS, assert_agrees, exported
from support import (
    Classifier,
    QuantileRegressor,
    Ranker,
    Regressor,
    assert_same_bytes,
    fitted,
    mixed,
    numeric,
    summary_of,
    three_classes,
)

import tf_boosted as tfbt
from tf_boosted.ensemble.merging import mean_of
from tf_boosted.models.base import trained_model
from tf_boosted.sklearn import BoostedTreesRegressor
from tf_boosted.training.holdout import fold_models

QUICK = {"preset": "accurate", "num_trees": 8, "learning_rate": 0.4}
X, Y = numeric(300)


def loans(rows, seed):
    """The label follows a ratio. There are gaps, tags, many shops, and a number beyond float32."""
    rng = np.random.default_rng(seed)
    debt, income, noise = np.exp(rng.standard_normal((3, rows))).astype(np.float32)
    shop, serial = rng.integers(0, 60, rows), 2**40 + rng.integers(0, 1000, rows) / 8
    frame = pd.DataFrame({"debt": debt, "income": income, "noise": noise, "serial": serial})
    frame = frame.assign(shop=[f"s{i}" for i in shop], tags=[["a", "b"][: i % 3] for i in shop])
    frame.loc[rng.random(rows) < 0.05, "noise"] = np.nan
    y = 3 * np.sin(2 * np.log(debt / income)) + shop % 3 + (serial - 2**40) / 100
    return frame, y + 0.1 * rng.standard_normal(rows)


@pytest.fixture(scope="module")
def model():
    return fitted(Regressor(preset="accurate", learning_rate=0.3, max_leaves=6), *loans(1000, 0))


def test_it_finds_a_ratio_that_the_default_cannot(model):
    default = fitted(Regressor(learning_rate=0.3, max_leaves=6), *loans(1000, 0))
    test = loans(1000, 1)
    assert model.evaluate(*test, verbose=0) < 0.5 * default.evaluate(*test, verbose=0)
    text = summary_of(model)
    assert ("debt / income" in text or "income / debt" in text) and "Blend of trees" in text


@pytest.mark.parametrize("format", FORMATS)
def test_it_exports(model, format, tmp_path):
    x = loans(12, 2)[0]
    x.loc[:2, "debt"] = np.array([np.nan, np.inf, -1], np.float32)
    assert_agrees(model, exported(model, format, tmp_path)(x), x)


def test_it_explains_in_the_users_columns(model):
    x = loans(200, 2)[0]
    found = model.explain(x)
    assert found.feature_names == list(x) == sorted(model.feature_importances(), key=list(x).index)
    np.testing.assert_allclose(found.values.sum(1) + found.base_values, model.predict(x), atol=1e-4)
    sizes = dict(zip(x, np.abs(found.values[..., 0]).mean(axis=0), strict=True))
    assert sizes["noise"] < 0.1 * min(sizes["debt"], sizes["income"])


def test_it_saves_and_trains_on(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded, data = keras.saving.load_model(tmp_path / "model.keras"), loans(500, 3)
    np.testing.assert_array_equal(loaded.predict(data[0]), model.predict(data[0]))
    assert summary_of(loaded) == summary_of(model)
    loaded.num_trees = model.num_rounds + 5
    assert fitted(loaded, *data).num_rounds == model.num_rounds + 5
    assert loaded.evaluate(*data, verbose=0) < model.evaluate(*data, verbose=0)


def test_merged_models_predict_the_weighted_mean_round_by_round():
    x, y = mixed()
    parts = [fitted(Regressor(num_trees=n, seed=n), x, y) for n in (3, 6, 5)]
    shares, merged = [0.2, 0.5, 0.3], Regressor()
    state = mean_of([*map(trained_model, parts)], shares, parts[0]._learned().known, True)
    merged._fitter.run.store.commit(state)
    for rounds in (2, 4, None):
        expected = np.average([p.predict(x, num_trees=rounds) for p in parts], 0, shares)
        np.testing.assert_allclose(merged.predict(x, num_trees=rounds), expected, atol=1e-5)


def test_an_epoch_is_a_member_and_num_trees_is_exact(capsys):
    model, held = Classifier(**QUICK, override_global_step_value=99), numeric(seed=1)
    model.compile(metrics=["accuracy"])
    held = held[0], three_classes(held[1])
    history = model.fit(X, three_classes(Y), validation_data=held, verbose=2).history
    count = len(history["loss"])
    assert count > 1 and f"{count}/{count}" in capsys.readouterr().out
    assert (model.num_rounds, model.global_step.numpy()) == (8, 99)
    assert [history["val_loss"][-1], history["val_accuracy"][-1]] == model.evaluate(
        *held, verbose=0
    )


def test_with_early_stopping_num_trees_is_only_a_limit():
    model = Regressor(preset="accurate", num_trees=1000, learning_rate=0.4)
    stop = keras.callbacks.EarlyStopping(patience=50, restore_best_weights=True)
    assert fitted(model, X, Y, validation_split=0.2, callbacks=[stop]).num_rounds < 300


def test_constraints_hold():
    rising = fitted(Regressor(**QUICK, monotone_constraints={"0": 1}), X, Y)
    rows = np.repeat(X[:40], 20, axis=0)
    rows[:, 0] = np.tile(np.linspace(-3, 3, 20), 40)
    assert (np.diff(rising.predict(rows).reshape(40, 20)) >= 0).all()
    additive = fitted(Regressor(**QUICK, interaction_constraints=[]), X, Y)
    steps = np.diff(additive.predict(rows).reshape(40, 20))
    assert steps.std(axis=0).max() < 1e-5 < steps.std()
    narrow = Regressor(**QUICK, max_number_of_unique_feature_columns=2)
    gains = fitted(narrow, np.c_[X, X[:, :3] + 0.1 * X[:, 3:]], Y).feature_importances()
    assert np.count_nonzero([*gains.values()]) == 2


def test_the_order_of_the_rows_changes_nothing():
    order = np.random.default_rng(0).permutation(len(Y))
    assert_same_bytes(
        fitted(Regressor(**QUICK), X, Y), fitted(Regressor(**QUICK), X[order], Y[order])
    )


def test_in_time_order_the_latest_rows_are_learned_too():
    x = pd.DataFrame(X).assign(day=pd.date_range("2024-01-01", periods=len(Y)), new=0)
    x.loc[280:, "new"] = 1
    model = fitted(Regressor(**QUICK, time_column="day"), x, Y + 20 * x["new"])
    assert (model.predict(x[280:])[:, 0] - Y[280:]).mean() > 17
    blend = next(line for line in summary_of(model).splitlines() if "Blend of trees" in line)
    assert blend.count("plain") == 1 and "deep" not in blend
    assert sum(map(int, re.findall(r"(\d+)%", blend))) == pytest.approx(100, abs=1)


@pytest.mark.parametrize("steps", [15, 70], ids=["first member", "later"])
def test_an_interruption_leaves_a_usable_model(steps, monkeypatch):
    step, left = fold_models.MemoryTrainer.step, iter(range(steps))

    def interrupted(trainer):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return step(trainer)

    model = Regressor(**QUICK)
    monkeypatch.setattr(fold_models.MemoryTrainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fitted(model, X, Y)
    assert model.evaluate(X, Y, verbose=0) < 0.5 * Y.var()


def test_a_restart_gives_the_same_model(tmp_path):
    crash = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: 1 / (epoch - 1))
    with pytest.raises(ZeroDivisionError):
        fitted(
            Regressor(**QUICK), X, Y, callbacks=[keras.callbacks.BackupAndRestore(tmp_path), crash]
        )
    again = fitted(Regressor(**QUICK), X, Y, callbacks=[keras.callbacks.BackupAndRestore(tmp_path)])
    assert_same_bytes(again, fitted(Regressor(**QUICK), X, Y), ignore=["global_step"])


def test_other_kinds_of_model():
    bounds = fitted(QuantileRegressor(quantiles=[0.1, 0.9], **QUICK), X, Y).predict(X)
    assert 0.7 < np.mean((bounds[:, 0] < Y) & (bounds[:, 1] > Y)) < 0.97
    x = pd.DataFrame(X).assign(query=np.arange(len(Y)) // 10)
    ranker = fitted(Ranker(query_column="query", **QUICK), x, three_classes(Y))
    assert np.corrcoef(ranker.predict(x)[:, 0], Y)[0, 1] > 0.7
    assert BoostedTreesRegressor(**QUICK).fit(X, Y).score(X, Y) > 0.85
    assert fitted(Regressor(**QUICK), X[:10], Y[:10]).num_rounds == 8  # Too few for folds.


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Regressor(preset="acurate"), "accurate"),
        (lambda: Regressor(None, 100, preset="accurate"), "examples_per_layer"),
        (lambda: Regressor(preset="accurate", average_last_n_trees=3), "averages whole models"),
        (lambda: tfbt.cross_validate(Regressor(**QUICK), X, Y), "folds of its own"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
