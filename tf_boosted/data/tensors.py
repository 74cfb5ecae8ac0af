"""A column from any container, as a tensor of the type and shape that something asks for."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.data import columns, nests
from tf_boosted.data.columns import Categories, Column, Group, Numbers, Sets
from tf_boosted.data.readers import read_column
from tf_boosted.data.table import BARE, column_tensor, describe, real_values


def _as_text(column: Column) -> Column:
    if isinstance(column, Numbers) and column.values.ndim == 1:
        return columns.as_categories(column)
    if isinstance(column, (Numbers, Group)):
        members = (columns.member_of(column, at) for at in range(columns.width_of(column)))
        return Group([_as_text(member) for member in members])
    return column


def _as_numbers(name: str, column: Column) -> Column:
    if isinstance(column, Sets):
        items: Any = columns.as_numbers(column.items)
        return column if items is None else Sets(column.splits, items)
    if isinstance(column, Categories):
        found = columns.as_numbers(column) or columns.as_calendar(column)
        column = column if found is None else found
    return Numbers(real_values(name, column)) if isinstance(column, (Categories, Group)) else column


def read_as(name: str, values: Any, dtype: tf.DType | None) -> Any:
    """A tensor as it is, and anything else as a `Column` of text or numbers, to suit `dtype`."""
    if tf.is_tensor(values):
        return values
    is_read = isinstance(values, Column)
    column = values if is_read else read_column(describe(name), values, bare=name == BARE)
    if dtype is None:
        return column
    return _as_text(column) if dtype == tf.string else _as_numbers(describe(name), column)


def length_of(values: Any) -> int:
    if not tf.is_tensor(values):
        return len(values)
    if not nests.shape_of(values):
        raise ValueError("x must have a row for each example; received a scalar. Batch the data.")
    return values.shape[0]


def take(name: str, values: Any, rows: slice) -> Any:
    """A tensor of some rows of what `read_as` gave."""
    if not tf.is_tensor(values):
        return column_tensor(name, values.take(rows))
    if rows.stop - rows.start == values.shape[0]:
        return values
    if not isinstance(values, tf.SparseTensor):
        return values[rows]
    start = [rows.start] + [0] * (values.shape.rank - 1)
    return tf.sparse.slice(values, start, [rows.stop - rows.start, *values.shape[1:]])


def blank(spec: tf.TypeSpec, count: int) -> tf.Tensor:
    """Rows of zeros or empty text, for `conformed`."""
    return tf.zeros([count, *(size or 1 for size in spec.shape[1:])], spec.dtype)


def cast(name: str, tensor: Any, dtype: tf.DType) -> Any:
    if tensor.dtype == dtype:
        return tensor
    if tf.string in (tensor.dtype, dtype):
        raise TypeError(f"{describe(name)} must be {dtype.name}; received {tensor.dtype.name}.")
    if tf.executing_eagerly() and dtype.is_integer and isinstance(tensor, tf.Tensor):
        with np.errstate(invalid="ignore"):
            lost = tensor.numpy()[tensor.numpy().astype(dtype.as_numpy_dtype) != tensor.numpy()]
        if len(lost):
            raise ValueError(f"{describe(name)} must be {dtype.name}, which cannot hold {lost[0]}.")
    return tf.cast(tensor, dtype)


def shaped(name: str, tensor: Any, shape: tf.TensorShape) -> Any:
    """A vector and a matrix of one column stand for each other."""
    if isinstance(tensor, tf.Tensor) and (tensor.shape.rank, shape.rank) == (1, 2):
        tensor = tensor[:, None]
    elif isinstance(tensor, tf.Tensor) and shape.rank == 1 and tensor.shape[1:] == [1]:
        tensor = tensor[:, 0]
    if not shape[1:].is_compatible_with(tensor.shape[1:]):
        raise ValueError(f"{describe(name)} must have shape {shape}; received {tensor.shape}.")
    return tensor


def conformed(name: str, tensor: Any, spec: tf.TypeSpec, absent: float = np.nan) -> Any:
    """Dense, sparse or ragged as `spec` is. A dense tensor is padded with `absent`, or ""."""
    tensor = cast(name, tensor, spec.dtype)
    padding = "" if spec.dtype == tf.string else absent if spec.dtype.is_floating else 0
    if isinstance(tensor, tf.RaggedTensor) and not isinstance(spec, tf.RaggedTensorSpec):
        tensor = tensor.to_sparse()
    if isinstance(tensor, tf.SparseTensor) and isinstance(spec, tf.TensorSpec):
        tensor = tf.sparse.to_dense(tf.sparse.reorder(tensor), padding)
    if isinstance(tensor, tf.Tensor) and not isinstance(spec, tf.TensorSpec):
        matrix = tensor[:, None] if tensor.shape.rank == 1 else tensor
        is_held = tf.ones_like(matrix, tf.bool) if spec.dtype.is_integer else matrix != padding
        if spec.dtype.is_floating and np.isnan(absent):
            is_held = ~tf.math.is_nan(matrix)
        at = tf.where(is_held)
        tensor = tf.SparseTensor(at, tf.gather_nd(matrix, at), tf.shape(matrix, tf.int64))
    if isinstance(tensor, tf.SparseTensor) and isinstance(spec, tf.RaggedTensorSpec):
        count = tensor.dense_shape[0]
        tensor = tf.RaggedTensor.from_value_rowids(tensor.values, tensor.indices[:, 0], count)
    return shaped(name, tensor, spec.shape)
