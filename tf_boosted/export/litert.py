"""Writes a LiteRT model of built-in ops only."""

import dataclasses
import tempfile
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_boosted.ensemble.stock.walk import add_leaves, find_leaves, leaf_index
from tf_boosted.ensemble.stock.walk_tables import Tables, fixed_tables
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export.dense import check_expressible, feature_matrix
from tf_boosted.export.signature import Input, all_thresholds, class_labels, results_of
from tf_boosted.features.runtimes.litert import LiteOperations


def litert_inputs(inputs: Sequence[Input]) -> list[Input]:
    """In place of text, its position in the column's vocabulary."""
    return [
        dataclasses.replace(item, spec=tf.TensorSpec(item.spec.shape, tf.int32), holds_ids=True)
        if item.spec.dtype == tf.string
        else item
        for item in inputs
    ]


def _narrowed(tables: Tables, ops: LiteOperations) -> Tables:
    thresholds = np.full(len(tables.thresholds), np.float32(np.nan))
    splits = np.flatnonzero(~np.isnan(tables.thresholds))
    tested = tables.features[tables.columns[splits] % len(tables.features)]
    for feature in np.unique(tested).tolist():
        own = splits[tested == feature]
        thresholds[own] = ops.thresholds(feature, tables.thresholds[own])
    weights, bias = tables.weights.astype(np.float32), tables.bias.astype(np.float32)
    return tables._replace(thresholds=thresholds, weights=weights, bias=bias)


def litert_bytes(model: TrainedModel, inputs: Sequence[Input], with_leaves: bool) -> bytes:
    if model.dtype != "float32":
        raise ValueError(
            f"LiteRT adds leaves in float32, but this model's dtype is {model.dtype}. Export "
            "another format, or load the weights into a float32 model."
        )
    check_expressible("litert", model, inputs)
    fixed, labels = fixed_tables(model), class_labels(model)
    if labels is not None and labels.dtype.kind == "f":
        labels = labels.astype(np.float32)

    def serving_default(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        matrices = (tf.expand_dims(t, 1) if t.shape.rank == 1 else t for t in tensors)
        raw = {item.column: matrix for item, matrix in zip(inputs, matrices, strict=True)}
        takes_ids = {i.source if i.index is None else i.column for i in inputs if i.holds_ids}
        ops = LiteOperations(*all_thresholds(model), takes_ids)
        matrix, places = feature_matrix(model, inputs, raw, ops)
        tables = _narrowed(fixed, ops)
        leaves = find_leaves(tables, tf.gather(matrix, places[tables.features], axis=1))
        logits = add_leaves(tables, leaves)
        if model.prelude.offset_column is not None:
            offsets = tf.cast(raw[model.prelude.offset_column], tf.float32)
            logits += model.prelude.reaching(offsets, offsets.shape[1])
        results = results_of(model, model.rescaled(logits), labels)
        if with_leaves:
            results["leaf_index"] = leaf_index(tables, leaves, model.has_bias_tree)
        return results

    specs = [tf.TensorSpec(item.spec.shape, item.spec.dtype, item.key) for item in inputs]
    traced = tf.function(serving_default, autograph=False).get_concrete_function(*specs)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(tf.Module(), folder, traced)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.canonicalizing_inf_as_min_max_float = False  # It would move thresholds.
        return converter.convert()
