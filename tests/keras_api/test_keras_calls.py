"""Direct and traced calls, and trees as a layer."""

import concurrent.futures

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import Classifier, Regressor, fitted, mixed, numeric, run_python, three_classes

X, Y = numeric()


def tensors_of(frame):
    return {
        name: tf.constant(
            column.to_numpy() if column.dtype.kind in "if" else column.fillna("").to_numpy(object)
        )
        for name, column in frame.items()
    }


def op_types(function):
    graph = function.graph.as_graph_def()
    return {n.op for n in [*graph.node, *(n for f in graph.library.function for n in f.node_def)]}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"multi_class_strategy": "tree_per_class"},
        {"weak_learner_type": "oblivious", "average_last_percent_trees": 0.5},
        {"categorical_features": ["count"], "output_leaf_index": True},
    ],
    ids=str,
)
def test_eager_traced_and_predict_agree(options):
    frame, target = mixed()
    model = fitted(Classifier(num_trees=6, **options), frame, three_classes(target))
    frame.loc[:20, ["city", "count"]] = ["Unseen", 99]
    specs = {name: tf.TensorSpec([None], t.dtype) for name, t in tensors_of(frame).items()}
    traced = tf.function(model).get_concrete_function(specs)
    assert not any(op.startswith("Tfbt") for op in op_types(traced))
    expected = model.predict(frame)
    for found in (model(frame), model(tensors_of(frame)), traced(tensors_of(frame))):
        tf.nest.map_structure(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, expected
        )
    assert tf.nest.flatten(traced(tensors_of(frame[:0])))[-1].shape == (0, 3)


@pytest.fixture(scope="module")
def model_with_missing():
    x = X.copy()
    x[::5, 0], x[::9, 1], x[::11, 2] = np.nan, np.inf, -np.inf
    model = fitted(Regressor(num_trees=10), x, Y)
    return model, tf.function(
        model.predict_step, input_signature=[tf.TensorSpec([None, 4], tf.float64)]
    )


@given(st.integers(0, 2**32), st.integers(1, 100))
def test_every_path_takes_one_branch_at_a_threshold(model_with_missing, seed, rows):
    model, traced = model_with_missing
    thresholds = model.ensemble_thresholds.numpy()
    thresholds = thresholds[np.isfinite(thresholds)]
    near = [thresholds, np.nextafter(thresholds, np.inf), [np.nan, np.inf, -np.inf] * 50]
    x = np.random.default_rng(seed).choice(np.concatenate(near), (rows, 4))
    np.testing.assert_allclose(traced(x), model.predict(x), atol=1e-6)
    np.testing.assert_array_equal(model.predict(x.astype(np.float32)), model.predict(x))


def test_traced_dates_and_huge_integers():
    ticks = np.arange(200)
    frame = pd.DataFrame(
        {"at": pd.Timestamp("2024-05-01") + pd.to_timedelta(ticks), "id": 2**62 + ticks[::-1] % 7}
    )
    frame.loc[:9, "at"] = pd.NaT
    model = fitted(Regressor(num_trees=10), frame, (ticks > 120) + ticks[::-1] % 7.0)
    inputs = {
        "at": frame["at"].to_numpy("datetime64[ns]").view(np.int64),
        "id": frame["id"].to_numpy(),
    }
    np.testing.assert_allclose(tf.function(model)(inputs), model.predict(frame), atol=1e-6)


def test_traced_sparse_matrices():
    x = np.where(X > 0.5, X, 0)
    for trained_on in (x, scipy.sparse.csr_matrix(x)):
        model = fitted(Regressor(num_trees=5), trained_on, Y)
        for given_as in (tf.constant(x), tf.sparse.from_dense(x)):
            np.testing.assert_allclose(tf.function(model)(given_as), model.predict(x), atol=1e-6)


def test_a_traced_function_follows_further_training():
    model = fitted(Regressor(num_trees=2), X, Y)
    traced = tf.function(model).get_concrete_function(tf.TensorSpec([None, 4]))
    model.num_trees = 8
    np.testing.assert_allclose(traced(X), model.predict(X), atol=1e-6)
    fitted(model, X, Y)
    np.testing.assert_allclose(traced(X), model.predict(X), atol=1e-6)


def test_a_traced_function_refuses_a_changed_vocabulary():
    frame, target = mixed()
    model = fitted(Regressor(num_trees=2), frame, target)
    traced = tf.function(model).get_concrete_function(tensors_of(frame))
    model.num_trees = 3
    fitted(model, frame.assign(city="Graz"), target)
    with pytest.raises(tf.errors.InvalidArgumentError, match="trace the function again"):
        traced(tensors_of(frame))


def test_a_parent_model_trains_saves_and_exports_without_xla(tmp_path):
    trees = fitted(Regressor(num_trees=10), X, Y)
    inputs = keras.Input((4,))
    parent = keras.Model(inputs, keras.layers.Dense(1)(trees(inputs)))
    with pytest.warns(UserWarning, match="jit_compile"):
        parent.compile(keras.optimizers.SGD(0.05), "mse", jit_compile=True)
    assert parent.fit(X, Y, epochs=3, verbose=0).history["loss"][-1] < 0.2 * Y.var()
    expected = parent.predict(X, verbose=0)
    parent.save(tmp_path / "parent.keras")
    loaded = keras.saving.load_model(tmp_path / "parent.keras")
    np.testing.assert_allclose(loaded.predict(X, verbose=0), expected, atol=1e-6)
    parent.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(X), expected, atol=1e-6)


def test_trees_stay_on_the_first_cpu_under_another_device():
    # A second CPU device stands in for a GPU; without soft placement, a stray op or weight shows.
    run_python("""
        import tensorflow as tf
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, halves)
        tf.config.set_soft_device_placement(False)
        from support import Regressor, fitted, numeric
        x, y = numeric()
        with tf.device("/CPU:1"):
            model = fitted(Regressor(num_trees=2), x, y)
            graph = tf.function(model).get_concrete_function(tf.constant(x)).graph
        assert all(weight.value.device.endswith("CPU:0") for weight in model.weights)
        loops = [op for op in graph.get_operations() if op.type.endswith(("While", "If"))]
        assert loops and all(op.device.endswith("CPU:0") for op in loops)
        assert not model.supports_jit and not model.jit_compile
    """)


def test_mixed_precision_does_not_round_features():
    x = 4096 + np.arange(50, dtype=np.float32)[:, None]
    model = fitted(Regressor(num_trees=3, dtype="mixed_float16"), x, np.arange(50) % 2)
    np.testing.assert_allclose(tf.function(model)(x), model.predict(x), atol=1e-6)
    assert model(x).dtype == tf.float32


def test_threads_can_share_a_model_and_train_their_own():
    x, y = numeric(20_000)
    model = fitted(Regressor(num_trees=10), x, y)
    jobs = [lambda: model.predict(x)] * 6 + [
        lambda: fitted(Regressor(num_trees=10), x, y).predict(x)
    ] * 2
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for found in pool.map(lambda job: job(), jobs):
            np.testing.assert_array_equal(found, model.predict(x))


def test_a_trace_for_exactly_no_rows_takes_categories():
    x, y = mixed()
    model = fitted(Regressor(num_trees=2), x, y)
    empty = {name: tf.constant([], tf.string if name == "city" else tf.float32) for name in x}
    assert tf.function(model)(empty).shape == (0, 1)


def test_a_subclass_may_have_attributes_under_common_private_names():
    class Own(Regressor):
        def __init__(self):
            super().__init__(num_trees=2)
            self._settings = self._state = self._trained = self._limit = 1

    x, y = numeric()
    expected = fitted(Regressor(num_trees=2), x, y).predict(x)
    np.testing.assert_array_equal(fitted(Own(), x, y).predict(x), expected)
