"""Nests, optional numbers and listwise batches, against the same values as plain columns."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from runtimes import FORMATS, assert_agrees, exported
from support import Ranker, Regressor, assert_same_bytes, assert_same_trees, fitted, numeric

import tf_boosted as tfbt

X, Y = numeric(402)
SMALL = {"num_trees": 4, "max_tree_depth": 3, "learning_rate": 0.5}
NESTS = {
    "tuple": (X[:, :1], X[:, 1:]),
    "list of equal shapes": [X[:, :2], X[:, 2:]],
    "vectors": list(X.T),
    "nested dict": {"user": {"a": X[:, 0], "more": {"b": X[:, 1]}}, "item": X[:, 2:]},
    "tuple of dicts": ({"a": X[:, 0], "b": X[:, 1]}, X[:, 2:]),
    "frame and array": (pd.DataFrame({"a": X[:, 0], "b": X[:, 1]}), X[:, 2:]),
}


@pytest.fixture(scope="module")
def plain():
    return fitted(Regressor(**SMALL), X, Y)


@pytest.mark.parametrize("name", NESTS)
def test_a_nest_is_its_columns(plain, name):
    x = NESTS[name]
    model = fitted(Regressor(**SMALL), x, Y, validation_data=(x, Y))
    assert_same_trees(model, plain)
    np.testing.assert_array_equal(model.predict(x), plain.predict(X))
    assert model.evaluate(x, Y, verbose=0) == plain.evaluate(X, Y, verbose=0)


def test_nests_in_datasets_graphs_and_exports(plain, tmp_path):
    x = (tf.constant(X[:, :2]), {"b": tf.constant(X[:, 2]), "c": tf.constant(X[:, 3])})
    data = tf.data.Dataset.from_tensor_slices((x, Y)).batch(100)
    model, expected = fitted(Regressor(**SMALL), data), plain.predict(X)
    np.testing.assert_array_equal(model.predict(data), expected)
    assert "inputs[1].b" in model.feature_importances()
    inputs = [keras.Input((2,)), {"b": keras.Input(()), "c": keras.Input(())}]
    parent = keras.Model(inputs, model(inputs))
    np.testing.assert_allclose(parent.predict_on_batch(list(x)), expected, atol=1e-6)
    columns = {"inputs[0]": X[:, :2], "inputs[1].b": X[:, 2], "inputs[1].c": X[:, 3]}
    assert_agrees(model, exported(model, "onnx", tmp_path)(columns), x)


def test_a_last_batch_with_as_many_rows_as_inputs(plain):
    batches = (
        ([X[at : at + 100, :2], X[at : at + 100, 2:]], Y[at : at + 100])
        for at in range(0, 402, 100)
    )
    assert_same_trees(fitted(Regressor(**SMALL), batches), plain)


def test_a_list_of_rows_is_still_rows(plain):
    assert_same_bytes(fitted(Regressor(**SMALL), list(X), Y), plain)
    for rows in (list(X[:4]), tuple(tf.unstack(X[:4]))):
        np.testing.assert_array_equal(plain.predict(rows), plain.predict(X[:4]))


def test_a_network_takes_a_list_by_position():
    inputs = [keras.Input((1,)), keras.Input((3,))]
    dnn = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(inputs)))
    model = tfbt.DNNBoostedTreeCombinedRegressor(dnn=dnn, dnn_steps_to_train=2, **SMALL)
    x = list(NESTS["tuple"])
    np.testing.assert_allclose(fitted(model, x, Y).predict(x, num_trees=0), dnn(x), atol=1e-6)


def test_validation_split_takes_a_dataset_s_last_rows():
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(50)
    first, second = Regressor(**SMALL), Regressor(**SMALL)
    found = first.fit(data, validation_split=0.25, verbose=0).history
    assert found == second.fit(X, Y, validation_split=0.25, verbose=0).history
    assert_same_bytes(first, second)
    with pytest.raises(ValueError, match="examples_per_layer, pass validation_data"):
        Regressor(examples_per_layer=100).fit(data, validation_split=0.25)


def optional(values, form):
    ragged = tf.ragged.boolean_mask(values[:, None], ~np.isnan(values[:, None]))
    return ragged if form == "ragged" else ragged.to_sparse()


@pytest.mark.parametrize("form", ["sparse", "ragged"])
@pytest.mark.parametrize("layer_size", [None, 402], ids=["memory", "streaming"])
def test_an_optional_number_is_missing_where_it_is_absent(form, layer_size):
    gain = np.where((X[:, 1] > 0) & (np.arange(402) // 67 != 2), X[:, 0].round(), np.nan)
    y = np.where(np.isnan(gain), 5, gain) + 0.1 * Y
    parts = [slice(at, at + 67) for at in range(0, 402, 67)]  # The third has no value.
    settings = {"examples_per_layer": layer_size, **SMALL}

    def batches(column):
        return iter([({"gain": column(gain[rows])}, y[rows]) for rows in parts] * 14)

    model = fitted(Regressor(**settings), batches(lambda values: optional(values, form)))
    dense = fitted(Regressor(**settings), batches(lambda values: values))
    assert_same_trees(model, dense)
    for rows in (slice(None), parts[2]):
        given, expected = {"gain": optional(gain[rows], form)}, dense.predict({"gain": gain[rows]})
        np.testing.assert_array_equal(model.predict(given), expected)
        np.testing.assert_array_equal(model.predict({"gain": gain[rows]}), expected)
    np.testing.assert_allclose(tf.function(model)(given), expected, atol=1e-5)


@pytest.mark.parametrize("format", [name for name in FORMATS if name != "native"])
def test_a_sparse_number_that_stores_no_zero_may_be_given_zero_for_absent(format, tmp_path):
    gain = np.where(X[:, 1] > 0, X[:, 0], np.nan)
    x, y = {"gain": optional(gain, "sparse")}, np.nan_to_num(gain, nan=5)
    model, filled = fitted(Regressor(**SMALL), x, y), {"gain": np.nan_to_num(gain)[:, None]}
    np.testing.assert_array_equal(model.predict(filled), model.predict(x))
    assert_agrees(model, exported(model, format, tmp_path)(filled), x)


def test_two_values_in_a_row_are_no_optional_number():
    with pytest.raises(TypeError, match="at most one float"):
        Regressor().fit({"gain": tf.ragged.constant([[1.0, 2.0], []])}, [0, 1])


class TestListwise:
    items = X[:400].reshape(50, 8, 4)
    lengths = np.arange(50) % 7 + 2
    is_item = np.arange(8) < lengths[:, None]
    grades = np.where(is_item, np.digitize(Y[:400], [0, 2]).reshape(50, 8), -1)
    context, weights = np.arange(50) % 3, np.arange(50) % 2 + 1.0
    queries = np.nonzero(is_item)[0]

    def flat(self, **more):
        rows = {"x": self.items[self.is_item], **more, "q": self.queries}
        model = Ranker(query_column="q", **SMALL)
        return fitted(
            model, rows, self.grades[self.is_item], sample_weight=self.weights[self.queries]
        ), rows

    def test_padded_lists_are_the_rows_of_their_items(self):
        (expected, rows), model = self.flat(), Ranker(query_column="q", **SMALL)
        fitted(model, self.items, self.grades, sample_weight=self.weights)
        assert_same_trees(model, expected)
        scores = model.predict(self.items)
        np.testing.assert_array_equal(scores[self.is_item], expected.predict(rows)[:, 0])
        np.testing.assert_array_equal(model.predict(rows["x"]), expected.predict(rows))
        found = model.evaluate(self.items, self.grades, verbose=0)
        assert found == expected.evaluate(rows, self.grades[self.is_item], verbose=0)

    @pytest.mark.parametrize("is_ragged", [False, True])
    def test_batches_with_context_and_ids_that_start_anew(self, is_ragged):
        def listed(values):
            return tf.RaggedTensor.from_tensor(values, self.lengths) if is_ragged else values

        first = self.items[..., 0] > 0
        x = {"x": listed(self.items), "c": self.context, "f": listed(first), "q": np.arange(50) % 7}
        data = tf.data.Dataset.from_tensor_slices((x, listed(self.grades), self.weights)).batch(7)
        expected, rows = self.flat(c=self.context[self.queries], f=first[self.is_item])
        model = fitted(Ranker(query_column="q", **SMALL), data)
        assert_same_trees(model, expected)
        scores = model.predict(data)
        np.testing.assert_array_equal(scores[self.is_item], expected.predict(rows)[:, 0])
        assert np.isnan(scores[~self.is_item]).all() == is_ragged

    def test_lists_of_another_length_are_refused(self):
        with pytest.raises(ValueError, match="differ in length"):
            Ranker(query_column="q").fit(self.items[:, :5], self.grades)
