"""Features with their labels and weights: as the user gave them, and encoded for a loss."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted.data import columns, stored
from tf_boosted.data.columns import Column, Rows
from tf_boosted.data.readers import read_column
from tf_boosted.data.table import Table, named_columns, real_values


@dataclasses.dataclass(frozen=True)
class Examples:
    table: Table
    labels: Column
    weights: np.ndarray | None = None  # float64 [rows], finite and not negative

    def __post_init__(self) -> None:
        for name, values in (("y", self.labels), ("sample_weight", self.weights)):
            if values is not None and len(values) != len(self):
                raise ValueError(
                    f"x has {len(self)} rows, but {name} has {len(values)}. A list is read as "
                    "rows, unless it holds arrays that each have a row for every label."
                )

    def __len__(self) -> int:
        return self.table.num_rows

    def take(self, rows: Rows) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.table.take(rows), self.labels.take(rows), weights)

    def copy(self) -> "Examples":
        found = {name: columns.with_arrays(c, np.array) for name, c in self.table.columns.items()}
        others = (columns.with_arrays(part, np.array) for part in (self.labels, self.weights))
        return Examples(dataclasses.replace(self.table, columns=found), *others)

    def reweighted(self, factors: np.ndarray) -> "Examples":
        weights = factors if self.weights is None else self.weights * factors
        return Examples(self.table, self.labels, weights)

    def without_zero_weights(self) -> "Examples":
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def labelled(self) -> "Examples":
        """Without the rows that have neither weight nor a label, which no metric can judge."""
        if self.weights is None or self.weights.all():
            return self
        kept = (self.weights > 0) | ~_lacks_label(self.labels)
        return self if kept.all() else self.take(np.flatnonzero(kept))

    @classmethod
    def concatenate(cls, parts: "Sequence[Examples]") -> "Examples":
        if len(parts) == 1:
            return parts[0]
        weights = None
        if any(part.weights is not None for part in parts):
            weights = stored.joined(
                [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
            )
        labels = columns.concatenate("y", [part.labels for part in parts])
        return cls(Table.concatenate([part.table for part in parts]), labels, weights)


@dataclasses.dataclass(frozen=True, eq=False)
class EncodedRows:
    """A row for each thing that the trees score, so two for an example that is a pair."""

    table: Table
    labels: np.ndarray  # float64 [rows, width]
    weights: np.ndarray | None  # float32 [rows], in units of weight_unit
    weight_unit: float
    offsets: np.ndarray | None  # float64 [rows, outputs]
    group_splits: np.ndarray | None = None

    @functools.cached_property
    def tensors(self) -> Any:
        return self.table.to_tensors()


def _lacks_label(y: Column) -> np.ndarray:
    if isinstance(y, columns.Group):
        return np.any([_lacks_label(member) for member in y.members], axis=0)
    if isinstance(y, columns.Categories):
        return np.array([*map(columns.is_missing, y.values), True])[y.codes]
    if isinstance(y, columns.Numbers):
        return ~np.isfinite(y.with_nan()).reshape(len(y), -1).all(axis=1)
    return np.zeros(len(y), bool)


def read_labels(y: Any) -> Column:
    if y is None:
        raise ValueError("Labels are needed: pass y, or a dataset of (features, labels) batches.")
    pairs = named_columns(y)
    if pairs is None:
        return read_column("y", y, bare=True)
    members = [read_column("y", values) for _, values in pairs]
    if len({len(member) for member in members}) != 1:
        raise ValueError("y must have at least one column, and all of the same length.")
    names = tuple(str(name) for name, _ in pairs)
    named = len(set(names)) == len(names)
    return members[0] if len(members) == 1 else columns.Group(members, names if named else ())


def check_weights(name: str, weights: np.ndarray) -> np.ndarray:
    if weights.ndim != 1:
        raise ValueError(f"{name} must have shape [rows]; received {weights.shape}.")
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise ValueError(
            f"{name} must be finite and not negative, but entry {bad[0]} is {weights[bad[0]]}."
        )
    return weights


def read_weights(weights: Any) -> np.ndarray | None:
    if weights is None:
        return None
    column = read_column("sample_weight", weights, bare=True)
    return check_weights("sample_weight", real_values("sample_weight", column))
