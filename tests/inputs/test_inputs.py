"""What users bring as features, labels and weights."""

import datetime
import decimal

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import tensorflow as tf
from support import (
    Classifier,
    Regressor,
    assert_same_bytes,
    assert_same_trees,
    fitted,
    label_is_a_column,
    mixed,
    numeric,
)

import tf_boosted as tfbt

X, Y = numeric()
FRAME, TARGET = mixed()
COLUMNS = {
    "size": FRAME["size"].to_numpy(),
    "count": FRAME["count"].to_numpy(),
    "city": FRAME["city"].fillna("").to_numpy(object),
}


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return FRAME[100 * index :][:100], TARGET[100 * index :][:100]


def small(*data, **options):
    return fitted(Regressor(num_trees=5, **options), *data)


def fits_exactly(x, y, **options):
    model = Regressor(num_trees=1, learning_rate=1.0, l2=0.0, max_tree_depth=8, **options)
    np.testing.assert_allclose(fitted(model, x, y).predict(x)[:, 0], y, atol=1e-5)
    return model


@pytest.mark.parametrize(
    "form",
    [
        X.astype(np.float64),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(">f4"),
        X.astype(object),
        X.tolist(),
        tf.constant(X),
        pd.DataFrame(X),
        {"x": X},
    ],
    ids=lambda form: type(form).__name__,
)
def test_forms_of_a_matrix(form):
    model, expected = small(form, Y), small(X, Y)
    assert_same_trees(model, expected)
    np.testing.assert_array_equal(model.predict(form), expected.predict(X))


@pytest.mark.parametrize(
    "form",
    [
        FRAME.astype({"city": "category", "count": "Int64", "size": "Float64"}),
        FRAME.astype({"city": object, "count": float}),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(FRAME),
        pa.Table.from_pandas(FRAME),
        COLUMNS,
        {name: values.tolist() for name, values in COLUMNS.items()},
        {name: tf.constant(values)[:, None] for name, values in COLUMNS.items()},
    ],
    ids=lambda form: type(form).__name__,
)
def test_forms_of_a_table(form):
    expected = small(FRAME, TARGET)
    assert_same_bytes(small(form, TARGET), expected)
    np.testing.assert_array_equal(expected.predict(form), expected.predict(FRAME))


@pytest.mark.parametrize(
    "stream", [tf.data.Dataset.from_tensor_slices((COLUMNS, TARGET)).batch(64), Batches()], ids=type
)
def test_streams_of_a_table(stream):
    model = small(stream)
    assert_same_bytes(model, small(FRAME, TARGET))
    np.testing.assert_array_equal(model.predict(stream), model.predict(FRAME))
    assert model.evaluate(stream, verbose=0) == pytest.approx(
        model.evaluate(FRAME, TARGET, verbose=0)
    )


def test_the_callers_data_is_not_changed():
    frame, matrix = FRAME.copy(), scipy.sparse.csr_matrix(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3, 3]))
    small(frame, TARGET).predict(frame)
    small(matrix, [0.0, 1.0])
    pd.testing.assert_frame_equal(frame, FRAME)
    assert matrix.indices.tolist() == [1, 0, 1]


def test_columns_are_matched_by_name_or_plainly_by_position():
    model = small(FRAME, TARGET)
    for form in (FRAME[["city", "count", "size"]].assign(extra=1j), FRAME.to_numpy()):
        np.testing.assert_array_equal(model.predict(form), model.predict(FRAME))
    with pytest.raises(ValueError, match="named columns"):
        model.predict(X[:, :3])


def test_awkward_names_survive_saving(tmp_path):
    frame = pd.DataFrame(np.c_[X, X[:, :1]], columns=["unit price", "größe", "a-b", "a_b", 7])
    model = small(frame, Y)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))
    assert set(loaded.feature_importances()) == {"unit price", "größe", "a-b", "a_b", "7"}


def test_unseen_categories_go_with_missing_ones():
    model = small(FRAME, TARGET)
    predictions = [model.predict(FRAME.assign(city=city)) for city in (None, "", np.nan)]
    with pytest.warns(tfbt.BoostedTreesWarning, match="No value of column 'city'"):
        predictions += [model.predict(FRAME.assign(city=city)) for city in ("Graz", 17)]
    assert all(np.array_equal(found, predictions[0]) for found in predictions)


def test_integer_categories_are_looked_up_by_value():
    ids = np.arange(60) % 6 * 10
    model = fits_exactly({"id": ids}, np.isin(ids, [10, 40]) * 1.0, categorical_features=["id"])
    for form in (ids * 1.0, ids.astype(str), pd.Categorical(ids, categories=np.arange(60)[::-1])):
        np.testing.assert_array_equal(model.predict({"id": form}), model.predict({"id": ids}))


def test_a_set_split_can_hold_more_than_255_categories():
    ids = np.arange(3000) % 1000
    options = {
        "categorical_features": [0],
        "category_smoothing": 0.0,
        "category_statistics": False,
        "max_categories_per_split": 500,
    }
    model = fits_exactly(ids, ids % 2 * 1.0, **options)
    assert np.sum(model.ensemble_categories.numpy() >> 32 == 0) == 500


@pytest.mark.filterwarnings("ignore:Column 'id' is of no use")
def test_an_id_column_does_no_harm():
    (train, y), (test, y_test) = mixed(3000), mixed(1000, seed=1)
    losses = [
        fitted(Regressor(num_trees=40), add(train), y).evaluate(add(test), y_test, verbose=0)
        for add in (lambda f: f, lambda f: f.assign(id=[f"u{i}" for i in f.index]))
    ]
    assert losses[1] <= 1.02 * losses[0]


def test_missing_and_infinite_values_are_told_apart():
    x = np.tile([np.nan, -np.inf, -1e300, 0, 1e300, np.inf], 5)
    fits_exactly(x, np.tile(np.arange(6.0), 5))
    fits_exactly(np.tile([np.nan, 1.0], 5), np.tile([0.0, 1.0], 5))


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(40),
        1e-60 * np.arange(40),
        2**62 + np.arange(40),
        np.datetime64("2024-01-01", "ns") + np.arange(40),
        pd.date_range("2024-01-01", periods=40, freq="s", tz="Europe/Oslo"),
        [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(40)],
    ],
    ids=["float64", "tiny", "int64", "nanoseconds", "zoned", "dates"],
)
def test_values_are_told_apart_in_their_own_precision(values):
    fits_exactly({"at": values}, np.arange(40) // 7 * 1.0)


DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
LEVELS = np.arange(40) % 4 * 1.0


@pytest.mark.parametrize(
    "values",
    [
        [True, False, True],
        [2**63 + 1, 2**63 + 2, 2**63 + 3],
        [decimal.Decimal(text) for text in ("1.5", "2.5", "3.5")],
        [b"a", b"\xff", b"c"],
        DAYS,
        [datetime.datetime(2024, 1, 1, hour, tzinfo=datetime.timezone.utc) for hour in (1, 2, 3)],
        [datetime.timedelta(days) for days in (1, 2, 3)],
        [[0.5, 1.0], [1.5, 1.0], [2.5, 1.0]],
        [[0.0, 1.0], [1.0, 1.0], [2.0, 1.0]],
    ],
    ids=lambda values: str(values[0]),
)
def test_values_with_gaps_read_alike_in_every_container(values):
    y = np.tile([0.0, 1.0, 2.0 * (values[0] != values[2]), 3.0], 10)
    column = [*values, None] * 10
    forms = [column, pd.Series(column, dtype=object), pl.Series(column)]
    forms.append(pa.array(column, pa.uint64() if type(values[0]) is int else None))
    if not isinstance(values[0], list):
        forms.append(pd.Series(forms[1], dtype="category"))
    for trained_on in (forms[0], forms[-1]):
        model = fits_exactly({"a": trained_on}, y)
        for form in forms:
            np.testing.assert_allclose(model.predict({"a": form})[:, 0], y, atol=1e-5)
        assert model.predict({"a": [None]}) == pytest.approx(3)
        assert model.predict({"a": []}).shape == model.predict([]).shape == (0, 1)


@label_is_a_column
def test_arrays_of_unusual_kinds(tmp_path):
    np.save(tmp_path / "x.npy", LEVELS)
    moments = np.datetime64("2024-01-01", "ns") + LEVELS.astype(int)
    for values in (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        np.broadcast_to(LEVELS[:, None], (40, 2)),
        *(LEVELS.astype(dtype) for dtype in (np.float16, np.longdouble, np.uint8, ">i8")),
        moments.astype(">M8[ns]"),
        pl.Series(LEVELS).cast(pl.Int128),
        [1, 2, 10**30, 10**400] * 10,
        list(tf.constant(LEVELS)),
    ):
        fits_exactly({"a": values}, LEVELS)
    masked = fits_exactly({"a": np.ma.array(moments, mask=LEVELS == 3)}, LEVELS)
    assert masked.predict({"a": moments[:3]})[:, 0] == pytest.approx([0, 1, 2], abs=1e-5)


def test_integers_stand_for_dates_only_as_nanoseconds():
    dates = np.array([*DAYS, None] * 10, "M8[ns]")
    model = fits_exactly({"at": dates}, LEVELS)
    found = model.predict({"at": dates.view(np.int64)})
    np.testing.assert_allclose(found[:, 0], LEVELS, atol=1e-5)
    for unit in ("D", "s", "ms", "us"):
        with pytest.raises(TypeError, match=r"'at' held dates.*too small to be nanoseconds"):
            model.predict({"at": dates.astype(f"M8[{unit}]").view(np.int64)})


def test_dates_too_far_to_tell_apart_get_a_warning():
    fits_exactly({"at": [*DAYS, datetime.date.max] * 10}, LEVELS)
    with pytest.warns(tfbt.BoostedTreesWarning, match="1400-01-01 to 1500-01-01 count as one"):
        small({"at": np.array(["1400", "1500", "2000", "2001"] * 10, "M8[D]")}, LEVELS)


@label_is_a_column
def test_a_drifted_column_is_judged_by_the_values_that_it_holds():
    ids = LEVELS.astype(int)
    model = fits_exactly({"a": LEVELS, "v": np.c_[LEVELS, LEVELS]}, LEVELS, feature_columns=["v"])
    np.testing.assert_allclose(model.predict({"v": np.c_[ids, ids].tolist()})[:, 0], ids, atol=1e-5)
    found = fits_exactly({"a": ids}, LEVELS).predict({"a": pd.Categorical(ids, [3, 2, 1, 0, "?"])})
    np.testing.assert_allclose(found[:, 0], ids, atol=1e-5)


def test_a_table_with_numbered_columns_suits_a_combined_model_fitted_on_a_matrix():
    model = tfbt.DNNBoostedTreeCombinedRegressor(num_trees=2, dnn_steps_to_train=0)
    expected = fitted(model, X, Y).predict(X)
    np.testing.assert_array_equal(model.predict(pd.DataFrame(X)[[3, 1, 2, 0]]), expected)


@label_is_a_column
def test_classes_that_numpy_would_round_come_back_whole():
    labels = [5, 2**63 + 1] * 20
    assert (
        fitted(Classifier(num_trees=5), LEVELS % 2, labels).predict_classes([0, 1]).tolist()
        == labels[:2]
    )


def test_batches_of_label_tables_are_joined_by_name():
    y = pd.DataFrame({"u": Y, "v": -Y})
    model = small(iter([(X[:200], y[:200]), (X[200:], y[200:][["v", "u"]])]))
    assert_same_trees(model, small(X, y))


def test_numbers_as_text():
    text = FRAME.assign(count=FRAME["count"].astype(str).replace("5", "?"))
    with pytest.warns(tfbt.BoostedTreesWarning, match="'count' holds text"):
        small(text, TARGET)
    with pytest.raises(TypeError, match="'count' held numbers"):
        small(FRAME, TARGET).predict(text)


def test_constant_columns():
    padded = np.c_[X, np.ones(len(X)), np.full(len(X), np.nan)]
    np.testing.assert_array_equal(small(padded, Y).predict(padded), small(X, Y).predict(X))
    with pytest.warns(tfbt.BoostedTreesWarning, match="constant"):
        model = small(padded[:, 4:], Y)
    np.testing.assert_allclose(model.predict(padded[:, 4:]), Y.mean(), rtol=1e-6)


def test_no_rows_and_one_row():
    model = small(FRAME, TARGET)
    assert model.predict(FRAME[:0]).shape == model.predict(iter([])).shape == (0, 1)
    np.testing.assert_array_equal(model.predict(FRAME[7:8]), model.predict(FRAME)[7:8])


def test_set_valued_columns():
    rng = np.random.default_rng(0)
    tags = [rng.choice(list("abcde"), rng.integers(4)).tolist() for _ in range(200)]
    y = np.array([("a" in row) + 2.0 * ("d" in row) for row in tags])
    model, ragged = fits_exactly({"tags": tags}, y), tf.ragged.constant(tags)
    for form in (ragged, ragged.to_sparse(), pd.Series(tags), pl.Series(tags), pa.array(tags)):
        assert_same_bytes(fits_exactly({"tags": form}, y), model)
    np.testing.assert_allclose(
        tf.function(model)({"tags": ragged}), model.predict({"tags": tags}), atol=1e-6
    )
    assert list(model.feature_importances()) == ["tags"]


def test_a_sparse_column_costs_nothing_for_its_width():
    rows = np.arange(300)
    x = tf.SparseTensor(np.c_[rows, rows % 3 * 2**40], np.ones(300, np.float32), [300, 2**42])
    model = fits_exactly({"s": x}, rows % 3 * 1.0)
    assert model.predict([]).shape == (0, 1)
    assert set(model.feature_importances()) == {"s_0", f"s_{2**40}", f"s_{2**41}"}


def test_absent_values_are_zero_or_missing():
    x, y = tf.SparseTensor([[0, 0], [1, 0]], [0.0, 1.0], [3, 1]), np.array([1.0, 2.0, 3.0])
    fits_exactly(x, y, sparse_absent="missing")
    predictions = small(x, y).predict(x)
    assert predictions[0] == predictions[2]


@pytest.mark.parametrize(
    "names",
    [["no", "yes"], [False, True], [-1, 1], [0.0, 1.0], [3, 7, 9], ["b", "c", "a"]],
    ids=str,
)
def test_classes_come_back_as_given(names):
    labels = np.array(names)[np.digitize(X[:, 0], [-0.5, 0.5][: len(names) - 1])]
    for form in (labels, labels[:, None], labels.tolist(), pd.Series(labels)):
        model = fitted(Classifier(num_trees=20), X, form)
        assert model.label_keys == sorted(names)
        assert model.predict_classes(X).dtype.kind == labels.dtype.kind
        assert (model.predict_classes(X) == labels).mean() > 0.99
    assert model.predict(X).shape == (len(X), 1 if len(names) == 2 else 3)


def test_one_hot_labels_and_label_keys():
    ids = np.digitize(Y, [-1, 1])
    expected = fitted(Classifier(num_trees=3), X, ids)
    assert_same_trees(fitted(Classifier(num_trees=3), X, np.eye(3)[ids]), expected)
    keys = ["low", "mid", "high"]
    assert_same_trees(
        fitted(Classifier(num_trees=3, label_keys=keys), X, np.array(keys)[ids]), expected
    )


@pytest.mark.filterwarnings("ignore:No tree could be grown")
@pytest.mark.parametrize(("labels", "n_classes"), [(1, None), ("only", None), (2, 4)])
def test_one_class_only(labels, n_classes):
    model = fitted(Classifier(num_trees=3, n_classes=n_classes), X, [labels] * len(X))
    assert model.predict(X).shape == (len(X), n_classes or 1)
    assert np.isfinite(model.predict_logits(X)).all()
    assert (model.predict_classes(X) == labels).all()


def test_class_weights_are_sample_weights():
    labels = np.where(Y > 0, "yes", "no")
    expected = fitted(Classifier(num_trees=3), X, labels, sample_weight=np.where(Y > 0, 3.0, 1.0))
    for class_weight in ({"yes": 3}, {0: 1, 1: 3}):
        assert_same_bytes(
            fitted(Classifier(num_trees=3), X, labels, class_weight=class_weight), expected
        )


def test_weight_and_feature_columns():
    weights = np.linspace(1, 2, len(FRAME))
    wide = FRAME.assign(w=weights, leak=TARGET)
    model = small(wide, TARGET, weight_column_name="w", feature_columns=list(FRAME))
    assert_same_trees(model, fitted(Regressor(num_trees=5), FRAME, TARGET, sample_weight=weights))
    assert model.predict(FRAME).shape == (len(FRAME), 1)


@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (1e20, 0), (1, 1e10)])
def test_predictions_scale_and_shift_with_the_labels(scale, shift):
    y = np.round(Y * 1024) / 1024
    found = small(X, y * scale + shift, dtype="float64").predict(X)
    np.testing.assert_allclose((found - shift) / scale, small(X, y).predict(X), atol=1e-3)


@pytest.mark.parametrize("cause", ["weights", "labels"])
def test_light_rows_still_count(cause):
    rng = np.random.default_rng(0)
    x = np.c_[np.arange(40_000) % 2, rng.integers(0, 4, 40_000)]
    light = x[:, 0] == 0
    y = np.where(light, x[:, 1], 1e7 * (cause == "labels") * (x[:, 1] % 2 - 0.5))
    weights = np.where(light, 1, 1e7) if cause == "weights" else None
    model = Regressor(
        num_trees=2, learning_rate=1.0, l2=0.0, min_node_weight=0.0, center_bias=False
    )
    fitted(model, x, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict(x)[light, 0], y[light], atol=1e-3)


@label_is_a_column
def test_one_positive_in_ten_thousand():
    x = np.random.default_rng(0).standard_normal((60_000, 2))
    x[:, 1] = np.arange(len(x)) % 10_000 == 0
    assert fitted(Classifier(num_trees=60), x, x[:, 1]).predict(x)[x[:, 1] == 1].min() > 0.5


@pytest.mark.parametrize("options", [{}, {"l2": 0.0, "min_node_weight": 0.0}])
def test_a_rate_of_one_on_separable_data(options):
    model = fitted(Classifier(num_trees=150, learning_rate=1.0, **options), X, X[:, 0] > 0)
    assert np.isfinite(model.predict_logits(X)).all()
    assert (model.predict_classes(X) == (X[:, 0] > 0)).mean() > 0.99


def test_a_few_heavy_rows_do_not_drown_the_rest():
    model = fitted(Regressor(), X, Y, sample_weight=np.r_[[1e8] * 3, np.ones(len(Y) - 3)])
    assert model.evaluate(X, Y, verbose=0) < 0.05 * Y.var()


def test_unweighted_validation_of_a_weighted_model():
    model = Regressor(num_trees=3)
    fitted(model, X, Y, sample_weight=np.full(len(Y), 50.0), validation_data=(X, Y))
    expected = np.mean((model.predict(X)[:, 0] - Y) ** 2)
    assert model.history.history["val_loss"][-1] == pytest.approx(expected, rel=1e-5)
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_a_column_of_float_vectors_is_a_matrix():
    for form in (pd.DataFrame({"v": list(X)}), pl.DataFrame({"v": X.tolist()})):
        assert_same_bytes(small(form, Y), small({"v": X}, Y))
    with pytest.raises(ValueError, match="differ in length"):
        small({"v": [[0.5], [0.5, 1.5]]}, [0, 1])


def test_booleans_and_their_numbers_are_the_same_categories():
    flags = np.arange(20) % 2 == 0
    model = fits_exactly({"flag": flags}, flags * 1.0, categorical_features=["flag"])
    for form in (flags * 1, flags * 1.0):
        for predict in (model.predict, tf.function(model)):
            np.testing.assert_allclose(predict({"flag": form})[:, 0], flags, atol=1e-5)


def test_a_sentinel_does_not_blur_the_other_integers():
    x = np.r_[np.arange(40), np.full(60, np.iinfo(np.int64).max)]
    fits_exactly({"x": x}, (x < 13) * 1.0)


def test_an_empty_column_takes_its_kind_from_its_first_value():
    model = small(FRAME.assign(city=None), TARGET)
    np.testing.assert_array_equal(model.predict(FRAME), model.predict(FRAME.assign(city=np.nan)))
    model.num_trees = 10
    assert fitted(model, FRAME, TARGET).feature_importances()["city"] > 0


def test_names_given_to_a_model_without_any_get_a_warning():
    with pytest.warns(tfbt.BoostedTreesWarning, match="taken in order"):
        small(X, Y).predict(pd.DataFrame(X, columns=list("dcba")))


def test_a_table_of_labels_is_matched_by_name():
    y = pd.DataFrame({"u": Y, "v": -Y})
    model = Regressor()
    model.set_weights(small(X, y).get_weights())
    losses = [model.evaluate(X, form, verbose=0) for form in (y, y[["v", "u"]], y.to_numpy())]
    assert losses[0] == losses[1] == losses[2]
    with pytest.raises(ValueError, match="y has the columns 'u', 'w', but had 'u', 'v'"):
        model.evaluate(X, y.rename(columns={"v": "w"}), verbose=0)
    labels = np.where(X[:, 0] > 0, "yes", "no")
    model = fitted(Classifier(num_trees=5, label_keys=["yes", "no"]), X, pd.get_dummies(labels))
    assert (model.predict_classes(X) == labels).mean() > 0.95
