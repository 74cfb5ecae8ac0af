"""What a worker does under parameter servers. It runs no Python, so all of this is one graph."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted._native import library
from tf_boosted._native.booster import Binning
from tf_boosted.data import columns, labels
from tf_boosted.data.batches.streams import unpack
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.state import Metadata
from tf_boosted.ensemble.trees import ARRAY_NAMES
from tf_boosted.features.prelude import Prelude
from tf_boosted.features.runtimes.tensors import TensorRows, encode_tensors
from tf_boosted.features.schema import ColumnSpec, Schema
from tf_boosted.heads.base import Head
from tf_boosted.heads.objective import Objective

SETTLED = "settled_"  # Marks the objective's among the published arrays.


def _matrix(tensor: tf.Tensor) -> tf.Tensor:
    width = tensor.shape[1:].num_elements() if tensor.shape.rank else None
    return tf.reshape(tensor, [tf.shape(tensor)[0], width or -1])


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


class _Whole(NamedTuple):
    features: Mapping[str, Any]
    labels: tf.Tensor
    weights: tf.Tensor
    kept: tf.Tensor


@dataclasses.dataclass(frozen=True)
class WorkerStep:
    """Reads batches by the rules of `Prelude.read` and `Settings.encode`, into the same booster."""

    prelude: Prelude
    head: Head
    objective: Objective
    metadata: Metadata
    class_weight: Any

    def _labels(self, y: Any) -> tf.Tensor:
        spec = self.metadata.labels
        if isinstance(y, Mapping):
            named = {str(name): part for name, part in y.items()}
            parts = [named[name] for name in spec.names or named]
            y = tf.concat([tf.cast(_matrix(part), tf.float64) for part in parts], axis=1)
        if not spec.classes:
            values = self.head.repeated(tf.cast(_matrix(y), tf.float64))
            return tf.where(self.head.are_valid(values), values, np.float64(np.nan))
        if y.shape.rank == 2 and y.shape[1] != 1 and (spec.one_hot or y.shape[1]):
            return tf.cast(tf.argmax(y, axis=1), tf.float64)[:, None]
        keys = tuple(map(columns.category_text, spec.classes))
        as_column = Schema((ColumnSpec("y", None, "category", keys=keys),), {"y": 1}, True, True)
        return encode_tensors(as_column, {"y": y}).dense

    def _load_inputs(self, batch: Any) -> tuple[dict[str, Any], _Whole]:
        """The inputs of the op that bins a batch, which lack the weightless rows."""
        prelude, spec = self.prelude, self.metadata.labels
        x, y, given = unpack(batch, "A batch")
        inputs, y = prelude.made_tensors(x, y, self.metadata.schema)
        targets = self._labels(y)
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
            offsets = prelude.reaching(offsets, offsets.shape[1])
            offsets = tf.boolean_mask(offsets, kept) + np.zeros(spec.num_outputs)
        return {
            **_kept_batch(encode_tensors(self.metadata.schema, inputs), kept),
            "num_rows": tf.math.count_nonzero(kept),
            "labels": tf.boolean_mask(targets, kept),
            "example_weights": tf.cast(tf.boolean_mask(weights, kept), tf.float32),
            "logit_offsets": offsets,
        }, _Whole(inputs, targets, weights, kept)

    def _supply(
        self, given: Mapping[str, Any], booster: Any, data: Any, whole: _Whole
    ) -> tuple[tf.Tensor, Any]:
        """Gives the booster a batch's derivatives. Returns the total loss, and that op."""
        ops, threads, places = library.load(), library.num_threads(), tf.where(whole.kept)
        shape = [tf.size(whole.kept, tf.int64), self.metadata.labels.num_outputs]
        logits = ops.tfbt_booster_logits(booster, data, [], True, threads)
        # The user's columns have all of the rows, so the loss is given all.
        logits = tf.ensure_shape(tf.scatter_nd(places, logits, shape), [None, shape[1]])
        modifies = self.prelude.logits_modifier_function is not None
        found = self.objective.derive_in_graph(
            {k.removeprefix(SETTLED): v for k, v in given.items() if k.startswith(SETTLED)},
            logits,
            whole.labels,
            whole.features.get(BARE, whole.features) if modifies else None,
            given["multi_class_strategy"] == "full_hessian",
        )
        losses, *derivatives = (tf.gather(part, places[:, 0]) for part in found)
        derivatives = [tf.cast(part, tf.float32) for part in derivatives]
        total = tf.reduce_sum(losses * tf.gather(whole.weights, places[:, 0]))
        return total, ops.tfbt_booster_set_derivatives(booster, data, *derivatives, threads)

    def accumulate(
        self, booster_inputs: Mapping[str, Any], batches: Any, count: tf.Tensor
    ) -> list[tf.Tensor]:
        """The next `count` batches' histograms, total loss and number of examples."""
        ops, threads = library.load(), library.num_threads()
        own = {k: v for k, v in booster_inputs.items() if not k.startswith(SETTLED)}
        binning = {name: own.pop(name) for name in Binning._fields}
        trees = {name: own[name] for name in own if name.removeprefix("start_") in ARRAY_NAMES}
        maps = ops.tfbt_bin_maps_create(**binning, **trees).handle
        booster = ops.tfbt_booster_create(bin_maps=maps, **own)

        def add_batch(sums: tf.Tensor, total_loss: tf.Tensor, num_examples: tf.Tensor) -> list[Any]:
            inputs, whole = self._load_inputs(next(batches))
            inputs |= {"trainable": True, "file": -1, "window_bytes": 0, "num_threads": threads}
            data, supplied = ops.tfbt_dataset_create(maps, **inputs), list[Any]()
            # The ops share handles, so a graph has to be told their order. The last frees `data`.
            with tf.control_dependencies([sums]):
                if self.objective.native is None:
                    own_loss, *supplied = self._supply(booster_inputs, booster, data, whole)
                with tf.control_dependencies(supplied):
                    sums, loss = ops.tfbt_booster_accumulate(booster, data, sums, True, threads)
            total_loss += tf.reshape(own_loss if supplied else loss, [])
            return [sums, total_loss, num_examples + tf.size(whole.kept, tf.int64)]

        zero, unknown = tf.zeros([], tf.float64), tf.TensorShape(None)
        totals = tf.while_loop(
            lambda *_: True,
            add_batch,
            [tf.zeros([0, 0, 0], tf.float64), zero, tf.zeros([], tf.int64)],
            [unknown] * 3,
            maximum_iterations=count,
            parallel_iterations=1,
        )
        with tf.control_dependencies(totals):
            released = [ops.tfbt_release(handle) for handle in (booster, maps)]
        with tf.control_dependencies(released):
            return [tf.identity(total) for total in totals]
