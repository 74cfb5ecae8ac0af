"""TensorFlow: encodes traced tensors with stock ops only."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from tf_boosted.data import nests
from tf_boosted.data.table import BARE, describe
from tf_boosted.features.matching import match_inputs
from tf_boosted.features.pipeline import FeaturePipeline
from tf_boosted.features.schema import OPTIONAL, SET_KINDS, ColumnSpec, Schema
from tf_boosted.features.tokens import tokenise
from tf_boosted.features.transforms.base import Matrix, Operations, typed_keys

_LAST = np.iinfo(np.int64).max


class TensorRows(NamedTuple):
    """float64 values; sparse ones are keyed by row * features + feature, with a last sentinel."""

    dense: tf.Tensor
    sparse_keys: tf.Tensor | None
    sparse_values: tf.Tensor | None
    schema: Schema

    def between(self, first: tf.Tensor, end: tf.Tensor) -> "TensorRows":
        if self.sparse_keys is None or self.sparse_values is None:
            return self._replace(dense=self.dense[first:end])
        bounds = tf.cast(tf.stack([first, end]), tf.int64) * self.schema.num_features
        span = tf.searchsorted(self.sparse_keys, bounds)
        own = slice(span[0], span[1] + 1)  # The entry after them serves as the sentinel.
        keys, values = self.sparse_keys[own] - bounds[0], self.sparse_values[own]
        return TensorRows(self.dense[first:end], keys, values, self.schema)

    def entries(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The sparse keys and values, each known feature once a row. There must be some."""
        assert self.sparse_keys is not None and self.sparse_values is not None
        keys = self.sparse_keys[:-1]
        # Unknown features have negative keys, and a set may name a category twice.
        kept = (keys >= 0) & tf.not_equal(keys, tf.pad(keys, [[1, 0]], constant_values=-1)[:-1])
        return tf.boolean_mask(keys, kept), tf.boolean_mask(self.sparse_values[:-1], kept)


class Members(list):
    """The columns of a matrix that mixes types, and so cannot be one tensor."""


def named_tensors(x: Any) -> dict[str, tf.Tensor]:
    def convert(value: tf.Tensor) -> tf.Tensor:
        composite = isinstance(value, (tf.SparseTensor, tf.RaggedTensor, Members))
        return value if composite else tf.convert_to_tensor(value)

    if isinstance(x, (Mapping, nests.Several)):
        return {name: convert(value) for name, value in nests.leaves(x)}
    return {BARE: convert(x)}


def _width(tensor: tf.Tensor) -> int | None:
    if isinstance(tensor, list):
        return len(tensor)
    if tensor.shape.rank not in (None, 1, 2):
        raise ValueError(f"Inputs must have shape [rows] or [rows, columns]; found {tensor.shape}.")
    if isinstance(tensor, tf.SparseTensor) and tensor.shape[1:] == [0]:
        return None
    return tensor.shape[1] if tensor.shape.rank == 2 else tensor.shape.rank  # 1 for a vector.


def _matrix(tensor: tf.Tensor, width: int, absent: float) -> tf.Tensor:
    if isinstance(tensor, tf.SparseTensor):
        if width == 1:  # A batch in which an optional number has no value is of width 0.
            tensor = tf.SparseTensor(tensor.indices, tensor.values, [tensor.dense_shape[0], 1])
        tensor = tf.sparse.to_dense(tf.sparse.reorder(tf.cast(tensor, tf.float64)), absent)
    # Reshaping to the known number of rows fails on a wrong width, instead of regrouping rows.
    return tf.reshape(tensor, [tf.shape(tensor)[0], width])


class TensorOperations(Operations):
    def cast(self, values: Matrix, dtype: DTypeLike) -> Matrix:
        return tf.cast(values, dtype)

    def floor(self, values: Matrix) -> Matrix:
        return tf.floor(values)

    def is_nan(self, values: Matrix) -> Matrix:
        return tf.math.is_nan(values)

    def where(self, condition: Matrix, chosen: Matrix, other: Matrix) -> Matrix:
        dtype = (chosen if tf.is_tensor(chosen) else other).dtype
        return tf.where(condition, *(tf.convert_to_tensor(v, dtype) for v in (chosen, other)))

    def take(self, values: Matrix, columns: Sequence[int]) -> Matrix:
        is_whole = list(columns) == list(range(values.shape[1] or 0))
        return values if is_whole else tf.gather(values, np.array(columns, np.int32), axis=1)

    def join(self, parts: Sequence[Matrix]) -> Matrix:
        return tf.concat(list(parts), axis=1)

    def gather(self, table: np.ndarray, rows: Matrix, width: int | None = None) -> Matrix:
        found = tf.gather(tf.constant(table), rows)
        return found if width is None else tf.reshape(found, [-1, width])

    def argmax(self, values: Matrix) -> Matrix:
        return tf.argmax(values, 1, tf.int32)

    def find(self, keys: np.ndarray, targets: np.ndarray, values: Matrix) -> Matrix:
        """It needs no lookup resource, and here the keys may be in any order."""
        if values.dtype == tf.string:
            with tf.init_scope():
                hashes = tf.strings.to_hash_bucket_fast(tf.constant(keys, tf.string), _LAST).numpy()
            hashed = tf.strings.to_hash_bucket_fast(values, _LAST)
            at = self.find(hashes, np.arange(len(keys)), hashed) + 1
            spelt = tf.gather(tf.constant([b"", *keys], tf.string), at)
            found = tf.gather(np.append(-1, targets).astype(np.int64), at)
            return tf.where(tf.equal(spelt, values), found, np.int64(-1))
        order, values = np.argsort(keys, kind="stable"), tf.cast(values, keys.dtype)
        table = tf.constant(np.append(keys[order], np.inf if keys.dtype.kind == "f" else _LAST))
        at = tf.raw_ops.LowerBound(sorted_inputs=table[None], values=tf.reshape(values, [1, -1]))
        at = tf.minimum(tf.reshape(at, tf.shape(values)), len(keys))
        found = tf.gather(np.append(targets[order], -1).astype(np.int64), at)
        return tf.where(tf.equal(tf.gather(table, at), values), found, np.int64(-1))

    def find_by_column(
        self, keys: Sequence[np.ndarray], targets: Sequence[np.ndarray], values: Matrix
    ) -> Matrix:
        if len(keys) == 1:
            return self.find(keys[0], targets[0], values)
        shared, ids = np.unique(np.concatenate(keys), return_inverse=True)
        starts = np.arange(len(keys)) * (len(shared) + 1)  # With a gap, for the id -1.
        pairs = np.repeat(starts, [len(own) for own in keys]) + ids
        found = self.find(shared, np.arange(len(shared)), values)
        return self.find(pairs, np.concatenate(targets), found + starts)

    def count_below(self, cuts: np.ndarray, column: Matrix, feature: int) -> Matrix:
        return self.count_below_by_column([cuts], column, [feature])

    def count_below_by_column(
        self, cuts: Sequence[np.ndarray], values: Matrix, features: Sequence[int]
    ) -> Matrix:
        padded = np.array(list(itertools.zip_longest(*cuts, fillvalue=np.inf))).T
        return tf.transpose(tf.searchsorted(padded, tf.transpose(values), out_type=tf.int64))


_find = TensorOperations().find


def _matrices(
    schema: Schema, sources: Mapping[str, tf.Tensor]
) -> Iterator[tuple[tf.Tensor, list[int | None]]]:
    """The dense inputs, joined by type, and the feature of each matrix's columns."""
    feature_of = {(spec.source, spec.index or 0): at for at, spec in enumerate(schema.dense)}
    groups = collections.defaultdict(list)
    optional = {spec.source for spec in schema.dense if spec.stored in OPTIONAL}

    def add(tensor: tf.Tensor, source: str, indices: Sequence[int]) -> None:
        absent = np.nan if source in optional else schema.absent
        if isinstance(tensor, tf.RaggedTensor):
            if not tensor.dtype.is_floating or len(indices) > 1:
                raise TypeError(f"{describe(source)} is ragged, but was not in training.")
            tensor, absent = tensor.to_sparse(), np.nan
        if isinstance(tensor, tf.SparseTensor) or _width(tensor) != len(indices):
            tensor = _matrix(tensor, len(indices), absent)
        features = [feature_of.get((source, index)) for index in indices]
        for spec in (schema.dense[feature] for feature in features if feature is not None):
            if spec.kind == "empty":
                tensor = tf.fill(tf.shape(tensor), np.float64(np.nan))
            elif tensor.dtype == tf.string and spec.kind != "category":
                raise TypeError(
                    f"Column {spec.name!r} held {spec.kind}s in training, but now holds text."
                )
        groups[tensor.dtype, tensor.shape.rank].append((tensor, features))

    for source in dict.fromkeys(spec.source for spec in schema.dense):
        if not isinstance(sources[source], list):
            add(sources[source], source, range(schema.widths[source]))
    for spec in schema.dense:
        if isinstance(sources[spec.source], list):
            add(sources[spec.source][spec.index or 0], spec.source, [spec.index or 0])
    for (_, rank), group in groups.items():
        tensors, features = zip(*group, strict=True)
        join = tf.stack if rank == 1 else tf.concat
        yield join(tensors, axis=1), list(itertools.chain(*features))


def _entries(spec: ColumnSpec, tensor: tf.Tensor, schema: Schema) -> tuple[tf.Tensor, ...]:
    """A sparse or set-valued column's rows, features (-1 if unknown) and values."""
    if spec.kind == "text":
        if not tf.is_tensor(tensor) or tensor.dtype != tf.string:
            raise TypeError(f"Column {spec.name!r} held text in training, so it must be strings.")
        tensor = tokenise(tf.reshape(tensor, [tf.shape(tensor)[0]]))
    if isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.to_sparse()
    if isinstance(tensor, list):
        tensor = tf.stack([tf.cast(tf.reshape(t, [-1]), tf.float64) for t in tensor], axis=1)
    if isinstance(tensor, tf.SparseTensor):
        indices, values = tensor.indices, tensor.values
    else:
        matrix = tensor[:, None] if tensor.shape.rank == 1 else tensor
        indices, values = tf.where(tf.ones_like(matrix, tf.bool)), tf.reshape(matrix, [-1])
    if spec.kind in SET_KINDS:
        keys, positions = typed_keys(spec, values.dtype)
        features = _find(keys, np.array(spec.features, np.int64)[positions], values)
        return indices[:, 0], features, tf.ones_like(features, tf.float64)
    features = _find(np.array(spec.keys, np.int64), np.array(spec.features), indices[:, 1])
    return indices[:, 0], features, tf.cast(values, tf.float64)


def _num_rows(tensor: tf.Tensor) -> tf.Tensor:
    if isinstance(tensor, list):
        return _num_rows(tensor[0])
    return tensor.nrows(tf.int32) if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0]


def encode_tensors(schema: Schema, inputs: Mapping[str, tf.Tensor]) -> TensorRows:
    @functools.cache
    def bare_columns() -> list[tf.Tensor]:
        if isinstance(inputs[BARE], list):
            return inputs[BARE]
        return tf.unstack(_matrix(inputs[BARE], len(schema.widths), schema.absent), axis=1)

    def member(_: tf.Tensor, index: int) -> tf.Tensor:
        return bare_columns()[index]

    holds_text = BARE in inputs and getattr(inputs[BARE], "dtype", tf.string) == tf.string
    sources = match_inputs(schema, inputs, _width, member, list, holds_text)
    if schema.dense:
        dense = FeaturePipeline(schema).dense(TensorOperations(), _matrices(schema, sources))
        dense = tf.ensure_shape(dense, [None, schema.num_dense])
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
