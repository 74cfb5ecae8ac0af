"""A date's calendar parts, against pandas and in every format."""

import keras
import numpy as np
import pandas as pd
import pytest
from runtimes import FORMATS, assert_agrees, exported
from support import Regressor, assert_same_bytes, fitted, summary_of

import tf_boosted as tfbt
from tf_boosted.features.calendar import PARTS, Calendar, Clock
from tf_boosted.features.runtimes.arrays import ArrayOperations
from tf_boosted.features.transforms.calendar import CalendarParts
from tf_boosted.models.base import trained_model

QUICK = {"num_trees": 40, "learning_rate": 0.3}


def moments(rows, first, days, zone="UTC", seed=0):
    seconds = np.random.default_rng(seed).integers(days * 86400, size=rows)
    return pd.Series(np.datetime64(first, "s") + seconds).dt.tz_localize("UTC").dt.tz_convert(zone)


def traffic(when):
    at = when.dt
    return (
        5.0 * (at.hour == 8) + 3 * (at.day_of_week > 4) + 2 * (at.day < 4) + (at.month == 3)
    ).values


def parts_of(model):
    return [calendar.parts for calendar in trained_model(model).schema.calendars]


@pytest.mark.parametrize(
    ("zone", "first", "years"),
    [
        ("UTC", "1678-01-01", 583),
        ("America/St_Johns", "2012-01-01", 25),
        ("Asia/Kathmandu", "1950-01-01", 140),
        ("Australia/Lord_Howe", "1985-01-01", 50),
        ("Etc/GMT+11", "1900-01-01", 200),
    ],
)
def test_the_parts_are_those_of_pandas(zone, first, years):
    when = moments(300_000, first, years * 365, zone)
    nanoseconds = when.to_numpy("datetime64[ns]").view(np.int64)[:, None]
    transform = CalendarParts(Calendar(0, PARTS, Clock.of(when.dt.tz)))
    at = when.dt
    expected = np.c_[at.hour, at.day_of_week, at.day, at.day_of_year, at.month]
    np.testing.assert_array_equal(transform.apply(ArrayOperations(), nanoseconds), expected)


@pytest.fixture(scope="module")
def model():
    when = moments(6000, "2021-01-01", 730, "America/New_York")
    x = pd.DataFrame({"other": np.arange(6000) % 7.0, "when": when.where(when.index % 50 > 0)})
    return fitted(Regressor(**QUICK), x, traffic(when))


def later(rows=500):
    when = moments(rows, "2030-01-01", 365, "America/New_York", seed=1)
    return pd.DataFrame({"other": 1.0, "when": when}), traffic(when)


def test_a_later_year_is_predicted_and_the_column_gets_the_credit(model):
    x, y = later()
    assert np.abs(model.predict(x)[:, 0] - y).mean() < 0.1
    explanation = model.explain(x)
    assert explanation.feature_names == list(model.feature_importances())[::-1] == ["other", "when"]
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, model.predict_logits(x), atol=1e-5)
    assert "date, with its hour, weekday, day of month, day of year, month" in summary_of(model)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_takes_the_same_int64(model, format, tmp_path):
    x = later()[0]
    x.loc[::9, "when"] = pd.NaT
    x = {"other": x["other"].to_numpy("float32"), "when": x["when"].to_numpy("datetime64[ns]")}
    assert_agrees(model, exported(model, format, tmp_path)(x), x)


def test_the_zone_is_saved_and_every_container_has_it(model, tmp_path):
    import polars as pl
    import pyarrow as pa

    x, y = later(2000)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    in_utc = x.assign(when=x["when"].dt.tz_convert("UTC"))
    np.testing.assert_array_equal(loaded.predict(in_utc), model.predict(x))
    # A zone on which zoneinfo agrees with pandas 2's pytz, whose changes run from 1902 to 2037.
    x = x.assign(when=x["when"].dt.tz_convert("Europe/Istanbul"))
    first = fitted(Regressor(num_trees=3), x, y)
    for other in (pa.table(x), pl.from_pandas(x), x.astype({"when": object})):
        assert_same_bytes(fitted(Regressor(num_trees=3), other, y), first)


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (pd.date_range("2024-01-01", periods=100, freq="min"), []),
        (pd.date_range("2024-01-01", periods=100, freq="h"), [("hour",)]),
        (pd.date_range("2024-01-01", periods=100, freq="D"), [("weekday", "day of month")]),
        (pd.date_range("2024-01-01", periods=100, freq="7D"), [PARTS[2:]]),
        (pd.to_timedelta(np.arange(100) * 100, unit="h"), []),
    ],
)
def test_only_parts_that_vary_and_recur_are_added(dates, expected):
    assert parts_of(fitted(Regressor(num_trees=1), {"d": dates}, np.arange(100) % 3)) == expected


def test_they_can_be_switched_off_and_yield_to_a_monotone_constraint():
    x, y = later(2000)
    rising = {"monotone_constraints": {"when": 1}}
    for options in ({"learner_config": tfbt.LearnerConfig.tfbt()}, rising):
        assert not parts_of(fitted(Regressor(num_trees=1, **options), x, y))
    first, second = fitted(Regressor(num_trees=1), x, y), Regressor(num_trees=9, **rising)
    second.set_weights(first.get_weights())
    x = x.sort_values("when")
    added = fitted(second, x, y[x.index]).predict(x).astype(float) - first.predict(x)
    assert (np.diff(added[:, 0]) > -1e-6).all()
