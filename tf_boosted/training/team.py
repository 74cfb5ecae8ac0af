"""The workers that train one model together, each on its own rows."""

from __future__ import annotations

import math
from typing import Any, TypeVar

import numpy as np

from tf_boosted.data.batch import blocks

T = TypeVar("T")


class Team:
    """Every worker makes the same calls in the same order, and gets the same results.

    This class is the sole worker's, who has nothing to combine. Any worker may have no rows.
    """

    size = 1
    rank = 0

    def sum(self, array: Any) -> np.ndarray:
        """Element by element, over the workers' arrays of one shape, as float64."""
        return np.asarray(array, np.float64)

    def max(self, array: Any) -> np.ndarray:
        return np.asarray(array, np.float64)

    def gather(self, value: T) -> list[T]:
        """Each worker's value, by rank. It must be small, and able to be pickled."""
        return [value]

    def span(self, num_rows: int) -> tuple[int, int]:
        """Where this worker's rows would begin if all were put end to end, and how many that is."""
        counts = self.gather(num_rows)
        return sum(counts[: self.rank]), sum(counts)

    def sample(self, values: np.ndarray, size: int) -> np.ndarray:
        """At most `size` evenly spaced rows of all the workers' values."""
        first, count = self.span(len(values))
        step = count // size + 1
        return np.concatenate(self.gather(values[-first % step :: step]))

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all rows, with the same bits however they are ordered or shared out."""
        peak = np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0))
        peaks, counts = zip(*self.gather((peak, len(values))), strict=True)
        peak = np.max(peaks, axis=0).astype(np.float64)
        if not (peak < 1e290).all():
            return self.sum(values.sum(axis=0, dtype=np.float64))
        # Adding and taking away a large number rounds to a grid on which every sum is exact.
        spare = sum(counts).bit_length() + 1
        coarse = np.ldexp(1.5, np.frexp(peak)[1] + spare)
        fine = np.ldexp(coarse, spare - 52)
        sums = np.zeros((2, *values.shape[1:]))
        for rows in blocks(len(values)):
            block = values[rows].astype(np.float64)
            high = (block + coarse) - coarse
            sums[0] += high.sum(axis=0)
            sums[1] += ((block - high + fine) - fine).sum(axis=0)
        return self.sum(sums).sum(axis=0)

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
