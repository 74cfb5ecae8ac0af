"""Writes a LiteRT model of built-in ops only. Those compute in float32, and cannot search."""

from __future__ import annotations

import bisect
import dataclasses
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.data.columns import NOT_A_TIME
from tf_boosted.data.derived import Derived
from tf_boosted.data.keys import typed_keys
from tf_boosted.data.schema import ColumnSpec
from tf_boosted.ensemble.graph import add_leaves, find_leaves, leaf_index
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.tables import Tables, fixed_tables, rounded_down
from tf_boosted.export.features import check_expressible, feature_matrix
from tf_boosted.export.inputs import Input, all_thresholds
from tf_boosted.export.outputs import class_labels, results_of
from tf_boosted.training.plan import Plan

_NAN = np.float32(np.nan)
_LEAST, _MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def litert_inputs(inputs: Sequence[Input]) -> list[Input]:
    """In place of text, its position in the column's vocabulary."""
    return [
        dataclasses.replace(item, spec=tf.TensorSpec(item.spec.shape, tf.int32), holds_ids=True)
        if item.spec.dtype == tf.string
        else item
        for item in inputs
    ]


def _ordered(values: Any) -> tf.Tensor:
    """int64 values in the order of these float64 ones. NaN lies beyond both infinities."""
    bits = tf.bitcast(values, tf.int64)
    return tf.where(bits < 0, _LEAST - tf.minimum(bits, 0), bits)


def _fixed_order(values: Any) -> np.ndarray:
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


class _Encoder:
    """A value that float32 cannot hold is replaced by its rank among the feature's thresholds."""

    def __init__(self, state: State) -> None:
        self._tested, self._thresholds = all_thresholds(state)
        self._ranked: dict[int, np.ndarray] = {}

    def thresholds(self, feature: int, given: Any) -> np.ndarray:
        """What the given ones become."""
        if feature in self._ranked:
            return np.searchsorted(self._ranked[feature], given).astype(np.float32)
        return rounded_down(given)

    def take(self, matrix: Any, indices: Sequence[int]) -> Any:
        if list(indices) == list(range(matrix.shape[1])):
            return matrix
        if matrix.dtype != tf.float64:
            return tf.gather(matrix, indices, axis=1)
        return tf.bitcast(tf.gather(tf.bitcast(matrix, tf.int64), indices, axis=1), tf.float64)

    def join(self, matrices: Sequence[Any]) -> Any:
        return tf.concat(matrices, 1)

    def numbers(self, raw: Any, item: Input, spec: ColumnSpec, features: Sequence[int]) -> Any:
        if raw.dtype == tf.float32 and not spec.origin:
            return raw
        if raw.dtype.is_floating and spec.origin:
            raise TypeError(f"For LiteRT, {item.column!r} must be int64; found {raw.dtype.name}.")
        cuts = np.unique(np.append(self._thresholds[np.isin(self._tested, features)], np.inf))
        self._ranked.update(dict.fromkeys(features, cuts))
        if raw.dtype.is_floating:
            values, (low, high) = _ordered(raw), _fixed_order([-np.inf, np.inf])
            ranks, missing = (
                _count_below(_fixed_order(cuts), values),
                (values < low) | (values > high),
            )
        else:
            values = tf.cast(raw, tf.int64)
            last = np.array([_last_integer(cut, spec.origin) for cut in cuts.tolist()], np.int64)
            ranks, missing = _count_below(last, values), tf.equal(values, NOT_A_TIME)
            if spec.kind != "date":
                return tf.cast(ranks, tf.float32)
        return tf.where(missing, _NAN, tf.cast(ranks, tf.float32))

    def ids(self, raw: Any, item: Input, spec: ColumnSpec, floor: bool = False) -> Any:
        if item.holds_ids:
            return tf.where((raw >= 0) & (raw < len(spec.keys)), tf.cast(raw, tf.float32), _NAN)
        keys, positions = typed_keys(spec, raw.dtype)
        if raw.dtype == tf.float64:
            at = _find(
                _fixed_order(keys), _ordered(raw), _fixed_order(keys + 1) - 1 if floor else None
            )
        elif raw.dtype == tf.float32:
            at = _find(keys.astype(np.float32), tf.floor(raw) if floor else raw)
        else:
            at = _find(keys, tf.cast(raw, tf.int64))
        return tf.gather(np.append(positions, np.nan).astype(np.float32), at)

    def fill(self, encoded: Any, raw: Any, low: float, high: float, value: float) -> Any:
        if raw.dtype == tf.float64:
            raw, (low, high) = _ordered(raw), _fixed_order([low, high])
        else:
            low, high = (
                -rounded_down(np.float64(-low)).item(),
                rounded_down(np.float64(high)).item(),
            )
        return tf.where((raw >= low) & (raw <= high), np.float32(value), encoded)

    def holds(self, ids: Any, wanted: Sequence[int]) -> Any:
        ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=-1)  # A batch may have no members.
        matches = tf.equal(tf.expand_dims(ids, 2), np.array(wanted, np.float32))
        return tf.reduce_max(tf.cast(matches, tf.float32), axis=1)

    def derived(self, dense: Any, table: Derived) -> Any:
        keys = np.int64(0)
        for feature, size, cuts in table.members:
            values = tf.gather(dense, feature, axis=1)
            if cuts:
                below = _count_below(self.thresholds(feature, np.array(cuts)), values)
                codes = tf.where(tf.math.is_nan(values), 0, below + 1)
            else:
                codes = tf.cast(tf.where(values < size - 1, values + 1, 0.0), tf.int32)
            keys = keys * size + tf.cast(codes, tf.int64)
        return tf.gather(table.values, _find(table.keys, keys))


def _narrowed(tables: Tables, encoder: _Encoder) -> Tables:
    thresholds = np.full(len(tables.thresholds), _NAN)
    splits = np.flatnonzero(~np.isnan(tables.thresholds))
    tested = tables.features[tables.columns[splits] % len(tables.features)]
    for feature in np.unique(tested).tolist():
        own = splits[tested == feature]
        thresholds[own] = encoder.thresholds(feature, tables.thresholds[own])
    weights, bias = tables.weights.astype(np.float32), tables.bias.astype(np.float32)
    return tables._replace(thresholds=thresholds, weights=weights, bias=bias)


def litert_bytes(state: State, plan: Plan, inputs: Sequence[Input], with_leaves: bool) -> bytes:
    if plan.dtype != "float32":
        raise ValueError(
            f"LiteRT adds leaves in float32, but this model's dtype is {plan.dtype}. Export "
            "another format, or load the weights into a float32 model."
        )
    check_expressible("litert", state, plan, inputs)
    fixed, spec = fixed_tables(state, plan.config), state.known.labels
    labels = class_labels(spec, plan)
    if labels is not None and labels.dtype.kind == "f":
        labels = labels.astype(np.float32)

    def serving_default(*tensors: tf.Tensor) -> dict[str, Any]:
        raw = {
            item.column: tf.expand_dims(tensor, 1) if tensor.shape.rank == 1 else tensor
            for item, tensor in zip(inputs, tensors, strict=True)
        }
        encoder = _Encoder(state)
        matrix, places = feature_matrix(state, plan, inputs, raw, encoder)
        tables = _narrowed(fixed, encoder)
        leaves = find_leaves(tables, tf.gather(matrix, places[tables.features], axis=1))
        logits = add_leaves(tables, leaves)
        if plan.task.offset_column_name is not None:
            logits += tf.cast(raw[plan.task.offset_column_name], tf.float32)
        results = results_of(logits, spec, plan, labels)
        if with_leaves:
            results["leaf_index"] = leaf_index(tables, leaves, state.has_bias_tree)
        return results

    specs = [tf.TensorSpec(item.spec.shape, item.spec.dtype, item.key) for item in inputs]
    traced = tf.function(serving_default, autograph=False).get_concrete_function(*specs)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(tf.Module(), folder, traced)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.canonicalizing_inf_as_min_max_float = False  # It would move thresholds.
        return converter.convert()
