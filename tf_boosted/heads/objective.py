"""What training minimises, and where its derivatives come from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_boosted._native.losses import Derivatives, NativeLoss
from tf_boosted.data.examples import EncodedRows

SMOOTHING_ROWS = 4096


def smoothing(sample: np.ndarray) -> float:
    """What to add to each row's distance from a kink, lest the nearest row outweigh all others.

    It follows the smaller of a sample of distances as they shrink, and is blind to outliers.
    """
    ordered = np.append(np.sort(sample[sample > 0]), 1)
    size = len(ordered) - 1
    median = ordered[size // 2]
    return float(np.clip(ordered[size // 10], median / 10, median / 4))


def weighted_sum(losses: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.sum(losses if weights is None else losses * weights, dtype=np.float64))


class Objective:
    """Takes float64 logits [rows, outputs], offsets included.

    A team must derive together. Losses are each worker's own.
    """

    native: NativeLoss | None = None  # If set, the booster derives it without leaving C++.
    is_heads_loss = False  # Whether the head's curvature and best constant apply.
    logs_what_it_derives = False  # Whether `derive_whole` gives the loss that `total_loss` would.
    # Whether a loss is of all workers' rows at once. It is then taken together, and not by batch.
    spans_rows = False

    def derive(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool = False
    ) -> Derivatives:
        raise NotImplementedError

    def derive_whole(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool
    ) -> Derivatives:
        """For a round in memory, which sees the same rows as every other."""
        return self.derive(logits, rows, full_hessian)

    def total_loss(self, logits: np.ndarray, rows: EncodedRows) -> float:
        return self.derive(logits, rows).total_loss

    def settle(self, logits: np.ndarray, rows: EncodedRows) -> dict[str, np.ndarray]:
        """What `derive` would take from all of these rows, for `derive_in_graph` on others."""
        return {}

    def derive_in_graph(
        self, settled: Mapping[str, Any], logits: Any, labels: Any, features: Any, is_full: bool
    ) -> Sequence[Any]:
        """Each row's loss, gradients, Hessians and cross terms, where rows stand alone."""
        raise NotImplementedError

    def adjust_defaults(self, chosen: dict[str, float], num_rows: int, example: float) -> None:
        """Changes the settings that were chosen from the data. `example` is one row's Hessian."""


class NativeObjective(Objective):
    native: NativeLoss
    is_heads_loss = True

    def __init__(self, native: NativeLoss) -> None:
        self.native = native

    def derive(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool = False
    ) -> Derivatives:
        return self.native.derive(logits, rows.labels, rows.weights)
