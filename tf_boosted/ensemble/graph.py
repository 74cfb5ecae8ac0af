"""Runs the trees with stock TensorFlow ops. The graph's size does not depend on their number.

Tensors are [trees, rows], so that neighbours read the same tree's nodes. `find_leaves` and
`add_leaves` keep to ops that LiteRT has built in.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import Kind
from tf_boosted.ensemble.graph_tables import Tables
from tf_boosted.features.runtimes.tensors import TensorRows
from tf_boosted.features.transforms.base import Matrix

# Rows are taken so many at a time that a tensor has about this many values, and stays in cache.
_BLOCK_VALUES = 1 << 16
_BLOCKS_AT_ONCE = 8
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


def _nodes_at(tables: Tables, ids: tf.Tensor) -> list[tf.Tensor]:
    if tables.packed is None:
        return [_at(table, ids) for table in (tables.columns, tables.thresholds, tables.right)]
    columns, thresholds, right = tf.unstack(_at(tables.packed, ids), axis=2)
    return [columns, tf.bitcast(thresholds, tf.float32), right]


def find_leaves(tables: Tables, matrix: tf.Tensor) -> tf.Tensor:
    """int32 [trees, rows]: node numbers, from a matrix [rows, tables.features]."""
    matrix = matrix if tables.packed is None else tf.cast(matrix, tf.float32)
    lowest = tf.constant(-np.inf, matrix.dtype)
    both = tf.concat([matrix, tf.where(tf.math.is_nan(matrix), lowest, matrix)], 1)
    starts = tf.range(tf.shape(both)[0])[None] * tf.shape(both)[1]
    flat = tf.reshape(both, [-1])

    def step(ids: tf.Tensor) -> tf.Tensor:
        columns, thresholds, right = _nodes_at(tables, ids)
        values = _at(flat, columns + starts)
        # Never negate this: the graph optimiser would turn it round, and misroute NaN.
        left = values <= thresholds
        if tables.words is not None:
            left &= _has_bit(tables, ids, values, left)
        return right - tf.cast(left, tf.int32)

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
    values = tf.cast(_at(tables.values, leaves), tables.bias.dtype) * tables.weights
    if tables.groups is None:
        return tf.reduce_sum(values, axis=0) + tables.bias
    num_groups = num_outputs // tf.shape(tables.values)[1]
    sums = tf.math.unsorted_segment_sum(values, tables.groups, num_groups)
    return tf.reshape(tf.transpose(sums, [1, 0, 2]), [-1, num_outputs]) + tables.bias


def _block_reader(
    rows: TensorRows, features: Matrix
) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """A function from a range of rows to their values of `features`, as a dense matrix."""
    if rows.sparse_keys is None:
        return lambda first, end: tf.gather(rows.dense[first:end], features, axis=1)
    keys, stored, size = rows.sparse_keys, rows.sparse_values, rows.schema.num_features
    assert stored is not None
    num_dense = tf.shape(rows.dense)[1]
    places = tf.scatter_nd(features[:, None], tf.range(tf.size(features)) + 1, [size]) - 1
    absent = tf.gather(np.where(rows.schema.kinds == Kind.SPARSE_ZERO, 0.0, np.nan), features)

    def read(first: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        dense = tf.pad(rows.dense[first:end], [[0, 0], [0, 1]])
        dense = tf.gather(dense, tf.minimum(features, num_dense), axis=1)
        span = tf.searchsorted(keys, tf.cast(tf.stack([first, end]), tf.int64) * size)
        own = keys[span[0] : span[1]]
        at = tf.stack([tf.cast(own // size, tf.int32) - first, tf.gather(places, own % size)], 1)
        tested = at[:, 1] >= 0
        return tf.tensor_scatter_nd_update(
            tf.where(features < num_dense, dense, absent),
            tf.boolean_mask(at, tested),
            tf.boolean_mask(stored[span[0] : span[1]], tested),
        )

    return read


def _in_blocks(
    tables: Tables, rows: TensorRows, finish: Callable[[tf.Tensor], tf.Tensor], dtype: tf.DType
) -> tf.Tensor:
    """Joins `finish(leaves)` over blocks of rows, so that memory does not grow with the batch."""
    read, num_rows = _block_reader(rows, tables.features), tf.shape(rows.dense)[0]
    # Wide leaves are read only once, so they count for less, or a block would be a row or two.
    per_tree = tf.shape(tables.values)[1] // 8 + 1
    per_row = tf.size(tables.roots) * per_tree + tf.size(tables.features)
    size = tf.maximum(_BLOCK_VALUES // per_row, 1)

    def block(first: tf.Tensor) -> tf.Tensor:
        return finish(find_leaves(tables, read(first, tf.minimum(first + size, num_rows))))

    count = tf.maximum((num_rows + size - 1) // size, 1)
    _, results = tf.while_loop(
        lambda index, _: index < count,
        lambda index, results: (index + 1, results.write(index, block(index * size))),
        (0, tf.TensorArray(dtype, count, infer_shape=False, element_shape=[None, None])),
        parallel_iterations=_BLOCKS_AT_ONCE,
    )
    return tf.stop_gradient(results.concat())


def graph_logits(tables: Tables, rows: TensorRows) -> tf.Tensor:
    """float64 [rows, outputs]."""
    return _in_blocks(tables, rows, lambda leaves: add_leaves(tables, leaves), tf.float64)


def leaf_index(tables: Tables, leaves: tf.Tensor, has_bias: bool) -> tf.Tensor:
    """int32 [rows, trees]: node numbers within each tree. The tree of zeros stands for the bias."""
    return tf.transpose(leaves - tables.roots)[:, int(not has_bias) :]


def graph_leaves(tables: Tables, rows: TensorRows, has_bias: bool) -> tf.Tensor:
    return _in_blocks(tables, rows, lambda leaves: leaf_index(tables, leaves, has_bias), tf.int32)
