"""Functions and layers among a model's arguments: how they are called, saved and loaded."""

import functools
import json
import pickle
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from support import Estimator, Regressor, fitted, numeric, run_python

import tf_boosted as tfbt

registered = keras.saving.register_keras_serializable("tests")
CustomLossHead = tfbt.heads.CustomLossHead
X, Y = numeric()
X = 10 * X + 50
WORDS = np.array([["low"], ["mid"], ["top"]])[np.digitize(Y, [-1, 1])]


@registered
def squared(labels, logits):
    return tf.square(labels - logits)


def unregistered(labels, logits):
    return tf.square(labels - logits)


def times(factor):
    def scaled(values):
        return factor * values

    return scaled


@registered
class Block(keras.layers.Layer):
    """It has no `build`, so only a call makes its weights."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(3)

    def call(self, inputs, extra=None):
        assert extra is None
        return self.dense(inputs)


@registered
class ShiftedLoss(keras.layers.Layer):
    def build(self, labels_shape, logits_shape):
        self.shift = self.add_weight(shape=(), initializer="random_normal")

    def call(self, labels, logits):
        return tf.square(labels + 10 * self.shift - logits)


class Doubling(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs


def adapted(layer, x=X):
    layer.adapt(x)
    return layer


def functional():
    inputs = keras.Input((4,))
    return keras.Model(inputs, keras.layers.Dense(3)(adapted(keras.layers.Normalization())(inputs)))


def engineering(layer, model=Regressor, **options):
    return model(num_trees=3, feature_engineering_fn=layer, **options)


def with_head(*functions):
    return Estimator(head=CustomLossHead(*functions), num_trees=3)


def in_two_roles():
    layer = keras.layers.Dense(1)
    return Estimator(
        head=CustomLossHead(squared, layer), logits_modifier_function=layer, num_trees=3
    )


def also_in_the_network():
    layer = keras.layers.Dense(4, "sigmoid", kernel_initializer="random_normal")
    network = keras.Sequential([keras.Input((4,)), layer, keras.layers.Dense(1)])
    combined = tfbt.DNNBoostedTreeCombinedRegressor
    return engineering(layer, combined, dnn=network, dnn_steps_to_train=0)


WITH_LAYERS = {
    "adapted": lambda: engineering(adapted(keras.layers.Normalization())),
    "dense": lambda: engineering(keras.layers.Dense(3)),
    "sequential": lambda: engineering(keras.Sequential([keras.layers.Dense(3), Block()])),
    "functional": lambda: engineering(functional()),
    "subclass": lambda: engineering(Block()),
    "trees": lambda: engineering(fitted(Regressor(num_trees=3), X, Y)),
    "link": lambda: with_head(squared, keras.layers.Dense(1)),
    "loss": lambda: with_head(ShiftedLoss()),
    "modifier": lambda: Regressor(num_trees=3, logits_modifier_function=keras.layers.Dense(1)),
    "two_roles": in_two_roles,
    "also_in_the_network": also_in_the_network,
    "combined": lambda: engineering(
        keras.layers.Dense(3), tfbt.DNNBoostedTreeCombinedRegressor, dnn_steps_to_train=3
    ),
}


def assert_alike(model, expected, x=X):
    np.testing.assert_array_equal(model.predict(x), expected.predict(x))
    assert model.evaluate(x, Y, verbose=0) == expected.evaluate(x, Y, verbose=0)


def reloaded(model, folder, **options):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras", **options)


@pytest.mark.filterwarnings("ignore:`build\\(\\)` was called on layer")
@pytest.mark.parametrize("kind", WITH_LAYERS)
def test_a_layer_keeps_its_weights_by_every_route(kind, tmp_path):
    make = WITH_LAYERS[kind]
    model = fitted(make(), X, Y)
    model.predict(X)
    model.save_weights(tmp_path / "model.weights.h5")
    path = tf.train.Checkpoint(model=model).write(str(tmp_path / "checkpoint"))
    from_file, restored, assigned = make(), make(), make()
    from_file.load_weights(tmp_path / "model.weights.h5")
    tf.train.Checkpoint(model=restored).read(path).expect_partial()
    assigned.set_weights(model.get_weights())
    whole = [reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))]
    for other in (*whole, from_file, restored, assigned):
        assert_alike(other, model)


@pytest.mark.filterwarnings("ignore:`build\\(\\)` was called on layer")
@pytest.mark.parametrize("kind", [kind for kind in WITH_LAYERS if kind != "also_in_the_network"])
def test_a_clone_has_its_own_copy_of_a_layer_and_trains_alike(kind):
    model = fitted(WITH_LAYERS[kind](), X, Y)
    model.predict(X)
    clone = keras.models.clone_model(model)
    assert clone.num_rounds == 0
    assert not {id(w) for w in clone.weights} & {id(w) for w in model.weights}
    assert_alike(fitted(clone, X, Y), model)


def test_a_normalization_follows_the_weights_that_it_is_given(tmp_path):
    model = fitted(WITH_LAYERS["adapted"](), X, Y)
    model.save_weights(tmp_path / "model.weights.h5")
    unbuilt = engineering(keras.layers.Normalization())
    restored, assigned = (engineering(adapted(keras.layers.Normalization(), -X)) for _ in range(2))
    unbuilt.load_weights(tmp_path / "model.weights.h5")
    path = tf.train.Checkpoint(model=model).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(model=restored).read(path).assert_consumed()
    assigned.set_weights(model.get_weights())
    for other in (unbuilt, restored, assigned):
        assert_alike(other, model)


@pytest.mark.parametrize(
    ("layer", "x"),
    [(keras.layers.Normalization, X), (keras.layers.StringLookup, WORDS)],
    ids=["weights", "vocabulary"],
)
def test_an_adapted_layer_is_exported(layer, x, tmp_path):
    model = fitted(engineering(adapted(layer(), x)), x, Y)
    inputs = tf.constant(x)
    signature = [tf.TensorSpec([None, x.shape[1]], inputs.dtype)]
    model.export(tmp_path / "served", verbose=False, input_signature=signature)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(inputs), model.predict(x), atol=1e-6)


@pytest.mark.parametrize("container", [list, tuple])
def test_every_output_of_a_layer_is_a_feature_and_none_is_the_label(container):
    class Halves(keras.layers.Layer):
        def call(self, inputs):
            return container([inputs[:, :3], inputs[:, 3:]])

    expected = fitted(Regressor(num_trees=3), X, Y).predict(X)
    np.testing.assert_array_equal(fitted(engineering(Halves()), X, Y).predict(X), expected)


def test_an_adapted_vocabulary_is_saved_and_cloned(tmp_path):
    layer = adapted(keras.layers.StringLookup(output_mode="one_hot"), WORDS)
    model = fitted(engineering(layer), WORDS, Y)
    clone = fitted(keras.models.clone_model(model), WORDS, Y)
    for other in (reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)), clone):
        assert_alike(other, model, WORDS)


def test_layers_and_tensorflows_functions_load_in_a_new_process(tmp_path):
    model = Estimator(
        head=CustomLossHead(keras.losses.huber, tf.exp),
        feature_engineering_fn=functional(),
        num_trees=3,
    )
    np.savez(tmp_path / "data.npz", x=X, expected=fitted(model, X, Y).predict(X))
    model.save(tmp_path / "model.keras")
    code = """
        import sys, keras, numpy as np, tf_boosted
        model = keras.saving.load_model(sys.argv[1] + "/model.keras")
        data = np.load(sys.argv[1] + "/data.npz")
        np.testing.assert_array_equal(model.predict(data["x"]), data["expected"])
    """
    run_python(code, tmp_path)


def test_a_file_without_the_layers_weights_opens_with_a_warning(tmp_path):
    model, path = fitted(WITH_LAYERS["adapted"](), X, Y), tmp_path / "model.weights.h5"
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        del file["given_layers"]
    fresh, assigned = WITH_LAYERS["adapted"](), WITH_LAYERS["adapted"]()
    with pytest.warns(tfbt.BoostedTreesWarning, match="no weights for the layer"):
        fresh.load_weights(path)
    assigned.set_weights(model.get_weights()[: len(Regressor().weights)])
    for other in (fresh, assigned, reloaded(fresh, tmp_path)):
        assert_alike(other, model)


def test_a_parent_saves_the_layer_and_never_runs_it_as_in_training(tmp_path):
    layer = keras.Sequential([functional(), keras.layers.Dropout(0.9)])
    trees, inputs = fitted(engineering(layer), X, Y), keras.Input((4,))
    parent = keras.Model(inputs, trees(inputs))
    for model in (parent, reloaded(parent, tmp_path)):
        found = tf.function(model)(X, training=True)
        np.testing.assert_allclose(found, trees.predict(X), atol=1e-5)


@pytest.mark.parametrize("order", [1, -1])
def test_a_layer_may_be_its_parents_too(order, tmp_path):
    layer, inputs = adapted(keras.layers.Normalization()), keras.Input((4,))
    branches = [fitted(engineering(layer), X, Y), layer][::order]
    parent = keras.Model(inputs, keras.layers.concatenate([branch(inputs) for branch in branches]))
    np.testing.assert_array_equal(reloaded(parent, tmp_path)(X), parent(X))


@pytest.mark.parametrize("kind", ["adapted", "functional", "link", "combined"])
def test_a_saved_model_holds_the_layer(kind, tmp_path):
    model = fitted(WITH_LAYERS[kind](), X, Y)
    model.export(tmp_path / "served", verbose=False, input_signature=tf.TensorSpec([None, 4]))
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(X), model.predict(X), atol=1e-5)


def shifted(features, by=1.0):
    return features + by


@pytest.mark.parametrize(
    "function",
    [
        Block(),
        tf.function(Block()),
        functools.partial(Block(), training=False),
        Block().__call__,
        keras.layers.Lambda(lambda x: 2 * x),
        keras.activations.relu,
        tf.math.l2_normalize,
        shifted,
    ],
)
def test_labels_never_stand_in_for_a_functions_own_settings(function):
    x, y = X[:, :1] - 50, Y
    options = {"num_trees": 3, "max_tree_depth": 2}
    model = fitted(Regressor(feature_engineering_fn=function, **options), x, y)
    engineered = function(tf.constant(x)).numpy()
    expected = fitted(Regressor(**options), engineered, y).predict(engineered)
    np.testing.assert_array_equal(model.predict(x), expected)


def test_a_function_may_still_ask_for_the_labels():
    def negated(features, labels=None):
        return features, None if labels is None else -labels

    expected = fitted(Regressor(num_trees=3), X, -Y).predict(X)
    np.testing.assert_array_equal(fitted(engineering(negated), X, Y).predict(X), expected)


def test_a_losss_own_setting_is_not_taken_for_the_logits():
    def scaled(labels, logits, scale=1.0):
        return scale * tf.square(labels - logits)

    assert_alike(fitted(with_head(scaled), X, Y), fitted(with_head(squared), X, Y))


@pytest.mark.parametrize(
    "link", [tf.exp, tf.nn.softplus, tf.sigmoid, tf.nn.leaky_relu, keras.activations.softplus]
)
def test_a_librarys_function_is_saved_as_itself(link, tmp_path):
    model = fitted(with_head(squared, link), X, Y)
    loaded = reloaded(model, tmp_path)
    assert loaded._chosen.head.link_fn is link
    assert_alike(reloaded(loaded, tmp_path), model)


def test_tensorflows_functions_load_as_a_networks_activation(tmp_path):
    model = tfbt.DNNBoostedTreeCombinedRegressor(
        dnn_activation_fn=tf.nn.elu, dnn_steps_to_train=3, num_trees=2
    )
    assert_alike(reloaded(fitted(model, X, Y), tmp_path), model)


def test_a_file_can_name_only_those_of_tensorflows_functions_that_compute():
    config = engineering(tf.exp).get_config()
    config["feature_engineering_fn"] |= {"module": tf.io.write_file.__module__}
    config["feature_engineering_fn"] |= {"config": "write_file", "registered_name": "write_file"}
    with pytest.raises((TypeError, ValueError), match="write_file"):
        Regressor.from_config(config)


def replaced_by_another_of_its_name():
    first, _ = registered(times(2)), registered(times(3))
    return first


class WithoutFromConfig:
    def get_config(self):
        return {}

    def __call__(self, values):
        return values


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(shifted, by=2.0),
        functools.wraps(tf.exp)(times(2)),
        replaced_by_another_of_its_name(),
        tf.function(tf.exp),
        np.exp,
        keras.layers.Dense(1).call,
        WithoutFromConfig(),
    ],
)
def test_a_function_that_could_not_be_loaded_is_refused(function, tmp_path):
    for name, model in (
        ("link_fn", with_head(squared, function)),
        ("feature_engineering_fn", engineering(function)),
    ):
        for save in (lambda m: m.save(tmp_path / "model.keras"), pickle.dumps):
            with pytest.raises(ValueError, match=f"cannot be saved whole, because {name}"):
                save(model)
    assert not list(tmp_path.iterdir())


def test_a_function_that_was_defined_again_is_still_saved(tmp_path):
    def define():
        @registered
        def tripled(values):
            return 3 * values

        return tripled

    model = fitted(engineering(define()), X, Y)
    define()
    assert_alike(reloaded(model, tmp_path), model)


def test_an_unregistered_function_is_saved_with_a_warning(tmp_path):
    model = fitted(engineering(shifted), X, Y)
    with pytest.warns(tfbt.BoostedTreesWarning, match="custom_objects for 'shifted'"):
        assert_alike(reloaded(model, tmp_path), model)
    assert_alike(pickle.loads(pickle.dumps(model)), model)


def test_of_two_unregistered_functions_of_one_name_neither_is_taken_for_the_other(tmp_path):
    models = [fitted(engineering(times(factor)), X, Y) for factor in (2, 3)]
    for index, model in enumerate(models):
        with pytest.warns(tfbt.BoostedTreesWarning, match="custom_objects for 'scaled'"):
            model.save(tmp_path / f"{index}.keras")
    with pytest.raises(TypeError, match="scaled"):
        keras.saving.load_model(tmp_path / "0.keras")
    assert_alike(keras.saving.load_model(tmp_path / "0.keras", {"scaled": times(2)}), models[0])


def test_an_unregistered_layer_or_loss_loads_as_in_keras_and_pickles(tmp_path):
    model = engineering(Doubling())
    model.compile(loss=unregistered)
    fitted(model, X, Y)
    objects = {"Doubling": Doubling, "unregistered": unregistered}
    with pytest.warns(tfbt.BoostedTreesWarning, match="custom_objects for 'Doubling', 'unreg"):
        assert_alike(reloaded(model, tmp_path, custom_objects=objects), model)
    assert_alike(pickle.loads(pickle.dumps(model)), model)
    model.compile(loss=times(2))
    with pytest.raises(ValueError, match="'scaled' is not at the top level"):
        pickle.dumps(model)


def test_a_lambda_in_a_layer_loads_as_in_keras(tmp_path):
    model = fitted(engineering(keras.layers.Lambda(lambda x: 2 * x)), X, Y)
    with pytest.warns(tfbt.BoostedTreesWarning, match="safe_mode=False"):
        assert_alike(reloaded(model, tmp_path, safe_mode=False), model)


def test_a_layer_as_the_compiled_loss_keeps_its_weights(tmp_path):
    model = Regressor(num_trees=3)
    model.compile(loss=ShiftedLoss())
    assert_alike(reloaded(fitted(model, X, Y), tmp_path), model)
    assert_alike(fitted(keras.models.clone_model(model), X, Y), model)


def test_a_config_with_a_layer_is_plain_json(tmp_path):
    model = WITH_LAYERS["adapted"]()
    config = json.loads(json.dumps(model.get_config()))
    assert len(Regressor.from_config(config).weights) == len(model.weights)
    model.save(tmp_path / "model.keras")
    assert b"GivenLayers" not in zipfile.ZipFile(tmp_path / "model.keras").read("config.json")
