"""Quantile sketches of many features at once, and the bins that they lead to."""

from typing import NamedTuple

import numpy as np

from tf_boosted._native.batch import Batch, Kind
from tf_boosted._native.library import as_input, run, run_parallel, weights_input


class Cuts(NamedTuple):
    """Feature f's cuts are `cuts[cut_splits[f]:cut_splits[f + 1]]`."""

    cuts: np.ndarray = np.empty(0, np.float64)
    cut_splits: np.ndarray = np.zeros(1, np.int64)

    def by_feature(self) -> list[np.ndarray]:
        return np.split(self.cuts, self.cut_splits[1:-1])

    @classmethod
    def joined(cls, by_feature: list[np.ndarray]) -> "Cuts":
        splits = np.cumsum([0, *map(len, by_feature)], dtype=np.int64)
        return cls(np.concatenate(by_feature), splits)


class Sketches(NamedTuple):
    """Plain arrays, so they can be saved and sent. `entries` is (value, weight, ranks) by row."""

    entries: np.ndarray = np.empty((0, 4), np.float64)
    splits: np.ndarray = np.zeros(1, np.int64)
    total_weight: float = 0.0  # Of the rows seen, missing values included.

    def _covering(self, kinds: np.ndarray) -> "Sketches":
        """With sketches for new features too, which were absent from all earlier rows."""
        zeros = (kinds[len(self.splits) - 1 :] == Kind.SPARSE_ZERO) & (self.total_weight > 0)
        if not len(zeros):
            return self
        entry = [0.0, self.total_weight, 0.0, self.total_weight]
        entries = np.concatenate([self.entries, np.tile(entry, (zeros.sum(), 1))])
        splits = np.concatenate([self.splits, self.splits[-1] + np.cumsum(zeros)])
        return Sketches(entries, splits, self.total_weight)

    def add(
        self, batch: Batch, kinds: np.ndarray, weights: np.ndarray | None, epsilon: float
    ) -> "Sketches":
        known, weights = self._covering(kinds), weights_input(weights)
        added = run_parallel(
            "sketch_add",
            batch,
            entries=as_input(known.entries),
            splits=known.splits,
            kinds=kinds,
            example_weights=weights,
            epsilon=epsilon,
        )
        weight = float(weights.sum(dtype=np.float64)) if len(weights) else len(batch.dense)
        return Sketches(added["new_entries"], added["new_splits"], self.total_weight + weight)

    def missed(
        self, batch: Batch, kinds: np.ndarray, most_values: int
    ) -> "tuple[Sketches, np.ndarray]":
        """For features of at most `most_values` entries: exact sketches of the values that only
        the batch has, and whether it has missing ones."""
        found = run_parallel(
            "sketch_missed",
            batch,
            entries=as_input(self.entries),
            splits=self.splits,
            kinds=kinds,
            most_values=most_values,
        )
        return Sketches(found["new_entries"], found["new_splits"]), found["has_missing"]

    def with_missing(self, has_missing: np.ndarray) -> "Sketches":
        """Takes one row of each such feature for missing, if it seemed to be constant."""
        at = self.splits[:-1][has_missing & (np.diff(self.splits) == 1)]
        if not len(at := at[self.entries[at, 3] >= self.total_weight]):
            return self
        entries = self.entries.copy()
        entries[at] -= [0, 1, 0, 1]
        return self._replace(entries=entries)

    def merge(self, other: "Sketches", epsilon: float) -> "Sketches":
        merged = run(
            "sketch_merge",
            entries=as_input(self.entries),
            splits=self.splits,
            other_entries=other.entries,
            other_splits=other.splits,
            epsilon=epsilon,
        )
        total_weight = self.total_weight + other.total_weight
        return Sketches(merged["new_entries"], merged["new_splits"], total_weight)

    def cuts(self, num_quantiles: int) -> Cuts:
        return Cuts(
            **run_parallel(
                "sketch_cuts",
                entries=as_input(self.entries),
                splits=self.splits,
                num_quantiles=num_quantiles,
                total_weight=self.total_weight,
            )
        )
