"""Keras layers in front of the trees. The right answer is a model of the layer's own outputs."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from keras.utils import FeatureSpace
from runtimes import records, served
from support import Classifier, Ranker, Regressor, assert_same_trees, fitted, numeric

import tf_boosted as tfbt

X, Y = numeric()
SMALL = {"num_trees": 4, "max_tree_depth": 3, "learning_rate": 0.5}
RNG = np.random.default_rng(0)
RAW = {
    "size": X[:, 0],
    "age": RNG.integers(18, 80, 400),
    "city": RNG.choice(["Oslo", "Lima", "Pune"], 400).astype(object),
}
TARGET = RAW["size"] + (RAW["age"] > 40) + 2 * (RAW["city"] == "Lima")
LABELS = np.where(TARGET > 1, "yes", "no")
TENSORS = {name: tf.constant(values) for name, values in RAW.items()}


def dataset(*parts, size=64):
    return tf.data.Dataset.from_tensor_slices(parts).batch(size)


def feature_space(output_mode):
    ids = "int" if output_mode == "dict" else "one_hot"
    features = {
        "size": FeatureSpace.float_normalized(),
        "age": FeatureSpace.float(),
        "city": FeatureSpace.string_categorical(output_mode=ids),
    }
    cross = FeatureSpace.cross(["city", "city"], 8, output_mode=ids)
    space = FeatureSpace(features, output_mode, [cross])
    space.adapt(tf.data.Dataset.from_tensor_slices(TENSORS).batch(400))
    return space


def encoder():
    keras.utils.set_random_seed(0)
    stack = [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.5)]
    return keras.Sequential([keras.Input((4,)), *stack])


@pytest.fixture(scope="module")
def spaced():
    space = feature_space("dict")
    model = Classifier(preprocessing=space, categorical_features=["city"], **SMALL)
    return fitted(model, dataset(TENSORS, LABELS)), space


def test_a_feature_space_s_outputs_keep_their_names_and_may_be_categories(spaced):
    model, space = spaced
    plain = fitted(Classifier(categorical_features=["city"], **SMALL), space(TENSORS), LABELS)
    assert_same_trees(plain, model)
    assert set(model.feature_importances()) == {"size", "age", "city", "city_X_city"}
    frame = pd.DataFrame(RAW).assign(extra=None)[["city", "extra", "age", "size"]]
    np.testing.assert_array_equal(model.predict(frame), plain.predict(space(TENSORS)))
    assert list(model.explain(frame[:2]).feature_names) == list(
        plain.explain(space(TENSORS)).feature_names
    )
    assert model.feature_importances("permutation", frame, LABELS)["city"] > 0.1
    assert model.predict(frame[:0]).shape == (0, 1)
    with pytest.raises(ValueError, match="lacks 'age', needed for preprocessing"):
        model.predict(frame.drop(columns="age"))
    with pytest.raises(TypeError, match="'size' must hold numbers"):
        model.predict(frame.assign(size="large"))


def test_it_is_saved_and_exported_with_its_raw_inputs(spaced, tmp_path):
    model, expected = spaced[0], spaced[0].predict(RAW)
    model.save(tmp_path / "m.keras")
    keras.saving.load_model(tmp_path / "m.keras").export(tmp_path / "1", verbose=False)
    signatures = (loaded := tf.saved_model.load(tmp_path / "1")).signatures
    for found in (
        signatures["serving_default"](**TENSORS),
        signatures["serving_examples"](records(**RAW)),
    ):
        np.testing.assert_allclose(found["predictions"], expected, atol=1e-6)
        assert found["classes"].numpy().astype(str).tolist() == model.predict_classes(RAW).tolist()
    np.testing.assert_allclose(loaded.serve(TENSORS), expected, atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(RAW), expected)
    with pytest.raises(ValueError, match="preprocessing"):
        model.export(tmp_path / "m.onnx", "onnx")


def test_a_clone_keeps_what_was_adapted():
    space = feature_space("concat")
    model = Regressor(preprocessing=space, **SMALL)
    clone = fitted(keras.models.clone_model(model), pd.DataFrame(RAW), TARGET)
    assert_same_trees(fitted(Regressor(**SMALL), space(TENSORS), TARGET), clone)
    unused = pickle.loads(pickle.dumps(clone))  # Its one-hot layers have yet to be made.
    np.testing.assert_allclose(tf.function(unused)(TENSORS), clone.predict(RAW), atol=1e-5)


@pytest.mark.parametrize("layer_size", [None, 200], ids=["memory", "streaming"])
def test_an_encoder_runs_in_inference_mode_and_never_changes(layer_size):
    front = encoder()
    before, settings = front.get_weights(), {"examples_per_layer": layer_size, **SMALL}
    model = fitted(Regressor(preprocessing=front, **settings), dataset(X, Y, size=100))
    made = dataset(X, Y, size=100).map(lambda x, y: (front(x, training=False), y))
    np.testing.assert_allclose(
        model.predict(X), fitted(Regressor(**settings), made).predict(made), atol=1e-5
    )
    for old, new in zip(before, front.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


class Counting(layers.Layer):
    def __init__(self):
        super().__init__()
        self.sizes = []

    def call(self, x):
        tf.numpy_function(lambda rows: self.sizes.append(len(rows)), [x], [])
        return {"first": x[:, 0], "rest": {"doubled": 2 * x[:, 1:]}}


def test_it_runs_once_over_the_rows_in_batches():
    (x, y), layer = numeric(12_000), Counting()
    layer(x[:1])
    layer.sizes.clear()
    model = fitted(Regressor(preprocessing=layer, **SMALL), x, y, validation_split=0.1)
    assert sum(layer.sizes) == len(x) and max(layer.sizes) == 1024
    assert {"first", "rest.doubled_0"} < set(model.feature_importances())


def test_columns_with_a_job_go_around_a_layer_that_takes_one_tensor(tmp_path):
    scale = layers.Normalization(mean=[1, 2], variance=[4, 4])
    frame = pd.DataFrame({"a": X[:, 0], "age": RAW["age"], "w": np.arange(400) % 3, "o": X[:, 1]})
    jobs = {"weight_column_name": "w", "offset_column_name": "o", **SMALL}
    model = fitted(Regressor(preprocessing=scale, **jobs), frame, TARGET)
    made = {"x": scale(frame[["a", "age"]].to_numpy("f4")), "w": frame["w"], "o": frame["o"]}
    expected = fitted(Regressor(**jobs), made, TARGET).predict(made)
    np.testing.assert_array_equal(model.predict(frame[["o", "age", "a"]]), expected)
    export = served(model, tmp_path)
    assert {name: spec.dtype for name, spec in export.specs.items()} == dict.fromkeys(
        ["a", "age", "o"], tf.float32
    )
    given = records(a=X[:, 0], age=RAW["age"], o=X[:, 1])
    np.testing.assert_allclose(export.examples(given), expected, atol=1e-5)
    with pytest.raises(TypeError, match=r"one tensor.*'city'"):
        Regressor(preprocessing=scale).fit(RAW, TARGET)


def test_a_time_column_orders_the_rows_and_stays_a_feature():
    frame = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=400), "a": X[:, 0]})
    inputs = {"a": keras.Input((1,), name="a")}
    front = keras.Model(inputs, layers.Rescaling(2.0)(inputs["a"]))
    y = frame["when"].dt.day_of_week.to_numpy() > 4
    model = fitted(Classifier(preprocessing=front, time_column="when", **SMALL), frame, y)
    assert (model.predict_classes(frame) == y).all()
    tensors = {
        "a": tf.constant(X[:, 0]),
        "when": tf.constant(frame["when"].to_numpy("M8[ns]").view("i8")),
    }
    np.testing.assert_allclose(tf.function(model)(tensors), model.predict(frame), atol=1e-6)


@keras.saving.register_keras_serializable("tests")
class Lengths(layers.Layer):
    def call(self, x):
        words, amounts = x["words"], tf.sparse.reduce_sum(x["amounts"], axis=1)
        return {"words": words, "count": words.row_lengths(), "total": tf.reshape(amounts, [-1])}


def test_variable_length_features_reach_the_layer_as_they_are(tmp_path):
    words = [["a", "b", "c"][: row % 4] for row in range(400)]
    given = records(words=words, amounts=[[1.5] * (row % 3 * (row < 300)) for row in range(400)])
    spec = {"words": tf.io.RaggedFeature(tf.string), "amounts": tf.io.VarLenFeature(tf.float32)}
    y = np.arange(400) % 4 + np.arange(400) % 3 * (np.arange(400) < 300)
    data = dataset(given, y, size=25).map(lambda e, y: (tf.io.parse_example(e, spec), y))
    model = fitted(Regressor(preprocessing=Lengths(), num_trees=20, learning_rate=0.5), data)
    np.testing.assert_allclose(model.predict(data)[:, 0], y, atol=0.05)
    np.testing.assert_allclose(
        served(model, tmp_path).examples(given), model.predict(data), atol=1e-5
    )


def test_a_layer_gets_its_nest_and_a_sparse_encoding_is_numbers():
    lookup = layers.StringLookup(vocabulary=["Lima"], output_mode="one_hot", sparse=True)

    class Nested(layers.Layer):
        def call(self, x):
            return {"size": x[0]["size"], "city": lookup(x[1])}

    x = (pd.DataFrame({"size": RAW["size"]}), RAW["city"])
    model = fitted(Regressor(preprocessing=Nested(), **SMALL), x, TARGET)
    made = {"size": RAW["size"], "city": RAW["city"] == "Lima"}
    expected = fitted(Regressor(**SMALL), made, TARGET).predict(made)
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)


def test_images_and_several_inputs_and_outputs(tmp_path):
    images = RNG.integers(0, 255, (400, 4, 4, 1), np.uint8)
    inputs = [keras.Input((4, 4, 1)), keras.Input((4,))]
    outputs = [
        layers.AveragePooling2D(2, name="pooled")(inputs[0]),
        layers.ReLU(name="r")(inputs[1]),
    ]
    y = Y + images[:, :2, :2].mean(axis=(1, 2, 3)) / 20
    model = fitted(Regressor(preprocessing=keras.Model(inputs, outputs), **SMALL), [images, X], y)
    assert {"pooled_0", "r_0"} == set(list(model.feature_importances())[:2])
    found = served(model, tmp_path).default(inputs_0=tf.constant(images, tf.float32), inputs_1=X)
    np.testing.assert_allclose(found, model.predict((images, X)), atol=1e-5)


def test_each_item_of_a_pair_goes_through_it():
    front, better = encoder(), Y[:200] > Y[200:]
    settings = {"ranking_model_pair_keys": ("a", "b"), **SMALL}
    pairs = {"a": {"x": X[:200]}, "b": {"x": X[200:]}}
    model = fitted(Ranker(preprocessing=front, **settings), pairs, better)
    made = {f"{key}.x": front(side["x"]) for key, side in pairs.items()}
    expected = fitted(Ranker(**settings), made, better).predict({"x": front(X)})
    np.testing.assert_allclose(model.predict({"x": X}), expected, atol=1e-6)


def test_folds_a_network_and_a_function_come_after_it():
    scale = layers.Rescaling(2.0)
    result = tfbt.cross_validate(Regressor(preprocessing=scale, **SMALL), X, Y, 2)
    plain = tfbt.cross_validate(Regressor(**SMALL), 2 * X, Y, 2)
    np.testing.assert_array_equal(result.model.predict(X), plain.model.predict(2 * X))
    settings = {"dnn_steps_to_train": 2, "feature_engineering_fn": lambda x: x + 1, **SMALL}
    combined = fitted(tfbt.DNNBoostedTreeCombinedRegressor(preprocessing=scale, **settings), X, Y)
    expected = fitted(tfbt.DNNBoostedTreeCombinedRegressor(**settings), 2 * X, Y).predict(2 * X)
    np.testing.assert_allclose(combined.predict(X), expected, atol=1e-5)
    np.testing.assert_allclose(tf.function(combined)(tf.constant(X)), expected, atol=1e-5)


def test_mistakes_are_named_and_leave_the_model_new():
    with pytest.raises(TypeError, match="feature_engineering_fn"):
        Regressor(preprocessing=abs)
    with pytest.raises(ValueError, match="adapt"):
        Regressor(preprocessing=FeatureSpace({"city": "string_categorical"})).fit(RAW, Y)
    with pytest.raises(ValueError, match="a row for each of the 400"):
        Regressor(preprocessing=layers.Lambda(lambda x: x[:1])).fit(X, Y)
    model = Regressor(preprocessing=layers.Rescaling(2.0), **SMALL)
    with pytest.raises(ValueError, match="400 rows"):
        model.fit({"a": X[:, 0]}, Y[:5])
    assert fitted(model, X, Y).predict(X).shape == (400, 1)
    with pytest.raises(ValueError, match=r"x must have shape \(None, 4\)"):
        model.predict(X[:, :3])
