"""The head for a mean with a standard deviation."""

import math

import numpy as np
import tensorflow as tf

from tf_boosted._native.losses import NativeLoss
from tf_boosted.data import labels
from tf_boosted.data.columns import Column
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble import links
from tf_boosted.heads.base import Head, serializable
from tf_boosted.heads.objective import NativeObjective, Objective

_LEAST_DEVIATION = 1e-4  # As a share of the labels' own.
_WIDEST_SCALE = 1e14  # The mean's curvature is the inverse of a variance, and must fit a float32.


def _mean_and_deviation(y: np.ndarray, weights: np.ndarray | None, team: Team) -> list[float]:
    mean = team.mean(y, weights)
    return [float(mean[0]), math.sqrt(team.mean(np.square(y - mean), weights)[0])]


class _NormalObjective(NativeObjective):
    def adjust_defaults(self, chosen: dict[str, float], num_rows: int, example: float) -> None:
        # A few rows say little about a deviation.
        chosen["l2"] = float(np.clip(num_rows / 100, 1, 30) * example)


@serializable
class NormalHead(Head):
    """A normal distribution for one label. It predicts `[rows, 2]`: mean and standard deviation.

    The logits are the mean and the logarithm of the deviation, and the loss is minus the log of
    the density. One offset for each row moves the mean. Keras's own metrics judge the mean.

    Example:
        ```python
        head = tfbt.heads.NormalHead()
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    loss_name = "normal log-likelihood"
    offset_reach, starts_at_best = (1.0, 0.0), True

    def declared(self) -> LabelSpec:
        return LabelSpec(2)

    def describe(self, y: Column) -> LabelSpec:
        return self.declared()

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        values = labels.real_labels(y)
        if values.shape[1] != 1:
            raise ValueError(f"NormalHead takes one label for each row; y has {values.shape[1]}.")
        return values

    def spread_of(self, y: Column, weights: np.ndarray | None, team: Team) -> float:
        mean, deviation = _mean_and_deviation(self.encode(y, self.declared()), weights, team)
        spread = deviation if deviation > 1e-14 * abs(mean) else abs(mean) or 1.0
        if not 1 / _WIDEST_SCALE <= spread <= _WIDEST_SCALE:
            raise ValueError(
                f"NormalHead needs labels that vary by {1 / _WIDEST_SCALE:g} to {_WIDEST_SCALE:g}, "
                f"but y varies by {spread:.3g}. Rescale y."
            )
        return spread

    def units(self, spec: LabelSpec) -> tuple[float, ...]:
        return spec.spread or 1.0, 1.0

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        z = (y[:, 0] - logits[:, 0]) * tf.exp(-logits[:, 1])
        return tf.square(z) / 2 + logits[:, 1] + math.log(2 * math.pi) / 2

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("normal", (_LEAST_DEVIATION * self.units(spec)[0],))

    def objective(self, spec: LabelSpec, team: Team) -> Objective:
        return _NormalObjective(self.native_loss(spec))

    def check_compiled_loss(self) -> None:
        raise ValueError("NormalHead has a loss of its own. For another, use CustomLossHead.")

    def for_keras_metric(self, predictions: tf.Tensor) -> tf.Tensor:
        return predictions[:, :1]

    def interval_form(self) -> tuple[str, float]:
        return "normal", 0.0

    def link(self, spec: LabelSpec) -> links.Link:
        return links.NORMAL

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        mean, deviation = _mean_and_deviation(rows.labels, rows.weights, team)
        return np.array([mean, math.log(max(deviation, _LEAST_DEVIATION * self.units(spec)[0]))])

    def curvature(self, spec: LabelSpec) -> float:
        return 1.0
