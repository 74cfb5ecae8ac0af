"""Runs a finished ensemble: its logits, its leaves and its Shapley values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted._native.batch import Batch, blocks
from tf_boosted._native.library import Handle, constant, rows_per_call, run, run_parallel


def _part(batch: Batch, rows: slice) -> Batch:
    if not len(batch.row_splits):
        return Batch(batch.dense[rows])
    splits = batch.row_splits[rows.start : rows.stop + 1]
    held = slice(splits[0], splits[-1])
    sparse = splits - splits[0], batch.sparse_features[held], batch.sparse_values[held]
    return Batch(batch.dense[rows], *sparse)


class Predictor:
    """An ensemble that has been checked and prepared. Any number of threads may share it."""

    def __init__(
        self, trees: Mapping[str, np.ndarray], kinds: np.ndarray, bias: np.ndarray
    ) -> None:
        self._handle = Handle(run("predictor_create", kinds=kinds, bias=bias, **trees))

    def _run(self, op: str, batch: Batch, steps_per_row: int, **inputs: Any) -> np.ndarray:
        inputs["handle"] = constant(self._handle.id, "int64")
        num_rows, size = len(batch.dense), rows_per_call(steps_per_row)
        if num_rows <= size:
            return run_parallel(op, batch, **inputs)
        return np.concatenate(
            [run_parallel(op, _part(batch, r), **inputs) for r in blocks(num_rows, size)]
        )

    def logits(self, batch: Batch, tree_weights: np.ndarray) -> np.ndarray:
        """float64 [rows, outputs], from as many trees as there are weights."""
        return self._run("predict", batch, len(tree_weights), tree_weights=tree_weights)

    def leaves(self, batch: Batch, num_trees: int) -> np.ndarray:
        """int32 [rows, num_trees]: node ids within each tree."""
        return self._run("predict_leaves", batch, num_trees, num_trees=num_trees)


def shapley_values(
    trees: Mapping[str, np.ndarray],
    kinds: np.ndarray,
    bias: np.ndarray,
    tree_weights: np.ndarray,
    players: np.ndarray,
    batch: Batch,
) -> tuple[np.ndarray, np.ndarray]:
    """float64 values [rows, players, outputs], and the logits [outputs] with no player present.

    `players` has an id for each feature. As many trees are used as there are weights.
    """
    inputs = {"kinds": kinds, "players": players, "bias": bias, "tree_weights": tree_weights}
    results = run_parallel("explain", batch, **inputs, **trees)
    return results["contributions"], results["base"]
