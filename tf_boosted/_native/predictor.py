"""Runs a finished ensemble: its logits, its leaves and its Shapley values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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


def _joined(first: Batch, second: Batch) -> Batch:
    dense = np.concatenate([first.dense, second.dense])
    if not len(first.row_splits):
        return Batch(dense)
    splits = np.r_[first.row_splits, first.row_splits[-1] + second.row_splits[1:]]
    return Batch(dense, splits, *map(np.concatenate, zip(first[2:], second[2:], strict=True)))


class ShapleyGame(NamedTuple):
    trees: Mapping[str, np.ndarray]
    kinds: np.ndarray
    bias: np.ndarray
    tree_weights: np.ndarray  # As many trees are used as there are weights.
    players: np.ndarray  # An id for each feature.
    with_interactions: bool

    def play(
        self, batch: Batch, background: Batch | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values [rows, players, outputs], interactions, and the mean logits by the covers.

        Interactions are [rows, players, players, outputs] with a diagonal of 0, or have no rows.
        """
        inputs = self._asdict()
        count = np.int64(0 if background is None else len(background.dense))
        batch = batch if background is None else _joined(background, batch)
        found = run_parallel(
            "explain", batch, **inputs.pop("trees"), **inputs, num_background=count
        )
        return found["contributions"], found["interactions"], found["base"]
