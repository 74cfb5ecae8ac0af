"""Features with their labels and weights, from arrays or from a stream of batches."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted.data import columns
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
                    "rows; pass several inputs as a dict."
                )

    def __len__(self) -> int:
        return self.table.num_rows

    def take(self, rows: Rows) -> Examples:
        weights = None if self.weights is None else self.weights[rows]
        return Examples(self.table.take(rows), self.labels.take(rows), weights)

    def reweighted(self, factors: np.ndarray) -> Examples:
        weights = factors if self.weights is None else self.weights * factors
        return Examples(self.table, self.labels, weights)

    def without_zero_weights(self) -> Examples:
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def labelled(self) -> Examples:
        """Without the rows that have neither weight nor a label, which no metric can judge."""
        if self.weights is None or self.weights.all():
            return self
        kept = (self.weights > 0) | ~_lacks_label(self.labels)
        return self if kept.all() else self.take(np.flatnonzero(kept))

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        weights = None
        if any(part.weights is not None for part in parts):
            weights = np.concatenate(
                [np.ones(len(part)) if part.weights is None else part.weights for part in parts]
            )
        labels = columns.concatenate("y", [part.labels for part in parts])
        return cls(Table.concatenate([part.table for part in parts]), labels, weights)


def _lacks_label(y: Column) -> np.ndarray:
    if isinstance(y, columns.Group):
        return np.any([_lacks_label(member) for member in y.members], axis=0)
    if isinstance(y, columns.Categories):
        return np.array([*map(columns.is_missing, y.values), True])[y.codes]
    if isinstance(y, columns.Numbers):
        return ~np.isfinite(y.relative_to(0)).reshape(len(y), -1).all(axis=1)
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


def is_stream(x: Any) -> bool:
    return isinstance(x, (tf.data.Dataset, keras.utils.PyDataset, Iterator))


def is_endless(x: Any) -> bool:
    if isinstance(x, tf.data.Dataset):
        return bool(x.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(x, keras.utils.PyDataset) and x.num_batches is None


def unpack(data: Any, name: str) -> tuple[Any, Any, Any]:
    """Features, labels and weights; the last two may be None."""
    if not isinstance(data, tuple):
        return data, None, None
    if not 1 <= len(data) <= 3:
        raise ValueError(f"{name} must be (x, y) or (x, y, weights); received {len(data)} items.")
    x, y, weights, *_ = *data, None, None
    return x, y, weights


def _check_batched(dataset: tf.data.Dataset) -> None:
    specs = tf.nest.flatten(dataset.element_spec)
    shapes = [spec.shape for spec in specs if getattr(spec, "shape", None) is not None]
    sizes = {shape[0] for shape in shapes if shape.rank} - {None}
    if len(sizes) > 1 or any(shape.rank == 0 for shape in shapes):
        raise ValueError(
            "The dataset's parts do not share a first dimension, so it seems to yield single "
            "examples. Batch it: dataset.batch(1024)."
        )
    x = unpack(dataset.element_spec, "A batch")[0]
    shape = getattr(x, "shape", None)
    if shape is not None and shape.rank == 1 and (shape[0] or 0) > 1:
        raise ValueError(
            f"The dataset yields features of shape {shape}, which may be one example. Batch it: "
            "dataset.batch(1024). For batches of one column, give them the shape [rows, 1]."
        )


def _py_dataset_batches(dataset: keras.utils.PyDataset) -> Iterator[Any]:
    dataset.on_epoch_begin()
    count = dataset.num_batches
    for index in itertools.count() if count is None else range(count):
        yield dataset[index]
    dataset.on_epoch_end()


def batches_of(stream: Any) -> Iterator[tuple[Any, Any, Any]]:
    """One pass over a stream."""
    if isinstance(stream, tf.data.Dataset):
        _check_batched(stream)
    elif isinstance(stream, keras.utils.PyDataset):
        stream = _py_dataset_batches(stream)
    for batch in stream:
        yield unpack(batch, "A batch")


def finite_batches(x: Any, steps: int | None, argument: str) -> Iterator[tuple[Any, Any, Any]]:
    if steps is None and is_endless(x):
        raise ValueError(f"The dataset never ends. Pass {argument}, or remove its repeat().")
    return itertools.islice(batches_of(x), steps)
