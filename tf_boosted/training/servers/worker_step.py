"""What a worker does under parameter servers. It runs no Python, so all of this is one graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._native import library
from tf_boosted._native.batch import BLOCK_ROWS
from tf_boosted._native.learner import TRAINING_SET
from tf_boosted.data import columns, labels
from tf_boosted.data.streams import unpack
from tf_boosted.ensemble.state import Metadata
from tf_boosted.features.backends.tensors import TensorRows, encode_tensors, named_tensors
from tf_boosted.features.prelude import Prelude
from tf_boosted.features.schema import ColumnSpec, Schema
from tf_boosted.heads.base import Head


def _matrix(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [tf.shape(tensor)[0], -1])


def _kept_batch(rows: TensorRows, kept: tf.Tensor) -> dict[str, Any]:
    """The ops' inputs for the rows that are `kept`."""
    dense = tf.boolean_mask(rows.dense, kept)
    if rows.sparse_keys is None or rows.sparse_values is None:
        return {"dense": dense, "row_splits": [], "sparse_features": [], "sparse_values": []}
    (keys, values), size = rows.entries(), rows.schema.num_features
    stored = tf.gather(kept, keys // size)
    keys = tf.boolean_mask(keys, stored)
    starts = tf.searchsorted(keys, tf.where(kept)[:, 0] * size, out_type=tf.int64)
    return {
        "dense": dense,
        "row_splits": tf.concat([starts, tf.shape(keys, tf.int64)], 0),
        "sparse_features": tf.cast(keys % size, tf.int32),
        "sparse_values": tf.boolean_mask(values, stored),
    }


def _block(inputs: Mapping[str, Any], first: tf.Tensor) -> dict[str, Any]:
    """The learner loads BLOCK_ROWS rows at a time."""
    block, end = dict(inputs), first + BLOCK_ROWS
    for name in ("dense", "labels", "example_weights", "logit_offsets"):
        block[name] = inputs[name][first:end]
    if tf.is_tensor(inputs["row_splits"]):
        splits = inputs["row_splits"][first : end + 1]
        block["row_splits"] = splits - splits[0]
        for name in ("sparse_features", "sparse_values"):
            block[name] = inputs[name][splits[0] : splits[-1]]
    return block


@dataclasses.dataclass(frozen=True)
class WorkerStep:
    """Reads batches by the rules of `Prelude.read` and `Settings.encode`, into the same booster."""

    prelude: Prelude
    head: Head
    metadata: Metadata
    class_weight: Any

    def _labels(self, y: Any) -> tf.Tensor:
        spec = self.metadata.labels
        if isinstance(y, Mapping):
            named = {str(name): part for name, part in y.items()}
            parts = [named[name] for name in spec.names or named]
            y = tf.concat([tf.cast(_matrix(part), tf.float64) for part in parts], axis=1)
        if not spec.classes:
            values = tf.cast(_matrix(y), tf.float64)
            low, high = self.head.label_range
            return tf.where((values >= low) & (values <= high), values, np.float64(np.nan))
        if y.shape.rank == 2 and y.shape[1] != 1 and (spec.one_hot or y.shape[1]):
            return tf.cast(tf.argmax(y, axis=1), tf.float64)[:, None]
        keys = tuple(map(columns.category_text, spec.classes))
        as_column = Schema((ColumnSpec("y", None, "category", keys=keys),), {"y": 1}, True, True)
        return encode_tensors(as_column, {"y": y}).dense

    def _load_inputs(self, batch: Any) -> tuple[dict[str, Any], tf.Tensor]:
        """The inputs of the op that loads a batch, and its number of rows with the weightless."""
        prelude, spec = self.prelude, self.metadata.labels
        x, y, given = unpack(batch, "A batch")
        x, y = prelude.engineer(x, y)
        inputs, targets = named_tensors(x), self._labels(y)
        tf.debugging.assert_all_finite(targets, "y has a missing, unknown or invalid label")
        weights = tf.ones_like(targets[:, 0]) / self.metadata.weight_unit
        for factors in (given, inputs.get(prelude.weight_column or "")):
            if factors is not None:
                weights *= tf.cast(tf.reshape(factors, [-1]), tf.float64)
        if self.class_weight is not None:
            by_class = labels.class_factors(self.class_weight, spec.classes)
            weights *= tf.gather(by_class, tf.cast(targets[:, 0], tf.int32))
        kept = tf.not_equal(weights, 0)
        offsets = tf.zeros([0, spec.num_outputs], tf.float64)
        if prelude.offset_column is not None:
            offsets = tf.cast(_matrix(inputs[prelude.offset_column]), tf.float64)
            offsets = tf.boolean_mask(offsets, kept) + np.zeros(spec.num_outputs)
        return {
            **_kept_batch(encode_tensors(self.metadata.schema, inputs), kept),
            "num_rows": tf.math.count_nonzero(kept),
            "labels": tf.boolean_mask(targets, kept),
            "example_weights": tf.cast(tf.boolean_mask(weights, kept), tf.float32),
            "logit_offsets": offsets,
        }, tf.size(kept, tf.int64)

    def accumulate(
        self, learner_inputs: Mapping[str, Any], batches: Any, count: tf.Tensor
    ) -> list[tf.Tensor]:
        """The next `count` batches' histograms, total loss and number of examples."""
        ops = library.load()
        handle = ops.tfbt_learner_create(**learner_inputs).handle
        shared = {"handle": handle, "num_threads": library.num_threads()}

        def add_batch(sums: tf.Tensor, total_loss: tf.Tensor, num_examples: tf.Tensor) -> list[Any]:
            inputs, num_rows = self._load_inputs(next(batches))

            def load(first: tf.Tensor) -> list[tf.Tensor]:
                block = _block(inputs, first)
                loaded = ops.tfbt_learner_load(
                    **shared, **block, row_set=TRAINING_SET, first_row=first
                )
                with tf.control_dependencies([loaded]):
                    return [first + BLOCK_ROWS]

            # The ops share a handle, not a resource, so a graph has to be told their order.
            with tf.control_dependencies([sums]):
                start, end = tf.identity(tf.zeros([], tf.int64)), tf.maximum(inputs["num_rows"], 1)
            done = tf.while_loop(lambda first: first < end, load, [start], parallel_iterations=1)
            with tf.control_dependencies(done):
                histograms, loss = ops.tfbt_learner_accumulate(**shared)
            return [sums + histograms, total_loss + tf.reshape(loss, []), num_examples + num_rows]

        zero, unknown = tf.zeros([], tf.float64), tf.TensorShape(None)
        totals = tf.while_loop(
            lambda *_: True,
            add_batch,
            [zero, zero, tf.zeros([], tf.int64)],
            [unknown] * 3,
            maximum_iterations=count,
            parallel_iterations=1,
        )
        with tf.control_dependencies(totals):
            released = ops.tfbt_release(handle=handle)
        with tf.control_dependencies([released]):
            return [tf.identity(total) for total in totals]
