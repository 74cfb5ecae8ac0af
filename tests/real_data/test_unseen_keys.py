"""Keys that will not recur, when the user has said nothing of time or groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support import Classifier, Regressor, coin, fitted, summary_of

import tf_boosted as tfbt
from tf_boosted.data.table import read_table
from tf_boosted.export.signature import infer_inputs
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.models.base import trained_model

pytestmark = pytest.mark.filterwarnings("ignore:No value of column")


def visits(seed, name=str):
    rng = np.random.default_rng(seed)
    traits, who = rng.normal(size=(500, 3)), np.repeat(np.arange(500), 8)
    x = pd.DataFrame(traits[who] + rng.normal(size=(4000, 3)) / 2, columns=list("abc"))
    ids = rng.choice(10**6, 500, replace=False)
    x["patient"] = [name(f"{i}") for i in ids[who]]
    return x, coin(rng, 1.5 * traits[:, 0] - traits[:, 1])[who]


@pytest.mark.parametrize("num_trees", [None, 100])
def test_new_patients_are_judged_by_their_other_columns_and_known_ones_are_known(num_trees):
    """Without the id, the least loss is about 0.54."""
    (x, y), (new_x, new_y) = (visits(seed, "p{}".format) for seed in (0, 1))
    model = fitted(Classifier(num_trees=num_trees), x, y)
    assert log_loss(new_y, model.predict(new_x)) < 0.6
    assert log_loss(y, model.predict(x)) < 0.05


def test_an_id_that_is_a_number_is_held_out_whole():
    with pytest.warns(
        tfbt.BoostedTreesWarning, match="'patient' have the same label.*group_column"
    ):
        model = fitted(Classifier(), *visits(0, int))
    assert "of the values of 'patient'" in summary_of(model)
    x, y = visits(1, int)
    assert log_loss(y, model.predict(x)) < 0.6


@pytest.mark.parametrize("function", [np.sqrt, lambda x: x % 50 > 25, lambda x: x == 7])
def test_a_function_of_a_count_is_no_id(function):
    x = np.random.default_rng(0).integers(200, size=(2000, 2))
    assert "of the rows" in summary_of(fitted(Regressor(), x, 1.0 * function(x[:, 0])))


def test_a_number_beyond_training_makes_a_new_key_and_needs_no_float64():
    rng = np.random.default_rng(0)
    shop, day = rng.integers(50, size=8000), rng.integers(10, size=8000)
    x = pd.DataFrame({"shop": [f"s{i}" for i in shop], "day": day / 10})
    model = trained_model(fitted(Regressor(num_trees=5), x, rng.normal(size=(50, 10))[shop, day]))
    table = read_table({"shop": ["s1"] * 2, "day": [0.9, 1.0]})
    last, later = EncodedTable(model.schema, table).batch(slice(None)).dense[:, -2:]
    assert last[1] > 5
    assert later.tolist() == [0, 1]
    assert [item.spec.dtype for item in infer_inputs(model)] == ["string", "float32"]


def test_statistics_do_not_spoil_a_forecast():
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(size=(100, 120)) * 0.3, 1).ravel() + rng.normal(size=12000) / 2
    shop, day = np.divmod(np.arange(12000), 120)
    lags = {f"lag{k}": np.where(day >= k, np.roll(y, k), np.nan) for k in (1, 2)}
    x, past = pd.DataFrame({"shop": [f"k{i}" for i in shop], "day": day, **lags}), day < 90
    default, without = (
        fitted(Regressor(category_statistics=flag), x[past], y[past]).evaluate(
            x[~past], y[~past], verbose=0
        )
        for flag in (None, False)
    )
    assert default < 1.1 * without


def test_many_stores_that_recur_are_learned_as_well_as_without_statistics():
    rng = np.random.default_rng(0)
    store, price = rng.integers(300, size=40_000), rng.normal(size=40_000)
    levels, slopes = rng.normal([0, 1], [2, 0.3], (300, 2))[store].T
    y = levels + slopes * price + 0.3 * rng.normal(size=40_000)
    x = pd.DataFrame({"store": [f"s{i}" for i in store], "price": price})
    default, without = (
        fitted(Regressor(category_statistics=flag), x[:30_000], y[:30_000]).evaluate(
            x[30_000:], y[30_000:], verbose=0
        )
        for flag in (None, False)
    )
    assert default < 1.1 * without
