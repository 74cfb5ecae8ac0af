"""Walks each row down all trees at once, a level at a time.

Tensors are [trees, rows], so that neighbours read the same tree's nodes. `find_leaves` and
`add_leaves` keep to ops that LiteRT has built in.
"""

import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import Kind
from tf_boosted.ensemble.stock.walk_tables import Tables
from tf_boosted.features.runtimes.tensors import TensorRows
from tf_boosted.features.transforms.base import Matrix

_MOST_UNROLLED_LEVELS = 12


def _at(table: Matrix, indices: tf.Tensor) -> tf.Tensor:
    # For single numbers GatherNd takes two thirds of the time of Gather.
    return tf.gather_nd(table, tf.expand_dims(indices, -1))


def _has_bit(tables: Tables, ids: tf.Tensor, values: tf.Tensor, passed: tf.Tensor) -> tf.Tensor:
    first = _at(tables.first_words, ids)
    bit = tf.where(passed & (first > 0), tf.maximum(values + 1, 0), tf.zeros([], values.dtype))
    bit = tf.cast(bit, tf.int32)
    word = tf.bitwise.right_shift(bit, 5)
    shifted = tf.bitwise.right_shift(_at(tables.words, first + word), bit - word * 32)
    return tf.not_equal(shifted, tf.bitwise.right_shift(shifted, 1) * 2)  # LiteRT has no "and".


def find_leaves(tables: Tables, matrix: tf.Tensor) -> tf.Tensor:
    """int32 [trees, rows]: node numbers, from a matrix [rows, tables.features]."""
    lowest = tf.constant(-np.inf, matrix.dtype)
    both = tf.concat([matrix, tf.where(tf.math.is_nan(matrix), lowest, matrix)], 1)
    starts = tf.range(tf.shape(both)[0])[None] * tf.shape(both)[1]
    flat = tf.reshape(both, [-1])

    def step(ids: tf.Tensor) -> tf.Tensor:
        values = _at(flat, _at(tables.columns, ids) + starts)
        # Never negate this: the graph optimiser would turn it round, and misroute NaN.
        left = values <= _at(tables.thresholds, ids)
        if tables.words is not None:
            left &= _has_bit(tables, ids, values, left)
        return _at(tables.right, ids) - tf.cast(left, tf.int32)

    ids = step(tables.roots)  # All rows share the roots, and this step broadcasts them.
    if isinstance(tables.depth, int) and tables.depth <= _MOST_UNROLLED_LEVELS:
        for _ in range(1, tables.depth):
            ids = step(ids)
        return ids
    return tf.while_loop(
        lambda level, _: level < tables.depth,
        lambda level, ids: (level + 1, step(ids)),
        (1, ids),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None])),
    )[1]


def add_leaves(tables: Tables, leaves: tf.Tensor) -> tf.Tensor:
    """[rows, outputs]: the logits, in the type of the bias."""
    num_outputs = tables.bias.shape[0]
    values = _at(tables.values, leaves)
    if tables.weights is not None:
        values = tf.cast(values, tables.bias.dtype) * tables.weights
    if tables.groups is None:
        sums = tf.reduce_sum(values, axis=0)
    else:
        num_groups = num_outputs // tf.shape(tables.values)[1]
        sums = tf.math.unsorted_segment_sum(values, tables.groups, num_groups)
        sums = tf.reshape(tf.transpose(sums, [1, 0, 2]), [-1, num_outputs])
    return (sums if tables.unit is None else tf.cast(sums, tf.float64) * tables.unit) + tables.bias


def tested_values(rows: TensorRows, features: Matrix) -> tf.Tensor:
    """The rows' values of `features`, as a dense matrix."""
    if rows.sparse_keys is None:
        return tf.gather(rows.dense, features, axis=1)
    (keys, stored), size = rows.entries(), rows.schema.num_features
    num_dense = tf.shape(rows.dense)[1]
    places = tf.scatter_nd(features[:, None], tf.range(tf.size(features)) + 1, [size]) - 1
    absent = tf.gather(np.where(rows.schema.kinds == Kind.SPARSE_ZERO, 0.0, np.nan), features)
    dense = tf.gather(tf.pad(rows.dense, [[0, 0], [0, 1]]), tf.minimum(features, num_dense), axis=1)
    at = tf.stack([tf.cast(keys // size, tf.int32), tf.gather(places, keys % size)], 1)
    tested = at[:, 1] >= 0
    return tf.tensor_scatter_nd_update(
        tf.where(features < num_dense, dense, absent),
        tf.boolean_mask(at, tested),
        tf.boolean_mask(stored, tested),
    )


def leaf_index(tables: Tables, leaves: tf.Tensor, has_bias: bool) -> tf.Tensor:
    """int32 [rows, trees]: node numbers within each tree. The tree of zeros stands for the bias."""
    return tf.transpose(leaves - tables.roots)[:, int(not has_bias) :]
