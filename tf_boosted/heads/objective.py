"""What training minimises, and where its derivatives come from."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf_boosted.ops.losses import Derivatives, NativeLoss, lambda_rank
from tf_boosted.training import calibration
from tf_boosted.training.task import Items
from tf_boosted.training.team import Team

_LAMBDA_RANK_PLACES = 30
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
    """Takes float64 logits [items, outputs], offsets included.

    A team must derive together. Losses are each worker's own.
    """

    native: NativeLoss | None = None  # If set, the learner derives it without leaving C++.
    is_heads_loss = False  # Whether the head's curvature and best constant apply.
    logs_what_it_derives = False  # Whether `derive_whole` gives the loss that `total_loss` would.

    def derive(self, logits: np.ndarray, items: Items, full_hessian: bool = False) -> Derivatives:
        raise NotImplementedError

    def derive_whole(self, logits: np.ndarray, items: Items, full_hessian: bool) -> Derivatives:
        """For a round in memory, which sees the same rows as every other."""
        return self.derive(logits, items, full_hessian)

    def total_loss(self, logits: np.ndarray, items: Items) -> float:
        return self.derive(logits, items).total_loss


class NativeObjective(Objective):
    native: NativeLoss
    is_heads_loss = True

    def __init__(self, native: NativeLoss) -> None:
        self.native = native

    def derive(self, logits: np.ndarray, items: Items, full_hessian: bool = False) -> Derivatives:
        return self.native.derive(logits, items.labels, items.weights)


class PinballObjective(Objective):
    """Native too, but its smoothing has to be taken from all rows before any is derived."""

    is_heads_loss = True

    def __init__(self, quantiles: tuple[float, ...], team: Team) -> None:
        self._quantiles, self._team = quantiles, team

    def _derive(self, logits: np.ndarray, items: Items, levels: Any) -> Derivatives:
        distances = np.abs(self._team.sample(logits - items.labels, SMOOTHING_ROWS)).T
        loss = NativeLoss("pinball", (*levels, *map(smoothing, distances)))
        return loss.derive(logits, items.labels, items.weights)

    def derive(self, logits: np.ndarray, items: Items, full_hessian: bool = False) -> Derivatives:
        return self._derive(logits, items, self._quantiles)

    def derive_whole(self, logits: np.ndarray, items: Items, full_hessian: bool) -> Derivatives:
        first, all_rows = self._team.span(len(logits))
        if all_rows < calibration.FEWEST_ROWS or self._quantiles[0] == self._quantiles[-1] == 0.5:
            return self.derive(logits, items)
        held = calibration.held_rows(first, len(logits), all_rows)
        levels = calibration.aimed_levels(
            np.array(self._quantiles), items.labels <= logits, items.weights, held, self._team
        )
        total_loss, gradients, hessians, _ = self._derive(logits, items, levels)
        seen = ~held[:, None]
        return Derivatives(total_loss, gradients * seen, hessians * seen)

    def total_loss(self, logits: np.ndarray, items: Items) -> float:
        loss = NativeLoss("pinball", self._quantiles + (1.0,) * len(self._quantiles))
        return loss.derive(logits, items.labels, items.weights).total_loss


class LambdaRankObjective(Objective):
    logs_what_it_derives = True

    def derive(self, logits: np.ndarray, items: Items, full_hessian: bool = False) -> Derivatives:
        assert items.query_splits is not None
        losses, gradients, hessians = lambda_rank(
            logits[:, 0], items.labels[:, 0], items.query_splits, _LAMBDA_RANK_PLACES
        )
        return Derivatives(weighted_sum(losses, items.weights), gradients, hessians)
