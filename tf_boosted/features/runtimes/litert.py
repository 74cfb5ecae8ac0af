"""LiteRT: only its built-in ops, which compute in float32 and cannot search."""

import bisect
from collections.abc import Container, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.features.runtimes.tensors import TensorOperations
from tf_boosted.features.schema import ColumnSpec
from tf_boosted.features.transforms.base import Matrix, Operations, Transform, typed_keys
from tf_boosted.features.transforms.columns import Shift

_NAN = np.float32(np.nan)
_LEAST, _MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def rounded_down(thresholds: ArrayLike) -> np.ndarray:
    """float32 thresholds that divide float32 values just as these do."""
    with np.errstate(over="ignore"):
        thresholds = np.asarray(thresholds)
        near = thresholds.astype(np.float32)
        near = np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)
    # Runtimes read subnormal numbers as zero, and "below zero" must not become "at most zero".
    return np.where(near < 0, np.minimum(near, -np.finfo(np.float32).tiny), near)


def _ordered(values: tf.Tensor) -> tf.Tensor:
    """int64 values in the order of these float64 ones. NaN lies beyond both infinities."""
    bits = tf.bitcast(values, tf.int64)
    return tf.where(bits < 0, _LEAST - tf.minimum(bits, 0), bits)


def _fixed_order(values: ArrayLike) -> np.ndarray:
    with tf.init_scope():
        return _ordered(tf.constant(values, tf.float64)).numpy()


def _last_integer(threshold: float, origin: int) -> int:
    """The largest int64 that goes left."""
    for start in (_LEAST, -(2**62), 0, 2**62):  # The length of a range must fit an int64.
        span = range(start, start + 2**62)
        count = bisect.bisect_right(span, threshold, key=lambda value: float(value - origin))
        if count < len(span):
            return max(start + count - 1, _LEAST)
    return _MOST


def _count_below(ascending: np.ndarray, values: tf.Tensor) -> tf.Tensor:
    """A binary search, written out."""
    steps = [2**power for power in reversed(range(len(ascending).bit_length()))]
    last = np.inf if ascending.dtype.kind == "f" else _MOST
    table = tf.constant(np.pad(ascending, (0, sum(steps) - len(ascending)), constant_values=last))
    count = tf.zeros_like(values, tf.int32)
    for step in steps:
        count += step * tf.cast(tf.gather(table, count + (step - 1)) < values, tf.int32)
    return count


def _find(keys: np.ndarray, values: tf.Tensor, ends: np.ndarray | None = None) -> tf.Tensor:
    """The place of each value, or else the length. With `ends`, keys are closed ranges."""
    at = _count_below(keys if ends is None else ends, values)
    return tf.where(tf.gather(np.append(keys, keys.dtype.type(0)), at) <= values, at, len(keys))


class LiteOperations(TensorOperations):
    """A value that float32 cannot hold is replaced by its rank among the feature's thresholds.

    `tested` and `thresholds` are every feature and number that are compared. The columns named in
    `takes_ids` come as places in their vocabularies.
    """

    feature_type = np.float32
    find_by_column = Operations.find_by_column
    count_below_by_column = Operations.count_below_by_column

    def __init__(
        self, tested: np.ndarray, thresholds: np.ndarray, takes_ids: Container[str]
    ) -> None:
        self._tested, self._thresholds, self._takes_ids = tested, thresholds, takes_ids
        self._ranked: dict[int, np.ndarray] = {}

    def thresholds(self, feature: int, given: np.ndarray) -> np.ndarray:
        """What the given ones become."""
        if feature in self._ranked:
            return np.searchsorted(self._ranked[feature], given).astype(np.float32)
        return rounded_down(given)

    def apply(self, transform: Transform, values: Matrix) -> Matrix:
        if not isinstance(transform, Shift):
            return transform.apply(self, values)
        specs, features = transform.specs, transform.features
        if not specs[0].origin:
            return values if values.dtype == tf.float32 else self._ranks(specs[0], features, values)
        return self.by_column(
            values, len(specs), lambda at, own: self._ranks(specs[at], features[at : at + 1], own)
        )

    def _ranks(self, spec: ColumnSpec, features: Sequence[int], raw: tf.Tensor) -> tf.Tensor:
        """`Shift` turned round: the thresholds are moved to where the raw values are."""
        if raw.dtype.is_floating and spec.origin:
            raise TypeError(f"For LiteRT, {spec.name!r} must be int64; found {raw.dtype.name}.")
        cuts = np.unique(np.append(self._thresholds[np.isin(self._tested, features)], np.inf))
        self._ranked.update(dict.fromkeys(features, cuts))
        if raw.dtype.is_floating:
            values, (low, high) = _ordered(raw), _fixed_order([-np.inf, np.inf])
            ranks = _count_below(_fixed_order(cuts), values)
            missing = (values < low) | (values > high)
        else:
            values = tf.cast(raw, tf.int64)
            last = np.array([_last_integer(cut, spec.origin) for cut in cuts.tolist()], np.int64)
            ranks, missing = _count_below(last, values), tf.equal(values, NOT_A_TIME)
            if spec.kind != "date":
                return tf.cast(ranks, tf.float32)
        return tf.where(missing, _NAN, tf.cast(ranks, tf.float32))

    def take(self, values: Matrix, columns: Sequence[int]) -> Matrix:
        if values.dtype != tf.float64:
            return super().take(values, columns)
        return tf.bitcast(super().take(tf.bitcast(values, tf.int64), columns), tf.float64)

    def within(self, values: Matrix, low: Matrix, high: Matrix) -> Matrix:
        if values.dtype == tf.float64:
            values, (low, high) = _ordered(values), _fixed_order([low, high])
        else:
            low, high = -rounded_down(-low).item(), rounded_down(high).item()
        return (values >= low) & (values <= high)

    def find(self, keys: np.ndarray, targets: np.ndarray, values: Matrix) -> Matrix:
        at = tf.cast(_find(keys, values), tf.int64)
        if len(keys) and (np.diff(targets) == 1).all():  # Then the file needs no table of them.
            return tf.where(at < len(keys), at + targets[0], np.int64(-1))
        return tf.gather(np.append(targets, -1).astype(np.int64), at)

    def count_below(self, cuts: np.ndarray, column: Matrix, feature: int) -> Matrix:
        return tf.cast(_count_below(self.thresholds(feature, cuts), column), tf.int64)

    def find_categories(self, specs: Sequence[ColumnSpec], raw: Matrix, floor: bool) -> Matrix:
        return self.by_column(raw, len(specs), lambda at, own: self._places(specs[at], own, floor))

    def _places(self, spec: ColumnSpec, raw: tf.Tensor, floor: bool) -> tf.Tensor:
        if spec.source in self._takes_ids or spec.name in self._takes_ids:
            return tf.where(raw < len(spec.keys), raw, -1)
        keys, places = typed_keys(spec, raw.dtype)
        if raw.dtype == tf.float64:
            ends = _fixed_order(keys + 1) - 1 if floor else None
            at = _find(_fixed_order(keys), _ordered(raw), ends)
        elif raw.dtype == tf.float32:
            at = _find(keys.astype(np.float32), tf.floor(raw) if floor else raw)
        else:
            at = _find(keys, tf.cast(raw, tf.int64))
        return tf.gather(np.append(places, -1).astype(np.int32), at)

    def holds(self, ids: Matrix, wanted: Sequence[int]) -> Matrix:
        """For each wanted id, 1 in the rows that have it, and otherwise 0."""
        ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=-1)  # A batch may have no members.
        matches = tf.equal(tf.expand_dims(ids, 2), np.array(wanted, np.float32))
        return tf.reduce_max(tf.cast(matches, tf.float32), axis=1)
