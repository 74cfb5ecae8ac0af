"""A slip gets one warning that names the column, and clean data gets none."""

import datetime
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import Classifier, Ranker, Regressor, assert_same_bytes, fitted, mixed, numeric

import tf_boosted as tfbt
from tf_boosted.sklearn import BoostedTreesRegressor

ONE = {"num_trees": 1, "max_tree_depth": 2}
RNG = np.random.default_rng(0)
NOISE = RNG.random(300)


def said(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(w.message) for w in caught if w.category is tfbt.BoostedTreesWarning]


def assert_one_warning(action, *words):
    (message,) = said(action)
    assert all(word in message for word in words), message


def test_a_wholly_unseen_column():
    x, y = mixed()
    model = fitted(Regressor(**ONE), x, y)
    shouted, coded = x.assign(city=x.city.str.upper()), x.assign(city=np.arange(400) % 5)
    for action in (
        lambda: model.predict(shouted),
        lambda: model.predict(coded[:4]),
        lambda: model.evaluate(coded, y, verbose=0),
        lambda: fitted(Regressor(**ONE), x, y, validation_data=(shouted, y)),
    ):
        assert_one_warning(action, "'city'", "spelling")
    partly = x.assign(city=x.city.where(x.city == "Oslo", "Rome"))
    for clean in (shouted[:1], partly, x.assign(city=None)):
        assert not said(lambda clean=clean: model.predict(clean))


def test_a_column_of_which_nothing_is_kept():
    x, y = mixed(2000)
    x["order"] = [f"A-{i}" for i in range(2000)]
    assert_one_warning(lambda: fitted(Regressor(**ONE), x, y), "'order'", "Drop it")


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        ("{0}.5", "numbers"),
        ("${0},000.25", "numbers"),
        ("{0} %", "numbers"),
        ("{0},5 €", "numbers"),
        ("{0} kg", "numbers"),
        ("2024-03-{0:02}", "dates"),
        ("2024-03-{0:02}T10:30:00+01:00", "dates"),
        ("3/{0}/2024 9:05 PM", "dates"),
        ("{0}.03.2024", "dates"),
        ("{0} Mar 2024", "dates"),
        ("March {0}, 2024", "dates"),
        ("10:{0:02}", "times"),
    ],
)
def test_numbers_or_dates_typed_as_text(form, kind):
    x = {"when": [form.format(1 + i % 28) if i % 3 else "?" for i in range(300)], "a": NOISE}
    assert_one_warning(lambda: fitted(Regressor(**ONE), x, NOISE**2), "'when'", kind)
    assert not said(lambda: fitted(Regressor(**ONE, categorical_features=["when"]), x, NOISE**2))


@pytest.mark.parametrize(
    "values",
    [["1st", "2nd", "3rd"], ["10-20", "20-30"], ["May", "June"], ["1", "2", "more"], ["A1", "B2"]],
)
def test_ordinary_categories_are_not_taken_for_them(values):
    assert not said(lambda: fitted(Regressor(**ONE), {"c": np.resize(values, 300)}, NOISE))


def test_one_of_many_labels_among_many_features():
    rng = np.random.default_rng(0)
    x, y = rng.random((40, 300)), rng.random((40, 300))
    x[1:, 7] = y[1:, 100]
    assert not said(lambda: fitted(Regressor(**ONE), x, y))
    x[:, 250] = y[:, 200]
    assert_one_warning(lambda: fitted(Regressor(**ONE), x, y), "'250'")


def test_the_label_among_the_features():
    x, y = mixed()
    words = np.where(y > 0, "yes", "no")
    for model, column, labels in (
        (Classifier, y > 0, y > 0),
        (Classifier, words, y > 0),
        (Regressor, y.astype(np.float32), y),
        (Regressor, y, np.c_[-y, y]),
    ):
        with pytest.warns(tfbt.BoostedTreesWarning, match="'target' of x holds the labels"):
            fitted(model(**ONE), x.assign(target=column), labels)
    assert_one_warning(lambda: fitted(Regressor(**ONE), np.c_[y**2, y], y), "'1'")
    chosen = Regressor(**ONE, feature_columns=["size"])
    assert not said(lambda: fitted(chosen, x.assign(target=y), y))
    assert not said(lambda: fitted(Classifier(**ONE), x.assign(score=y), y > 0))


def test_one_index_in_two_orders():
    x, y = mixed()
    y, model = pd.Series(y), Regressor(**ONE)
    ordered = x.sort_values("count")
    assert_one_warning(lambda: fitted(model, ordered, y), "y.loc[x.index]")
    assert_one_warning(lambda: BoostedTreesRegressor(**ONE).fit(ordered, y), "y.loc[x.index]")
    weights = y.abs()[::-1]
    assert_one_warning(lambda: model.evaluate(x, y, verbose=0, sample_weight=weights), "sample_w")
    for labels in (y.loc[ordered.index], y.to_numpy(), y.set_axis(y.index + 400)):
        assert not said(lambda labels=labels: model.evaluate(ordered, labels, verbose=0))


@pytest.mark.parametrize("encode", [np.asarray, lambda y: np.eye(3)[y]], ids=["plain", "one-hot"])
def test_a_validation_split_that_cuts_off_a_class(encode):
    def fit(y):
        fitted(Classifier(n_classes=3, **ONE), NOISE, encode(y), validation_split=0.2)

    assert_one_warning(lambda: fit(np.arange(300) // 100), "no validation row of class '0', '1'")
    assert_one_warning(lambda: fit(np.r_[np.arange(290) % 2, [2] * 10]), "no training row")
    assert not said(lambda: fit(np.r_[2, np.arange(299) % 2]))


def test_prices_as_classes():
    prices = (NOISE * 5000).astype(int) * 100
    assert_one_warning(lambda: fitted(Classifier(**ONE), NOISE**2 // 0.1, prices), "regressor")
    declared = Classifier(label_keys=np.unique(prices), **ONE)
    assert not said(lambda: fitted(declared, NOISE**2 // 0.1, prices))
    assert not said(lambda: fitted(Classifier(**ONE), NOISE, np.arange(300) % 26))


@pytest.mark.parametrize(("loss", "shift"), [("poisson", -0.5), ("binary_crossentropy", 0.2)])
def test_labels_outside_a_compiled_loss_s_range(loss, shift):
    model = Regressor(**ONE)
    model.compile(loss=loss)
    assert_one_warning(lambda: fitted(model, NOISE, NOISE + shift), "another loss")


def test_labels_that_float32_cannot_tell_apart():
    y = 1e9 + (NOISE > 0.5)
    assert_one_warning(lambda: fitted(Regressor(**ONE), NOISE, y), "float64")
    assert not said(lambda: fitted(Regressor(dtype="float64", **ONE), NOISE, y))


def test_validation_data_may_be_a_list_of_one_pair_but_not_of_two():
    x, y = numeric()
    plain, listed = (
        fitted(Regressor(**ONE), x, y, validation_data=data).history.history
        for data in ((x, y), [(x, y)])
    )
    assert listed == plain
    with pytest.raises(ValueError, match="validation_data is one pair"):
        fitted(Regressor(**ONE), x, y, validation_data=[(x, y), (x, y)])


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_ranker_s_validation_split_holds_out_whole_queries(is_shuffled):
    x = pd.DataFrame({"f": RNG.random(700), "q": 100 + np.arange(700) // 7})
    y = (3 * x.f + 3 * RNG.random(700)).astype(int).to_numpy()
    rows = RNG.permutation(700) if is_shuffled else np.arange(700)
    x, y = x.iloc[rows], y[rows]
    held = (x.q >= 175).to_numpy()
    split = fitted(Ranker(query_column="q", **ONE), x, y, validation_split=0.253)
    given = Ranker(query_column="q", **ONE)
    fitted(given, x[~held], y[~held], validation_data=(x[held], y[held]))
    assert split.history.history == given.history.history


TIMES = [datetime.time(minutes // 60, minutes % 60) for minutes in range(0, 41 * 35, 35)]


@pytest.mark.parametrize(
    ("values", "table"),
    [
        (pd.period_range("2020-01", periods=41, freq="M"), pd.DataFrame),
        (pd.period_range("2020Q1", periods=41, freq="Q").tolist(), dict),
        (TIMES, pd.DataFrame),
        (TIMES, pl.DataFrame),
        (TIMES, pa.table),
    ],
)
def test_periods_and_times_of_day_keep_their_order(values, table):
    steps = np.arange(800) % 20 * 2
    x = table({"when": [None, *(values[step] for step in steps[1:])]})
    model = fitted(Regressor(num_trees=30, learning_rate=0.3), x, steps)
    unseen = [1, 21, 39, 40]
    found = model.predict(table({"when": [values[step] for step in unseen]}))[:, 0]
    np.testing.assert_allclose(found, unseen, atol=2.1)


def test_a_model_that_took_periods_for_categories_still_does():
    x = pd.DataFrame({"month": pd.period_range("2020-01", periods=4, freq="M").repeat(50)})
    y = np.repeat([0.0, 5, 1, 7], 50)
    model = fitted(Regressor(categorical_features=["month"], num_trees=3), x.astype(str), y)
    np.testing.assert_array_equal(model.predict(x), model.predict(x.astype(str)))


@pytest.mark.parametrize("name", [None, "row"])
def test_pandas_s_index_in_an_arrow_table_is_no_feature(name):
    x, y = mixed()
    x.index = pd.Index(np.argsort(np.argsort(y)), name=name)
    table, column = pa.Table.from_pandas(x), name or "__index_level_0__"
    assert column in table.column_names
    assert_same_bytes(fitted(Regressor(**ONE), table, y), fitted(Regressor(**ONE), x, y))
    wrapper = BoostedTreesRegressor(**ONE).fit(table, y)
    assert list(wrapper.feature_names_in_) == list(x)
    np.testing.assert_array_equal(wrapper.predict(table), wrapper.predict(x))
    asked = fitted(Regressor(feature_columns=[column], **ONE), table, y)
    assert np.corrcoef(asked.predict(table)[:, 0], y)[0, 1] > 0.9


def test_polars_and_arrow_agree_on_lists_of_one_size():
    rows = [[i % 4, 0] if i % 10 else None for i in range(100)]
    frame = pl.DataFrame({"v": pl.Series(rows, dtype=pl.Array(pl.Int64, 2))})
    first, second = (
        fitted(Regressor(**ONE), x, np.arange(100) % 4) for x in (frame, frame.to_arrow())
    )
    assert_same_bytes(first, second)
    np.testing.assert_array_equal(first.predict({"v": rows}), first.predict(frame))


def test_a_few_rows_of_a_wide_frame_are_read_as_many_are():
    x, y = mixed(1100)
    wide = pd.DataFrame(RNG.random((1100, 70), np.float32)).add_prefix("c")
    wide = pd.concat([wide.iloc[:, :30], x, wide.iloc[:, 30:]], axis=1).assign(flag=y > 1)
    model = fitted(Regressor(num_trees=10), wide, y + wide.c50)
    np.testing.assert_array_equal(model.predict(wide[:50]), model.predict(wide)[:50])


def test_chunks_of_a_categorical_column_keep_only_their_own_values():
    kinds = pd.CategoricalDtype([f"v{i}" for i in range(30_000)])
    x = pd.DataFrame({"s": pd.Categorical.from_codes(RNG.integers(-1, 300, 10_000), dtype=kinds)})
    y = RNG.random(10_000)
    tracemalloc.start()
    chunks = ((x[i : i + 200], y[i : i + 200]) for i in range(0, 10_000, 200))
    model, peak = fitted(Regressor(**ONE), chunks), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
    assert_same_bytes(model, fitted(Regressor(**ONE), x, y))
