"""Reads an export's inputs from serialised `tf.train.Example` records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.data.columns import NOT_A_TIME
from tf_boosted.export.inputs import Input

_EXACT = ".exact"  # A record's floats are float32, so a float64 may come as text beside them.


def _stored_type(dtype: tf.DType) -> tf.DType:
    return dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def _features(item: Input) -> dict[str, Any]:
    name, spec, stored = item.column, item.spec, _stored_type(item.spec.dtype)
    shape = spec.shape[1:]
    is_sparse = item.kind == "sparse" or isinstance(spec, tf.SparseTensorSpec)
    if is_sparse and spec.dtype.is_floating and shape.is_fully_defined():
        keys = f"{name}.indices", f"{name}.values"
        return {name: tf.io.SparseFeature(*keys, stored, shape.num_elements())}
    if not shape.is_fully_defined() or not isinstance(spec, tf.TensorSpec):
        return {name: tf.io.RaggedFeature(stored, row_splits_dtype=tf.int64)}
    missing = {tf.string: "", tf.float32: np.nan}.get(stored, NOT_A_TIME)
    is_optional = item.kind != "offset" and (
        stored != tf.int64 or item.kind in ("date", "category")
    )
    default = np.full(shape, missing, stored.as_numpy_dtype) if is_optional else None
    features = {name: tf.io.FixedLenFeature(shape, stored, default)}
    if spec.dtype == tf.float64:
        features[name + _EXACT] = tf.io.FixedLenFeature(
            shape, tf.string, np.full(shape, "", object)
        )
    return features


def _column(item: Input, parsed: dict[str, Any]) -> Any:
    value = parsed[item.column]
    if value.dtype != item.spec.dtype:
        value = tf.cast(value, item.spec.dtype)
    if isinstance(value, tf.RaggedTensor) and isinstance(item.spec, tf.SparseTensorSpec):
        return value.to_sparse()
    if isinstance(value, tf.RaggedTensor) and isinstance(item.spec, tf.TensorSpec):
        is_set = item.kind == "set"
        return value if is_set else value.to_tensor(np.nan if value.dtype.is_floating else None)
    if item.column + _EXACT not in _features(item):
        return value
    text = parsed[item.column + _EXACT]
    absent = tf.equal(text, "")
    return tf.where(absent, value, tf.strings.to_number(tf.where(absent, "0", text), tf.float64))


def parse(inputs: Sequence[Input], records: tf.Tensor) -> dict[str, Any]:
    """Each input's tensor, by column."""
    features = {name: kind for item in inputs for name, kind in _features(item).items()}
    parsed = tf.io.parse_example(records, features)
    return {item.column: _column(item, parsed) for item in inputs}
