"""The native learner's workspace: binned rows, their logits and the tree that is growing."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from tf_boosted._native.batch import Batch, blocks
from tf_boosted._native.library import Handle, as_tensor, constant, num_threads, run, weights_input
from tf_boosted._native.losses import Derivatives

TRAINING_SET, VALIDATION_SET, SAMPLE_SET = range(3)


class RowSource(Protocol):
    num_rows: int

    def batch(self, rows: slice) -> Batch: ...


class RoundUpdate(NamedTuple):
    trees: dict[str, np.ndarray]  # The newest round, in place of any unfinished trees.
    finished: bool
    earlier_weights: np.ndarray  # Empty, unless dropout has changed them.


class Reducer(Protocol):
    """Combines arrays over all who hold part of the rows."""

    size: int

    def sum(self, array: ArrayLike) -> np.ndarray: ...

    def max(self, array: ArrayLike) -> np.ndarray: ...


def _as_update(outputs: dict[str, np.ndarray]) -> RoundUpdate:
    finished, earlier_weights = bool(outputs.pop("finished")), outputs.pop("earlier_weights")
    return RoundUpdate(outputs, finished, earlier_weights)


class NativeLearner:
    """`inputs` are those of the op TfbtLearnerCreate."""

    def __init__(self, **inputs: Any) -> None:
        created = run("learner_create", **inputs)
        self.inputs = inputs
        self._handle = Handle(created["handle"])
        self._num_outputs = len(inputs["bias"])
        self._threads = num_threads()
        # Where each feature's bins begin in a histogram, and where the last one's end.
        self.offsets: np.ndarray = created["offsets"]

    def close(self) -> None:
        self._handle.close()

    def _run(self, op: str, batch: Batch | None = None, /, **inputs: Any) -> Any:
        handle, threads = constant(self._handle.id, "int64"), constant(self._threads, "int32")
        return run(f"learner_{op}", batch, handle=handle, num_threads=threads, **inputs)

    def load(
        self,
        row_set: int,
        table: RowSource,
        labels: np.ndarray,
        weights: np.ndarray | None,
        offsets: np.ndarray | None,
    ) -> None:
        weights = weights_input(weights)
        offsets = np.empty((0, self._num_outputs)) if offsets is None else offsets
        for rows in blocks(table.num_rows):
            self._run(
                "load",
                table.batch(rows),
                row_set=row_set,
                num_rows=table.num_rows,
                first_row=rows.start,
                labels=labels[rows],
                example_weights=weights[rows],
                logit_offsets=offsets[rows],
            )

    def row_hashes(self) -> np.ndarray:
        """uint64, equal for training rows with the same bins, labels, weight and offsets."""
        return self._run("hash_rows").view(np.uint64)

    def set_row_keys(self, keys: np.ndarray) -> None:
        """What sampling draws the training rows by, in place of their positions."""
        self._run("set_row_keys", keys=keys.view(np.int64))

    def logits(
        self, row_set: int, tree_weights: np.ndarray | None = None, for_training: bool = False
    ) -> np.ndarray:
        weights = weights_input(tree_weights)
        return self._run("logits", row_set=row_set, tree_weights=weights, for_training=for_training)

    def total_loss(self, row_set: int, tree_weights: np.ndarray | None = None) -> float:
        return float(self._run("loss", row_set=row_set, tree_weights=weights_input(tree_weights)))

    def set_derivatives(self, derivatives: Derivatives) -> None:
        _, gradients, hessians, cross = derivatives
        cross = np.empty((len(gradients), 0), np.float32) if cross is None else cross
        self._run(
            "set_derivatives",
            gradients=as_tensor(gradients),
            hessians=as_tensor(hessians),
            cross=cross,
        )

    def boost(self, learning_rate: float, reducer: Reducer) -> RoundUpdate:
        """Grows from all holders' loaded rows, for as long as the present derivatives hold."""
        combined = np.empty(0)
        while True:
            outputs = self._run(
                "boost", learning_rate=learning_rate, shared=reducer.size > 1, combined=combined
            )
            pending, is_max = outputs.pop("pending"), outputs.pop("pending_is_max")
            if not len(pending):
                return _as_update(outputs)
            combined = reducer.max(pending) if is_max else reducer.sum(pending)

    def accumulate(self) -> tuple[np.ndarray, float]:
        """The loaded rows' histograms, [leaves, bins, lanes], and their native loss."""
        found = self._run("accumulate")
        return found["histograms"], float(found["total_loss"])

    def grow(self, histograms: np.ndarray, learning_rate: float) -> RoundUpdate:
        return _as_update(self._run("grow", histograms=histograms, learning_rate=learning_rate))

    def finish(self, learning_rate: float) -> RoundUpdate:
        return _as_update(self._run("finish", learning_rate=learning_rate))
