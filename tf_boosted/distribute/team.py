"""The workers that train one model together, each on its own rows."""

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted._native.batch import blocks
from tf_boosted._native.booster import Reduce

T = TypeVar("T")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def _or_ones(weights: np.ndarray | None, num_rows: int) -> np.ndarray:
    return np.broadcast_to(np.float32(1), num_rows) if weights is None else weights


class Team:
    """Every worker makes the same calls in the same order, and gets the same results.

    This class is the sole worker's, who has nothing to combine. Any worker may have no rows.
    """

    size = 1
    rank = 0

    def sum(self, array: ArrayLike) -> np.ndarray:
        """Element by element, over the workers' arrays of one shape, as float64."""
        return np.asarray(array, np.float64)

    def max(self, array: ArrayLike) -> np.ndarray:
        return np.asarray(array, np.float64)

    def gather(self, value: T) -> list[T]:
        """Each worker's value, by rank. It must be small, and able to be pickled."""
        return [value]

    def together(self) -> contextlib.AbstractContextManager[None]:
        """A block in which one worker's exception is raised on all, and none is left waiting."""
        return contextlib.nullcontext()

    def in_lockstep(self) -> contextlib.AbstractContextManager[Reduce | None]:
        """Surrounds one native step, and gives it what combines its values, if anything must."""
        return contextlib.nullcontext(None if self.size == 1 else self._combine)

    def _combine(self, values: np.ndarray, num_maxima: int) -> np.ndarray:
        maxima = self.max(values[:num_maxima]) if num_maxima else ()
        return np.r_[maxima, self.sum(values[num_maxima:])]

    def shard(self, dataset: tf.data.Dataset) -> tuple[tf.data.Dataset, int]:
        """This worker's part of a dataset that all have, and the batches that make a step."""
        return dataset, 1

    def agree(self, settings: Mapping[str, object]) -> None:
        """Refuses, on all workers, settings whose descriptions differ."""
        if self.size == 1:
            return
        first, *others = self.gather({k: _ADDRESS.sub("", repr(v)) for k, v in settings.items()})
        for rank, other in enumerate(others, 1):
            for name in first | other:
                if first.get(name) != other.get(name):
                    raise ValueError(
                        f"The workers disagree on {name}: worker 0 has {first.get(name)}, but "
                        f"worker {rank} has {other.get(name)}. All must run the same program."
                    )

    def any(self, flag: object) -> bool:
        return bool(self.max(bool(flag)))

    def count(self, num_rows: int) -> int:
        return int(self.sum(num_rows))

    def span(self, num_rows: int) -> tuple[int, int]:
        """Where this worker's rows would begin if all were put end to end, and how many that is."""
        counts = self.gather(num_rows)
        return sum(counts[: self.rank]), sum(counts)

    def sample(self, values: np.ndarray, size: int) -> np.ndarray:
        """At most `size` evenly spaced rows of all the workers' values."""
        first, count = self.span(len(values))
        step = count // size + 1
        return np.concatenate(self.gather(values[-first % step :: step]))

    def _exact_sum(
        self, values: np.ndarray, add_up: Callable[[np.ndarray, slice], np.ndarray]
    ) -> np.ndarray:
        peak = np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0))
        peaks, counts = zip(*self.gather((peak, len(values))), strict=True)
        peak = np.max(peaks, axis=0).astype(np.float64)
        if not (peak < 1e290).all():
            return self.sum(add_up(values.astype(np.float64), slice(None)))
        # Adding and taking away a large number rounds to a grid on which every sum is exact.
        spare = sum(counts).bit_length() + 1
        coarse = np.ldexp(1.5, np.frexp(peak)[1] + spare)
        fine = np.ldexp(coarse, spare - 52)
        sums: Any = 0.0
        for rows in blocks(len(values)):
            block = values[rows].astype(np.float64)
            high = (block + coarse) - coarse
            sums = sums + np.array([add_up(high, rows), add_up((block - high + fine) - fine, rows)])
        return self.sum(sums).sum(axis=0)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all rows, with the same bits however they are ordered or shared out."""
        return self._exact_sum(values, lambda block, rows: block.sum(axis=0))

    def totals_by_group(
        self, groups: np.ndarray, count: int, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """The weight in each of `count` groups, as repeatable as `total`."""
        values = _or_ones(weights, len(groups))
        return self._exact_sum(values, lambda block, rows: np.bincount(groups[rows], block, count))

    def mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Of each column of [rows, columns] over all rows, as repeatable as `total`."""
        weighted = values if weights is None else values * weights[:, None]
        return self.total(weighted) / self.total(_or_ones(weights, len(values)))

    def quantile(
        self, values: np.ndarray, level: float, weights: np.ndarray | None = None
    ) -> float:
        """The least value with that share of all weight at or below it; NaN if there are none."""
        if weights is None:
            ordered, ranks = np.sort(values), np.arange(len(values) + 1.0)
        else:
            order = np.argsort(values)
            ordered, ranks = values[order], np.r_[0, np.cumsum(weights[order], dtype=np.float64)]
        wanted, low, high = level * float(self.sum(ranks[-1])), 0, len(ordered)
        best = math.nan
        # Each pass leaves a worker a 64th of its candidates.
        while len(tried := np.unique(self._spread(ordered[low:high]))):
            below = self.sum(ranks[np.searchsorted(ordered, tried, "right")])
            at = min(int(np.searchsorted(below, wanted)), len(tried) - math.isnan(best))
            if at < len(tried):
                best, high = float(tried[at]), int(np.searchsorted(ordered, tried[at]))
            if at > 0:
                low = int(np.searchsorted(ordered, tried[at - 1], "right"))
        return best

    def _spread(self, ordered: np.ndarray) -> np.ndarray:
        return np.concatenate(self.gather(ordered[:: -(len(ordered) // 64 + 1)]))
