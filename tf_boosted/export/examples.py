"""Reads an export's inputs from serialised `tf.train.Example` records."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_boosted.data import tensors
from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.export import any_list
from tf_boosted.export.signature import EMPTY_RECORD, SPARSE_RECORD, Input

_EXACT = ".exact"  # A record's floats are float32, so a float64 may come as text beside them.
_SPARSE = "\0sparse"  # Names what is parsed from a column's indices and values.


def _stored_type(dtype: tf.DType) -> tf.DType:
    return dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def _missing(shape: tuple[int, ...], dtype: tf.DType) -> tf.Tensor:
    blank = "" if dtype == tf.string else np.nan if dtype.is_floating else NOT_A_TIME
    return tf.constant(blank, dtype, shape)


def can_hold(item: Input) -> bool:
    """A record has flat lists, which fill a known shape or one row of any length."""
    shape = item.spec.shape
    is_fixed = isinstance(item.spec, tf.TensorSpec) and shape[1:].is_fully_defined()
    return is_fixed or (shape.rank or 0) <= 2


def _is_sparse(item: Input) -> bool:
    is_stored = SPARSE_RECORD in item.records or isinstance(item.spec, tf.SparseTensorSpec)
    return is_stored and item.spec.dtype.is_floating and item.spec.shape[1:].is_fully_defined()


def _lists(item: Input) -> tuple[str, ...]:
    """The types that the feature may have, if it is more than `ParseExample` can read."""
    spec, stored = item.spec, _stored_type(item.spec.dtype)
    kinds = tuple(k for k, dtype in any_list.LISTS.items() if dtype == stored or k in item.records)
    is_padded = spec.shape[1:].is_fully_defined() or spec.dtype == tf.string
    if stored == tf.int64 or not is_padded or _is_sparse(item):
        return ()
    return kinds if len(kinds) > 1 or EMPTY_RECORD in item.records else ()


def _features(item: Input, missing: Callable[..., tf.Tensor]) -> dict[str, tf.Tensor]:
    name, spec, stored = item.column, item.spec, _stored_type(item.spec.dtype)
    shape, listed = spec.shape[1:], tf.io.RaggedFeature(stored, row_splits_dtype=tf.int64)
    if _is_sparse(item):
        keys = f"{name}.indices", f"{name}.values"
        by_index = tf.io.SparseFeature(*keys, stored, shape.num_elements())
        return {name: listed, name + _SPARSE: by_index}
    if not shape.is_fully_defined() or not isinstance(spec, tf.TensorSpec):
        return {} if _lists(item) else {name: listed}
    is_optional = item.kind != "offset" and (
        stored != tf.int64 or item.kind in ("date", "category")
    )
    default = missing(tuple(shape), stored) if is_optional else None
    features = {} if _lists(item) else {name: tf.io.FixedLenFeature(shape, stored, default)}
    if spec.dtype == tf.float64:
        default = missing(tuple(shape), tf.string)
        features[name + _EXACT] = tf.io.FixedLenFeature(shape, tf.string, default)
    return features


def _of_any_type(inputs: Sequence[Input], records: tf.Tensor) -> dict[str, tf.Tensor]:
    features = any_list.features_named(records, [item.column for item in inputs])
    alike, found = collections.defaultdict(list), dict[str, tf.Tensor]()
    for at, item in enumerate(inputs):
        alike[_lists(item), item.spec.dtype, tuple(item.spec.shape[1:])].append(at)
    for (kinds, dtype, shape), places in alike.items():
        names, width = [inputs[at].column for at in places], tf.TensorShape(shape).num_elements()
        own = tf.gather(features, places, axis=1)
        values = any_list.read_lists(own, names, kinds, _missing((), dtype), width)
        values = values if width is None else tf.reshape(values, [-1, len(names), *shape])
        found.update(zip(names, tf.unstack(values, len(names), axis=1), strict=True))
    return found


def _sparse_column(item: Input, listed: tf.RaggedTensor, by_index: tf.SparseTensor) -> tf.Tensor:
    """A plain list holds the first dimensions, as a `VarLenFeature` is read."""
    lengths, width = listed.row_lengths(), item.spec.shape[1:].num_elements()
    has_both = tf.reduce_any(tf.gather(lengths, by_index.indices[:, 0]) > 0)
    check = tf.debugging.Assert(
        tf.reduce_all(lengths <= width) & ~has_both,
        [f"Feature {item.column!r} must be a list of at most {width}, or else indices and values."],
    )
    with tf.control_dependencies([check]):
        indices = tf.concat([listed.to_sparse().indices, by_index.indices], 0)
    values, shape = tf.concat([listed.values, by_index.values], 0), [listed.nrows(), width]
    return tf.sparse.reorder(tf.SparseTensor(indices, values, shape))


def _column(item: Input, parsed: Mapping[str, tf.Tensor]) -> tf.Tensor:
    value, spec = parsed[item.column], item.spec
    if _is_sparse(item):
        value = _sparse_column(item, value, parsed[item.column + _SPARSE])
    if value.dtype != spec.dtype:
        value = tf.cast(value, spec.dtype)
    if isinstance(value, tf.Tensor) and not isinstance(spec, tf.TensorSpec):
        return tensors.conformed(item.column, value, spec)
    if isinstance(value, tf.RaggedTensor) and isinstance(spec, tf.SparseTensorSpec):
        return value.to_sparse()
    if isinstance(value, tf.RaggedTensor) and isinstance(spec, tf.TensorSpec):
        is_set = item.kind == "set"
        return value if is_set else value.to_tensor(np.nan if value.dtype.is_floating else None)
    return value


def _exact_columns(names: Sequence[str], parsed: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """For float64 columns of one shape, that were parsed alike."""
    values = tf.cast(tf.stack([parsed[name] for name in names]), tf.float64)
    text = tf.stack([parsed[name + _EXACT] for name in names])
    absent = tf.equal(text, "")
    exact = tf.where(absent, values, tf.strings.to_number(tf.where(absent, "0", text), tf.float64))
    return dict(zip(names, tf.unstack(exact), strict=True))


def parse(inputs: Sequence[Input], records: tf.Tensor) -> dict[str, tf.Tensor]:
    """Each input's tensor, by column."""
    # Columns share their ops wherever they can, because each op is slow to trace, save and load.
    missing = functools.cache(_missing)
    features, exact = dict[str, tf.Tensor](), collections.defaultdict(list)
    for item in inputs:
        features |= (own := _features(item, missing))
        if item.column + _EXACT in own:
            exact[tuple(item.spec.shape[1:]), bool(_lists(item))].append(item.column)
    parsed = tf.io.parse_example(records, features) if features else {}
    if others := [item for item in inputs if _lists(item)]:
        parsed |= _of_any_type(others, records)
    for names in exact.values():
        parsed |= _exact_columns(names, parsed)
    return {item.column: _column(item, parsed) for item in inputs}
