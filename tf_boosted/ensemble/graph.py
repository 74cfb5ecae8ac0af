"""Runs the trees with stock TensorFlow ops. The graph's size does not depend on the ensemble."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_boosted.config import LearnerConfig
from tf_boosted.data.batch import Kind
from tf_boosted.data.tensors import TensorRows
from tf_boosted.ensemble.averaging import averaged_weights, averages
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.trees import FEATURE, LEFT, MISSING_LEFT, OUTPUT, ROOT, ROUND

# Trees are taken so many at a time that a step holds about this many leaf values.
_VALUES_PER_STEP = 1 << 20


class TreeGraph:
    """Reads the trees from variables, so a traced function follows further training."""

    def __init__(self, variables: Mapping[str, tf.Variable], state: State) -> None:
        self._num_outputs = len(state.bias)
        self._has_bias = state.has_bias_tree
        # The columns and vocabularies are constants of the graph, and cannot follow.
        unchanged = tf.debugging.Assert(
            tf.equal(variables["header"][1], state.known.fingerprint),
            ["The model's columns, categories or classes have changed: trace the function again."],
        )
        with tf.control_dependencies([unchanged]):
            self._arrays = {name: tf.identity(value) for name, value in variables.items()}
        self._categories = tf.concat([self._arrays["categories"], [np.iinfo(np.int64).max]], 0)

    def _goes_left(self, rows: TensorRows, ids: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
        features = tf.maximum(nodes[..., FEATURE], 0)
        values = rows.values_at(features)
        missing = tf.math.is_nan(values)
        left = values <= tf.gather(self._arrays["thresholds"], ids)
        is_category = rows.schema.kinds == Kind.CATEGORY
        if is_category.any():
            by_set = tf.gather(is_category, features)
            category = tf.where(by_set & ~missing, values, tf.zeros_like(values))
            keys = tf.cast(ids, tf.int64) * 2**32 + tf.cast(category, tf.int64)
            at = tf.searchsorted(self._categories, tf.reshape(keys, [-1]))
            listed = tf.equal(tf.reshape(tf.gather(self._categories, at), tf.shape(keys)), keys)
            left = tf.where(by_set, listed, left)
        # Not a negated comparison, which the graph optimiser rewrites in a way that misroutes NaN.
        return tf.where(missing, nodes[..., MISSING_LEFT] > 0, left)

    def _descend(self, rows: TensorRows, roots: tf.Tensor) -> tf.Tensor:
        """Each row's leaf in each tree, as an index into the node arrays."""

        def step(ids: tf.Tensor, nodes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            child = nodes[..., LEFT] + 1 - tf.cast(self._goes_left(rows, ids, nodes), tf.int32)
            ids = tf.where(nodes[..., FEATURE] < 0, ids, child)
            return ids, tf.gather(self._arrays["nodes"], ids)

        ids = tf.tile(tf.reshape(roots, [1, -1]), [tf.shape(rows.dense)[0], 1])
        ids, _ = tf.while_loop(
            lambda _, nodes: tf.reduce_any(nodes[..., FEATURE] >= 0),
            step,
            (ids, tf.gather(self._arrays["nodes"], ids)),
            shape_invariants=(tf.TensorShape([None, None]), tf.TensorShape([None, None, None])),
        )
        return ids

    def leaves(self, rows: TensorRows) -> tf.Tensor:
        roots = self._arrays["trees"][:, ROOT]
        return tf.pad(self._descend(rows, roots) - roots, [[0, 0], [int(self._has_bias), 0]])

    def logits(self, rows: TensorRows, config: LearnerConfig) -> tf.Tensor:
        """float64 [rows, outputs]."""
        trees, weights, values = (self._arrays[name] for name in ("trees", "weights", "values"))
        if averages(config):
            weights = averaged_weights(config, weights, trees[:, ROUND], self._has_bias)
        num_rows, width = tf.shape(rows.dense)[0], tf.shape(values)[1]
        stride = tf.maximum(_VALUES_PER_STEP // width // tf.maximum(num_rows, 1), 1)

        def add(first: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            some = trees[first : first + stride]
            leaves = tf.cast(tf.gather(values, self._descend(rows, some[:, ROOT])), tf.float64)
            # [trees, slots]: each tree's weight, at the group of outputs that it adds to.
            slots = tf.one_hot(
                some[:, OUTPUT] // width, self._num_outputs // width, dtype=tf.float64
            )
            slots *= tf.cast(weights[first : first + stride], tf.float64)[:, None]
            added = tf.einsum("rtw,ts->rsw", leaves, slots)
            return first + stride, logits + tf.reshape(added, [num_rows, self._num_outputs])

        bias = tf.reshape(self._arrays["bias"], [1, self._num_outputs])
        _, logits = tf.while_loop(
            lambda first, _: first < tf.shape(trees)[0],
            add,
            (0, tf.tile(bias, [num_rows, 1])),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, self._num_outputs])),
        )
        return tf.stop_gradient(logits)
