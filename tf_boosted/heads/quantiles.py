"""The head for quantiles, whose objective keeps them from drifting inwards on new data.

Trees bend towards the rows that they are fitted on, so more new labels than old fall outside a
quantile. A few rows are kept from the trees to measure that gap, and each round aims as much
further out. It depends only on the present logits, so training can stop and resume at any round.
"""

import functools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._native.losses import Derivatives, NativeLoss, derive_in_graph
from tf_boosted._util.checks import check_number
from tf_boosted.data.columns import Column
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble import links
from tf_boosted.heads.base import LabelDimensionHead, serializable
from tf_boosted.heads.objective import SMOOTHING_ROWS, Objective, smoothing

_FEWEST_ROWS = 2000  # With fewer, the gap could not be told from noise.
_HELD_SHARE, _MOST_HELD = 0.08, 5000
_MOST_OF_TAIL = 0.8


@functools.lru_cache(maxsize=1)
def _held_rows(first: int, num_rows: int, all_rows: int) -> np.ndarray:
    """For the rows from `first` on, among those of all workers."""
    generator = np.random.Generator(np.random.PCG64(0).advance(first))
    return generator.random(num_rows) < min(_HELD_SHARE, _MOST_HELD / all_rows)


def _aimed_levels(
    levels: np.ndarray,
    covered: np.ndarray,
    weights: np.ndarray | None,
    held: np.ndarray,
    team: Team,
) -> np.ndarray:
    """`covered` is [rows, outputs]: whether each label is at or below its prediction."""
    weights = np.ones(len(covered)) if weights is None else weights.astype(np.float64)
    own = [
        np.r_[part @ covered, part.sum(), np.square(part).sum()]
        for part in (weights * held, weights * ~held)
    ]
    sums = team.sum(own)
    unseen, seen = sums[:, :-2] / sums[:, -2:-1]
    held_weight, held_squares = sums[0, -2:]
    inwards = np.sign(0.5 - levels)
    gap = np.maximum((unseen - seen) * inwards, 1e-12)
    # A gap that could be noise is ignored, and a wide one is taken almost whole.
    variance = levels * (1 - levels) * held_squares / held_weight**2
    shift = np.clip(gap - 2 * variance / gap, 0, _MOST_OF_TAIL * np.minimum(levels, 1 - levels))
    return levels - inwards * shift


class PinballObjective(Objective):
    """Native too, but its smoothing has to be taken from all rows before any is derived."""

    is_heads_loss = True

    def __init__(self, quantiles: tuple[float, ...], team: Team) -> None:
        self._quantiles, self._team = quantiles, team

    def _loss(self, logits: np.ndarray, rows: EncodedRows, levels: Iterable[float]) -> NativeLoss:
        distances = np.abs(self._team.sample(logits - rows.labels, SMOOTHING_ROWS)).T
        return NativeLoss("pinball", (*levels, *map(smoothing, distances)))

    def _derive(
        self, logits: np.ndarray, rows: EncodedRows, levels: Iterable[float]
    ) -> Derivatives:
        return self._loss(logits, rows, levels).derive(logits, rows.labels, rows.weights)

    def settle(self, logits: np.ndarray, rows: EncodedRows) -> dict[str, np.ndarray]:
        return {"parameters": np.array(self._loss(logits, rows, self._quantiles).parameters)}

    def derive_in_graph(
        self, settled: Mapping[str, Any], logits: Any, labels: Any, features: Any, is_full: bool
    ) -> Sequence[Any]:
        gradients, hessians = derive_in_graph("pinball", settled["parameters"], logits, labels)
        losses = tf.reduce_sum(tf.cast(gradients, tf.float64) * (logits - labels), axis=1)
        return losses, gradients, hessians, gradients[:, :0]

    def derive(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool = False
    ) -> Derivatives:
        return self._derive(logits, rows, self._quantiles)

    def derive_whole(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool
    ) -> Derivatives:
        first, all_rows = self._team.span(len(logits))
        if all_rows < _FEWEST_ROWS or self._quantiles[0] == self._quantiles[-1] == 0.5:
            return self.derive(logits, rows)
        held = _held_rows(first, len(logits), all_rows)
        wanted, covered = np.array(self._quantiles), rows.labels <= logits
        levels = _aimed_levels(wanted, covered, rows.weights, held, self._team)
        total_loss, gradients, hessians, _ = self._derive(logits, rows, levels)
        seen = ~held[:, None]
        return Derivatives(total_loss, gradients * seen, hessians * seen)

    def total_loss(self, logits: np.ndarray, rows: EncodedRows) -> float:
        loss = NativeLoss("pinball", self._quantiles + (1.0,) * len(self._quantiles))
        return loss.derive(logits, rows.labels, rows.weights).total_loss

    def adjust_defaults(self, chosen: dict[str, float], num_rows: int, example: float) -> None:
        # Its stand-in curvature is noisy, so splits are better for leaning on it less.
        chosen["l2"] = float(np.clip(num_rows / 100, 1, 300) * example)
        if "max_leaves" in chosen:  # Larger trees draw the quantiles inwards on new data.
            chosen["max_leaves"] = int(np.clip(num_rows**0.5 / 7, 16, 64))


@serializable
class QuantileHead(LabelDimensionHead):
    """Several quantiles of one label, or one quantile of several labels, by the pinball loss.

    Predictions have a column for each quantile, in the order given, and never cross.

    Args:
        quantiles: One level between 0 and 1, or several.
        label_dimension: The number of labels in a row. By default, as many as there are.

    Example:
        ```python
        head = tfbt.heads.QuantileHead([0.1, 0.5, 0.9])
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    loss_name = "pinball"

    def __init__(
        self, quantiles: float | Sequence[float], label_dimension: int | None = None
    ) -> None:
        super().__init__(label_dimension)
        given: Any = [quantiles] if isinstance(quantiles, numbers.Real) else quantiles
        self.quantiles = [check_number("quantiles", quantile, "(0, 1)") for quantile in given]
        if len(set(self.quantiles)) < max(len(self.quantiles), 1):
            raise ValueError(f"quantiles must be one or more distinct values; got {quantiles!r}.")
        if len(self.quantiles) > 1 and label_dimension not in (None, 1):
            raise ValueError("Several quantiles and label_dimension above 1 cannot be combined.")

    def _width(self) -> int | None:
        return len(self.quantiles) if len(self.quantiles) > 1 else self.label_dimension

    def _levels(self, spec: LabelSpec) -> list[float]:
        return self.quantiles * (spec.num_outputs // len(self.quantiles))

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        count = len(self.quantiles)
        return np.tile(super().encode(y, LabelSpec(spec.num_outputs // count)), count)

    def repeated(self, y: tf.Tensor) -> tf.Tensor:
        return tf.tile(y, [1, len(self.quantiles)])

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        levels, residuals = tf.constant(self.quantiles, logits.dtype), logits - y
        return tf.reduce_mean(tf.where(residuals < 0, -levels, 1 - levels) * residuals, axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("pinball", tuple(self._levels(spec)))

    def objective(self, spec: LabelSpec, team: Team) -> Objective:
        return PinballObjective(tuple(self._levels(spec)), team)

    def has_one_scale(self, spec: LabelSpec) -> bool:
        return len(self.quantiles) > 1

    def interval_form(self) -> tuple[str, float]:
        return "quantiles" if len(self.quantiles) > 1 else "plain", 0.0

    def link(self, spec: LabelSpec) -> links.Link:
        several = len(self.quantiles) > 1
        return links.sorted_like(tuple(self.quantiles)) if several else links.IDENTITY

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        levels = zip(rows.labels.T, self._levels(spec), strict=True)
        return np.array([team.quantile(values, level, rows.weights) for values, level in levels])
