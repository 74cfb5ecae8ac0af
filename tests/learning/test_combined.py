"""Networks and trees in one model."""

import pickle

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from support import fitted, label_is_a_column, mixed, numeric, run_python, three_classes

import tf_boosted as tfbt

Classifier = tfbt.DNNBoostedTreeCombinedClassifier
Regressor = tfbt.DNNBoostedTreeCombinedRegressor
FRAME, TARGET = mixed(320)
X, Y = numeric(320)
SMALL = {"dnn_hidden_units": [8], "dnn_steps_to_train": 30, "num_trees": 5}
IMAGES = np.random.default_rng(0).random((320, 6, 6, 1), np.float32)
BRIGHT = IMAGES[:, :3].mean(axis=(1, 2, 3)) > 0.5


def dense_network(outputs=1, **last):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(6, "tanh", name="hidden"), keras.layers.Dense(outputs, **last)]
    return keras.Sequential([keras.Input((4,)), *layers])


def image_network():
    inputs = keras.Input((6, 6, 1))
    features = keras.layers.Conv2D(2, 3, name="conv")(inputs)
    return keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Flatten()(features)))


def tensors_of(frame):
    return {
        **{name: frame[name].to_numpy() for name in ("size", "count")},
        "city": tf.constant(frame["city"].fillna("").tolist()),
    }


def on_each_epoch(action):
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: action(epoch))


def test_logits_are_the_networks_plus_trees_boosted_on_them():
    network = dense_network()
    model = fitted(Regressor(dnn=network, dnn_steps_to_train=30, num_trees=5), X, Y)
    x = {"x": X, "offset": network(X).numpy()}
    trees = tfbt.GradientBoostedDecisionTreeRegressor(
        num_trees=5, center_bias=False, offset_column_name="offset"
    )
    np.testing.assert_allclose(model.predict(X), fitted(trees, x, Y).predict(x), atol=1e-5)
    np.testing.assert_allclose(model.predict(X, num_trees=0), network(X), atol=1e-6)
    np.testing.assert_allclose(tf.function(model)(X), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("layer_size", [None, 320], ids=["memory", "streaming"])
def test_the_network_trains_for_its_steps_and_then_stays_still(layer_size):
    model, seen = (
        Classifier(**SMALL, dnn_dropout=0.3, tree_examples_per_layer=layer_size, max_tree_depth=2),
        [],
    )
    model.compile(metrics=["accuracy"])
    watch = on_each_epoch(lambda _: seen.append((model.is_boosting, model.dnn.get_weights()[-1])))
    history = model.fit(
        FRAME, three_classes(TARGET), validation_split=0.2, callbacks=[watch], verbose=0
    )
    phases = [boosting for boosting, _ in seen]
    assert phases == [False] * 4 + [True] * (len(seen) - 4)  # Eight batches an epoch.
    assert not np.array_equal(seen[2][1], seen[3][1])
    assert all(np.array_equal(weights, seen[3][1]) for _, weights in seen[4:])
    assert (model.dnn_optimizer.iterations.numpy(), model.num_rounds) == (30, 5)
    assert history.epoch == list(range(len(seen)))
    assert history.history["val_accuracy"][-1] > 0.6
    if layer_size is None:
        assert model.global_step.numpy() == 35
    np.testing.assert_allclose(
        tf.function(model)(tensors_of(FRAME)), model.predict(FRAME), atol=1e-5
    )


def test_trees_on_the_network_suit_a_small_table_at_any_label_scale(capsys):
    test, expected = mixed(seed=1)
    model = Regressor(dnn_input_layer_to_tree=True)
    model.fit(FRAME, 1e4 * TARGET + 1e6, verbose=2)
    for trees, limit in ((0, 0.5), (None, 0.55)):
        errors = (model.predict(test, num_trees=trees)[:, 0] - 1e6) / 1e4 - expected
        assert errors.std() < limit
    first, second = capsys.readouterr().out.splitlines()
    assert ("20/20" in first, "150/150" in second) == (True, True)


def test_epochs_cap_only_the_network_and_the_override_applies():
    model = fitted(
        Regressor(dnn_hidden_units=[8], num_trees=4, override_global_step_value=999), X, Y, epochs=2
    )
    assert (len(model.history.epoch), model.dnn_optimizer.iterations.numpy()) == (6, 20)
    assert model.global_step.numpy() == 999


def test_early_stopping_ends_the_network_and_then_the_trees():
    model, phases = Regressor(dnn_optimizer=keras.optimizers.Adam(0.02), learning_rate=0.5), []
    stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    callbacks = [stop, on_each_epoch(lambda _: phases.append(model.is_boosting))]
    validation = numeric(seed=1)
    losses = model.fit(
        X, Y, epochs=500, validation_data=validation, callbacks=callbacks, verbose=0
    ).history["val_loss"]
    switch = phases.index(True)
    assert switch < 500 and model.num_rounds == np.argmin(losses[switch:]) + 1
    network_loss = np.mean((model.predict(validation[0], num_trees=0)[:, 0] - validation[1]) ** 2)
    assert network_loss == pytest.approx(min(losses[:switch]), rel=1e-4)


def test_another_callback_stops_all_training():
    model = Regressor(**SMALL)
    fitted(model, X, Y, callbacks=[on_each_epoch(lambda _: setattr(model, "stop_training", True))])
    assert (model.is_boosting, model.num_rounds, model.predict(X).shape) == (False, 0, (320, 1))


@pytest.mark.parametrize("crash", [1, 5], ids=["network", "trees"])
def test_a_backup_resumes_in_its_phase(crash, tmp_path):
    def run(*callbacks):
        return fitted(Regressor(**SMALL), FRAME, TARGET, callbacks=list(callbacks))

    with pytest.raises(ZeroDivisionError):
        run(
            keras.callbacks.BackupAndRestore(tmp_path),
            on_each_epoch(lambda epoch: 1 / (epoch - crash)),
        )
    resumed = run(keras.callbacks.BackupAndRestore(tmp_path))
    assert resumed.history.epoch[0] == crash + 1
    np.testing.assert_allclose(resumed.predict(FRAME), run().predict(FRAME), atol=1e-6)


def test_a_saved_network_phase_goes_on_and_train_on_batch_switches(tmp_path):
    unbroken = Regressor(**{**SMALL, "dnn_steps_to_train": 4})
    for _ in range(2):
        unbroken.train_on_batch(FRAME, TARGET)
    unbroken.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for model in (unbroken, loaded):
        while not getattr(model, "stop_training", False):
            model.train_on_batch(FRAME, TARGET)
        assert (model.global_step.numpy(), model.num_rounds) == (9, 5)
    np.testing.assert_allclose(loaded.predict(FRAME), unbroken.predict(FRAME), atol=1e-6)


def test_the_columns_of_each_part():
    def names(**options):
        return set(fitted(Regressor(**SMALL, **options), FRAME, TARGET).feature_importances())

    assert names(dnn_input_layer_to_tree=False) == set(FRAME)
    assert names(dnn_input_layer_to_tree=False, tree_feature_columns=["city"]) == {"city"}
    # A number and its flag for missing.
    assert names(dnn_feature_columns=["size"], tree_feature_columns=[]) == {"dnn_0", "dnn_1"}


def test_the_shape_of_the_built_in_network():
    options = {"dnn_hidden_units": [5, 3], "dnn_activation_fn": tf.nn.elu, "dnn_dropout": 0.25}
    model = fitted(
        Regressor(**options, dnn_optimizer="Adagrad", dnn_steps_to_train=1, num_trees=1), X, Y
    )
    first, dropout, second = model.dnn.dense_0, model.dnn.dropout_0, model.dnn.dense_1
    assert (first.units, second.units, first.activation, dropout.rate) == (5, 3, tf.nn.elu, 0.25)
    assert isinstance(model.dnn_optimizer, keras.optimizers.Adagrad)
    model.compile("sgd")
    assert isinstance(model.dnn_optimizer, keras.optimizers.SGD)


def test_sparse_and_set_valued_columns_reach_the_network():
    sparse, tags = np.where(X > 0.3, X, 0), [["a", "a", "b"][: i % 4] for i in range(320)]
    x, y = (
        {"s": scipy.sparse.csr_matrix(sparse), "tags": tags},
        sparse[:, 0] + (np.arange(320) % 4 == 3),
    )
    model = fitted(Regressor(dnn_steps_to_train=200, num_trees=2), x, y)
    assert np.mean((model.predict(x, num_trees=0)[:, 0] - y) ** 2) < 0.1 * y.var()
    tensors = {"s": tf.sparse.from_dense(sparse), "tags": tf.ragged.constant(tags)}
    np.testing.assert_allclose(tf.function(model)(tensors), model.predict(x), atol=1e-4)


def test_trees_alone_are_ordinary_trees():
    options = {
        "dnn_input_layer_to_tree": False,
        "predict_with_tree_only": True,
        "tree_center_bias": True,
    }
    model = fitted(
        Regressor(**SMALL, **options, tree_learner_config=tfbt.LearnerConfig(l2=9)), X, Y
    )
    trees = fitted(tfbt.GradientBoostedDecisionTreeRegressor(num_trees=5, l2=9), X, Y)
    np.testing.assert_allclose(model.predict(X), trees.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "y", "loss"),
    [
        (Classifier, Y > 0, None),
        (
            Classifier,
            three_classes(Y),
            tfbt.distillation.create_dnn_to_tree_cross_entropy_loss_fn(3),
        ),
        (Classifier, three_classes(Y), tfbt.distillation.create_dnn_to_tree_squared_loss_fn(3)),
        (Regressor, Y, None),
    ],
)
def test_distillation_brings_the_trees_closer_to_the_network(model, y, loss):
    network = dense_network(3 if y.dtype.kind == "i" else 1)

    def distance(weight):
        trained = model(
            dnn=network,
            dnn_steps_to_train=0,
            num_trees=20,
            dnn_to_tree_distillation_param=(weight, loss),
        )
        difference = fitted(trained, X, y).predict_logits(X) - network(X).numpy()
        return np.abs(
            difference - difference.mean(axis=1, keepdims=True) * (y.dtype.kind == "i")
        ).mean()

    assert distance(20.0) < 0.5 * distance(0.0)


def test_the_frozen_network_sees_each_row_once():
    rows = tf.Variable(0)

    class Counter(keras.layers.Layer):
        def call(self, inputs):
            rows.assign_add(tf.shape(inputs)[0])
            return inputs

        def compute_output_shape(self, shape):
            return shape

    network = keras.Sequential([keras.Input((4,)), Counter(), keras.layers.Dense(1)])
    fitted(Regressor(dnn=network, dnn_steps_to_train=0, num_trees=10), X, Y, validation_split=0.2)
    assert len(X) <= rows.numpy() < len(X) + 10  # A few rows check the network beforehand.


def test_trees_read_a_named_layer_of_a_text_model():
    texts = np.array(["good film", "bad film", "very good", "so bad"] * 40)
    vectorise = keras.layers.TextVectorization(output_mode="multi_hot", name="words")
    vectorise.adapt(texts)
    network = keras.Sequential(
        [keras.Input((1,), dtype="string"), vectorise, keras.layers.Dense(1)]
    )
    model = Classifier(
        dnn=network,
        dnn_input_layer_to_tree="words",
        tree_feature_columns=[],
        dnn_steps_to_train=3,
        num_trees=30,
    )
    fitted(model, texts, ["up", "down"] * 80)
    assert model.predict_classes(np.array(["good enough", "bad news"])).tolist() == ["up", "down"]


def saved_kinds():
    head = tfbt.heads.PoissonHead()
    taught = (1.0, tfbt.distillation.create_dnn_to_tree_squared_loss_fn())
    return {
        "table": (Classifier(**SMALL, dnn_to_tree_distillation_param=taught), FRAME, TARGET > 0),
        "counts": (tfbt.DNNBoostedTreeCombinedEstimator(head=head, **SMALL), X, np.round(Y**2)),
        "images": (
            Classifier(
                dnn=image_network(),
                dnn_input_layer_to_tree="conv",
                dnn_steps_to_train=9,
                num_trees=3,
            ),
            IMAGES,
            BRIGHT,
        ),
    }


def check_saved(folder):
    for name, (fresh, x, _) in saved_kinds().items():
        restored, assigned = saved_kinds()[name][0], saved_kinds()[name][0]
        fresh.load_weights(folder / f"{name}.weights.h5")
        assigned.set_weights(fresh.get_weights())
        tf.train.Checkpoint(model=restored).read(str(folder / name)).expect_partial()
        whole = keras.saving.load_model(folder / f"{name}.keras")
        for model in (fresh, assigned, restored, whole, pickle.loads(pickle.dumps(whole))):
            np.testing.assert_allclose(model.predict(x), np.load(folder / f"{name}.npy"), atol=1e-6)


def test_saving_round_trips_in_a_new_process(tmp_path):
    for name, (model, x, y) in saved_kinds().items():
        np.save(tmp_path / f"{name}.npy", fitted(model, x, y).predict(x))
        model.save(tmp_path / f"{name}.keras")
        model.save_weights(tmp_path / f"{name}.weights.h5")
        tf.train.Checkpoint(model=model).write(str(tmp_path / name))
    run_python(
        "import pathlib, sys, test_combined as t; t.check_saved(pathlib.Path(sys.argv[1]))",
        tmp_path,
    )


def test_images_stream_and_trace():
    dataset = tf.data.Dataset.from_tensor_slices((IMAGES, BRIGHT)).batch(80)
    model = Classifier(
        dnn=image_network(), tree_examples_per_layer=320, dnn_steps_to_train=6, num_trees=2
    )
    assert len(fitted(model, dataset).feature_importances()) == 36
    np.testing.assert_allclose(tf.function(model)(IMAGES), model.predict(dataset), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"dnn_feature_columns": ["9"]}, "dnn_feature_columns names '9'"),
        (lambda: {"tree_feature_columns": ["9"]}, "tree_feature_columns names '9'"),
        (lambda: {"tree_feature_columns": [], "dnn_input_layer_to_tree": False}, "No column"),
        (lambda: {"dnn": dense_network(2)}, "must output 1 logits"),
        (lambda: {"dnn": dense_network(activation="sigmoid")}, "must output logits"),
        (
            lambda: {"dnn": dense_network(), "dnn_input_layer_to_tree": "hiden"},
            "Did you mean 'hidden'",
        ),
        (lambda: {"dnn": dense_network(), "dnn_dropout": 0.1}, "dnn and dnn_dropout"),
        (lambda: {"center_bias": True}, "Did you mean 'tree_center_bias'"),
    ],
)
def test_mistakes_are_caught_before_training(options, message):
    steps = []
    watch = keras.callbacks.LambdaCallback(on_train_begin=steps.append)
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(Classifier(**options()), X, Y > 0, callbacks=[watch])
    assert not steps


@keras.saving.register_keras_serializable("tests")
class Parent(keras.Model):
    def __init__(self, trees, **kwargs):
        super().__init__(**kwargs)
        self.scale, self.trees, self.top = keras.layers.Rescaling(0.5), trees, keras.layers.Dense(1)

    def call(self, inputs):
        return self.top(self.trees(self.scale(inputs)))

    def get_config(self):
        return {**super().get_config(), "trees": keras.saving.serialize_keras_object(self.trees)}

    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config.pop("trees")), **config)


def test_trees_are_a_layer_of_a_subclassed_model(tmp_path):
    trees = fitted(tfbt.GradientBoostedDecisionTreeRegressor(num_trees=20), X / 2, Y)
    parent = Parent(trees)
    parent.compile(keras.optimizers.SGD(0.05), "mse")
    assert parent.fit(X, Y, epochs=3, verbose=0).history["loss"][-1] < 0.1 * Y.var()
    parent.save(tmp_path / "parent.keras")
    loaded = keras.saving.load_model(tmp_path / "parent.keras")
    np.testing.assert_allclose(
        loaded.predict(X, verbose=0), parent.predict(X, verbose=0), atol=1e-6
    )


def unbuilt_network():
    return keras.Sequential([keras.layers.Dense(4, "relu"), keras.layers.Dense(1)])


def test_an_unbuilt_network_takes_saved_weights(tmp_path):
    model = fitted(Regressor(dnn=unbuilt_network(), num_trees=2), X, Y, epochs=1)
    model.save_weights(tmp_path / "model.weights.h5")
    fresh = Regressor(dnn=unbuilt_network())
    fresh.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(fresh.predict(X), model.predict(X))


def test_failed_fits_can_be_tried_again():
    model, holed = Regressor(dnn=unbuilt_network(), num_trees=2), X.copy()
    holed[50, 0] = np.nan
    with pytest.raises(ValueError, match="missing values"):
        fitted(model, holed, Y, epochs=1)
    assert fitted(model, X, Y, epochs=1).predict(X, num_trees=0).std() > 0.01
    model = Regressor(**SMALL, tree_feature_columns=["city"])
    with pytest.raises(ValueError, match="tree_feature_columns names 'city'"):
        fitted(model, FRAME[["size"]], TARGET)
    assert fitted(model, FRAME, TARGET).num_rounds == 5


def test_a_frozen_combined_model_stays_frozen_in_a_reloaded_parent(tmp_path):
    model, inputs = fitted(Regressor(**SMALL), X, Y), keras.Input((4,))
    model.trainable = False
    keras.Model(inputs, keras.layers.Dense(1)(model(inputs))).save(tmp_path / "parent.keras")
    assert len(keras.saving.load_model(tmp_path / "parent.keras").trainable_weights) == 2


def test_trees_that_stand_alone_centre_their_bias():
    model = fitted(Regressor(**SMALL, predict_with_tree_only=True), X, Y + 1000)
    assert model.evaluate(X, Y + 1000, verbose=0) < Y.var()


def test_class_weights_and_a_shared_optimizer():
    options = {**SMALL, "dnn_optimizer": keras.optimizers.Adam()}
    by_class = fitted(Classifier(**options), X, Y > 0, class_weight={True: 20})
    by_row = fitted(Classifier(**options), X, Y > 0, sample_weight=1 + 19 * (Y > 0))
    np.testing.assert_allclose(by_class.predict(X), by_row.predict(X), atol=1e-6)


@label_is_a_column
def test_images_for_the_network_beside_columns_for_the_trees():
    network = image_network()
    x = {network.input.name: IMAGES, "size": X[:, 0]}
    model = fitted(Regressor(dnn=network, dnn_steps_to_train=2, num_trees=5), x, X[:, 0])
    assert next(iter(model.feature_importances())) == "size"


def test_a_class_of_zero_weight_is_absent_from_the_network():
    labels = three_classes(Y)
    options = {**SMALL, "n_classes": 3, "dnn_optimizer": "sgd"}
    by_class = fitted(Classifier(**options), X, labels, class_weight={1: 0})
    by_row = fitted(Classifier(**options), X, labels, sample_weight=labels != 1)
    np.testing.assert_allclose(by_class.predict(X), by_row.predict(X), atol=1e-6)


def test_trees_read_only_their_own_columns_of_a_bare_matrix():
    x, y = numeric(300, 5)
    model = tfbt.DNNBoostedTreeCombinedRegressor(
        tree_feature_columns=[0, 1],
        dnn_feature_columns=[2, 3, 4],
        dnn_steps_to_train=2,
        num_trees=3,
    )
    assert not fitted(model, x, y)._as_trained().schema.is_plain_matrix


def test_a_network_refuses_monotone_constraints():
    with pytest.raises(ValueError, match="network is not monotone"):
        tfbt.DNNBoostedTreeCombinedRegressor(monotone_constraints={"a": 1})


def network_trained_by(optimizer, *callbacks, epochs=3):
    """In one batch an epoch, so that Keras takes the same steps."""
    network = dense_network()
    model = Regressor(dnn=network, dnn_optimizer=optimizer, num_trees=2)
    options = {"batch_size": len(X), "validation_data": numeric(seed=1), "epochs": epochs}
    return fitted(model, X, Y, callbacks=list(callbacks), **options)


def averaging():
    return keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.8)


@pytest.mark.parametrize(
    ("make", "swap_on_epoch"),
    [
        (lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1)), None),
        (lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 2.0**127), None),
        (lambda: keras.optimizers.SGD(0.1, loss_scale_factor=64.0), None),
        (averaging, None),
        (averaging, False),
        (averaging, True),
        (lambda: keras.optimizers.LossScaleOptimizer(averaging()), True),
    ],
    ids=["scaled", "overflowing", "fixed_scale", "ema", "swapped", "swapped_on_epoch", "both"],
)
def test_the_network_trains_as_keras_would_train_it(make, swap_on_epoch):
    def swaps():
        return [] if swap_on_epoch is None else [keras.callbacks.SwapEMAWeights(swap_on_epoch)]

    model, alone = network_trained_by(make(), *swaps(), epochs=5), dense_network()
    alone.compile(make(), "mse")
    options = {"batch_size": 400, "validation_data": numeric(seed=1), "epochs": 5}
    expected = fitted(alone, X, Y, callbacks=swaps(), **options).history.history["val_loss"]
    np.testing.assert_allclose(model.history.history["val_loss"][:5], expected, rtol=1e-4)
    np.testing.assert_allclose(model.predict(X, num_trees=0), alone(X), atol=1e-4)
    # The trees were grown on the network as it stands, and no callback changes it any more.
    loss = model.evaluate(X, Y, callbacks=swaps(), verbose=0)
    assert loss == pytest.approx(model.history.history["loss"][-1], rel=1e-5)
    np.testing.assert_array_equal(model.predict(X, callbacks=swaps()), model.predict(X))


def test_an_average_of_no_steps_does_not_replace_the_network():
    model = network_trained_by(averaging(), epochs=0)
    np.testing.assert_allclose(model.predict(X, num_trees=0), dense_network()(X), atol=1e-6)


def test_train_on_batch_averages_the_network_at_the_switch():
    model = Regressor(dnn=dense_network(), dnn_optimizer=averaging(), dnn_steps_to_train=3)
    for _ in range(4):
        model.train_on_batch(X, Y)
    expected = network_trained_by(averaging()).predict(X, num_trees=0)
    np.testing.assert_allclose(model.predict(X, num_trees=0), expected, atol=1e-5)


def test_loss_scaling_suits_embeddings_and_is_saved(tmp_path):
    scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.05))
    model = fitted(Regressor(**SMALL, dnn_optimizer=scaled), FRAME, TARGET)
    plain = fitted(Regressor(**SMALL, dnn_optimizer=keras.optimizers.SGD(0.05)), FRAME, TARGET)
    model.save(tmp_path / "model.keras")
    found = keras.saving.load_model(tmp_path / "model.keras").predict(FRAME, num_trees=0)
    np.testing.assert_allclose(found, plain.predict(FRAME, num_trees=0), atol=1e-4)


def test_loss_scaling_does_not_hide_gradients_that_are_never_finite():
    scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    model, holed = Regressor(dnn=dense_network(), dnn_optimizer=scaled), X.copy()
    holed[50, 0] = np.nan
    with pytest.raises(ValueError, match="missing values"):
        fitted(model, holed, Y)
