"""Encodes traced tensors with stock ops only, by the same rules as `encoding`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted.data.columns import NOT_A_TIME
from tf_boosted.data.derived import Derived
from tf_boosted.data.encoding import match_inputs
from tf_boosted.data.keys import typed_keys
from tf_boosted.data.schema import ColumnSpec, Schema
from tf_boosted.data.table import BARE, describe

_NAN = np.float64(np.nan)
_LAST = np.iinfo(np.int64).max


class TensorRows(NamedTuple):
    """float64 values; sparse ones are keyed by row * features + feature, with a last sentinel."""

    dense: tf.Tensor
    sparse_keys: tf.Tensor | None
    sparse_values: tf.Tensor | None
    schema: Schema

    def entries(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The sparse keys and values, each known feature once a row. There must be some."""
        assert self.sparse_keys is not None and self.sparse_values is not None
        keys = self.sparse_keys[:-1]
        # Unknown features have negative keys, and a set may name a category twice.
        kept = (keys >= 0) & tf.not_equal(keys, tf.pad(keys, [[1, 0]], constant_values=-1)[:-1])
        return tf.boolean_mask(keys, kept), tf.boolean_mask(self.sparse_values[:-1], kept)


class Members(list):
    """The columns of a matrix that mixes types, and so cannot be one tensor."""


def named_tensors(x: Any) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        composite = isinstance(value, (tf.SparseTensor, tf.RaggedTensor, Members))
        return value if composite else tf.convert_to_tensor(value)

    if isinstance(x, Mapping):
        return {str(name): convert(value) for name, value in x.items()}
    return {BARE: convert(x)}


def _width(tensor: Any) -> int | None:
    if isinstance(tensor, list):
        return len(tensor)
    if tensor.shape.rank not in (None, 1, 2):
        raise ValueError(f"Inputs must have shape [rows] or [rows, columns]; found {tensor.shape}.")
    return tensor.shape[1] if tensor.shape.rank == 2 else tensor.shape.rank  # 1 for a vector.


def _matrix(tensor: Any, width: int, absent: float) -> tf.Tensor:
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.to_dense(tf.sparse.reorder(tf.cast(tensor, tf.float64)), absent)
    # Reshaping to the known number of rows fails on a wrong width, instead of regrouping rows.
    return tf.reshape(tensor, [tf.shape(tensor)[0], width])


def _lookup(keys: np.ndarray, targets: np.ndarray, queries: tf.Tensor) -> tf.Tensor:
    """The target of the key that equals each query, or -1."""
    order = np.argsort(keys, kind="stable")
    table = tf.constant(np.append(keys[order], np.inf if keys.dtype.kind == "f" else _LAST))
    table = tf.cast(table, queries.dtype)
    at = tf.minimum(tf.searchsorted(table, queries), len(keys))
    found = tf.gather(np.append(targets[order], -1).astype(np.int64), at)
    return tf.where(tf.equal(tf.gather(table, at), queries), found, np.int64(-1))


def _positions(spec: ColumnSpec, values: tf.Tensor) -> tf.Tensor:
    """Each value's position among the spec's categories, or -1. It needs no lookup resource."""
    keys, positions = typed_keys(spec, values.dtype)
    if values.dtype != tf.string:
        return _lookup(keys, positions, tf.cast(values, keys.dtype))
    with tf.init_scope():
        hashes = tf.strings.to_hash_bucket_fast(tf.constant(keys, tf.string), _LAST).numpy()
    found = _lookup(hashes, np.arange(len(keys)), tf.strings.to_hash_bucket_fast(values, _LAST)) + 1
    spelt = tf.gather(tf.constant([b"", *keys], tf.string), found)
    return tf.where(
        tf.equal(spelt, values), tf.gather(np.append(-1, positions), found), np.int64(-1)
    )


def _dense_feature(spec: ColumnSpec, values: tf.Tensor) -> tf.Tensor:
    if spec.kind == "empty":
        return tf.fill(tf.shape(values), _NAN)
    if spec.kind == "category":
        positions = _positions(spec, values)
        return tf.where(positions < 0, _NAN, tf.cast(positions, tf.float64))
    if values.dtype == tf.string:
        raise TypeError(f"Column {spec.name!r} held {spec.kind}s in training, but now holds text.")
    if values.dtype != tf.int64 or not (spec.origin or spec.kind == "date"):
        return tf.cast(values, tf.float64) - np.float64(spec.origin)
    high = tf.cast(values // 2**32 - (spec.origin >> 32), tf.float64)
    low = tf.cast(values % 2**32 - (spec.origin & 0xFFFFFFFF), tf.float64)
    relative = high * 2.0**32 + low
    return (
        tf.where(tf.equal(values, NOT_A_TIME), _NAN, relative) if spec.kind == "date" else relative
    )


def _derived_features(table: Derived, dense: tf.Tensor) -> tf.Tensor:
    keys = np.int64(0)
    for feature, size, cuts in table.members:
        values = dense[:, feature]
        if cuts:
            below = tf.searchsorted(np.array(cuts), values, out_type=tf.int64)
            codes = tf.where(tf.math.is_nan(values), np.int64(0), below + 1)
        else:
            codes = tf.cast(tf.where(values < size - 1, values + 1, np.float64(0)), tf.int64)
        keys = keys * size + codes
    found = _lookup(table.keys, np.arange(len(table.keys)), keys)
    return tf.cast(tf.gather(table.values, found % len(table.values)), tf.float64)


def _entries(spec: ColumnSpec, tensor: Any, schema: Schema) -> tuple[tf.Tensor, ...]:
    """A sparse or set-valued column's rows, features (-1 if unknown) and values."""
    if isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.to_sparse()
    if isinstance(tensor, list):
        tensor = tf.stack([tf.cast(tf.reshape(t, [-1]), tf.float64) for t in tensor], axis=1)
    if isinstance(tensor, tf.SparseTensor):
        indices, values = tensor.indices, tensor.values
    else:
        matrix = tensor[:, None] if tensor.shape.rank == 1 else tensor
        indices, values = tf.where(tf.ones_like(matrix, tf.bool)), tf.reshape(matrix, [-1])
    if spec.kind == "set":
        features = tf.gather(np.array([-1, *spec.features], np.int64), _positions(spec, values) + 1)
        return indices[:, 0], features, tf.ones_like(features, tf.float64)
    features = _lookup(np.array(spec.keys, np.int64), np.array(spec.features), indices[:, 1])
    return indices[:, 0], features, tf.cast(values, tf.float64)


def _num_rows(tensor: Any) -> tf.Tensor:
    if isinstance(tensor, list):
        return _num_rows(tensor[0])
    return tensor.nrows(tf.int32) if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0]


def encode_tensors(schema: Schema, inputs: Mapping[str, Any]) -> TensorRows:
    def member(tensor: Any, index: int, width: int = len(schema.widths)) -> tf.Tensor:
        if isinstance(tensor, list):
            return member(tensor[index], 0, 1)
        return _matrix(tensor, width, schema.absent)[:, index]

    holds_text = BARE in inputs and getattr(inputs[BARE], "dtype", tf.string) == tf.string
    sources = match_inputs(schema, inputs, _width, member, list, holds_text)
    for spec in schema.dense:
        if isinstance(sources[spec.source], tf.RaggedTensor):
            raise TypeError(f"{describe(spec.source)} is ragged, but was not in training.")
    matrix = sources.get(BARE)
    if schema.is_plain_matrix and tf.is_tensor(matrix) and not holds_text:
        dense = tf.cast(_matrix(matrix, schema.num_features, schema.absent), tf.float64)
    elif schema.dense:
        features = [
            _dense_feature(s, member(sources[s.source], s.index or 0, schema.widths[s.source]))
            for s in schema.dense
        ]
        dense = tf.stack(features, axis=1)
        dense = tf.concat([dense, *(_derived_features(t, dense) for t in schema.derived)], axis=1)
    else:
        dense = tf.zeros([_num_rows(sources[schema.columns[0].source]), 0], tf.float64)
    if not schema.sparse:
        return TensorRows(dense, None, None, schema)

    entries = [_entries(spec, sources[spec.source], schema) for spec in schema.sparse]
    rows, features, values = (tf.concat(list(parts), 0) for parts in zip(*entries, strict=True))
    keys = tf.where(features < 0, np.int64(-1), rows * schema.num_features + features)
    order = tf.argsort(keys)
    keys = tf.concat([tf.gather(keys, order), [np.int64(_LAST)]], 0)
    return TensorRows(dense, keys, tf.pad(tf.gather(values, order), [[0, 1]]), schema)
