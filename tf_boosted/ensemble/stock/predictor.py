"""Runs the trees in a graph of stock ops, by whichever way is quicker for the batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted.ensemble.stock import bits, walk
from tf_boosted.ensemble.stock.bit_tables import BitTables, bit_tables
from tf_boosted.ensemble.stock.blocks import in_blocks
from tf_boosted.ensemble.stock.slots import Slots
from tf_boosted.ensemble.stock.successors import Successors
from tf_boosted.ensemble.stock.walk_tables import Tables, fixed_tables
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.runtimes.tensors import TensorRows
from tf_boosted.features.transforms.base import Matrix

# Rows are taken so many at a time that a tensor has about this many values, and stays in cache.
_WALKED_VALUES, _ROUTED_VALUES = 1 << 16, 1 << 17
_FEWEST_WORDS, _MOST_WORDS = 8, 32
_FEW_ROWS = 10  # For so few, even one word for each node costs more than their successors.
# What a row costs, in nanoseconds: a step of the walk, and in bit sets a leaf and a column.
_STEP_COST, _LEAF_COST, _COLUMN_COST = 12.0, 0.15, 30.0
_NEGLIGIBLE_COST = 5000.0
_MOST_ROUNDING = 1e-6  # Of a logit, where leaves are added as integers.

Finish = Callable[[tf.Tensor], tf.Tensor]  # From the leaves of a block, [trees, rows].


def _num_places(trees: Ensemble) -> int:
    """Each tree has as many places for leaves: a power of two."""
    most_splits = int(np.diff(trees.roots, append=len(trees.nodes)).max()) // 2
    return 1 << most_splits.bit_length()


def _places(trees: Ensemble) -> tuple[np.ndarray, np.ndarray]:
    """Each leaf's place, and [trees, places] of what is there. Trees are counted as in the walk."""
    leaves, width = np.flatnonzero(trees.features < 0), _num_places(trees)
    owners, places = trees.tree_of_nodes()[leaves], np.zeros(len(trees.nodes), np.int64)
    places[leaves] = (owners + 1) * width + np.arange(len(owners)) - owners.searchsorted(owners)
    at_places = np.zeros((len(trees) + 1, width), np.int32)
    at_places.flat[places[leaves]] = leaves + 1
    return places, at_places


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
    leaves = _num_places(trees) * len(trees) + len(trees.categories) / 4
    walking = _STEP_COST * (tables.depth * len(trees) + len(tables.features) / 2)
    return bool(_LEAF_COST * leaves + _COLUMN_COST * num_dense < max(walking, _NEGLIGIBLE_COST))


class StockTrees(NamedTuple):
    """Without `bit_tables` it walks. With them, leaves and their values go by their places."""

    tables: Tables
    bit_tables: BitTables | None = None
    successors: Successors | None = None
    nodes: Matrix = None  # int32: the walk's node at each place.

    @classmethod
    def of(cls, model: TrainedModel) -> "StockTrees":
        """Of NumPy arrays, for the model as it is now."""
        tables, trees = fixed_tables(model), model.ensemble
        if not _routing_pays(tables, model):
            return cls(tables)
        slots, (places, at_places) = Slots(trees, model.schema), _places(trees)
        unused = dict.fromkeys(
            ("features", "columns", "thresholds", "right", "first_words", "words")
        )
        return cls(
            _with_weighted_values(tables, model, at_places.ravel())._replace(**unused),
            bit_tables(trees, slots, model.schema.num_dense, at_places),
            Successors.of(trees, slots, places, at_places.size, tables.depth),
            at_places.ravel(),
        )

    def map_arrays(self, convert: Callable[[Any], Any], kind: type = np.ndarray) -> "StockTrees":
        return tf.nest.map_structure(lambda a: convert(a) if isinstance(a, kind) else a, self)

    def _for_many(self, rows: TensorRows, finish: Finish, dtype: tf.DType) -> tf.Tensor:
        tables, sets = self.tables, self.bit_tables

        def walked(block: TensorRows) -> tf.Tensor:
            return finish(walk.find_leaves(tables, walk.tested_values(block, tables.features)))

        def routed(block: TensorRows) -> tf.Tensor:
            assert sets is not None
            return finish(bits.find_places(sets, block))[: tf.shape(block.dense)[0]]

        # Wide leaves are read only once, so they count for less.
        per_row = tf.size(tables.roots) * (tf.shape(tables.values)[1] // 8 + 1)
        if sets is None:
            size = tf.maximum(_WALKED_VALUES // (per_row + tf.size(tables.features)), 1)
            return in_blocks(rows, size, walked, dtype)
        words = _ROUTED_VALUES // bits.ROWS_IN_WORD // per_row
        size = tf.clip_by_value(words, _FEWEST_WORDS, _MOST_WORDS) * bits.ROWS_IN_WORD
        return in_blocks(rows, size, routed, dtype)

    def _run(self, rows: TensorRows, finish: Finish, dtype: tf.DType) -> tf.Tensor:
        if (few := self.successors) is None:
            return tf.stop_gradient(self._for_many(rows, finish, dtype))
        found = tf.cond(
            tf.shape(rows.dense)[0] <= _FEW_ROWS,
            lambda: finish(few.find_places(walk.tested_values(rows, few.features))),
            lambda: self._for_many(rows, finish, dtype),
        )
        return tf.stop_gradient(found)

    def logits(self, rows: TensorRows) -> tf.Tensor:
        """float64 [rows, outputs]."""
        return self._run(rows, lambda leaves: walk.add_leaves(self.tables, leaves), tf.float64)

    def leaves(self, rows: TensorRows, has_bias: bool) -> tf.Tensor:
        """int32 [rows, trees]."""

        def finish(found: tf.Tensor) -> tf.Tensor:
            nodes = found if self.bit_tables is None else tf.gather(self.nodes, found)
            return walk.leaf_index(self.tables, nodes, has_bias)

        return self._run(rows, finish, tf.int32)
