"""Encodes traced tensors with stock ops only, by the same rules as `encoding`."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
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
    """The target of the key that equals each query, or -1. It needs no lookup resource."""
    if queries.dtype == tf.string:
        with tf.init_scope():
            hashes = tf.strings.to_hash_bucket_fast(tf.constant(keys, tf.string), _LAST).numpy()
        hashed = tf.strings.to_hash_bucket_fast(queries, _LAST)
        at = _lookup(hashes, np.arange(len(keys)), hashed) + 1
        spelt = tf.gather(tf.constant([b"", *keys], tf.string), at)
        found = tf.gather(np.append(-1, targets).astype(np.int64), at)
        return tf.where(tf.equal(spelt, queries), found, np.int64(-1))
    order, queries = np.argsort(keys, kind="stable"), tf.cast(queries, keys.dtype)
    table = tf.constant(np.append(keys[order], np.inf if keys.dtype.kind == "f" else _LAST))
    at = tf.reshape(tf.searchsorted(table, tf.reshape(queries, [-1])), tf.shape(queries))
    at = tf.minimum(at, len(keys))
    found = tf.gather(np.append(targets[order], -1).astype(np.int64), at)
    return tf.where(tf.equal(tf.gather(table, at), queries), found, np.int64(-1))


def _lookup_by_column(
    keys: Sequence[np.ndarray], targets: Sequence[np.ndarray], queries: tf.Tensor
) -> tf.Tensor:
    """`_lookup` for a matrix whose every column has keys of its own."""
    if len(keys) == 1:
        return _lookup(keys[0], targets[0], queries)
    shared, ids = np.unique(np.concatenate(keys), return_inverse=True)
    starts = np.arange(len(keys)) * (len(shared) + 1)  # With a gap, for the id -1.
    pairs = np.repeat(starts, [len(own) for own in keys]) + ids
    found = _lookup(shared, np.arange(len(shared)), queries)
    return _lookup(pairs, np.concatenate(targets), found + starts)


def _dense_features(specs: Sequence[ColumnSpec], values: tf.Tensor) -> tf.Tensor:
    """From a column of values for each spec. They are of one kind, and all have origins or none."""
    kind, origins = specs[0].kind, [spec.origin for spec in specs]
    if kind == "empty":
        return tf.fill(tf.shape(values), _NAN)
    if kind == "category":
        keys, positions = zip(*(typed_keys(spec, values.dtype) for spec in specs), strict=True)
        found = _lookup_by_column(keys, positions, values)
        return tf.where(found < 0, _NAN, tf.cast(found, tf.float64))
    if values.dtype == tf.string:
        raise TypeError(f"Column {specs[0].name!r} held {kind}s in training, but now holds text.")
    if values.dtype != tf.int64 or not (origins[0] or kind == "date"):
        values = tf.cast(values, tf.float64)
        return values - np.array(origins, np.float64) if origins[0] else values
    high, low = np.array([divmod(origin, 2**32) for origin in origins], np.int64).T
    relative = tf.cast(values // 2**32 - high, tf.float64) * 2.0**32
    relative += tf.cast(values % 2**32 - low, tf.float64)
    return tf.where(tf.equal(values, NOT_A_TIME), _NAN, relative) if kind == "date" else relative


def _columns(matrix: tf.Tensor, indices: Sequence[int]) -> tf.Tensor:
    is_whole = list(indices) == list(range(matrix.shape[1]))
    return matrix if is_whole else tf.gather(matrix, np.array(indices, np.int32), axis=1)


def _matrices(
    schema: Schema, sources: Mapping[str, Any]
) -> Iterator[tuple[tf.Tensor, list[tuple[str, int]]]]:
    """The dense inputs, joined by type, and the source and index of each matrix's columns."""
    groups = collections.defaultdict(list)

    def add(tensor: Any, source: str, indices: Sequence[int]) -> None:
        if isinstance(tensor, tf.RaggedTensor):
            raise TypeError(f"{describe(source)} is ragged, but was not in training.")
        if isinstance(tensor, tf.SparseTensor) or _width(tensor) != len(indices):
            tensor = _matrix(tensor, len(indices), schema.absent)
        groups[tensor.dtype, tensor.shape.rank].append((tensor, [(source, i) for i in indices]))

    for source in dict.fromkeys(spec.source for spec in schema.dense):
        if not isinstance(sources[source], list):
            add(sources[source], source, range(schema.widths[source]))
    for spec in schema.dense:
        if isinstance(members := sources[spec.source], list):
            add(members[spec.index or 0], spec.source, [spec.index or 0])
    for (_, rank), group in groups.items():
        tensors, places = zip(*group, strict=True)
        join = tf.stack if rank == 1 else tf.concat
        yield join(tensors, axis=1), list(itertools.chain(*places))


def _dense_matrix(schema: Schema, sources: Mapping[str, Any]) -> tf.Tensor:
    """Like columns go through the same ops, because each op is slow to trace, save and load."""
    feature_of = {(spec.source, spec.index or 0): at for at, spec in enumerate(schema.dense)}
    blocks, order = [], list[int]()
    for matrix, places in _matrices(schema, sources):
        alike = collections.defaultdict(list)
        for column, place in enumerate(places):
            if place in feature_of:
                spec = schema.dense[feature_of[place]]
                alike[spec.kind, bool(spec.origin)].append((column, feature_of[place], spec))
        for group in alike.values():
            columns, features, specs = zip(*group, strict=True)
            blocks.append(_dense_features(specs, _columns(matrix, columns)))
            order += features
    dense = tf.ensure_shape(tf.concat(blocks, axis=1), [None, len(order)])
    return _columns(dense, np.argsort(order).tolist())


def _derived_keys(tables: Sequence[Derived], dense: tf.Tensor) -> tf.Tensor:
    """int64 [rows, tables]"""
    members = [member for table in tables for member in table.members]
    values = tf.transpose(_columns(dense, [member.feature for member in members]))
    sizes = np.array([[member.size] for member in members], np.float64)
    codes = tf.cast(tf.where(values < sizes - 1, values + 1, np.float64(0)), tf.int64)
    if any(member.cuts for member in members):
        cuts = itertools.zip_longest(*(member.cuts for member in members), fillvalue=np.inf)
        below = tf.searchsorted(np.array(list(cuts)).T, values, out_type=tf.int64)
        ranks = tf.where(tf.math.is_nan(values), np.int64(0), below + 1)
        codes = tf.where(np.array([[bool(member.cuts)] for member in members]), ranks, codes)
    units = [
        [math.prod(later.size for later in table.members[at + 1 :])]
        for table in tables
        for at in range(len(table.members))
    ]
    owners = np.repeat(np.arange(len(tables)), [len(table.members) for table in tables])
    return tf.transpose(
        tf.math.unsorted_segment_sum(codes * np.array(units, np.int64), owners, len(tables))
    )


def _derived_features(tables: Sequence[Derived], dense: tf.Tensor) -> tf.Tensor:
    sizes = [len(table.values) for table in tables]
    keys, targets = [t.keys for t in tables], [np.arange(len(t.keys)) for t in tables]
    found = _lookup_by_column(keys, targets, _derived_keys(tables, dense))
    at = found % np.array(sizes, np.int64) + np.cumsum([0, *sizes[:-1]])  # -1 is the last row.
    values = tf.gather(np.concatenate([table.values for table in tables]), at)
    shape = [tf.shape(dense)[0], sum(table.width for table in tables)]
    return tf.cast(tf.reshape(values, shape), tf.float64)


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
        keys, positions = typed_keys(spec, values.dtype)
        features = _lookup(keys, np.array(spec.features, np.int64)[positions], values)
        return indices[:, 0], features, tf.ones_like(features, tf.float64)
    features = _lookup(np.array(spec.keys, np.int64), np.array(spec.features), indices[:, 1])
    return indices[:, 0], features, tf.cast(values, tf.float64)


def _num_rows(tensor: Any) -> tf.Tensor:
    if isinstance(tensor, list):
        return _num_rows(tensor[0])
    return tensor.nrows(tf.int32) if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0]


def encode_tensors(schema: Schema, inputs: Mapping[str, Any]) -> TensorRows:
    @functools.cache
    def bare_columns() -> list[Any]:
        if isinstance(inputs[BARE], list):
            return inputs[BARE]
        return tf.unstack(_matrix(inputs[BARE], len(schema.widths), schema.absent), axis=1)

    def member(_: Any, index: int) -> tf.Tensor:
        return bare_columns()[index]

    holds_text = BARE in inputs and getattr(inputs[BARE], "dtype", tf.string) == tf.string
    sources = match_inputs(schema, inputs, _width, member, list, holds_text)
    if schema.dense:
        dense = _dense_matrix(schema, sources)
    else:
        dense = tf.zeros([_num_rows(sources[schema.columns[0].source]), 0], tf.float64)
    if schema.derived:
        dense = tf.concat([dense, _derived_features(schema.derived, dense)], axis=1)
    if not schema.sparse:
        return TensorRows(dense, None, None, schema)

    entries = [_entries(spec, sources[spec.source], schema) for spec in schema.sparse]
    rows, features, values = (tf.concat(list(parts), 0) for parts in zip(*entries, strict=True))
    keys = tf.where(features < 0, np.int64(-1), rows * schema.num_features + features)
    order = tf.argsort(keys)
    keys = tf.concat([tf.gather(keys, order), [np.int64(_LAST)]], 0)
    return TensorRows(dense, keys, tf.pad(tf.gather(values, order), [[0, 1]]), schema)
