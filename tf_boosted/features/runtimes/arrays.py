"""NumPy: encodes a table for the native ops."""

import functools
import itertools
import weakref
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from tf_boosted._native.batch import BLOCK_ROWS, Batch
from tf_boosted._native.library import as_input
from tf_boosted._native.lookup import Lookup
from tf_boosted.data import columns, slips, stored
from tf_boosted.data.columns import Categories, Numbers, Rows, Sets, SparseNumbers
from tf_boosted.data.table import BARE, Table
from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.features.derived import Derived
from tf_boosted.features.matching import conformed, sources_of
from tf_boosted.features.pipeline import FeaturePipeline
from tf_boosted.features.schema import ColumnSpec, Schema
from tf_boosted.features.transforms.base import Matrix, Operations, Transform
from tf_boosted.features.transforms.tables import TableLookup

# Prepared tables, for as long as the first of them lives.
_LOOKUPS: weakref.WeakKeyDictionary[Derived, Lookup] = weakref.WeakKeyDictionary()


class ArrayOperations(Operations):
    """`warns` is whether to warn of a column that holds only unknown categories."""

    feature_type = np.float32  # Of ids and statistics. Numbers keep their own precision.

    def __init__(self, warns: bool = False) -> None:
        self._warns = warns

    def apply(self, transform: Transform, values: Matrix) -> Matrix:
        if not isinstance(transform, TableLookup):
            return transform.apply(self, values)
        tables = transform.tables
        if tables[0] not in _LOOKUPS:
            _LOOKUPS[tables[0]] = Lookup([(t.members, t.keys, t.values) for t in tables])
        return _LOOKUPS[tables[0]](values)  # The same, and several times as fast.

    def as_features(self, values: Matrix) -> Matrix:
        return values

    def cast(self, values: Matrix, dtype: DTypeLike) -> Matrix:
        return values.astype(dtype, copy=False)

    def floor(self, values: Matrix) -> Matrix:
        return np.floor(values)

    def is_nan(self, values: Matrix) -> Matrix:
        return values != values

    def where(self, condition: Matrix, chosen: Matrix, other: Matrix) -> Matrix:
        return np.where(condition, chosen, other)

    def take(self, values: Matrix, columns: Sequence[int]) -> Matrix:
        return values[:, list(columns)]

    def join(self, parts: Sequence[Matrix]) -> Matrix:
        return np.hstack(parts)

    def gather(self, table: np.ndarray, rows: Matrix, width: int | None = None) -> Matrix:
        return table[rows] if width is None else table[rows].reshape(-1, width)

    def matmul(self, values: Matrix, weights: np.ndarray) -> Matrix:
        # BLAS would leave its threads spinning while the trees run.
        return np.einsum("ij,jk->ik", values, weights)

    def argmax(self, values: Matrix) -> Matrix:
        return values.argmax(axis=1)

    def find(self, keys: np.ndarray, targets: np.ndarray, values: Matrix) -> Matrix:
        at = np.searchsorted(keys, values)
        return np.where(np.append(keys, 0)[at] == values, np.append(targets, -1)[at], -1)

    def count_below(self, cuts: np.ndarray, column: Matrix, feature: int) -> Matrix:
        return np.searchsorted(cuts, column)

    def find_categories(self, specs: Sequence[ColumnSpec], raw: Matrix, floor: bool) -> Matrix:
        """`raw` is one column of `Categories`, so only its distinct values are looked up."""
        (spec,), values, codes = specs, raw.values, raw.codes
        if len(values) > len(codes):  # A few rows of a column with many categories.
            used, codes = np.unique(codes, return_inverse=True)
            values = [None if code < 0 else values[code] for code in used.tolist()]
        texts = [value if type(value) is str else columns.category_text(value) for value in values]
        places = np.array([*map(spec.positions.get, texts, itertools.repeat(-1)), -1])[codes]
        if self._warns and spec.kind != "text" and len(places) > 2 and places.max() < 0:
            slips.check_unseen(spec.name, spec.keys, raw)
        return places


def _sparse_features(spec: ColumnSpec, width: int, indices: np.ndarray) -> np.ndarray:
    """The feature of each stored value; -1 for a dimension never seen."""
    keys, features = spec.sorted_features
    if width <= len(indices):  # A table of every dimension beats searching.
        table = np.full(width, -1, np.int32)
        table[keys[:-1]] = features[:-1]
        return table[indices]
    at = np.searchsorted(keys, indices)
    return np.where(keys[at] == indices, features[at], np.int32(-1))


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Many small integers as float32, which holds them exactly and is binned faster."""
    if values.dtype.kind in "iu" and len(values) > 1024:
        is_small = int(values.min()) >= -(2**24) and int(values.max()) <= 2**24
        return values.astype(np.float32) if is_small else values
    return values


def _narrowest_float(dtypes: Iterable[np.dtype]) -> type:
    return np.float32 if all(np.can_cast(dtype, np.float32) for dtype in dtypes) else np.float64


def _nanoseconds(dates: Numbers) -> np.ndarray:
    """A column that holds no date at all may be of any type."""
    return dates.values if dates.is_date else np.full(len(dates), NOT_A_TIME)


class EncodedTable:
    """Converts rows only as they are asked for, so a large input is never copied whole.

    `given` holds dense features in place of the table's own: any columns, and all tables' or none.
    `warns` is whether to warn of a column that holds only unknown categories.
    """

    def __init__(
        self,
        schema: Schema,
        table: Table,
        given: Mapping[int, np.ndarray] | None = None,
        warns: bool = True,
    ) -> None:
        self.num_rows = table.num_rows
        self.schema, self._pipeline = schema, FeaturePipeline(schema)
        self._ops = ops = ArrayOperations(warns)
        self._plain, dense = table.plain, iter(range(len(schema.dense)))
        if table.plain is not None:
            dense, schema = iter(np.flatnonzero(~schema.is_plain).tolist()), schema.without_plain
        sources = sources_of(schema, table)
        self.keep = keep = columns.keeper_for(table.columns.values())  # For arrays by row.
        self._matrix = None
        self._dense: list[np.ndarray] = []
        self._sparse: list[SparseNumbers] = []  # Indexed by feature; -1 for those never seen.
        matrix = sources.get(BARE)
        if schema.is_plain_matrix and isinstance(matrix, (Numbers, SparseNumbers)):
            self._matrix = matrix
            return
        dates = {}
        for spec, column in zip(schema.columns, conformed(schema, sources), strict=True):
            if isinstance(column, Numbers):
                values = self._pipeline.column_features(ops, [at := next(dense)], column.values)
                if spec.kind == "date":
                    dates[at] = _nanoseconds(column)[:, None]
                self._dense.append(keep(_narrowed(column.with_nan(values))))
            elif isinstance(column, Categories):
                self._dense.append(keep(self._pipeline.column_features(ops, [next(dense)], column)))
            elif isinstance(column, Sets):
                places = ops.find_categories([spec], column.items, floor=False)
                features = np.array([*spec.features, -1], np.int32)[places]
                ones = np.broadcast_to(1.0, len(features))
                self._sparse.append(SparseNumbers(column.splits, keep(features), ones, 0))
            elif isinstance(column, SparseNumbers):
                find = functools.partial(_sparse_features, spec, column.width)
                features = stored.mapped(find, column.indices, keep)
                self._sparse.append(SparseNumbers(column.splits, features, column.values, 0))
        for parts in self._pipeline.calendar_features(ops, dates):
            self._dense += map(keep, parts.T)
        if given:
            self._dense = [
                column for _, column in sorted((dict(enumerate(self._dense)) | dict(given)).items())
            ]

    @functools.cached_property
    def dense_columns(self) -> list[np.ndarray]:
        """The dense features that are not derived. There are none for a sparse matrix."""
        if isinstance(self._matrix, Numbers):
            members = (
                columns.member_of(self._matrix, at) for at in range(self.schema.num_features)
            )
            return [self.keep(member.with_nan()) for member in members]  # type: ignore[union-attr]
        return self._dense[: self.schema.num_primary]

    @property
    def sparse_columns(self) -> list[SparseNumbers]:
        return [self._matrix] if isinstance(self._matrix, SparseNumbers) else self._sparse

    @property
    def block_rows(self) -> int:
        """A matrix that came as a tensor goes to an op whole, as then it need not be copied."""
        values = self._matrix.values if isinstance(self._matrix, Numbers) else None
        is_lent = values is not None and values.dtype.kind == "f" and as_input(values) is not values
        return self.num_rows if is_lent else BLOCK_ROWS

    def batch(self, rows: Rows) -> Batch:
        if self._matrix is not None:
            part = self._matrix.take(rows)
            if isinstance(part, SparseNumbers):
                return Batch(part.to_dense(self.schema.absent))
            values = part.with_nan().reshape(len(part), self.schema.num_features)
            return Batch(np.ascontiguousarray(values, _narrowest_float([values.dtype])))
        count = len(range(self.num_rows)[rows]) if isinstance(rows, slice) else len(rows)
        dtype = _narrowest_float({values.dtype for values in self._dense})
        by_column: np.ndarray = np.array([values[rows] for values in self._dense], dtype)
        dense = np.ascontiguousarray(by_column.reshape(len(self._dense), count).T)
        if self._plain is not None:
            dense = self._with_plain(self._plain[rows], dense)
        if dense.shape[1] < self.schema.num_dense:
            dense = self._pipeline.with_derived(
                self._ops, dense, has_tables=dense.shape[1] > self.schema.num_primary
            )
        return Batch(dense, *self._sparse_rows(rows, count)) if self._sparse else Batch(dense)

    def _with_plain(self, plain: np.ndarray, others: np.ndarray) -> np.ndarray:
        is_plain, dtype = self.schema.is_plain, _narrowest_float([plain.dtype, others.dtype])
        is_plain = np.pad(is_plain, (0, self.schema.num_primary - len(is_plain)))
        if is_plain.all():
            return np.ascontiguousarray(plain, dtype)
        by_column: np.ndarray = np.empty((len(is_plain), len(plain)), dtype)
        by_column[is_plain], by_column[~is_plain] = plain.T, others.T
        return np.ascontiguousarray(by_column.T)

    def _sparse_rows(self, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts = [columns.with_arrays(column.take(rows), np.asarray) for column in self._sparse]
        splits, features = parts[0].splits, parts[0].indices
        # One column whose features are known and ascend in each row is ready as it is.
        if len(parts) == 1 and features.min(initial=0) >= 0:
            falls = np.flatnonzero(features[1:] <= features[:-1]) + 1
            if (splits[np.searchsorted(splits, falls)] == falls).all():
                return splits, features, parts[0].values.astype(np.float64)
        keys = np.concatenate([columns.rows_of(p.splits) << 32 | p.indices for p in parts])
        values = np.concatenate([part.values for part in parts], dtype=np.float64)
        known = keys >= 0  # A feature of -1 sets every bit.
        keys, values = keys[known], values[known]
        if (np.diff(keys) <= 0).any():
            keys, first = np.unique(keys, return_index=True)
            values = values[first]
        return columns.splits_of(keys >> 32, count), (keys & 0xFFFFFFFF).astype(np.int32), values
