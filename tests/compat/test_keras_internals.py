"""One test for each private name that the package relies on."""

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat import growing_weight, keras_names, strategies, tracing


class Owner:
    def __init__(self):
        self.events = []

    def before_read(self):
        self.events.append("read")

    def after_write(self):
        self.events.append("write")


def test_a_growing_weight_changes_shape_through_set_weights():
    layer, owner = keras.layers.Layer(), Owner()
    layer.table = growing_weight.GrowingWeight(np.empty((0, 1), np.int32), "table", owner)
    layer.set_weights([np.ones((3, 2), np.int32)])
    assert owner.events[-1] == "write"
    assert tuple(layer.table.shape) == (3, 2)
    np.testing.assert_array_equal(layer.get_weights()[0], np.ones((3, 2)))
    assert owner.events[-1] == "read"


def test_a_growing_weight_can_be_first_used_in_a_graph():
    weight = growing_weight.GrowingWeight(np.ones((2, 1), np.int32), "table", Owner())
    total = tf.function(lambda: tf.reduce_sum(weight.value))
    assert total() == 2
    weight.assign(np.ones((3, 2), np.int32))
    assert total() == 6


def test_a_checkpoint_restore_tells_the_owner(tmp_path):
    saved, restored = (growing_weight.GrowingWeight(np.empty(0), "w", Owner()) for _ in range(2))
    saved.assign([1.0, 2.0])
    tf.train.Checkpoint(w=restored).read(tf.train.Checkpoint(w=saved).write(str(tmp_path / "c")))
    assert restored._owner.events[-1] == "write"
    assert restored.read().tolist() == [1.0, 2.0]


def test_raw_inputs_reach_call_unchanged():
    layer = keras.layers.Identity()
    keras_names.accept_raw_inputs(layer)
    assert layer(tf.constant([1.0], tf.float64)).dtype == tf.float64
    assert layer("text") == "text"


def test_any_layer_lists_its_own_layers():
    layer = keras.layers.Layer()
    layer.inner = keras.Sequential([keras.layers.Dense(1)])
    assert keras_names.sublayers(layer) == [layer.inner]


def test_a_layer_can_tell_that_it_is_being_built_or_exported(tmp_path):
    seen = []

    class Watching(keras.layers.Layer):
        def call(self, x):
            seen.append((keras_names.is_building(), keras_names.export_arguments()))
            return x

    inputs = keras.Input((1,))
    model = keras.Model(inputs, Watching()(inputs))
    assert seen[-1] == (True, None)
    model(np.ones((1, 1)))
    assert seen[-1] == (False, None)
    model.export(tmp_path, verbose=False, native_op=True)
    assert seen[-1] == (False, {"format": "tf_saved_model", "native_op": True})


def test_a_quiet_function_is_traced_again_without_a_word(caplog):
    function = tracing.quiet_function(lambda value: tf.constant(value))
    assert [function(value).numpy() for value in range(8)] == list(range(8))
    assert not caplog.records


def test_tensors_that_are_kept_apart_keep_their_values():
    compiled = tf.function(lambda x: tracing.kept_apart(x + 1, x * 3), jit_compile=True)
    assert [part.numpy() for part in compiled(tf.constant(2.0))] == [3, 6]


def test_backup_and_restore_hands_over_its_epoch(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    backup = keras.callbacks.BackupAndRestore(tmp_path)
    backup.set_model(model)
    backup.on_epoch_end(6)
    backup.on_train_begin()
    assert keras_names.take_resumed_epoch(model) == 7
    assert keras_names.take_resumed_epoch(model) is None


def test_early_stopping_finds_a_direction_in_a_metric_group():
    metric = keras.metrics.Mean(name="score")
    keras_names.higher_is_better(metric)

    class Model:
        metrics = (keras_names.metric_group([metric]),)
        stop_training = False

    stop = keras.callbacks.EarlyStopping("score")
    stop.set_model(Model())
    stop.on_train_begin()
    for epoch, score in enumerate([1.0, 2.0]):
        stop.on_epoch_end(epoch, {"score": score})
    assert stop.best == 2.0


def test_plain_logs_are_what_keras_hands_to_callbacks():
    seen = []
    listener = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: seen.append(logs))
    for logs in ({"b": 1.0, "a": 2.0}, {"b": tf.constant(1.0), "a": {"c": np.float32(2)}}, None):
        keras.callbacks.CallbackList([listener]).on_epoch_end(0, logs)
        assert keras_names.plain_logs(logs) == seen[-1]
        assert keras_names.plain_logs(logs) is not logs


def test_early_stopping_decides_as_it_would_alone_and_is_left_as_it_was():
    stops = [keras.callbacks.EarlyStopping("loss", 0.1, patience=2) for _ in range(2)]
    for stop in stops:
        stop.set_model(keras.Sequential())
        stop.on_train_begin()
    for epoch, loss in enumerate([3.0, 2.0, 1.95, 1.0, float("nan"), 1.5]):
        stops[0].on_epoch_end(epoch, {"loss": loss})
        keras_names.QuickStopping(stops[1]).on_epoch_end(epoch, {"loss": loss})
        alone, told = ((s.best, s.wait, s.stopped_epoch, s.monitor_op) for s in stops)
        assert alone == told
    assert stops[1].stopped_epoch == 5
    assert vars(stops[0]).keys() == vars(stops[1]).keys()


def test_variables_can_be_kept_out_of_a_strategy_or_taken_from_it():
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    with strategy.scope():
        with strategies.outside_strategy():
            plain = tf.Variable(1.0)
        metric, optimizer = keras.metrics.Sum(), keras.optimizers.SGD(0.5)
        assert isinstance(metric.total.value, tf.distribute.DistributedValues)
        strategies.make_local(metric), strategies.make_local(optimizer)
    for variable in (plain, metric.total.value):
        assert not isinstance(variable, tf.distribute.DistributedValues)
    weight = keras.Variable(1.0)
    optimizer.apply([tf.constant(1.0)], [weight])
    assert (weight.numpy(), metric(3.0)) == (0.5, 3.0)


def test_a_distributed_dataset_gives_up_its_local_one():
    strategy, dataset = tf.distribute.MirroredStrategy(["CPU:0"]), tf.data.Dataset.range(4).batch(4)
    split = strategy.experimental_distribute_dataset(dataset)
    made = strategy.distribute_datasets_from_function(lambda context: dataset)
    for given in (split, made):
        local, replicas = strategies.local_dataset(given)
        assert (next(iter(local)).numpy().tolist(), replicas) == ([0, 1, 2, 3], 1)
    assert [strategies.is_split_by_strategy(given) for given in (split, made)] == [True, False]
    assert strategies.local_dataset(dataset) is None


def test_a_shuffle_without_a_seed_is_found():
    tf.random.set_seed(None)
    rows, names = tf.data.Dataset.range(4), tf.data.Dataset.from_tensor_slices(["a", "b"])
    datasets = [rows.shuffle(4).batch(2), rows.shuffle(4, seed=0), rows, names.shuffle(2)]
    assert list(map(strategies.shuffles_without_seed, datasets)) == [True, False, False, False]
