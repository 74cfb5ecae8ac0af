"""Reads an export's inputs from serialised `tf.train.Example` records."""

import collections
import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.export.signature import Input

_EXACT = ".exact"  # A record's floats are float32, so a float64 may come as text beside them.


def _stored_type(dtype: tf.DType) -> tf.DType:
    return dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def _missing(shape: tuple[int, ...], stored: tf.DType) -> tf.Tensor:
    return tf.constant({tf.string: "", tf.float32: np.nan}.get(stored, NOT_A_TIME), stored, shape)


def _features(item: Input, missing: Callable[..., tf.Tensor]) -> dict[str, tf.Tensor]:
    name, spec, stored = item.column, item.spec, _stored_type(item.spec.dtype)
    shape = spec.shape[1:]
    is_sparse = item.kind == "sparse" or isinstance(spec, tf.SparseTensorSpec)
    if is_sparse and spec.dtype.is_floating and shape.is_fully_defined():
        keys = f"{name}.indices", f"{name}.values"
        return {name: tf.io.SparseFeature(*keys, stored, shape.num_elements())}
    if not shape.is_fully_defined() or not isinstance(spec, tf.TensorSpec):
        return {name: tf.io.RaggedFeature(stored, row_splits_dtype=tf.int64)}
    is_optional = item.kind != "offset" and (
        stored != tf.int64 or item.kind in ("date", "category")
    )
    default = missing(tuple(shape), stored) if is_optional else None
    features = {name: tf.io.FixedLenFeature(shape, stored, default)}
    if spec.dtype == tf.float64:
        default = missing(tuple(shape), tf.string)
        features[name + _EXACT] = tf.io.FixedLenFeature(shape, tf.string, default)
    return features


def _column(item: Input, value: tf.Tensor) -> tf.Tensor:
    if value.dtype != item.spec.dtype:
        value = tf.cast(value, item.spec.dtype)
    if isinstance(value, tf.RaggedTensor) and isinstance(item.spec, tf.SparseTensorSpec):
        return value.to_sparse()
    if isinstance(value, tf.RaggedTensor) and isinstance(item.spec, tf.TensorSpec):
        is_set = item.kind == "set"
        return value if is_set else value.to_tensor(np.nan if value.dtype.is_floating else None)
    return value


def _exact_columns(names: Sequence[str], parsed: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """For float64 columns of one shape."""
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
            exact[tuple(item.spec.shape[1:])].append(item.column)
    parsed = tf.io.parse_example(records, features)
    for names in exact.values():
        parsed |= _exact_columns(names, parsed)
    return {item.column: _column(item, parsed[item.column]) for item in inputs}
