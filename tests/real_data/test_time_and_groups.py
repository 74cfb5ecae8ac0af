"""`time_column` and `group_column`, and tables that are sorted by date."""

import keras
import numpy as np
import pandas as pd
import pytest
from support import Regressor, assert_same_trees, fitted, summary_of

import tf_boosted as tfbt
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import State
from tf_boosted.sklearn import BoostedTreesRegressor
from tf_boosted.training.dataset.derivation import prepare_features
from tf_boosted.training.dataset.sources import ExampleSource
from tf_boosted.training.dataset.structure import Structure
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.holdout.folds import later_folds

RNG = np.random.default_rng(0)
DAYS, WHO = RNG.integers(160, size=2000), RNG.integers(100, size=2000)
X = pd.DataFrame(
    {
        "who": [f"p{i}" for i in WHO],
        "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D"),
        "shop": [f"s{i}" for i in RNG.integers(60, size=2000)],
        "row": np.arange(2000.0),
        "size": RNG.normal(size=2000),
    }
)
Y = X["size"].to_numpy() + RNG.normal(size=2000)
IN_ORDER = np.argsort(DAYS, kind="stable")
TIME, GROUPS = {"time_column": "when"}, {"group_column": "who"}


def split(x, **options):
    source = ExampleSource(Regressor(**options)._chosen, Team(), x, Y, None)
    held = source.split_off(0.2)
    return [part.whole().table.columns["row"].values.astype(int) for part in (source, held)]


@pytest.mark.parametrize("options", [TIME, GROUPS, TIME | GROUPS], ids=str)
def test_validation_split_respects_them(options):
    kept, held = split(X, **options)
    assert "time_column" not in options or DAYS[kept].max() < DAYS[held].min()
    assert "group_column" not in options or not set(WHO[kept]) & set(WHO[held])
    if len(options) == 1:
        assert len(kept) + len(held) == len(Y)
        assert len(held) == pytest.approx(400, abs=25)


@pytest.mark.parametrize("step", [1, -1])
def test_a_sorted_table_is_in_time_order(step):
    x, y = X.iloc[IN_ORDER[::step]], Y[IN_ORDER[::step]]
    kept, held = split(x)
    assert DAYS[kept].max() < DAYS[held].min()
    model = fitted(Regressor(), x, y)
    assert "Ordered in time by 'when', as the rows were sorted by it" in summary_of(model)
    assert "chosen on the latest 3 periods" in summary_of(model)
    assert_same_trees(model, fitted(Regressor(**TIME), x, y))
    assert "in time" not in summary_of(fitted(Regressor(num_trees=1), X, Y))


def test_folds_by_time_and_group_share_neither():
    structure = Structure(DAYS * 1.0, WHO.astype(np.uint64))
    folds = later_folds(structure, np.array([0.4, 0.6, 0.8]), 0, Team())
    assert len(folds) == 3
    for training, held in folds:
        assert DAYS[training].max() < DAYS[held].min()
        assert not set(WHO[training]) & set(WHO[held])


@pytest.mark.parametrize("options", [TIME, GROUPS], ids=str)
def test_a_rows_statistics_hold_no_label_of_its_own_group_or_of_later_rows(options):
    """Labels are swapped among the rows that it may not see, which leaves their mean alone."""

    def means(y):
        run = Regressor(
            center_bias=False, interaction_constraints=[list(X)[1:]], **options
        )._fitter.run
        rows = TrainingRows.read(
            run, State(), ExampleSource(run.settings, Team(), X, y, None).whole(), None
        )
        return prepare_features(rows.state, run, rows).tables[-1].features[0]

    barred = DAYS >= 100 if options is TIME else WHO == 3
    watched, swapped = (DAYS <= 100 if options is TIME else barred), Y.copy()
    swapped[barred] = Y[barred][::-1]
    before, after = means(Y), means(swapped)
    np.testing.assert_allclose(before[watched], after[watched], atol=1e-6)
    assert not np.allclose(before, after, atol=1e-3)


def test_a_group_column_is_a_feature_only_if_named(tmp_path):
    model = fitted(Regressor(**TIME, **GROUPS), X, Y)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert set(loaded.feature_importances()) == {"when", "shop", "row", "size"}
    assert "Ordered in time by 'when'\nGrouped by 'who'" in summary_of(loaded)
    np.testing.assert_array_equal(loaded.predict(X.drop(columns="who")), model.predict(X))
    named = fitted(Regressor(num_trees=2, feature_columns=["who", "size"], **GROUPS), X, Y)
    assert set(named.feature_importances()) == {"who", "size"}


def test_the_future_is_not_predicted_from_the_last_day_alone():
    when = pd.date_range("2024-01-01", periods=24 * 160, freq="h")
    y = 10.0 * (when >= when[-12])
    model = fitted(Regressor(num_trees=60, learning_rate=0.5), {"when": when}, y)
    assert model.predict({"when": when[-12:]}).mean() > 9
    assert model.predict({"when": when + pd.Timedelta(days=160)}).mean() < 1.5


def test_a_network_and_a_stream_take_them():
    options = {"num_trees": 2, **TIME, **GROUPS}
    combined = tfbt.DNNBoostedTreeCombinedRegressor(
        dnn_hidden_units=[4], dnn_steps_to_train=3, **options
    )
    for model in (combined, Regressor(None, 1000, max_tree_depth=2, **options)):
        fitted(model, X, Y, validation_split=0.2)
        assert np.isfinite(model.predict(X.drop(columns="who"))).all()


def test_the_scikit_learn_wrapper_holds_out_as_the_model_does():
    options = {"num_trees": 5, **GROUPS}
    wrapper = BoostedTreesRegressor(early_stopping=True, validation_fraction=0.2, **options).fit(
        X, Y
    )
    model = fitted(Regressor(**options), X, Y, validation_split=0.2)
    found, expected = (m.history.history["val_loss"] for m in (wrapper.model_, model))
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert (wrapper.feature_importances_[0], wrapper.feature_importances_.argmax()) == (0, 4)


@pytest.mark.parametrize(
    ("options", "changes", "error", "message"),
    [
        ({"time_column": "wen"}, {}, ValueError, "needed for time_column. Did you mean 'when'"),
        ({"group_column": "woh"}, {}, ValueError, "needed for group_column"),
        ({"group_column": "woh", "examples_per_layer": 99}, {}, ValueError, "for group_column"),
        ({"time_column": "size"}, {}, TypeError, "must hold dates, but holds numbers"),
        ({"time_column": "shop"}, {}, TypeError, "must hold dates, but holds text"),
        ({"time_column": ["when"]}, {}, TypeError, "name of one column"),
        (TIME, {"when": X["when"][0]}, ValueError, "'when' is constant"),
        (TIME, {"when": X["when"].where(X.index != 7)}, ValueError, "no date in row 7"),
        (GROUPS, {"who": "p"}, ValueError, "only one group"),
        (GROUPS, {"who": X["who"].where(X.index != 7)}, ValueError, "no value in row 7"),
    ],
)
def test_errors(options, changes, error, message):
    with pytest.raises(error, match=message):
        fitted(Regressor(**options), X.assign(**changes), Y)
