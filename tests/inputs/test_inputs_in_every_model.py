"""The promises about inputs hold for every model class, in memory and streaming.

Every class in both ways takes two minutes, and runs with TF_BOOSTED_TEST_ALL=1. Otherwise a
selection does, which has each way of reading a table and each way of training.
"""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import tensorflow as tf
from support import Classifier, Estimator, QuantileRegressor, Ranker, Regressor

import tf_boosted as tfbt

ROWS = 96
RNG = np.random.default_rng(0)
LEVELS = RNG.integers(0, 4, (7, ROWS))
FRAME = pd.DataFrame(
    {
        "other": RNG.integers(0, 9, ROWS) / 4,
        "unit price": np.array([np.nan, -np.inf, 0.5, np.inf])[LEVELS[0]],
        "größe": LEVELS[1],
        "a,b[0]": pd.Series(np.array([None, "Oslo", "Köln", "<b>"])[LEVELS[2]], dtype=object),
        "a-b": pd.array([None, 1, 2, 3], "Int64")[LEVELS[3]],
        "a_b": pd.array([None, False, True, True], "boolean")[LEVELS[4]],
        7: np.array(["NaT", "2024-01-01", "2024-01-02", "2024-01-03"], "M8[s]")[LEVELS[5]],
        "tags": [[[], ["a"], ["b"], ["a", "b"]][level] for level in LEVELS[6]],
    }
)
# From 0 to 1, as every kind of label can be made from.
TARGET = (LEVELS.sum(axis=0).argsort().argsort() + 0.5) / ROWS
ONLY_OTHER = {"dnn_feature_columns": ["other"]}


@dataclasses.dataclass(frozen=True)
class Kind:
    """A model class, and how to put a table and a target from 0 to 1 to it."""

    model: Callable
    labels: Callable
    streaming: bool = False

    @property
    def is_combined(self):
        return "Combined" in getattr(self.model, "func", self.model).__name__

    @property
    def keywords(self):
        return getattr(self.model, "keywords", {})

    def new(self, rows=ROWS, **options):
        options = {"num_trees": 3, "max_tree_depth": 3, "learning_rate": 0.5, **options}
        options = {"subsample": 1.0, "min_examples_per_leaf": 1, **options}
        size = rows if self.streaming else None
        if not self.is_combined:
            options.pop("dnn_feature_columns", None)
            return self.model(examples_per_layer=size, **options)
        model = self.model(
            tree_examples_per_layer=size, dnn_hidden_units=[4], dnn_steps_to_train=1, **options
        )
        model.compile(run_eagerly=True)  # Tracing takes far longer than one step.
        return model

    def features(self, x):
        """The columns that training needs. A pair sets each row against the first."""
        if "query_column" in self.keywords:
            return {**x, "query": np.arange(len(x["other"])) % ROWS // 8}
        if "ranking_model_pair_keys" in self.keywords:
            rivals = {f"b.{name}": _like(values) for name, values in x.items()}
            return {f"a.{name}": values for name, values in x.items()} | rivals
        return x

    def fit(self, x, target=TARGET, model=None, convert=lambda x: x, **arguments):
        model = model or self.new()
        y = arguments.pop("y") if "y" in arguments else self.labels(target)
        arguments = {"batch_size": 4 * ROWS, "shuffle": False, "verbose": 0, **arguments}
        model.fit(convert(self.features(x)), y, **arguments)
        return model


def _like(values):
    """The same column, with every row as the first."""
    first = np.zeros(np.shape(values)[0], int)
    return values.iloc[first].reset_index(drop=True) if hasattr(values, "iloc") else values[first]


def classes(target):
    return np.array(["low", "mid", "top"])[(target * 3).astype(int)]


def counts(target):
    return np.floor(target * 4)


def with_head(model):
    return functools.partial(model, head=tfbt.heads.PoissonHead())


MODELS = {
    "classifier": Kind(Classifier, classes),
    "regressor": Kind(Regressor, np.sqrt),
    "quantiles": Kind(functools.partial(QuantileRegressor, quantiles=[0.3, 0.7]), np.sqrt),
    "lists": Kind(functools.partial(Ranker, query_column="query"), counts),
    "pairs": Kind(functools.partial(Ranker, ranking_model_pair_keys=["a", "b"]), np.round),
    "estimator": Kind(with_head(Estimator), counts),
    "combined classifier": Kind(tfbt.DNNBoostedTreeCombinedClassifier, classes),
    "combined regressor": Kind(tfbt.DNNBoostedTreeCombinedRegressor, np.sqrt),
    "combined estimator": Kind(with_head(tfbt.DNNBoostedTreeCombinedEstimator), counts),
}
KINDS = {
    f"{name}, {'streaming' if streaming else 'in memory'}": dataclasses.replace(
        kind, streaming=streaming
    )
    for name, kind in MODELS.items()
    for streaming in (False, True)
}
SELECTION = [
    *(f"{name}, in memory" for name in ("classifier", "quantiles", "pairs", "combined classifier")),
    *(f"{name}, streaming" for name in ("regressor", "lists", "estimator", "combined regressor")),
]


@pytest.fixture(scope="module", params=KINDS if os.getenv("TF_BOOSTED_TEST_ALL") else SELECTION)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(scope="module")
def model(kind):
    return kind.fit(FRAME)


def assert_alike(first, second, x=FRAME, other_x=None, tolerance=0.0):
    expected = second.predict_logits(x if other_x is None else other_x)
    assert np.ptp(expected, axis=0).all()
    np.testing.assert_allclose(first.predict_logits(x), expected, rtol=tolerance, atol=tolerance)


def as_arrow(x):
    return pa.table({str(name): pa.array(values, from_pandas=True) for name, values in x.items()})


def as_lists(x):
    return {name: list(values) for name, values in x.items()}


def as_polars(x):
    return pl.from_arrow(as_arrow(x))


def test_containers_give_one_model_and_stay_as_they_were(kind, model):
    frame = FRAME.copy()
    for convert in (as_polars, as_lists):
        assert_alike(kind.fit(frame, convert=convert), model, convert(frame), FRAME)
    assert_alike(model, model, as_arrow(frame), FRAME)
    pd.testing.assert_frame_equal(frame, FRAME)


def test_a_dataset_gives_the_model_of_its_arrays(kind):
    x = {"other": FRAME["other"].to_numpy(), "city": FRAME["a,b[0]"].fillna("").to_numpy()}
    rows = tf.data.Dataset.from_tensor_slices((kind.features(x), kind.labels(TARGET)))
    model = kind.new()
    with pytest.raises(ValueError, match="Batch it"):
        model.fit(rows, verbose=0)
    with pytest.raises(ValueError, match="never ends"):
        kind.new().fit(rows.batch(ROWS), validation_data=rows.batch(ROWS).repeat(), verbose=0)
    # A query that ends a batch waits for the next, so there the batches are not those of arrays.
    if not (kind.streaming and "query_column" in kind.keywords):
        model.fit(rows.batch(ROWS), batch_size=ROWS, shuffle=False, verbose=0)
        assert_alike(model, kind.fit(x), x)


def test_the_same_values_in_another_form_get_the_same_prediction(model):
    city = FRAME["a,b[0]"]
    for form in (
        FRAME[FRAME.columns[::-1]].assign(extra="x"),
        {**FRAME, "a,b[0]": pd.Categorical(city, ["Oslo", "unused", "Köln", "<b>"])},
        *({**FRAME, "a,b[0]": city.where(city.notna(), gap)} for gap in ("", np.nan, pd.NA, "new")),
        {**FRAME, "größe": LEVELS[1].astype(np.float32), "a-b": FRAME["a-b"].astype(float)},
        {**FRAME, "größe": pd.Categorical(LEVELS[1]), "a_b": FRAME["a_b"].astype(object)},
        {**FRAME, 7: FRAME[7].astype("M8[ns]").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")},
    ):
        assert_alike(model, model, form, FRAME)
    for name in FRAME.columns[1:-1]:
        missing = FRAME[FRAME[name].isna()].reset_index(drop=True)
        for gap in (None, np.nan, pd.NaT, ""):
            found = model.predict({**missing, name: pd.Series([gap] * len(missing))})
            np.testing.assert_array_equal(found, model.predict(missing))


def test_no_rows_and_one_row(kind, model):
    expected = model.predict(FRAME)
    assert model.predict(FRAME[:0]).shape == (0, expected.shape[1])
    np.testing.assert_allclose(model.predict(FRAME[5:6]), expected[5:6], atol=1e-6)
    with pytest.raises(ValueError, match="no rows"):
        kind.fit(FRAME[:0], TARGET[:0])


def test_what_cannot_be_matched_is_refused_by_name(model):
    for x, message in (
        (FRAME.drop(columns=["größe", 7]), "lacks 'größe', '7'"),
        (pd.concat([FRAME, FRAME["a-b"]], axis=1), "repeats 'a-b'"),
        (np.zeros((2, FRAME.shape[1])), "named columns"),
        ({**FRAME, "größe": ["1,5", " 12", "?"] * (ROWS // 3)}, "'größe' held numbers"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            model.predict(x)


def test_a_reloaded_and_a_traced_model_agree(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_alike(loaded, model)
    tensors = {
        **{
            name: FRAME[name].to_numpy(float, na_value=np.nan)
            for name in FRAME.columns[[0, 1, 2, 4, 5]]
        },
        "a,b[0]": tf.constant(FRAME["a,b[0]"].fillna("unseen").tolist()),
        "7": FRAME[7].to_numpy("M8[ns]").view(np.int64),
        "tags": tf.ragged.constant(FRAME["tags"].tolist()),
    }
    traced = tf.function(loaded, autograph=False)(tensors)
    np.testing.assert_allclose(traced, model.predict(FRAME), atol=1e-5)


def test_only_the_order_of_values_matters_at_any_precision(kind):
    columns = {
        "float64": 1.7e9 + np.arange(4),
        "range": np.array([-np.inf, -1e300, 1e-300, np.inf]),
        "int64": 2**62 + np.arange(4),
        "time": np.datetime64("2024-01-01", "ns") + np.arange(4),
    }
    plain = {"other": FRAME["other"], **dict(zip(columns, LEVELS, strict=False))}
    awkward = {**plain, **{name: values[plain[name]] for name, values in columns.items()}}
    awkward |= {"constant": np.ones(ROWS), "absent": np.full(ROWS, np.nan)}
    first, second = (kind.fit(x, model=kind.new(**ONLY_OTHER)) for x in (awkward, plain))
    assert_alike(first, second, awkward, plain)
    assert all(first.feature_importances()[name] > 0 for name in columns)


def test_sparse_and_dense_forms_agree(kind):
    matrix = (LEVELS * (LEVELS[0] > 0)).T.astype(np.float32)  # Some rows store nothing.
    dense, sparse = (
        {"other": FRAME["other"], "m": form(matrix)} for form in (np.array, scipy.sparse.csr_array)
    )
    first, second = (kind.fit(x, model=kind.new(**ONLY_OTHER)) for x in (sparse, dense))
    assert_alike(first, second, sparse, dense)
    assert_alike(first, second, dense, sparse)


def test_zero_weights_and_the_scale_of_weights(kind):
    weights = 1.0 + LEVELS[0]
    expected = kind.fit(FRAME, sample_weight=weights)
    junk = FRAME.assign(**{"a,b[0]": "junk", "other": 1e9})
    padded = kind.fit(
        pd.concat([FRAME, junk], ignore_index=True).astype(FRAME.dtypes),
        np.r_[TARGET, TARGET[::-1]],
        sample_weight=np.r_[weights, 0 * weights],
    )
    assert_alike(padded, expected)
    for scale in (2.0**-70, 2.0**70):
        assert_alike(kind.fit(FRAME, sample_weight=weights * scale), expected, tolerance=1e-5)


def test_bad_labels_and_weights_leave_a_model_that_trains(kind, model):
    fresh, y = kind.new(), kind.labels(TARGET)
    for arguments, message in (
        ({"y": y[1:]}, "y has 95"),
        ({"y": [*y[1:], np.nan]}, "row 95|row 19[01]"),
        ({"y": [*y[1:], np.inf]}, "row 95|row 19[01]"),
        ({"sample_weight": TARGET - 0.5}, "not negative"),
        ({"sample_weight": TARGET * np.nan}, "finite"),
    ):
        with pytest.raises(ValueError, match=message):
            kind.fit(FRAME, model=fresh, **arguments)
    assert_alike(kind.fit(FRAME, model=fresh, y=y[:, None]), model)


def test_suspect_features_get_a_warning(kind):
    with pytest.warns(tfbt.BoostedTreesWarning, match="'size' holds text"):
        kind.fit({"other": TARGET, "size": np.array(["1,5", " 12", "3", "4"])[LEVELS[0]]})
    with pytest.warns(tfbt.BoostedTreesWarning, match="constant"):
        model = kind.fit({"other": np.ones(ROWS)})
    assert not np.ptp(model.predict({"other": TARGET}), axis=0).any()


def test_one_row_and_one_label_give_finite_models(kind):
    for rows in (1, ROWS):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tfbt.BoostedTreesWarning)
            model = kind.fit(FRAME[:rows], np.full(rows, 0.9), kind.new(rows, num_trees=1))
        assert np.isfinite(model.predict_logits(FRAME)).all()


def test_a_rate_of_one_on_separable_data(kind):
    x, target = {"other": LEVELS[0] % 2}, LEVELS[0] % 2 * 0.9
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfbt.BoostedTreesWarning)
        model = kind.new(num_trees=12, max_tree_depth=1, learning_rate=1.0, l2=0.0)
        low, high = kind.fit(x, target, model).predict_logits({"other": [0, 1]})
    assert np.isfinite([low, high]).all()
    assert (low < high).all()


def test_a_row_of_zero_weight_needs_no_label(kind):
    x, y, weights = kind.features(FRAME), kind.labels(TARGET), np.arange(ROWS) < 88
    gaps = [*y[:88], *[None] * 8]
    model = kind.fit(FRAME, y=gaps, sample_weight=weights, validation_data=(x, gaps, weights))
    options = {"sample_weight": weights, "verbose": 0, "return_dict": True}
    expected = model.evaluate(x, y, **options)["loss"]
    assert model.evaluate(x, gaps, **options)["loss"] == pytest.approx(expected)
    assert model.history.history["val_loss"][-1] == pytest.approx(expected)
