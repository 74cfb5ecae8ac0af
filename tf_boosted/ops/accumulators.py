"""The learner's two accumulators, for use on their own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_boosted._native.batch import Batch, Kind
from tf_boosted._native.library import run_parallel
from tf_boosted._native.sketch import Sketches
from tf_boosted._util.checks import check_integer, check_number
from tf_boosted.data.examples import read_weights
from tf_boosted.data.readers import read_column
from tf_boosted.data.table import real_values

_NUMBER = np.array([Kind.NUMBER], np.int32)


def _one_feature(values: Any) -> Batch:
    found = real_values("values", read_column("values", values, bare=True))
    if found.ndim != 1:
        raise ValueError(f"values must have shape [rows]; received {found.shape}.")
    return Batch(found[:, None])


class QuantileAccumulator:
    """A weighted, mergeable sketch of one feature.

    The weighted rank of each quantile is within `epsilon` times the total weight of the one asked
    for, however the data was divided and merged. With at most `1 / epsilon` distinct values the
    answers are exact.

    Args:
        epsilon: The largest error in rank, as a share of the total weight.

    Example:
        ```python
        sketch = tfbt.ops.QuantileAccumulator(epsilon=0.001).add(np.arange(1000.0))
        print(sketch.quantiles([0.5, 0.9]))
        ```
    """

    def __init__(self, epsilon: float = 0.01) -> None:
        self.epsilon = check_number("epsilon", epsilon, "(0, 1)")
        self._sketches = Sketches(splits=np.zeros(2, np.int64))

    def __len__(self) -> int:
        """The number of values that the sketch keeps."""
        return len(self._sketches.entries)

    @property
    def total_weight(self) -> float:
        """The total weight of the values that were not NaN."""
        return float(self._sketches.entries[-1, 3]) if len(self) else 0.0

    def add(self, values: Any, weights: Any = None) -> "QuantileAccumulator":
        """Adds values to the sketch.

        Args:
            values: A vector of numbers. NaN is ignored.
            weights: One for each value, held as float32. Values of zero weight are ignored.

        Returns:
            This sketch.
        """
        batch, weights = _one_feature(values), read_weights(weights)
        self._sketches = self._sketches.add(batch, _NUMBER, weights, self.epsilon)
        return self

    def merge(self, other: "QuantileAccumulator") -> "QuantileAccumulator":
        """Takes in what another sketch has seen. The larger of the two epsilons then holds.

        Args:
            other: The other sketch.

        Returns:
            This sketch.
        """
        self.epsilon = max(self.epsilon, other.epsilon)
        self._sketches = self._sketches.merge(other._sketches, self.epsilon)
        return self

    def quantiles(self, levels: Any) -> np.ndarray:
        """Finds quantiles.

        Args:
            levels: Levels from 0 to 1. Those two give the extremes exactly.

        Returns:
            An observed value for each level.
        """
        levels = np.asarray(levels, np.float64)
        if not len(self) or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError("quantiles needs levels in [0, 1], and a sketch that has seen values.")
        values, weights, min_ranks, max_ranks = self._sketches.entries.T
        # Between two values, the middle of the ranks at which one may end and the next begin.
        borders = ((min_ranks + weights)[:-1] + (max_ranks - weights)[1:]) / 2
        at = np.searchsorted(borders, levels * self.total_weight)
        return values[np.where(levels == 1, len(values) - 1, at)]

    def cuts(self, num_quantiles: int) -> np.ndarray:
        """Divides the values into bins of about equal weight.

        Args:
            num_quantiles: The most bins.

        Returns:
            The thresholds between the bins, each midway between two values.
        """
        return np.array(self._sketches._replace(total_weight=0.0).cuts(num_quantiles).cuts)


def bucketize(values: Any, cuts: Sequence[float]) -> np.ndarray:
    """Finds the bin of each value.

    Args:
        values: Numbers.
        cuts: Ascending thresholds.

    Returns:
        int32 bins: 0 for NaN, and otherwise 1 more than the number of cuts below the value.

    Example:
        ```python
        assert tfbt.ops.bucketize([np.nan, 1.0, 7.0], [5.0]).tolist() == [0, 1, 2]
        ```
    """
    edges = np.asarray(cuts, np.float64)
    edges = edges if len(edges) else np.array([np.inf])
    bins = run_parallel(
        "bucketize",
        _one_feature(values),
        kinds=_NUMBER,
        cuts=edges,
        cut_splits=np.array([0, len(edges)], np.int64),
        num_categories=np.zeros(1, np.int32),
    )
    return np.array(bins[:, 0])


class Statistics(NamedTuple):
    """Sums by node and bin."""

    gradients: np.ndarray  # [nodes, bins, outputs]
    hessians: np.ndarray  # [nodes, bins, outputs], or [nodes, bins, outputs, outputs] if full
    counts: np.ndarray  # [nodes, bins]


class StatsAccumulator:
    """Sums one feature's gradients and Hessians by node and bin, over any number of batches.

    Bin 0 is for missing values, as in `bucketize`. For a categorical feature, category `c` is bin
    `c + 1`. Within a batch the sums are exact, so they do not depend on the order of the rows.

    Args:
        num_nodes: The number of nodes.
        num_bins: The number of bins, with that for missing values.
        num_outputs: The width of a gradient.
        full_hessian: Whether a Hessian is a matrix, and not only its diagonal.

    Example:
        ```python
        stats = tfbt.ops.StatsAccumulator(num_nodes=1, num_bins=3)
        stats.add([0, 0], bins=[1, 2], gradients=[-1.0, 1.0], hessians=[1.0, 1.0])
        print(stats.result().gradients)
        ```
    """

    def __init__(
        self, num_nodes: int, num_bins: int, num_outputs: int = 1, full_hessian: bool = False
    ) -> None:
        self.num_nodes = check_integer("num_nodes", num_nodes, 1)
        self.num_bins = check_integer("num_bins", num_bins, 2, 65536)
        self.num_outputs = check_integer("num_outputs", num_outputs, 1)
        self.full_hessian = bool(full_hessian)
        none = np.empty((0, self.num_outputs))
        # The totals, then the bins: [nodes, 1 + bins, lanes].
        self.histograms = np.array(self._sum(np.empty(0, np.int32), np.empty(0), none, none, None))

    def _sum(
        self, nodes: np.ndarray, ids: np.ndarray, gradients: Any, hessians: Any, cross: Any
    ) -> np.ndarray:
        num_cross = self.num_outputs * (self.num_outputs - 1) // 2 * self.full_hessian
        return run_parallel(
            "accumulate_stats",
            Batch(ids.astype(np.float32)[:, None]),
            kinds=np.array([Kind.CATEGORY], np.int32),
            cuts=np.empty(0),
            cut_splits=np.zeros(2, np.int64),
            num_categories=np.array([self.num_bins - 1], np.int32),
            node_ids=nodes,
            num_nodes=self.num_nodes,
            gradients=gradients.astype(np.float32),
            hessians=hessians.astype(np.float32),
            cross=np.zeros((0, num_cross), np.float32)
            if cross is None
            else cross.astype(np.float32),
            full_hessian=self.full_hessian,
        )["histograms"]

    def add(self, node_ids: Any, bins: Any, gradients: Any, hessians: Any) -> "StatsAccumulator":
        """Adds a batch of rows. Any weights are the caller's to multiply in.

        Args:
            node_ids: Each row's node.
            bins: Each row's bin.
            gradients: `[rows, outputs]`, or `[rows]` for one output.
            hessians: The same, or `[rows, outputs, outputs]` if they are full.

        Returns:
            This accumulator.
        """
        nodes, bins, size = np.asarray(node_ids), np.asarray(bins), self.num_outputs
        given = ("node_ids", nodes, self.num_nodes), ("bins", bins, self.num_bins)
        for name, ids, limit in given:
            if ids.ndim != 1 or (
                ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= limit)
            ):
                raise ValueError(f"{name} must be a vector of integers from 0 to {limit - 1}.")
        gradients, hessians = np.asarray(gradients), np.asarray(hessians)
        width = size * size if self.full_hessian else size
        if (len(nodes), gradients.size, hessians.size) != tuple(
            len(bins) * n for n in (1, size, width)
        ):
            raise ValueError(
                f"For {len(bins)} rows, the node ids, gradients or Hessians have the wrong size."
            )
        gradients, hessians = gradients.reshape(len(bins), size), hessians.reshape(len(bins), width)
        cross = np.empty((len(bins), 0))
        if self.full_hessian:
            square = hessians.reshape(len(bins), size, size)
            hessians, cross = np.diagonal(square, 0, 1, 2), square[(..., *np.triu_indices(size, 1))]
        if (hessians < 0).any():
            raise ValueError("hessians must not be negative on the diagonal.")
        self.histograms += self._sum(nodes.astype(np.int32), bins - 1.0, gradients, hessians, cross)
        return self

    def merge(self, other: "StatsAccumulator") -> "StatsAccumulator":
        """Adds what another accumulator has summed.

        Args:
            other: One of the same sizes.

        Returns:
            This accumulator.
        """
        sizes = [(a.num_nodes, a.num_bins, a.num_outputs, a.full_hessian) for a in (self, other)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"Cannot merge accumulators of sizes {sizes[0]} and {sizes[1]}.")
        self.histograms += other.histograms
        return self

    def reset(self) -> None:
        """Sets every sum to zero."""
        self.histograms[...] = 0

    def result(self) -> Statistics:
        """Reads the sums.

        Returns:
            A named tuple of `gradients`, `hessians` and `counts`, each by node and bin.
        """
        size, sums = self.num_outputs, self.histograms[:, 1:].copy()
        hessians, end = sums[..., size : 2 * size], 2 * size
        if self.full_hessian:
            rows, columns = np.triu_indices(size, 1)
            hessians, end = hessians[..., None] * np.eye(size), end + len(rows)
            hessians[..., rows, columns] = hessians[..., columns, rows] = sums[..., 2 * size : end]
        return Statistics(sums[..., :size], hessians, sums[..., end].astype(np.int64))
