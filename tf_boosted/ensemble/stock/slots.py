"""Divides each tested feature's values into *slots*: missing, and the intervals between its cuts.

All values of a slot take the same branch at every node. A category that some node lists has a slot
to itself, as both it and the id below it are cuts.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import Kind
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.schema import Schema
from tf_boosted.features.transforms.base import Matrix

# Dense features are searched in groups, so that few cuts are never padded to very many.
_GROUP_SIZES = (512, 4096)


def _ranks(ascending: Matrix, values: tf.Tensor, dtype: tf.DType = tf.int32) -> tf.Tensor:
    return tf.raw_ops.LowerBound(sorted_inputs=ascending, values=values, out_type=dtype)


class ColumnSearch(NamedTuple):
    """For many rows of some dense features."""

    features: Matrix  # int32
    cuts: Matrix  # float64 [features, most], ascending and padded with infinity.
    first_slots: Matrix  # int32 [features, 1]

    def slots(self, by_feature: tf.Tensor) -> tf.Tensor:
        """int32 [features, rows], from all dense features in that layout."""
        values = tf.gather(by_feature, self.features)
        return tf.where(tf.math.is_nan(values), 0, _ranks(self.cuts, values) + 1) + self.first_slots


class ValueSearch(NamedTuple):
    """For single values of any features: each is ranked among all cuts, and then among its own."""

    cuts: Matrix  # float64 [1, cuts]: every feature's, ascending.
    keys: Matrix  # int64 [1, slots]: a feature's key, plus the rank at which the slot ends.

    def key_of(self, features: Matrix) -> Matrix:
        """Ranks count from 1, which leaves 0 for missing."""
        return features * (self.cuts.shape[1] + 2)

    def slots(self, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """int32 [1, values], from values [1, values] and their features' keys."""
        ranks = _ranks(self.cuts, values, tf.int64) + 1
        return _ranks(self.keys, keys + tf.where(tf.math.is_nan(values), np.int64(0), ranks))


class Slots:
    """They are numbered feature by feature, after one that is always empty."""

    def __init__(self, trees: Ensemble, schema: Schema) -> None:
        tested = self.tested = trees.features.astype(np.int64)
        self.kinds = np.where(tested >= 0, schema.kinds[tested], -1)
        self.by_set = np.flatnonzero(self.kinds == Kind.CATEGORY)
        self.by_cut = np.flatnonzero((tested >= 0) & (self.kinds != Kind.CATEGORY))
        owners, ids = trees.listed_categories()
        features = tested[np.concatenate([self.by_cut, owners, owners])]
        cuts = np.concatenate([trees.thresholds[self.by_cut], ids, ids - 1])
        ranked, ranks = np.unique(cuts, return_inverse=True)
        search, self.used = ValueSearch(ranked[None], None), np.unique(tested[tested >= 0])
        ends = search.key_of(self.used)[:, None] + [0, len(ranked) + 1]
        keys = np.unique(np.concatenate([[-1], search.key_of(features) + ranks + 1, ends.ravel()]))
        self.search, self.size = search._replace(keys=keys[None]), len(keys)
        # By feature: the slot of what is missing, and that above every cut.
        self.first, self.last = np.zeros((2, schema.num_features), np.int64)
        self.first[self.used], self.last[self.used] = keys.searchsorted(ends.T)
        self.of_thresholds = self._of(tested, trees.thresholds)
        self.of_categories = self._of(tested[owners], ids)

    def _of(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        keys = self.search.key_of(features) + self.search.cuts[0].searchsorted(values) + 1
        return self.search.keys[0].searchsorted(keys)

    def column_searches(self, num_dense: int) -> tuple[ColumnSearch, ...]:
        dense, (ranked,), (keys,) = self.used[self.used < num_dense], *self.search
        counts = (self.last - self.first - 1)[dense]
        groups, found = np.searchsorted(_GROUP_SIZES, counts), []
        for group in np.unique(groups):
            features, own = dense[groups == group], counts[groups == group]
            cuts = np.full((len(own), max(own.max(), 1)), np.inf)
            rows, places = np.nonzero(np.arange(cuts.shape[1]) < own[:, None])
            ends = keys[self.first[features[rows]] + places + 1]
            cuts[rows, places] = ranked[ends - self.search.key_of(features[rows]) - 1]
            first = self.first[features, None].astype(np.int32)
            found.append(ColumnSearch(features.astype(np.int32), cuts, first))
        return tuple(found)
