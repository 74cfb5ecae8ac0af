"""Two ways from inputs to logits: the native op when eager, and stock ops when traced."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.data.encoding import EncodedTable
from tf_boosted.data.table import BARE, Table, check_present, read_table
from tf_boosted.data.tensors import TensorRows, encode_tensors, named_tensors
from tf_boosted.ensemble.graph import graph_leaves, graph_logits
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.store import Store
from tf_boosted.ensemble.tables import live_tables
from tf_boosted.ops.batch import blocks
from tf_boosted.training.evaluation import ensemble_logits
from tf_boosted.training.plan import Plan


def logits_of(state: State, plan: Plan, table: Table, num_rounds: int | None) -> np.ndarray:
    logits = ensemble_logits(state, plan, table, num_rounds)
    if plan.task.logits_modifier_function is None:
        return logits
    return plan.task.modify(
        tf.constant(logits.astype(plan.dtype)), table.to_tensors(), "infer"
    ).numpy()


def predictions_of(state: State, plan: Plan, table: Table, num_rounds: int | None) -> np.ndarray:
    link = plan.task.link(state.known.labels)
    return link(logits_of(state, plan, table, num_rounds).astype(plan.dtype, copy=False))


def leaves_of(state: State, table: Table, num_rounds: int | None) -> np.ndarray:
    """int32 [rows, trees]. The bias, if centred, comes first, as a tree of one leaf."""
    encoded, first = EncodedTable(state.known.schema, table), int(state.has_bias_tree)
    count = len(state.trees) if num_rounds is None else state.trees.count_in(num_rounds)
    leaves = np.zeros((table.num_rows, first + count), np.int32)
    for rows in blocks(table.num_rows):
        leaves[rows, first:] = state.predictor.leaves(encoded.batch(rows), count)
    return leaves


def classes_of(state: State, plan: Plan, logits: np.ndarray) -> np.ndarray:
    spec = plan.task.with_classes(state.known.labels)
    if not spec.classes:
        raise ValueError("This model has no classes. Use predict.")
    indices = logits.argmax(axis=1) if spec.num_outputs > 1 else (logits[:, 0] > 0).astype(int)
    return spec.class_array()[np.minimum(indices, len(spec.classes) - 1)]


def traced_logits(
    state: State, plan: Plan, x: Any, run_trees: Callable[[TensorRows], tf.Tensor]
) -> tuple[tf.Tensor, TensorRows]:
    """All that lies between raw tensors and logits, and the features that the trees saw."""
    task, inputs = plan.task, named_tensors(x)
    inputs = dict(
        task.extend_tensors(named_tensors(task.engineer(inputs.get(BARE, inputs), None)[0]))
    )
    rows = encode_tensors(state.known.schema, inputs)
    logits = tf.ensure_shape(run_trees(rows), [None, len(state.bias)])
    name = task.offset_column_name
    if name is not None:
        check_present([name], inputs, "for offset_column_name")
        offsets = tf.cast(inputs[name], tf.float64)
        logits += offsets[:, None] if offsets.shape.rank == 1 else offsets
    logits = task.modify(tf.cast(logits, plan.dtype), inputs.get(BARE, inputs), "infer")
    return tf.ensure_shape(logits, [None, len(state.bias)]), rows


def traced_outputs(store: Store, plan: Plan, x: Any, with_leaves: bool) -> Any:
    state = store.state
    link = plan.task.link(state.known.labels)
    if not all(tf.is_tensor(part) for part in (x.values() if isinstance(x, dict) else [x])):
        is_constant = not any(tf.is_tensor(part) for part in tf.nest.flatten(x))
        x = read_table(x).to_tensors() if is_constant else x
    with tf.device("/CPU:0"):
        tables = live_tables(store.variables_for_graph(), state, plan.config)
        logits, rows = traced_logits(state, plan, x, functools.partial(graph_logits, tables))
        if not with_leaves:
            return link(logits)
        leaves = graph_leaves(tables, rows, state.has_bias_tree)
        return {"predictions": link(logits), "leaf_index": leaves}


def untrained_outputs(x: Any, width: int, plan: Plan, with_leaves: bool) -> Any:
    """Outputs of the right shape, which fail if they are ever computed.

    Keras traces a saved parent model to build its layers, before it loads any weights.
    """
    refusal = tf.debugging.Assert(tf.constant(False), ["This model has not been trained."])
    with tf.control_dependencies([refusal]):
        num_rows = tf.identity(tf.shape(tf.nest.flatten(x)[0])[0])
    predictions = tf.zeros([num_rows, width], plan.dtype)
    leaves = tf.zeros([num_rows, 0], tf.int32)
    return {"predictions": predictions, "leaf_index": leaves} if with_leaves else predictions
