"""Routes a block of rows as bit sets, which `bit_tables.py` describes.

The time follows the number of nodes, divided by 64, and hardly the depth or the columns.
"""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tf_boosted.ensemble.stock.bit_tables import BitTables
from tf_boosted.features.runtimes.tensors import TensorRows

ROWS_IN_WORD = 64
_UNSIGNED = {8: tf.uint8, 16: tf.uint16, 32: tf.uint32}


def _slot_sets(tables: BitTables, rows: TensorRows, num_bits: int) -> tf.Tensor:
    """int64 [slots, words]. Rows take the bits from which `_numbers` gets them in order."""
    row, lanes = tf.range(tf.shape(rows.dense)[0]), ROWS_IN_WORD // num_bits
    num_words = tf.maximum((tf.size(row) + ROWS_IN_WORD - 1) // ROWS_IN_WORD, 1)
    words, places = row // lanes % num_words, row % lanes * num_bits
    places += row // (lanes * num_words)
    bits = tf.bitwise.left_shift(np.int64(1), tf.cast(places, tf.int64))

    def parts() -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        by_feature = tf.transpose(rows.dense)
        for search in tables.dense:
            cells = search.slots(by_feature) * num_words + words
            yield tf.broadcast_to(bits, tf.shape(cells)), cells
        if tables.sparse is not None:
            (keys, values), size = rows.entries(), rows.schema.num_features
            features, owners = keys % size, keys // size
            slots = tables.sparse.slots(tables.sparse.key_of(features), values[None])[0]
            cells = slots * num_words + tf.gather(words, owners)
            yield (
                tf.gather(bits, owners),
                tf.where(tf.gather(tables.is_tested, features), cells, -1),
            )

    flat = [[tf.reshape(tensor, [-1]) for tensor in part] for part in parts()]
    added, cells = (tf.concat(list(tensors), 0) for tensors in zip(*flat, strict=True))
    sets = tf.math.unsorted_segment_sum(added, cells, tables.num_slots * num_words)
    return tf.reshape(sets, [tables.num_slots, num_words])


def _tests(tables: BitTables, sets: tf.Tensor) -> tf.Tensor:
    running = tf.cumsum(sets)  # It wraps around, but the difference within a feature is exact.
    rows = tf.concat([sets, running, -running], 0)
    groups = tf.split(tables.terms, [math.prod(shape) for shape in tables.term_shapes])
    by_group = map(tf.reshape, groups, tables.term_shapes)
    return tf.concat([tf.reduce_sum(tf.gather(rows, terms), 0) for terms in by_group], 0)


def _leaf_sets(tables: BitTables, tests: tf.Tensor) -> tf.Tensor:
    """int64 [places, trees, words]."""
    found = [tf.zeros_like(tests[:1])]
    children = found[0] - 1
    by_level = (tf.split(row, list(tables.levels)) for row in tf.unstack(tables.splits))
    for positions, asked in zip(*by_level, strict=True):
        reached = tf.gather(children, positions)
        with tf.control_dependencies([reached]):  # No sooner, so that it is still in the cache.
            passed = tf.bitwise.bitwise_and(reached, tf.gather(tests, asked))
        found.append(children := tf.concat([passed, reached - passed], 0))
    return tf.gather(tf.concat(found, 0), tables.leaves)


def _planes(sets: tf.Tensor, num_places: int, num_bits: int) -> tf.Tensor:
    """int64 [bits, trees * words]: the rows whose leaf's place has each bit set."""
    planes = list[tf.Tensor]()
    while num_places := num_places // 2:
        low, high = tf.unstack(tf.reshape(sets, [2, num_places, -1]), 2)
        planes, sets = [tf.reduce_sum(high, 0), *planes], low + high
    return tf.stack(planes + [tf.zeros_like(planes[0])] * (num_bits - len(planes)))


def _numbers(planes: tf.Tensor, num_bits: int, num_trees: int) -> tf.Tensor:
    """int32 [trees, 64 * words]. It transposes squares of bits, by swapping ever smaller blocks."""
    width = num_bits // 2
    while width:
        mask = np.int64(sum(1 << bit for bit in range(ROWS_IN_WORD) if not bit & width))
        low, high = tf.unstack(tf.reshape(planes, [2, num_bits // 2, -1]), 2)
        differences = tf.bitwise.bitwise_xor(tf.bitwise.right_shift(low, width), high)
        differences = tf.bitwise.bitwise_and(differences, mask)
        low = tf.bitwise.bitwise_xor(low, differences * np.int64(1 << width))
        planes, width = tf.stack([low, tf.bitwise.bitwise_xor(high, differences)], 1), width // 2
    by_tree = tf.transpose(tf.reshape(planes, [num_bits, num_trees, -1]), [1, 0, 2])
    return tf.cast(tf.reshape(tf.bitcast(by_tree, _UNSIGNED[num_bits]), [num_trees, -1]), tf.int32)


def find_places(tables: BitTables, rows: TensorRows) -> tf.Tensor:
    """int32 [trees, rows]: each leaf's place among those of all trees. Rows fill words."""
    num_places, num_trees = tables.leaves.shape
    num_bits = min(bits for bits in _UNSIGNED if num_places <= 1 << bits)
    sets = _leaf_sets(tables, _tests(tables, _slot_sets(tables, rows, num_bits)))
    numbers = _numbers(_planes(sets, num_places, num_bits), num_bits, num_trees)
    return numbers + tf.range(num_trees)[:, None] * num_places
