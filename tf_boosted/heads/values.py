"""Heads for amounts and counts."""

import math

import numpy as np
import tensorflow as tf

from tf_boosted._native.losses import NativeLoss
from tf_boosted._util.checks import check_number
from tf_boosted.data.columns import Column
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble import links
from tf_boosted.heads.base import MAX_LOG_STEP, LabelDimensionHead, serializable
from tf_boosted.heads.objective import NativeObjective, Objective

# The links that keep a regressor's predictions where these Keras losses are defined.
_LINKS = {
    "poisson": "exp",
    "meansquaredlogarithmicerror": "exp",
    "binarycrossentropy": "sigmoid",
    "binaryfocalcrossentropy": "sigmoid",
}


@serializable
class RegressionHead(LabelDimensionHead):
    """Numbers, by squared error. It predicts their means.

    Args:
        label_dimension: The number of labels in a row. By default, as many as there are.

    Example:
        ```python
        head = tfbt.heads.RegressionHead()
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    keras_losses = ("mean_squared_error",)
    loss_name = "squared error"

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(logits - y), axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("squared")

    def link_for(self, loss_name: str) -> str:
        return _LINKS.get(loss_name, "")

    def link(self, spec: LabelSpec) -> links.Link:
        return {"exp": links.EXP, "sigmoid": links.SIGMOID}.get(spec.link, links.IDENTITY)

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        return np.zeros(spec.num_outputs) if spec.link else team.mean(rows.labels, rows.weights)

    def curvature(self, spec: LabelSpec) -> float:
        return 2 / spec.num_outputs


class _LogLinkHead(LabelDimensionHead):
    label_range = (0.0, math.inf)
    step_limit = MAX_LOG_STEP
    power = 1.0

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        low, high = 1 - self.power, 2 - self.power
        seen = y * (tf.exp(low * logits) / low if low else logits)
        return tf.reduce_mean(tf.exp(high * logits) / high - seen, axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("tweedie", (self.power,))

    def link(self, spec: LabelSpec) -> links.Link:
        return links.EXP

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        means = team.mean(rows.labels, rows.weights)
        return np.log(np.where(means > 0, means, 1e-9))

    def interval_form(self) -> tuple[str, float]:
        return "power", self.power / 2


@serializable
class PoissonHead(_LogLinkHead):
    """Counts. It predicts their mean, and the logit is the logarithm of that.

    Args:
        label_dimension: The number of labels in a row. By default, as many as there are.

    Example:
        ```python
        head = tfbt.heads.PoissonHead()
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    keras_losses = ("poisson",)
    loss_name = "Poisson"


@serializable
class TweedieHead(_LogLinkHead):
    """Amounts that are often zero. It predicts their mean, and the logit is its logarithm.

    Args:
        power: The variance grows as the mean to this power, which is between 1 and 2.
        label_dimension: The number of labels in a row. By default, as many as there are.

    Example:
        ```python
        head = tfbt.heads.TweedieHead(power=1.3)
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    loss_name = "Tweedie"

    def __init__(self, power: float = 1.5, label_dimension: int | None = None) -> None:
        super().__init__(label_dimension)
        self.power = check_number("power", power, "(1, 2)")


class _GammaObjective(NativeObjective):
    def adjust_defaults(self, chosen: dict[str, float], num_rows: int, example: float) -> None:
        # The mean of a few skewed amounts is mostly too low, which is what this loss punishes.
        chosen["min_node_weight"] = min(num_rows / 200, 10) * example


@serializable
class GammaHead(_LogLinkHead):
    """Positive amounts whose spread grows with their mean, such as the size of a claim.

    It predicts the mean, and the logit is its logarithm. The loss is half the deviance.

    Args:
        label_dimension: The number of labels in a row. By default, as many as there are.

    Example:
        ```python
        head = tfbt.heads.GammaHead()
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    loss_name = "Gamma"
    label_range = (-math.inf, math.inf)  # `encode` has more to say.
    power, starts_at_best = 2.0, True

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        values = super().encode(y, spec)
        if (outside := values[values <= 0]).size:
            raise ValueError(
                f"GammaHead needs positive labels, but y has {outside[0]:g}. For amounts that may "
                "be zero, use TweedieHead."
            )
        return values

    def are_valid(self, y: tf.Tensor) -> tf.Tensor:
        return y > 0

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        log_ratios = tf.math.log(y) - logits
        return tf.reduce_mean(tf.exp(log_ratios) - log_ratios - 1, axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("gamma")

    def objective(self, spec: LabelSpec, team: Team) -> Objective:
        return _GammaObjective(self.native_loss(spec))

    def curvature(self, spec: LabelSpec) -> float:
        return 1 / spec.num_outputs
