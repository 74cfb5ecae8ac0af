"""What a model knows about its input: which columns it reads, and as what.

Features are numbered dense columns first, then the calendar parts of dates, then derived features:
those of tables, and then sums. Each dimension of a sparse column, each category of a set-valued one
and each token of a text becomes a sparse feature when it is first seen. Once there is a tree,
numbers never change.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tf_boosted._native.batch import Kind
from tf_boosted.data.table import BARE
from tf_boosted.features.calendar import Calendar
from tf_boosted.features.derived import Derived
from tf_boosted.features.sums import Sums

# An "empty" column has held nothing but missing values, and takes its kind from its first value.
DENSE_KINDS = ("number", "date", "category", "empty")
SET_KINDS = ("set", "text")  # A text is the set of its tokens.
SPARSE_KINDS = ("sparse", *SET_KINDS)
OPTIONAL = ("sparse", "ragged")  # How an optional number may have been stored.
MAX_CATEGORIES = 65533
_LATER_FIELDS = ("stored", "zero_is_missing")  # Saved only where they are set.
_ALIASES = {"0": "False", "1": "True", "False": "0", "True": "1"}


@dataclasses.dataclass(frozen=True)
class ColumnSpec:
    source: str  # The input that it comes from.
    index: int | None  # Its place in that input, if the input is a dense matrix.
    kind: str
    origin: int = 0  # Subtracted from integers that float64 could not tell apart.
    keys: tuple[Any, ...] = ()  # Categories, or the dimensions of a sparse column.
    features: tuple[int, ...] = ()  # The feature of each key, in sparse and set-valued columns.
    # What training gave, where the kind does not imply it: "integers", an empty column's "text", or
    # an optional number as "sparse" or "ragged". An export reads records of that type too.
    stored: str = ""
    zero_is_missing: bool = False  # For an optional number that is sparse, and stored no zero.

    @property
    def name(self) -> str:
        if self.index is not None:
            return _member_name(self.source, self.index)
        return "x" if self.source == BARE else self.source

    @functools.cached_property
    def positions(self) -> dict[Any, int]:
        positions = {key: position for position, key in enumerate(self.keys)}
        if self.kind == "text":
            return positions
        aliases = {alias: positions[key] for alias, key in _ALIASES.items() if key in positions}
        return aliases | positions

    @functools.cached_property
    def sorted_features(self) -> tuple[np.ndarray, np.ndarray]:
        """A sparse column's dimensions, ascending, and their features; then a sentinel of -1."""
        keys = np.array([*self.keys, np.iinfo(np.int64).max], np.int64)
        order = np.argsort(keys)
        return keys[order], np.array([*self.features, -1], np.int32)[order]


def _member_name(source: str, index: int) -> str:
    return str(index) if source == BARE else f"{source}_{index}"


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[ColumnSpec, ...]
    widths: Mapping[str, int]  # Of each input that is read, in the order of the training table.
    absent_is_zero: bool
    complete: bool  # Whether those were all of that table's features, so that positions match.
    derived: tuple[Derived, ...] = ()  # All of one width.
    calendars: tuple[Calendar, ...] = ()
    sums: Sums | None = None

    @property
    def absent(self) -> float:
        return 0.0 if self.absent_is_zero else np.nan

    @functools.cached_property
    def dense(self) -> tuple[ColumnSpec, ...]:
        return tuple(spec for spec in self.columns if spec.kind in DENSE_KINDS)

    @functools.cached_property
    def origins(self) -> list[int]:
        """For each dense feature that is not derived, that of the column that it comes from."""
        return [*range(len(self.dense)), *(c.feature for c in self.calendars for _ in c.parts)]

    @property
    def num_primary(self) -> int:
        """Dense features that are not derived: the columns, and the calendar parts."""
        return len(self.origins)

    @functools.cached_property
    def sparse(self) -> tuple[ColumnSpec, ...]:
        return tuple(spec for spec in self.columns if spec.kind in SPARSE_KINDS)

    @functools.cached_property
    def is_plain_matrix(self) -> bool:
        """Whether the input is a matrix whose columns are the features as they stand."""
        plain = all(spec.kind == "number" and not spec.origin for spec in self.columns)
        return (
            plain and self.widths == {BARE: len(self.columns)} and not (self.derived or self.sums)
        )

    @functools.cached_property
    def is_plain(self) -> np.ndarray:
        """Which dense columns are named numbers that are features as they stand."""
        specs = ((s.kind, s.origin, s.index, s.source == BARE) for s in self.dense)
        return np.array([spec == ("number", 0, None, False) for spec in specs], bool)

    @functools.cached_property
    def plain(self) -> list[str]:
        return [self.dense[feature].source for feature in np.flatnonzero(self.is_plain)]

    @functools.cached_property
    def without_plain(self) -> "Schema":
        """For matching the other inputs. Its features' numbers mean nothing."""
        plain = set(self.plain)
        specs = tuple(spec for spec in self.columns if spec.source not in plain)
        widths = {name: width for name, width in self.widths.items() if name not in plain}
        return Schema(specs, widths, self.absent_is_zero, complete=False)

    @functools.cached_property
    def first_sum(self) -> int:
        return self.num_primary + sum(table.width for table in self.derived)

    @functools.cached_property
    def num_dense(self) -> int:
        """Dense features, the derived ones included."""
        return self.first_sum + (len(self.sums.forms) if self.sums else 0)

    def with_features(self, **made: Any) -> "Schema":
        """With other `calendars`, `derived` tables or `sums`. The sparse features move up."""
        added = dataclasses.replace(self, **made).num_dense - self.num_dense
        specs = (
            dataclasses.replace(spec, features=tuple(f + added for f in spec.features))
            for spec in self.columns
        )
        return dataclasses.replace(self, columns=tuple(specs), **made)

    @functools.cached_property
    def num_features(self) -> int:
        return self.num_dense + sum(len(spec.keys) for spec in self.sparse)

    def _by_feature(self, dtype: DTypeLike, value_of: Callable[[ColumnSpec], object]) -> np.ndarray:
        """Calendar parts and derived features get 0, which is also Kind.NUMBER."""
        values = np.zeros(self.num_features, dtype)
        values[: len(self.dense)] = [value_of(spec) for spec in self.dense]
        for spec in self.sparse:
            values[list(spec.features)] = value_of(spec)
        return values

    @functools.cached_property
    def kinds(self) -> np.ndarray:
        sparse = Kind.SPARSE_ZERO if self.absent_is_zero else Kind.SPARSE_MISSING
        kinds = {"category": Kind.CATEGORY, "sparse": sparse} | dict.fromkeys(
            SET_KINDS, Kind.SPARSE_ZERO
        )
        return self._by_feature(np.int32, lambda spec: kinds.get(spec.kind, Kind.NUMBER))

    @functools.cached_property
    def is_indicator(self) -> np.ndarray:
        """Which features say whether a set holds a category."""
        return self._by_feature(bool, lambda spec: spec.kind in SET_KINDS)

    @functools.cached_property
    def num_categories(self) -> np.ndarray:
        return self._by_feature(np.int32, lambda s: len(s.keys) if s.kind == "category" else 0)

    @functools.cached_property
    def names(self) -> list[str]:
        """The name that each feature is reported under; a set's categories share their column's."""
        names = self._by_feature(object, lambda spec: spec.name)
        for spec in self.sparse:
            if spec.kind == "sparse":
                names[list(spec.features)] = [_member_name(spec.source, k) for k in spec.keys]
        parts = [f"{names[c.feature]} ({part})" for c in self.calendars for part in c.parts]
        names[len(self.dense) : self.num_primary] = parts
        sources = names[: self.num_primary].tolist()
        derived = [name for table in self.derived for name in table.names(sources)]
        derived += self.sums.names(sources) if self.sums else []
        names[self.num_primary : self.num_dense] = derived
        return names.tolist()

    def has_sparse_dimension(self, name: str) -> bool:
        """Whether this names a dimension of a sparse column, though maybe one not yet seen."""
        index = name.rpartition("_")[2]
        return index.isdecimal() and any(
            spec.kind == "sparse"
            and int(index) < self.widths[spec.source]
            and _member_name(spec.source, int(index)) == name
            for spec in self.sparse
        )

    @functools.cached_property
    def column_ids(self) -> np.ndarray:
        """What features are sampled by. A matrix gives the same ids whether dense or sparse."""
        starts = np.cumsum([0, *(width % 2**31 for width in self.widths.values())]).tolist()
        start_of = dict(zip(self.widths, starts, strict=False))
        ids = self._by_feature(np.int64, lambda spec: start_of[spec.source] + (spec.index or 0))
        for spec in self.sparse:
            if spec.kind == "sparse":
                ids[list(spec.features)] += np.array(spec.keys, np.int64)
        # One column's parts and statistics count as that column, and a combination's as a new one.
        ids[: self.num_primary] = ids[self.origins]
        ids[self.num_primary : self.first_sum] = [
            starts[-1] + index if table.members[1:] else ids[table.members[0].feature]
            for index, table in enumerate(self.derived)
            for _ in range(table.width)
        ]
        sums = np.arange(self.first_sum, self.num_dense)
        ids[sums] = starts[-1] + sums - self.first_sum + len(self.derived)
        return (ids % (2**31 - 1)).astype(np.int32)

    def to_json(self) -> dict[str, Any]:
        fields = [field.name for field in dataclasses.fields(ColumnSpec)]
        columns = (((name, getattr(spec, name)) for name in fields) for spec in self.columns)
        return {
            "columns": [{k: v for k, v in own if v or k not in _LATER_FIELDS} for own in columns],
            "widths": list(self.widths.items()),
            "absent_is_zero": self.absent_is_zero,
            "complete": self.complete,
            "derived": [table.to_json() for table in self.derived],
            **({"calendars": [c.to_json() for c in self.calendars]} if self.calendars else {}),
            **({"sums": self.sums.to_json()} if self.sums else {}),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Schema":
        specs = tuple(
            ColumnSpec(**{**spec, "keys": tuple(spec["keys"]), "features": tuple(spec["features"])})
            for spec in saved["columns"]
        )
        kinds = [spec.kind for spec in specs if spec.kind in DENSE_KINDS]
        is_date = [kind == "date" for kind in kinds]
        calendars = tuple(Calendar.from_json(c, is_date) for c in saved.get("calendars", ()))
        kinds += [part for calendar in calendars for part in calendar.parts]
        is_category = [kind == "category" for kind in kinds]
        derived = tuple(Derived.from_json(table, is_category) for table in saved["derived"])
        sums = Sums.from_json(saved["sums"], is_category) if "sums" in saved else None
        widths, made = dict(saved["widths"]), (derived, calendars, sums)
        schema = cls(specs, widths, saved["absent_is_zero"], saved["complete"], *made)
        features = sorted(feature for spec in schema.sparse for feature in spec.features)
        if (
            len(schema.dense) + len(schema.sparse) != len(specs)
            or any(not 0 <= (spec.index or 0) < schema.widths[spec.source] for spec in specs)
            or features != list(range(schema.num_dense, schema.num_features))
            or len({table.width for table in derived}) > 1
        ):
            raise ValueError("its list of columns is inconsistent")
        return schema
