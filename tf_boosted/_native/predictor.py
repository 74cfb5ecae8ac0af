"""The native predictor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_boosted._checks import check_integer
from tf_boosted.ops.batch import Batch, Kind, blocks
from tf_boosted.ops.library import Handle, constant, num_threads, rows_per_call, run


def _part(batch: Batch, rows: slice) -> Batch:
    if not len(batch.row_splits):
        return Batch(batch.dense[rows])
    splits = batch.row_splits[rows.start : rows.stop + 1]
    held = slice(splits[0], splits[-1])
    return Batch(
        batch.dense[rows],
        splits - splits[0],
        batch.sparse_features[held],
        batch.sparse_values[held],
    )


class Predictor:
    """An ensemble that has been checked and prepared. Any number of threads may share it."""

    def __init__(
        self, trees: Mapping[str, np.ndarray], kinds: np.ndarray, bias: np.ndarray
    ) -> None:
        self._handle = Handle(run("predictor_create", kinds=kinds, bias=bias, **trees))

    def _run(self, op: str, batch: Batch, steps_per_row: int, **inputs: Any) -> np.ndarray:
        inputs["handle"] = constant(self._handle.id, "int64")
        inputs["num_threads"] = constant(num_threads(), "int32")
        num_rows, size = len(batch.dense), rows_per_call(steps_per_row)
        if num_rows <= size:
            return run(op, batch, **inputs)
        return np.concatenate([run(op, _part(batch, r), **inputs) for r in blocks(num_rows, size)])

    def logits(self, batch: Batch, tree_weights: np.ndarray) -> np.ndarray:
        """float64 [rows, outputs], from as many trees as there are weights."""
        return self._run("predict", batch, len(tree_weights), tree_weights=tree_weights)

    def leaves(self, batch: Batch, num_trees: int) -> np.ndarray:
        """int32 [rows, num_trees]: node ids within each tree."""
        return self._run("predict_leaves", batch, num_trees, num_trees=num_trees)


def predict(features: Any, trees: Sequence[Any], bias: Any = 0.0) -> np.ndarray:
    """The sum of `bias` and the trees' leaves for each row of a matrix, float64 [rows, outputs].

    A tree is a leaf's value (a number or a vector), or a tuple `(feature, split, left, right)` of
    a column's index, a `Split` and two trees. In a categorical column the values are ids.
    """
    matrix = np.asarray(features, np.float64)
    if matrix.ndim != 2:
        raise ValueError(f"features must have shape [rows, columns]; received {matrix.shape}.")
    kinds = np.full(matrix.shape[1], Kind.NUMBER, np.int32)
    queue: list[Any] = []
    roots: list[tuple[int, ...]] = []
    nodes: list[tuple[int, ...]] = []
    thresholds, keys = [], []
    for tree in trees:
        roots.append((len(queue), 0, len(roots), 0, 1))
        queue.append(tree)
        while len(nodes) < len(queue):
            if not isinstance(queue[len(nodes)], tuple):
                nodes.append((-1, 0, 0))
                thresholds.append(0.0)
                continue
            feature, split, *children = queue[len(nodes)]
            check_integer("A tree's feature", feature, 0, len(kinds) - 1)
            if split.categories is not None:
                kinds[feature] = Kind.CATEGORY
                keys += [len(nodes) << 32 | category for category in sorted(split.categories)]
            nodes.append((feature, len(queue), split.missing_left))
            thresholds.append(split.threshold or 0.0)
            queue += children
    start, *values = np.broadcast_arrays(
        np.atleast_1d(bias), *(0.0 if isinstance(item, tuple) else item for item in queue)
    )
    arrays: dict[str, np.ndarray] = {
        "trees": np.array(roots, np.int32).reshape(-1, 5),
        "weights": np.ones(len(roots), np.float32),
        "nodes": np.array(nodes, np.int32).reshape(-1, 3),
        "thresholds": np.array(thresholds, np.float64),
        "node_stats": np.zeros((len(nodes), 2)),
        "values": np.array(values, np.float32).reshape(-1, len(start)),
        "categories": np.array(keys, np.int64),
    }
    predictor = Predictor(arrays, kinds, start.astype(np.float64))
    return np.array(predictor.logits(Batch(matrix), arrays["weights"]))
