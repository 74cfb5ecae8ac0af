"""The kinds of column that a table can hold, whatever container they came in."""

import dataclasses
import datetime
import decimal
import functools
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tf_boosted._util.checks import preview
from tf_boosted.data import stored, times
from tf_boosted.data.times import NOT_A_TIME

Rows = slice | np.ndarray


@dataclasses.dataclass(frozen=True)
class Numbers:
    """`values` is [rows] or [rows, width], of any real type. Dates are int64 nanoseconds."""

    values: np.ndarray
    missing: np.ndarray | None = None  # For integers and optional numbers. Other floats use NaN.
    is_date: bool = False  # Or a duration, which has no zone.
    zone: datetime.tzinfo | None = None  # Whose clocks and calendars give the dates their parts.
    form: str = ""  # "sparse" or "ragged" for an optional number: one value a row, or none.

    @classmethod
    def of_times(cls, nanoseconds: np.ndarray, zone: datetime.tzinfo | None = None) -> "Numbers":
        missing = nanoseconds == NOT_A_TIME
        return cls(nanoseconds, missing if missing.any() else None, True, zone)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Numbers":
        missing = None if self.missing is None else self.missing[rows]
        return Numbers(self.values[rows], missing, self.is_date, self.zone, self.form)

    def with_nan(self, values: np.ndarray | None = None) -> np.ndarray:
        """The values, or others made from them, with NaN for missing."""
        values = self.values if values is None else values
        return values if self.missing is None else np.where(self.missing, np.nan, values)


@dataclasses.dataclass(frozen=True)
class Categories:
    """Row i holds `values[codes[i]]`; code -1 is missing. `declared` if its type said so."""

    codes: np.ndarray
    values: Sequence[Any]
    declared: bool = False
    # What has been worked out from `values`, for every column that is taken from this one.
    notes: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Rows) -> "Categories":
        return Categories(self.codes[rows], self.values, self.declared, self.notes)

    def _tally(self) -> np.ndarray:
        size = len(self.values) + 1
        parts = (np.bincount(codes + 1, minlength=size) for codes in stored.pieces(self.codes))
        return functools.reduce(np.add, parts)[1:]

    def in_use(self) -> "Categories":
        """Without the values that no row holds."""
        used = np.flatnonzero(self._tally())
        if len(used) == len(self.values):
            return self
        codes = np.where(self.codes < 0, -1, np.searchsorted(used, self.codes))
        return Categories(codes, [self.values[code] for code in used.tolist()], self.declared)

    def texts(self) -> list[str]:
        return [category_text(value) for value in self.values]

    def counts(self) -> dict[str, int]:
        """How often each category occurs, missing aside."""
        found: dict[str, int] = {}
        used = np.flatnonzero(counts := self._tally())
        for code, count in zip(used.tolist(), counts[used].tolist(), strict=True):
            text = category_text(self.values[code])
            found[text] = found.get(text, 0) + count
        found.pop("", None)
        return found


def _take_runs(splits: np.ndarray, rows: Rows) -> tuple[np.ndarray, Rows]:
    """The splits of some rows of a ragged array, and where their items are."""
    starts, ends = (stored.loaded(edges[rows]) for edges in (splits[:-1], splits[1:]))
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

    def take(self, rows: Rows) -> "SparseNumbers":
        splits, items = _take_runs(self.splits, rows)
        return SparseNumbers(splits, self.indices[items], self.values[items], self.width)

    def to_dense(self, absent: float) -> np.ndarray:
        dense = np.full((len(self), self.width), absent, np.result_type(self.values, np.float32))
        dense[rows_of(self.splits), self.indices] = self.values
        return dense

    @classmethod
    def from_dense(cls, dense: np.ndarray, absent: float) -> "SparseNumbers":
        rows, indices = np.nonzero(dense != 0 if absent == 0 else ~np.isnan(dense))
        return cls(splits_of(rows, len(dense)), indices, dense[rows, indices], dense.shape[1])


@dataclasses.dataclass(frozen=True)
class Sets:
    """Any number of categories in each row."""

    splits: np.ndarray
    items: Categories

    def __len__(self) -> int:
        return len(self.splits) - 1

    def take(self, rows: Rows) -> "Sets":
        splits, items = _take_runs(self.splits, rows)
        return Sets(splits, self.items.take(items))


@dataclasses.dataclass(frozen=True)
class Group:
    """A matrix whose columns differ in type, or a table of labels, which has `names`."""

    members: "Sequence[Column]"
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.members[0])

    def take(self, rows: Rows) -> "Group":
        return Group([member.take(rows) for member in self.members], self.names)


@dataclasses.dataclass(frozen=True)
class Arrays:
    """An image or another array of several dimensions in each row. Only a network can read it."""

    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Arrays":
        return Arrays(self.values[rows])

    def refusal(self, name: str) -> ValueError:
        return ValueError(
            f"{name} must have shape [rows] or [rows, columns]; received {self.values.shape}. "
            "Flatten each row."
        )


Column = Numbers | Categories | SparseNumbers | Sets | Group | Arrays


def arrays_in(column: Any) -> Iterator[np.ndarray]:
    if isinstance(column, (np.ndarray, stored.StoredArray)):
        yield column  # type: ignore[misc]
    elif isinstance(column, Categories):
        yield column.codes
    elif dataclasses.is_dataclass(column):
        for part in column.members if isinstance(column, Group) else vars(column).values():
            yield from arrays_in(part)


def with_arrays(column: Any, change: stored.Keep) -> Any:
    """The column with each of those changed."""
    if isinstance(column, (np.ndarray, stored.StoredArray)):
        return change(column)  # type: ignore[arg-type]
    if isinstance(column, Categories):
        return dataclasses.replace(column, codes=change(column.codes))
    if isinstance(column, Group):
        return Group([with_arrays(member, change) for member in column.members], column.names)
    if not isinstance(column, Column):
        return column
    return type(column)(*(with_arrays(part, change) for part in vars(column).values()))


def keeper_for(columns: Iterable[Column]) -> stored.Keep:
    """What is made from columns that lie in a file goes to a file too."""
    long = itertools.takewhile(lambda column: len(column) > stored.FEW_ROWS, columns)
    return stored.keeper(stored.spool_of(array for column in long for array in arrays_in(column)))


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
        return Numbers(column.values[:, index], missing, column.is_date, column.zone)
    return column


def ordered_by(names: Sequence[str], name: str, column: Column) -> Column:
    """Puts a table's members in the order of `names`. Without names, the order stands."""
    if not (names and isinstance(column, Group) and column.names):
        return column
    if sorted(names) != sorted(column.names):
        raise ValueError(
            f"{name} has the columns {preview(column.names)}, but had {preview(names)} before. "
            "Pass the same columns, or an array to match them by position."
        )
    members = dict(zip(column.names, column.members, strict=True))
    return Group([members[key] for key in names], tuple(names))


def is_missing(value: Any) -> bool:
    if value is None or isinstance(value, (str, bytes)):
        return not value
    # NaN and NaT differ from themselves; pandas's NA refuses to say.
    return type(value).__name__ == "NAType" or bool(value != value)


def is_all_missing(column: Numbers | Categories) -> bool:
    if isinstance(column, Categories):
        first = column.codes[0] if len(column) else -1
        return (first < 0 or is_missing(column.values[first])) and not column.counts()
    if not len(column):
        return True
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
    if type(value) is int:
        return str(value)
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
    found = times.from_objects([value]) if isinstance(value, times.TYPES) else None
    return str(value if found is None else found[0])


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


def not_numbers(column: Categories) -> list[Any]:
    return [v for v in column.in_use().values if not (is_number(v) or is_missing(v))]


def _number_table(values: Sequence[Any]) -> np.ndarray:
    """The values in a type that keeps them apart, if there is one."""
    if all(isinstance(value, numbers.Integral) for value in values):
        integers = [int(value) for value in values]
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
                return np.array(integers, dtype)
    try:
        return np.array(values, np.float64)
    except OverflowError:  # Python's integers have no limit, but a Decimal rounds to infinity.
        return np.array([decimal.Decimal(v) if isinstance(v, int) else v for v in values], float)


def as_numbers(column: Categories) -> Numbers | None:
    """The same values as numbers or times, or None if they are neither."""
    column = column.in_use()
    absent = [*map(is_missing, column.values), True]
    values = [None if gone else value for value, gone in zip(column.values, absent, strict=False)]
    if not all(value is None or is_number(value) for value in values):
        found = times.from_objects([*values, None])
        zone = times.zone_of(values)
        return None if found is None else Numbers.of_times(found[column.codes], zone)
    table = _number_table([0 if value is None else value for value in (*values, None)])
    if all(isinstance(value, (bool, np.bool_)) for value in values):
        table = table.astype(bool)
    missing = np.array(absent)[column.codes]
    return Numbers(table[column.codes], missing if missing.any() else None)


def as_calendar(column: Categories) -> Numbers | None:
    """Periods or times of day as times; else None.

    Reading leaves them as categories, which is what some saved models take them for.
    """
    first = next((value for value in column.values if not is_missing(value)), None)
    if first is None or times.from_calendar([first]) is None:
        return None
    found = times.from_calendar([*(None if is_missing(v) else v for v in column.values), None])
    return None if found is None else Numbers.of_times(found[column.codes], times.zone_of([first]))


def _join_splits(parts: Sequence[np.ndarray]) -> np.ndarray:
    splits = np.cumsum(np.concatenate([[0], *(np.diff(part) for part in parts)]), dtype=np.int64)
    return splits if (spool := stored.spool_of(parts)) is None else spool.store(splits)


def _join_categories(parts: Sequence[Categories]) -> Categories:
    declared = any(part.declared for part in parts)
    if all(part.values is parts[0].values for part in parts):
        return Categories(stored.joined([part.codes for part in parts]), parts[0].values, declared)
    seen: dict[Any, int] = {}
    recodings = {
        key: np.array([*(seen.setdefault(value, len(seen)) for value in values), -1])
        for key, values in {id(part.values): part.values for part in parts}.items()
    }
    spool = stored.spool_of(part.codes for part in parts)
    codes = (recodings[id(part.values)][stored.loaded(part.codes)] for part in parts)
    kept = list(codes if spool is None else map(spool.store, codes))
    return Categories(stored.joined(kept), list(seen), declared)


def concatenate(name: str, parts: Sequence[Any]) -> Column:
    """Joins one column's batches."""
    kinds, widths = {type(part) for part in parts}, {width_of(part) for part in parts}
    if len(widths) > 1:
        raise ValueError(f"{name} changes width from batch to batch: {sorted(widths)}.")
    width = widths.pop()
    if kinds == {Numbers}:
        missing = None
        if any(part.missing is not None for part in parts):
            missing = stored.joined(
                [np.zeros(p.values.shape, bool) if p.missing is None else p.missing for p in parts]
            )
        values = stored.joined([part.values for part in parts])
        zone = next((part.zone for part in parts if part.zone), None)
        return Numbers(values, missing, any(part.is_date for part in parts), zone, parts[0].form)
    if kinds == {SparseNumbers}:
        return SparseNumbers(
            _join_splits([part.splits for part in parts]),
            stored.joined([part.indices for part in parts]),
            stored.joined([part.values for part in parts]),
            width,
        )
    if kinds == {Arrays}:
        return Arrays(stored.joined([part.values for part in parts]))
    if kinds == {Sets}:
        splits = _join_splits([part.splits for part in parts])
        return Sets(splits, _join_categories([part.items for part in parts]))
    if kinds <= {Numbers, Categories} and width == 1:
        return _join_categories([as_categories(part) for part in parts])
    if kinds <= {Numbers, Group}:
        names = next((part.names for part in parts if isinstance(part, Group) and part.names), ())
        parts = [ordered_by(names, name, part) for part in parts]
        members = [concatenate(name, [member_of(p, i) for p in parts]) for i in range(width)]
        return Group(members, names)
    raise ValueError(f"{name} changes kind from batch to batch. Give it one type.")
