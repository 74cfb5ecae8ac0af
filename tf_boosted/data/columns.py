"""The kinds of column that a table can hold, whatever container they came in."""

from __future__ import annotations

import dataclasses
import decimal
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Rows = slice | np.ndarray
NOT_A_TIME = np.iinfo(np.int64).min


@dataclasses.dataclass(frozen=True)
class Numbers:
    """`values` is [rows] or [rows, width], of any real type. Dates are int64 nanoseconds."""

    values: np.ndarray
    missing: np.ndarray | None = None  # For integers; floats use NaN.
    is_date: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> Numbers:
        missing = None if self.missing is None else self.missing[rows]
        return Numbers(self.values[rows], missing, self.is_date)

    def relative_to(self, origin: int) -> np.ndarray:
        """Values less `origin`, rounded only after the subtraction, with NaN for missing."""
        values = self.values
        if origin and values.dtype.kind in "iu" and values.itemsize == 8:
            high = (values >> 32).astype(np.int64) - (origin >> 32)
            low = (values & 0xFFFFFFFF).astype(np.int64) - (origin & 0xFFFFFFFF)
            values = high * 2.0**32 + low
        elif origin:
            values = values.astype(np.float64) - float(origin)
        return values if self.missing is None else np.where(self.missing, np.nan, values)


@dataclasses.dataclass(frozen=True)
class Categories:
    """Row i holds `values[codes[i]]`; code -1 is missing. `declared` if its type said so."""

    codes: np.ndarray
    values: Sequence[Any]
    declared: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Rows) -> Categories:
        return Categories(self.codes[rows], self.values, self.declared)

    def texts(self) -> list[str]:
        return [category_text(value) for value in self.values]

    def counts(self) -> dict[str, int]:
        """How often each category occurs, missing aside."""
        found: dict[str, int] = {}
        counts = np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]
        for code in np.flatnonzero(counts).tolist():
            text = category_text(self.values[code])
            found[text] = found.get(text, 0) + int(counts[code])
        found.pop("", None)
        return found


def _take_runs(splits: np.ndarray, rows: Rows) -> tuple[np.ndarray, Rows]:
    """The splits of some rows of a ragged array, and where their items are."""
    starts, ends = splits[:-1][rows], splits[1:][rows]
    taken = np.concatenate([[0], np.cumsum(ends - starts)]).astype(np.int64)
    if isinstance(rows, slice) and len(starts):
        return taken, slice(starts[0], ends[-1])
    return taken, np.repeat(starts - taken[:-1], ends - starts) + np.arange(taken[-1])


def rows_of(splits: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(splits) - 1), np.diff(splits))


def splits_of(rows: np.ndarray, num_rows: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=num_rows))]).astype(np.int64)


@dataclasses.dataclass(frozen=True)
class SparseNumbers:
    """Compressed rows of a [rows, width] matrix, without repeated entries."""

    splits: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    width: int

    def __len__(self) -> int:
        return len(self.splits) - 1

    def take(self, rows: Rows) -> SparseNumbers:
        splits, items = _take_runs(self.splits, rows)
        return SparseNumbers(splits, self.indices[items], self.values[items], self.width)

    def to_dense(self, absent: float) -> np.ndarray:
        dense = np.full((len(self), self.width), absent, np.result_type(self.values, np.float32))
        dense[rows_of(self.splits), self.indices] = self.values
        return dense

    @classmethod
    def from_dense(cls, dense: np.ndarray, absent: float) -> SparseNumbers:
        rows, indices = np.nonzero(dense != 0 if absent == 0 else ~np.isnan(dense))
        return cls(splits_of(rows, len(dense)), indices, dense[rows, indices], dense.shape[1])


@dataclasses.dataclass(frozen=True)
class Sets:
    """Any number of categories in each row."""

    splits: np.ndarray
    items: Categories

    def __len__(self) -> int:
        return len(self.splits) - 1

    def take(self, rows: Rows) -> Sets:
        splits, items = _take_runs(self.splits, rows)
        return Sets(splits, self.items.take(items))


@dataclasses.dataclass(frozen=True)
class Group:
    """A matrix whose columns differ in type."""

    members: Sequence[Column]

    def __len__(self) -> int:
        return len(self.members[0])

    def take(self, rows: Rows) -> Group:
        return Group([member.take(rows) for member in self.members])


@dataclasses.dataclass(frozen=True)
class Arrays:
    """An image or another array of several dimensions in each row. Only a network can read it."""

    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> Arrays:
        return Arrays(self.values[rows])

    def refusal(self, name: str) -> ValueError:
        return ValueError(
            f"{name} must have shape [rows] or [rows, columns]; received {self.values.shape}. "
            "Flatten each row."
        )


Column = Numbers | Categories | SparseNumbers | Sets | Group | Arrays


def width_of(column: Column) -> int:
    if isinstance(column, Numbers):
        return 1 if column.values.ndim == 1 else column.values.shape[1]
    if isinstance(column, SparseNumbers):
        return column.width
    return len(column.members) if isinstance(column, Group) else 1


def member_of(column: Column, index: int) -> Column:
    """One column of a dense matrix. Any other column is its own only member."""
    if isinstance(column, Group):
        return column.members[index]
    if isinstance(column, Numbers) and column.values.ndim == 2:
        missing = None if column.missing is None else column.missing[:, index]
        return Numbers(column.values[:, index], missing, column.is_date)
    return column


def is_missing(value: Any) -> bool:
    if value is None or isinstance(value, (str, bytes)):
        return not value
    # NaN and NaT differ from themselves; pandas's NA refuses to say.
    return type(value).__name__ == "NAType" or bool(value != value)


def is_all_missing(column: Numbers | Categories) -> bool:
    if isinstance(column, Categories):
        return not column.counts()
    if column.values.dtype.kind == "f":
        return bool(np.isnan(column.values[:1]).all() and np.isnan(column.values).all())
    return column.missing is not None and bool(column.missing.all())


def is_number(value: Any) -> bool:
    real = isinstance(value, (numbers.Real, decimal.Decimal, np.bool_))
    return real and not isinstance(value, np.timedelta64)


def category_text(value: Any) -> str:
    """The one spelling of a category, so that 7, 7.0, "7" and b"7" agree. Missing is ""."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if is_missing(value):
        return ""
    if isinstance(value, (float, np.floating)):
        if float(value).is_integer():
            return str(int(value))
        with np.errstate(over="ignore"):
            narrow = np.float32(value)
        return str(narrow) if float(narrow) == float(value) else repr(float(value))
    return str(value)


def factorize(values: Iterable[Any]) -> Categories:
    seen: dict[Any, int] = {}
    codes = [seen.setdefault(value, len(seen)) for value in values]
    return Categories(np.array(codes, np.int64), list(seen))


def as_categories(column: Numbers | Categories) -> Categories:
    if isinstance(column, Categories):
        return column
    values, codes = np.unique(column.values, return_inverse=True)
    if column.missing is not None:
        codes = np.where(column.missing, -1, codes)
    return Categories(codes, values.tolist())


def as_numbers(column: Categories) -> Numbers | None:
    """The same values as numbers, or None if any is not one."""
    values = [0 if is_missing(value) else value for value in column.values]
    if not all(is_number(value) for value in values):
        return None
    missing = np.array([*map(is_missing, column.values), True])[column.codes]
    whole = all(isinstance(v, numbers.Integral) and abs(int(v)) < 2**63 for v in values)
    flags = all(isinstance(v, (bool, np.bool_)) for v in column.values)
    table = np.array([*values, 0], bool if flags else np.int64 if whole else np.float64)
    return Numbers(table[column.codes], missing if missing.any() else None)


def _join_splits(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *(np.diff(part) for part in parts)])).astype(np.int64)


def _join_categories(parts: Sequence[Categories]) -> Categories:
    seen: dict[Any, int] = {}
    codes = [
        np.array([*(seen.setdefault(value, len(seen)) for value in part.values), -1])[part.codes]
        for part in parts
    ]
    return Categories(np.concatenate(codes), list(seen), any(part.declared for part in parts))


def concatenate(name: str, parts: Sequence[Any]) -> Column:
    """Joins one column's batches."""
    kinds, widths = {type(part) for part in parts}, {width_of(part) for part in parts}
    if len(widths) > 1:
        raise ValueError(f"{name} changes width from batch to batch: {sorted(widths)}.")
    width = widths.pop()
    if kinds == {Numbers}:
        missing = None
        if any(part.missing is not None for part in parts):
            missing = np.concatenate(
                [np.zeros(p.values.shape, bool) if p.missing is None else p.missing for p in parts]
            )
        values = np.concatenate([part.values for part in parts])
        return Numbers(values, missing, any(part.is_date for part in parts))
    if kinds == {SparseNumbers}:
        return SparseNumbers(
            _join_splits([part.splits for part in parts]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
            width,
        )
    if kinds == {Arrays}:
        return Arrays(np.concatenate([part.values for part in parts]))
    if kinds == {Sets}:
        splits = _join_splits([part.splits for part in parts])
        return Sets(splits, _join_categories([part.items for part in parts]))
    if kinds <= {Numbers, Categories} and width == 1:
        return _join_categories([as_categories(part) for part in parts])
    if kinds <= {Numbers, Group}:
        return Group([concatenate(name, [member_of(p, i) for p in parts]) for i in range(width)])
    raise ValueError(f"{name} changes kind from batch to batch. Give it one type.")
