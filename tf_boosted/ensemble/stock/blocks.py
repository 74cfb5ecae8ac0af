"""Runs part of a graph on blocks of rows, so that memory does not grow with the batch."""

from collections.abc import Callable

import tensorflow as tf

from tf_boosted._compat.tracing import quiet_function
from tf_boosted.features.runtimes.tensors import TensorRows

_BLOCKS_IN_GROUP, _GROUPS_AT_ONCE = 8, 2


def in_blocks(
    rows: TensorRows, size: tf.Tensor, compute: Callable[[TensorRows], tf.Tensor], dtype: tf.DType
) -> tf.Tensor:
    """Joins the matrices that `compute` gives, which have a row for each row.

    Threads take whole blocks, as `MapDefun` keeps each op on one. Sharing out the ops, which are
    many and short, takes half as long again.
    """
    num_rows = tf.shape(rows.dense)[0]
    num_blocks = tf.maximum((num_rows + size - 1) // size, 1)
    num_groups = (num_blocks + _BLOCKS_IN_GROUP - 1) // _BLOCKS_IN_GROUP
    size = tf.minimum(size, num_rows)

    def block(index: tf.Tensor) -> tf.Tensor:
        found = compute(rows.between(index * size, tf.minimum((index + 1) * size, num_rows)))
        return tf.pad(found, [[0, size - tf.shape(found)[0]], [0, 0]])

    def add_group(group: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        first, index = group * _BLOCKS_IN_GROUP, tf.TensorSpec([], tf.int32)
        traced = quiet_function(block, autograph=False).get_concrete_function(index)
        (found,) = tf.raw_ops.MapDefun(
            arguments=[tf.range(first, tf.minimum(first + _BLOCKS_IN_GROUP, num_blocks))],
            captured_inputs=traced.captured_inputs,
            output_types=[dtype],
            output_shapes=[[None, None]],
            f=traced,
        )
        count, _, width = tf.unstack(tf.shape(found), 3)
        return group + 1, results.write(group, tf.reshape(found, [count * size, width]))

    results = tf.TensorArray(dtype, num_groups, infer_shape=False, element_shape=[None, None])
    return tf.while_loop(
        lambda group, _: group < num_groups,
        add_group,
        (0, results),
        parallel_iterations=_GROUPS_AT_ONCE,
    )[1].concat()[:num_rows]
