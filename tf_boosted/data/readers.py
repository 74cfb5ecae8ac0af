"""Reads one column, or one matrix, from any container. The caller's data is never changed."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._native.library import as_array
from tf_boosted.data import columns, times
from tf_boosted.data.columns import Categories, Column, Group, Numbers, Sets, SparseNumbers

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def library_of(value: Any) -> str:
    """Which known library defines the value's class, found without importing any."""
    for cls in type(value).__mro__:
        library = cls.__module__.partition(".")[0]
        if library in ("pandas", "polars", "pyarrow", "scipy"):
            return library
    return ""


def read_column(name: str, values: Any, *, bare: bool = False) -> Column:
    """`name` is for messages. `bare` marks the whole input, where sparse integers are numbers."""
    if isinstance(values, np.ndarray):
        return _from_array(name, values)
    if isinstance(values, tf.Tensor) and not tf.is_symbolic_tensor(values):
        return _from_tensor(name, values)
    library = library_of(values)
    if library == "pandas" and getattr(values, "ndim", 0) == 1:
        return _from_pandas(name, values)
    if library == "polars" and hasattr(values, "dtype"):
        return _from_polars(name, values)
    if library == "pyarrow" and hasattr(values, "type"):
        return _from_arrow(name, values)
    if library == "scipy" and hasattr(values, "tocsr"):
        return _from_scipy(name, values)
    if isinstance(values, tf.SparseTensor):
        return _from_sparse_tensor(name, values, bare)
    if isinstance(values, tf.RaggedTensor):
        return _from_ragged_tensor(name, values)
    if isinstance(values, (list, tuple, range)):
        return _from_list(name, values, bare)
    if not hasattr(values, "__array__"):
        found = type(values).__name__
        hint = (
            " Put one row's value in a list, and batch a dataset."
            if columns.is_number(values)
            else ""
        )
        kinds = "an array, a list, a table, a dict of columns" if bare else "an array, a list"
        raise TypeError(f"{name} must be {kinds} or a tensor; received {found}.{hint}")
    return _from_array(name, np.asarray(values))


def _from_tensor(name: str, tensor: tf.Tensor) -> Column:
    if tensor.dtype in (tf.float32, tf.float64) and "CPU" in tensor.backing_device:
        return _from_array(name, as_array(tensor))
    shape = tuple(tensor.shape) if tensor.dtype == tf.string else ()
    if not shape or shape[1:] not in ((), (1,)):
        return _from_array(name, np.asarray(tensor))
    with tf.init_scope():  # Only the distinct texts become Python's objects.
        flat = tensor if len(shape) == 1 else tf.reshape(tensor, [-1])
        texts, codes = tf.raw_ops.Unique(x=flat, out_idx=tf.int64)
    return _typed(name, Categories(codes.numpy(), texts.numpy().tolist()))


def _from_array(name: str, array: np.ndarray) -> Column:
    if isinstance(array, np.ma.MaskedArray):
        blank = np.array("NaT", array.dtype) if array.dtype.kind in "mM" else np.array(None)
        array = np.where(np.ma.getmaskarray(array), blank, array.data)
    array = np.asarray(array)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 0:
        raise ValueError(
            f"{name} must have a row for each example; received a scalar. Batch the data."
        )
    if array.ndim > 2:
        return columns.Arrays(array)
    kind = array.dtype.kind
    if kind in "biuf":
        return Numbers(array)
    if kind in "mM":
        return Numbers.of_times(times.nanoseconds(array), times.UTC if kind == "M" else None)
    if kind not in "OUST":
        if kind == "V" and np.can_cast(array.dtype, np.float32):  # bfloat16 and its kin
            return Numbers(array.astype(np.float32))
        raise TypeError(f"{name} has type {array.dtype}; pass real numbers, text or dates.")
    if array.ndim == 2:
        return Group([_from_array(name, column) for column in array.T])
    return _from_objects(name, array.tolist())


def _from_objects(name: str, values: list[Any]) -> Column:
    try:
        column = columns.factorize(values)
    except TypeError:  # Lists cannot be hashed.
        return _from_collections(name, values)
    return _typed(name, column)


def _typed(name: str, column: Categories) -> Column:
    """What a column of Python objects turns out to hold."""
    first = next((value for value in column.values if not columns.is_missing(value)), None)
    if isinstance(first, _COLLECTIONS):
        values = [*column.values, None]
        return _from_collections(name, [values[code] for code in column.codes])
    if any(isinstance(value, (str, bytes)) for value in column.values) and first is None:
        return column
    numbers = None if isinstance(first, (str, bytes)) else columns.as_numbers(column)
    return column if numbers is None else numbers


def _stack(name: str, rows: Any) -> np.ndarray:
    try:
        return np.asarray(rows)
    except ValueError:
        raise ValueError(
            f"The rows of {name} differ in shape. A list is read as rows, unless it holds arrays "
            "of one length. Pass batches as an iterator of tuples (x, y)."
        ) from None


def _from_collections(name: str, rows: list[Any]) -> Column:
    """Lists of floats are the rows of a matrix. Any other lists are sets of categories."""
    if any(hasattr(kind, "keys") for kind in set(map(type, rows))):
        raise TypeError(f"{name} holds a record in each row. Pass a table, or a dict of columns.")
    sets = [
        r if isinstance(r, _COLLECTIONS) else () if columns.is_missing(r) else (r,) for r in rows
    ]
    floats = [item for row in sets for item in row if isinstance(item, (float, np.floating))]
    lengths = {len(row) for row in rows if isinstance(row, _COLLECTIONS)}
    if floats and len(lengths) == 1 and not any(isinstance(r, (set, frozenset)) for r in rows):
        blank = [np.nan] * max(lengths)
        matrix = _stack(name, [row if len(row) else blank for row in sets])
        if matrix.dtype.kind == "f" or all(v is None or columns.is_number(v) for v in matrix.flat):
            return _from_array(name, matrix.astype(float) if matrix.dtype == object else matrix)
    # Whole floats may be ids, which a missing value among them has turned from integers.
    if any(np.isfinite(item) and item % 1 for item in floats):
        raise ValueError(
            f"{name} holds lists of floats that differ in length or type. Pad them with NaN."
        )
    try:
        items = columns.factorize(itertools.chain.from_iterable(sets))
    except TypeError as error:
        raise TypeError(f"{name} must hold numbers, text, dates or flat lists: {error}.") from None
    return Sets(np.cumsum([0, *map(len, sets)], dtype=np.int64), items)


def _from_list(name: str, values: Any, bare: bool) -> Column:
    types = set(map(type, values))
    if any(issubclass(kind, (tf.Tensor, np.ndarray)) for kind in types):
        values = [
            np.asarray(v)[()] if isinstance(v, (tf.Tensor, np.ndarray)) else v for v in values
        ]
        types = set(map(type, values))
    if not any(issubclass(kind, _COLLECTIONS) for kind in types):
        return _from_objects(name, list(values))
    lengths = {len(row) if hasattr(row, "__len__") else -1 for row in values}
    if bare and len(lengths) > 1:
        raise ValueError(f"The rows of {name} differ in length: {sorted(lengths)}.")
    if len(lengths) == 1 and not isinstance(values[0], (set, frozenset)):
        array = _stack(name, values)
        # A named column of lists is a set of categories, unless it is plainly a matrix of floats.
        if array.dtype.kind == "f" and (bare or array.size):
            return _from_array(name, array)
        if bare:
            return _from_array(
                name, array if array.dtype.kind in "biu" else np.array(values, object)
            )
    return _from_collections(name, list(values))


def _declared(codes: np.ndarray, dictionary: Any) -> Categories:
    """A pandas or Arrow dictionary may serve many chunks, so a short one takes only its part."""
    if len(dictionary) > len(codes):
        used = np.unique(codes[codes >= 0])
        codes = np.where(codes < 0, -1, np.searchsorted(used, codes))
        dictionary = dictionary.take(used)
    return Categories(codes, dictionary.tolist(), declared=True)


def _from_pandas(name: str, series: Any) -> Column:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(name, np.asarray(series))
    if isinstance(dtype, pd.CategoricalDtype):
        held = pd.Categorical(series)
        return _declared(held.codes.astype(np.int64), held.categories)
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        return _from_arrow(name, pa.array(series))
    if isinstance(dtype, pd.DatetimeTZDtype):
        moments = series.to_numpy(f"datetime64[{dtype.unit}]")
        return Numbers.of_times(times.nanoseconds(moments), dtype.tz)
    if isinstance(dtype, pd.SparseDtype):
        return _from_array(name, np.asarray(series))
    if dtype.kind == "f":
        return Numbers(series.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    if dtype.kind in "biu":
        return Numbers(series.to_numpy(dtype.numpy_dtype, na_value=0), np.asarray(pd.isna(series)))
    if isinstance(dtype, pd.StringDtype) and not series.count():
        return Categories(np.full(len(series), -1), [])
    if len(series) < 256:  # pandas's own factorize takes longer to start than this to finish.
        return _from_objects(name, series.tolist())
    try:
        codes, values = pd.factorize(series)
    except TypeError:
        return _from_collections(name, series.tolist())
    return _typed(name, Categories(codes, values.tolist()))


def _from_polars(name: str, series: Any) -> Column:
    kind = type(series.dtype).__name__
    if kind in ("String", "Categorical", "Enum"):
        column = columns.factorize(series.to_list())
        return Categories(column.codes, column.values, declared=kind != "String")
    if kind in ("List", "Struct", "Int128", "UInt128"):
        return _from_objects(name, series.to_list())
    if series.dtype.is_integer() and series.null_count():
        return Numbers(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if getattr(series.dtype, "time_zone", None):
        zone = times.zone_of(series.drop_nulls().head(1).to_list())
        return Numbers.of_times(times.nanoseconds(series.to_numpy()), zone)
    return _from_array(name, series.to_numpy())


def _from_arrow(name: str, array: Any) -> Column:
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    declared = pa.types.is_dictionary(array.type)
    if declared or "string" in str(array.type).partition("<")[0]:
        held = array if declared else array.dictionary_encode()
        codes = held.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return dataclasses.replace(_declared(codes, held.dictionary), declared=declared)
    if pa.types.is_fixed_size_list(array.type) and pa.types.is_integer(array.type.value_type):
        blank = [None] * array.type.list_size
        rows = np.array([row or blank for row in array.to_pylist()], float)
        return _from_array(name, rows.reshape(len(array), len(blank)))
    if pa.types.is_nested(array.type):
        return _from_objects(name, array.to_pylist())
    if pa.types.is_integer(array.type) and array.null_count:
        return Numbers(array.fill_null(0).to_numpy(), array.is_null().to_numpy(False))
    if getattr(array.type, "tz", None):
        zone = times.zone_of(array.drop_null()[:1].to_pylist())
        return Numbers.of_times(times.nanoseconds(array.to_numpy(zero_copy_only=False)), zone)
    return _from_array(name, array.to_numpy(zero_copy_only=False))


def _from_scipy(name: str, matrix: Any) -> SparseNumbers:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a matrix of real numbers; received {matrix!r}.")
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    stored = slice(rows.indptr[-1])
    splits = rows.indptr.astype(np.int64)
    return SparseNumbers(splits, rows.indices[stored], rows.data[stored], rows.shape[1])


def _items(name: str, values: np.ndarray) -> Categories:
    column = _from_array(name, values)
    if not isinstance(column, (Numbers, Categories)):
        raise TypeError(f"{name} must hold a flat list of categories in each row.")
    return columns.as_categories(column)


def _optional(splits: np.ndarray, stored: np.ndarray, form: str) -> Numbers:
    absent = np.diff(splits) == 0
    values = np.full(len(absent), np.nan, np.result_type(stored, np.float32))
    values[~absent] = stored
    return Numbers(values, absent, form=form)


def _from_sparse_tensor(name: str, tensor: tf.SparseTensor, bare: bool) -> Column:
    shape, indices, values = (
        t.numpy() for t in (tensor.dense_shape, tensor.indices, tensor.values)
    )
    if len(shape) != 2:
        raise ValueError(f"{name} must have shape [rows, columns]; received {shape.tolist()}.")
    if ((indices < 0) | (indices >= shape)).any():
        raise ValueError(f"{name} has an index outside its shape, {shape.tolist()}.")
    row_steps, column_steps = np.diff(indices, axis=0).T
    if ((row_steps < 0) | ((row_steps == 0) & (column_steps <= 0))).any():
        order = np.lexsort(indices.T[::-1])
        indices, values = indices[order], values[order]
        if (np.diff(indices, axis=0) == 0).all(axis=1).any():
            raise ValueError(f"{name} stores two values at one index. Sum or drop the repeats.")
    splits = columns.splits_of(indices[:, 0], shape[0])
    if tensor.dtype.is_floating and not bare and shape[1] <= 1:
        return _optional(splits, values, "sparse")
    if tensor.dtype.is_floating or (bare and tensor.dtype != tf.string):
        return SparseNumbers(splits, indices[:, 1], values, int(shape[1]))
    return Sets(splits, _items(name, values))


def _from_ragged_tensor(name: str, tensor: tf.RaggedTensor) -> Column:
    splits = tensor.row_splits.numpy().astype(np.int64)
    if tensor.shape.rank != 2 or (tensor.dtype.is_floating and (np.diff(splits) > 1).any()):
        raise TypeError(
            f"{name} is ragged, so it must hold a flat list of integers or strings in each row, "
            f"or at most one float; received {tensor.dtype.name} of shape {tensor.shape}."
        )
    if tensor.dtype.is_floating:
        return _optional(splits, tensor.values.numpy(), "ragged")
    return Sets(splits, _items(name, tensor.values.numpy()))
