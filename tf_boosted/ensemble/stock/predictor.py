"""Runs the trees in a graph of stock ops, by whichever way is quicker for the batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted.ensemble.stock import bits, walk
from tf_boosted.ensemble.stock.bit_tables import BitTables, bit_tables, num_places
from tf_boosted.ensemble.stock.walk_tables import Tables, fixed_tables
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.runtimes.tensors import TensorRows

# Rows are taken so many at a time that a tensor has about this many values, and stays in cache.
_WALKED_VALUES, _ROUTED_VALUES = 1 << 16, 1 << 18
_FEWEST_WORDS, _MOST_WORDS = 4, 32
_BLOCKS_AT_ONCE = 8
_FEW_ROWS = 6  # For these, even one word for each node costs more than walking.
# What a row costs, in nanoseconds: a step of the walk, and in bit sets a leaf and a column.
_STEP_COST, _LEAF_COST, _COLUMN_COST = 12.0, 0.15, 30.0
_NEGLIGIBLE_COST = 5000.0
_MOST_ROUNDING = 1e-6  # Of a logit, where leaves are added as integers.

Finish = Callable[[tf.Tensor], tf.Tensor]  # From the leaves of a block, [trees, rows].


def _in_blocks(
    rows: TensorRows, size: tf.Tensor, compute: Callable[[TensorRows], tf.Tensor], dtype: tf.DType
) -> tf.Tensor:
    """Joins the results for blocks of rows, so that memory does not grow with the batch."""
    num_rows = tf.shape(rows.dense)[0]
    count = tf.maximum((num_rows + size - 1) // size, 1)

    def add(index: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        block = rows.between(index * size, tf.minimum((index + 1) * size, num_rows))
        return index + 1, results.write(index, compute(block))

    results = tf.TensorArray(dtype, count, infer_shape=False, element_shape=[None, None])
    return tf.while_loop(
        lambda index, _: index < count, add, (0, results), parallel_iterations=_BLOCKS_AT_ONCE
    )[1].concat()


def _with_weighted_values(tables: Tables, model: TrainedModel, nodes: np.ndarray) -> Tables:
    """With the values of these nodes. Wide ones are int32 if that will do: it halves the time."""
    owners = np.append(0, model.ensemble.tree_of_nodes() + 1)[nodes]
    values = tables.values[nodes] * tables.weights[owners, 0]  # Exact, in float64.
    largest = np.zeros(len(tables.roots))
    np.maximum.at(largest, owners, abs(values).max(axis=1))
    unit = float(largest.sum()) / (2**31 - len(largest))
    is_fine = 0 < unit * np.sqrt(len(largest) / 12) <= _MOST_ROUNDING
    if values.shape[1] == 1 or model.dtype == "float64" or not is_fine:
        return tables._replace(values=values, weights=None)
    return tables._replace(values=np.rint(values / unit).astype(np.int32), weights=None, unit=unit)


def _routing_pays(tables: Tables, model: TrainedModel) -> bool:
    if not tables.depth:
        return False
    trees, num_dense = model.ensemble, np.count_nonzero(tables.features < model.schema.num_dense)
    leaves = num_places(trees) * len(trees) + len(trees.categories) / 4
    walking = _STEP_COST * (tables.depth * len(trees) + len(tables.features) / 2)
    return bool(_LEAF_COST * leaves + _COLUMN_COST * num_dense < max(walking, _NEGLIGIBLE_COST))


class StockTrees(NamedTuple):
    """With `bit_tables`, the values are listed by those tables' places, and not by node."""

    tables: Tables
    bit_tables: BitTables | None = None

    @classmethod
    def of(cls, model: TrainedModel) -> "StockTrees":
        """Of NumPy arrays, for the model as it is now."""
        tables = fixed_tables(model)
        if not _routing_pays(tables, model):
            return cls(tables)
        sets = bit_tables(model.ensemble, model.schema, tables)
        return cls(_with_weighted_values(tables, model, sets.nodes), sets)

    def map_arrays(self, convert: Callable[[Any], Any], kind: type = np.ndarray) -> "StockTrees":
        return tf.nest.map_structure(lambda a: convert(a) if isinstance(a, kind) else a, self)

    def _run(self, rows: TensorRows, finish: Finish, dtype: tf.DType) -> tf.Tensor:
        tables, sets = self.tables, self.bit_tables

        def walked(block: TensorRows) -> tf.Tensor:
            matrix = walk.tested_values(block, tables.features)
            if sets is None:
                return finish(walk.find_leaves(tables, matrix))
            leaves = walk.find_leaves_of_few(tables, matrix, sets.questions, sets.tests)
            return finish(tf.gather(sets.places, leaves))

        def routed(block: TensorRows) -> tf.Tensor:
            assert sets is not None
            return finish(bits.find_places(sets, block))[: tf.shape(block.dense)[0]]

        def many() -> tf.Tensor:
            # Wide leaves are read only once, so they count for less.
            per_row = tf.size(tables.roots) * (tf.shape(tables.values)[1] // 8 + 1)
            if sets is None:
                size = tf.maximum(_WALKED_VALUES // (per_row + tf.size(tables.features)), 1)
                return _in_blocks(rows, size, walked, dtype)
            words = _ROUTED_VALUES // bits.ROWS_IN_WORD // per_row
            size = tf.clip_by_value(words, _FEWEST_WORDS, _MOST_WORDS) * bits.ROWS_IN_WORD
            return _in_blocks(rows, size, routed, dtype)

        if sets is None:
            return tf.stop_gradient(many())
        is_few = tf.shape(rows.dense)[0] <= _FEW_ROWS
        return tf.stop_gradient(tf.cond(is_few, lambda: walked(rows), many))

    def logits(self, rows: TensorRows) -> tf.Tensor:
        """float64 [rows, outputs]."""
        return self._run(rows, lambda leaves: walk.add_leaves(self.tables, leaves), tf.float64)

    def leaves(self, rows: TensorRows, has_bias: bool) -> tf.Tensor:
        """int32 [rows, trees]."""

        def finish(found: tf.Tensor) -> tf.Tensor:
            nodes = found if self.bit_tables is None else tf.gather(self.bit_tables.nodes, found)
            return walk.leaf_index(self.tables, nodes, has_bias)

        return self._run(rows, finish, tf.int32)
