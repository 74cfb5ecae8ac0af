"""A trained model's outputs as Keras asks for them: batch by batch, or inside a graph."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._util.checks import check_number, check_optional_integer
from tf_boosted._util.shutdown import delays_exit
from tf_boosted.data.labels import class_array
from tf_boosted.data.streams import finite_batches, is_stream
from tf_boosted.data.table import Table, read_table
from tf_boosted.ensemble.graph import graph_leaves, graph_logits
from tf_boosted.ensemble.graph_tables import live_tables
from tf_boosted.ensemble.store import StateStore
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.runtimes.arrays import ArrayOperations

T = TypeVar("T")


@delays_exit
def each_batch(
    model: TrainedModel,
    x: Any,
    steps: int | None,
    compute: Callable[[Table], T],
    listeners: keras.callbacks.CallbackList | None = None,
) -> T:
    """Joins the results for a stream's batches."""
    read = model.read_for_trees
    if not is_stream(x) and listeners is None:
        return compute(read(x))
    steps = check_optional_integer("steps", steps, 1)
    listeners = listeners or keras.callbacks.CallbackList()
    batches = finite_batches(x, steps, "steps") if is_stream(x) else iter([(x, None, None)])
    listeners.on_predict_begin()
    results = []
    for index, (features, _, _) in enumerate(batches):
        listeners.on_predict_batch_begin(index)
        results.append(compute(read(features)))
        listeners.on_predict_batch_end(index, {"outputs": results[-1]})
    listeners.on_predict_end()
    if not results:
        if model.prelude.feature_engineering_fn or model.prelude.offset_column:
            raise ValueError("The dataset has no batches, so there is nothing to predict.")
        return compute(model.read([]))
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)


def class_probabilities(model: TrainedModel, logits: np.ndarray) -> np.ndarray:
    if not model.classes:
        raise ValueError("This model has no classes. Use predict.")
    if logits.shape[1] > 1:
        return model.link(logits)
    # Not 1 - p, which would lose the digits of a small probability.
    return np.hstack([model.link(-logits), model.link(logits)])


def decided_classes(model: TrainedModel, logits: np.ndarray, threshold: float | None) -> np.ndarray:
    if not model.classes:
        raise ValueError("This model has no classes. Use predict.")
    labels = class_array(model.classes)
    if threshold is None:
        return model.likeliest(ArrayOperations(), logits, labels)
    threshold = check_number("threshold", threshold, "[0, 1]")
    if len(labels) > 2:
        raise ValueError(f"threshold is for two classes, but this model has {len(labels)}.")
    return np.resize(labels, 2)[(class_probabilities(model, logits)[:, 1] > threshold).astype(int)]


def traced_outputs(store: StateStore, model: TrainedModel, x: Any, with_leaves: bool) -> Any:
    if not all(tf.is_tensor(part) for part in (x.values() if isinstance(x, dict) else [x])):
        is_constant = not any(tf.is_tensor(part) for part in tf.nest.flatten(x))
        x = read_table(x).to_tensors() if is_constant else x
    with tf.device("/CPU:0"):
        tables = live_tables(store, model)
        logits, rows = model.traced_logits(x, functools.partial(graph_logits, tables))
        if not with_leaves:
            return model.link(logits)
        leaves = graph_leaves(tables, rows, model.has_bias_tree)
        return {"predictions": model.link(logits), "leaf_index": leaves}


def untrained_outputs(x: Any, width: int, dtype: str, with_leaves: bool) -> Any:
    """Outputs of the right shape, which fail if they are ever computed.

    Keras traces a saved parent model to build its layers, before it loads any weights.
    """
    refusal = tf.debugging.Assert(tf.constant(False), ["This model has not been trained."])
    with tf.control_dependencies([refusal]):
        num_rows = tf.identity(tf.shape(tf.nest.flatten(x)[0])[0])
    predictions = tf.zeros([num_rows, width], dtype)
    leaves = tf.zeros([num_rows, 0], tf.int32)
    return {"predictions": predictions, "leaf_index": leaves} if with_leaves else predictions
