"""The learner's split finding, for use on its own: the best split of each node on one feature."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted._native.batch import Kind
from tf_boosted._native.library import num_threads, run
from tf_boosted._util.checks import check_choice
from tf_boosted.ops.accumulators import StatsAccumulator

_OPTIONS: dict[str, Any] = {
    "l1": 0.0,
    "l2": 0.0,
    "tree_complexity": 0.0,
    "min_node_weight": 0.0,
    "min_examples_per_leaf": 1.0,
    "category_smoothing": 0.0,
    "max_categories_per_split": 64,
    "oblivious": False,
}


@dataclasses.dataclass(frozen=True)
class Split:
    """A test that divides a node's rows, as the split finders give it.

    Args:
        gain: Its gain less `tree_complexity`, which may be negative.
        threshold: Numbers at or below it go left. None for a split on categories.
        categories: The categories that go left. None for a split on a number.
        missing_left: Whether missing values go left.
        left_value: The left child's value for each output.
        right_value: The right child's.
    """

    gain: float
    threshold: float | None
    categories: tuple[int, ...] | None
    missing_left: bool
    left_value: np.ndarray
    right_value: np.ndarray


def _find(
    stats: StatsAccumulator,
    histograms: np.ndarray,
    kind: Kind,
    cuts: Sequence[float],
    set_splits: bool,
    options: dict[str, Any],
) -> list[Split | None]:
    if unknown := sorted(options.keys() - _OPTIONS.keys()):
        raise TypeError(f"Unknown options {unknown}; the options are {list(_OPTIONS)}.")
    categorical = kind == Kind.CATEGORY
    if not categorical and len(cuts) + 2 != stats.num_bins:
        raise ValueError(
            f"{len(cuts)} cuts make {len(cuts) + 2} bins, but there are {stats.num_bins}."
        )
    stumps = run(
        "find_splits",
        histograms=histograms,
        num_outputs=stats.num_outputs,
        full_hessian=stats.full_hessian,
        kinds=np.array([kind], np.int32),
        cuts=np.array(cuts if len(cuts) or categorical else [math.inf], np.float64),
        cut_splits=np.array([0, 0 if categorical else max(len(cuts), 1)], np.int64),
        num_categories=np.array([(stats.num_bins - 1) * categorical], np.int32),
        set_splits=set_splits,
        dead_node_threshold=0.0,
        max_step=math.inf,
        num_threads=num_threads(),
        **{name: type(default)(options.get(name, default)) for name, default in _OPTIONS.items()},
    )

    def split_at(root: int) -> Split | None:
        feature, left, missing_left = stumps["nodes"][root].tolist()
        if feature < 0:
            return None
        keys = stumps["categories"]
        return Split(
            float(stumps["node_stats"][root, 0]),
            None if categorical else float(stumps["thresholds"][root]),
            tuple((keys[keys >> 32 == root] & 0xFFFFFFFF).tolist()) if categorical else None,
            bool(missing_left),
            *np.array(stumps["values"][left : left + 2]),
        )

    return [split_at(root) for root in stumps["trees"][:, 0]]


def find_dense_splits(
    stats: StatsAccumulator, cuts: Sequence[float], **options: Any
) -> list[Split | None]:
    """Finds each node's best threshold, and the best side for missing values.

    Args:
        stats: A `StatsAccumulator` that has summed the rows by their bins from `bucketize`.
        cuts: The thresholds between those bins.
        **options: `l1`, `l2`, `tree_complexity`, `min_node_weight` and `min_examples_per_leaf`, as
            in `LearnerConfig` but off by default, and `oblivious`, for one split for all nodes.

    Returns:
        A `Split` for each node, or None where no split is feasible.

    Example:
        ```python
        stats = tfbt.ops.StatsAccumulator(num_nodes=1, num_bins=3)
        stats.add([0, 0], bins=[1, 2], gradients=[-1.0, 1.0], hessians=[1.0, 1.0])
        (split,) = tfbt.ops.find_dense_splits(stats, cuts=[5.0], l2=1.0)
        ```
    """
    return _find(stats, stats.histograms, Kind.NUMBER, cuts, False, options)


def find_sparse_splits(
    stats: StatsAccumulator,
    totals: StatsAccumulator,
    cuts: Sequence[float],
    sparse_absent: str = "zero",
    **options: Any,
) -> list[Split | None]:
    """Finds each node's best threshold for a feature that only some rows store.

    Args:
        stats: A `StatsAccumulator` that has summed only the rows that store a value.
        totals: One that has summed all rows, in any bins.
        cuts: The thresholds between the bins of `stats`.
        sparse_absent: What the other rows hold: "zero" or "missing".
        **options: Those of `find_dense_splits`.

    Returns:
        A `Split` for each node, or None where no split is feasible.

    Example:
        ```python
        stats = tfbt.ops.StatsAccumulator(num_nodes=1, num_bins=3)
        stats.add([0, 0], bins=[1, 2], gradients=[-1.0, 1.0], hessians=[1.0, 1.0])
        totals = tfbt.ops.StatsAccumulator(num_nodes=1, num_bins=3).merge(stats)
        totals.add([0], bins=[0], gradients=[2.0], hessians=[1.0])
        (split,) = tfbt.ops.find_sparse_splits(stats, totals, cuts=[5.0])
        ```
    """
    kinds = {"zero": Kind.SPARSE_ZERO, "missing": Kind.SPARSE_MISSING}
    check_choice("sparse_absent", sparse_absent, kinds)
    if totals.histograms[:, 0].shape != stats.histograms[:, 0].shape:
        raise ValueError("totals must have the same nodes and outputs as stats.")
    histograms = np.concatenate([totals.histograms[:, :1], stats.histograms[:, 1:]], axis=1)
    return _find(stats, histograms, kinds[sparse_absent], cuts, False, options)


def find_categorical_splits(
    stats: StatsAccumulator, categorical_split: str = "set", **options: Any
) -> list[Split | None]:
    """Finds each node's best split on categories.

    Args:
        stats: A `StatsAccumulator` in which category `c` is bin `c + 1`.
        categorical_split: "set" for a set of categories against the rest, or "equality" for one.
        **options: Those of `find_dense_splits`, and for sets `category_smoothing` and
            `max_categories_per_split`.

    Returns:
        A `Split` for each node, or None where no split is feasible.

    Example:
        ```python
        stats = tfbt.ops.StatsAccumulator(num_nodes=1, num_bins=3)
        stats.add([0, 0], bins=[1, 2], gradients=[-1.0, 1.0], hessians=[1.0, 1.0])
        (split,) = tfbt.ops.find_categorical_splits(stats)
        ```
    """
    check_choice("categorical_split", categorical_split, ("set", "equality"))
    return _find(stats, stats.histograms, Kind.CATEGORY, (), categorical_split == "set", options)
