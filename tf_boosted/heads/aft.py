"""The head for accelerated failure times, whose objective can find the scale as it goes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._native.losses import Derivatives, NativeLoss, derive_in_graph
from tf_boosted._util.checks import check_choice, check_number
from tf_boosted.data.columns import Column
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.calibration import STANDARD_SURVIVAL, TimeScale
from tf_boosted.heads.base import MAX_LOG_STEP, serializable
from tf_boosted.heads.objective import NativeObjective, Objective
from tf_boosted.heads.survival import SurvivalHead

_SAMPLE_ROWS, _MOST_STEPS = 2048, 60
_LEAST_SCALE, _MOST_SCALE = 1e-3, 1e3
_LOG_ROOT_OF_TWO_PI = math.log(2 * math.pi) / 2


def _loss(distribution: str, scale: float) -> NativeLoss:
    return NativeLoss(f"aft_{distribution}", (scale,))


def _sample(logits: np.ndarray, rows: EncodedRows, team: Team, size: int) -> np.ndarray:
    """[(logit, time, event, weight), rows]. Events are drawn apart, as they may be rare."""
    weights = np.ones(len(logits)) if rows.weights is None else rows.weights.astype(np.float64)
    parts = []
    for event in (1, 0):
        own = np.flatnonzero((rows.labels[:, 1] == event) & (rows.labels[:, 0] > 0) & (weights > 0))
        first, count = team.span(len(own))
        step = count // size + 1
        own = own[-first % step :: step]
        parts += team.gather(
            [logits[own, 0], *rows.labels[own].T, weights[own] * rows.weight_unit * step]
        )
    sample = np.concatenate(parts, axis=1)
    return sample[:, np.lexsort(sample)]  # So that sums do not depend on who held which rows.


def _best_scale(distribution: str, sample: np.ndarray) -> float:
    """By Newton's method on the scale's inverse, in which the loss is convex."""
    logits, times, events, weights = sample
    if not events.any():
        return 1.0
    residuals, labels, seen = (
        np.log(times) - logits,
        np.column_stack([times, events]),
        weights @ events,
    )
    scale = max(math.sqrt(weights * events @ residuals**2 / seen), _LEAST_SCALE)
    for _ in range(_MOST_STEPS):
        _, slopes, bends, _ = _loss(distribution, scale).derive(logits[:, None], labels, None)
        pull, resistance = weights * residuals @ slopes[:, 0], weights * residuals**2 @ bends[:, 0]
        factor = np.clip(1 + (seen + pull) / (seen + resistance), 0.5, 2)
        scale, before = float(np.clip(scale / factor, _LEAST_SCALE, _MOST_SCALE)), scale
        if abs(scale / before - 1) < 1e-3:
            break
    return scale


def _example_losses(distribution: str, scale: Any, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    is_event, is_told = y[:, 1] > 0, y[:, 0] > 0
    log_times = tf.math.log(tf.where(is_told, y[:, 0], 1))
    scale = tf.cast(tf.convert_to_tensor(scale, tf.float64), y.dtype)
    z = (log_times - logits[:, 0]) / scale
    if distribution == "normal":
        of_event, far = z**2 / 2 + _LOG_ROOT_OF_TWO_PI, tf.maximum(z, 6)
        # Beyond 6 the mass is taken from a continued fraction, as float32 soon loses it.
        in_tail = of_event + tf.math.log(far + 1 / (far + 2 / (far + 3 / (far + 4 / far))))
        near = -tf.math.log(tf.math.erfc(tf.minimum(z, 6) / math.sqrt(2)) / 2)
        of_mass = tf.where(z > 6, in_tail, near)
    else:
        of_mass = tf.nn.softplus(z) if distribution == "logistic" else tf.exp(tf.minimum(z, 40))
        of_event = (2 if distribution == "logistic" else 1) * of_mass - z
    of_event += log_times + tf.math.log(scale)
    return tf.where(is_told, tf.where(is_event, of_event, of_mass), 0)


class ProfiledObjective(Objective):
    """The loss at whichever scale suits the present logits best."""

    is_heads_loss = logs_what_it_derives = spans_rows = True

    def __init__(self, distribution: str, team: Team) -> None:
        self._distribution, self._team = distribution, team

    def _scale(self, logits: np.ndarray, rows: EncodedRows) -> float:
        return _best_scale(self._distribution, _sample(logits, rows, self._team, _SAMPLE_ROWS))

    def derive(
        self, logits: np.ndarray, rows: EncodedRows, full_hessian: bool = False
    ) -> Derivatives:
        loss = _loss(self._distribution, self._scale(logits, rows))
        return loss.derive(logits, rows.labels, rows.weights)

    def settle(self, logits: np.ndarray, rows: EncodedRows) -> dict[str, np.ndarray]:
        return {"scale": np.array([self._scale(logits, rows)])}

    def derive_in_graph(
        self, settled: Mapping[str, Any], logits: Any, labels: Any, features: Any, is_full: bool
    ) -> Sequence[Any]:
        scale = settled["scale"]
        gradients, hessians = derive_in_graph(f"aft_{self._distribution}", scale, logits, labels)
        losses = _example_losses(self._distribution, scale[0], labels, logits)
        return losses, gradients, hessians, gradients[:, :0]


@serializable
class AFTHead(SurvivalHead):
    """An accelerated failure time: the log of the time is the logit, plus scaled noise.

    Labels are `[rows, 2]`: a time, and 1 for an event or 0 if the row is censored. It predicts
    the median time or, for "extreme", the time by which 63% have had the event.

    Args:
        distribution: That of the noise: "normal", "logistic", or "extreme" for Weibull times.
        scale: That of the noise. By default it is estimated along with the trees.

    Example:
        ```python
        head = tfbt.heads.AFTHead(distribution="extreme")
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    loss_name, risk_sign, starts_at_best = "accelerated failure time", -1, True

    def __init__(self, distribution: str = "normal", scale: float | None = None) -> None:
        self.distribution = check_choice("distribution", distribution, STANDARD_SURVIVAL)
        self.scale = None if scale is None else check_number("scale", scale, "(0, inf)")

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        values = super().encode(y, spec)
        if len(bad := np.flatnonzero((values[:, 0] == 0) & (values[:, 1] == 1))):
            raise ValueError(
                f"AFTHead takes the logarithm of each event's time, but row {bad[0]} of y has an "
                "event at time 0. Give it a small positive time, or use CoxHead."
            )
        return values

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return _example_losses(self.distribution, self.scale or 1.0, y, logits)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return _loss(self.distribution, self.scale or 1.0)

    def objective(self, spec: LabelSpec, team: Team) -> Objective:
        if self.scale is None:
            return ProfiledObjective(self.distribution, team)
        return NativeObjective(self.native_loss(spec))

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        sample = _sample(np.zeros((len(rows.labels), 1)), rows, team, 16 * _SAMPLE_ROWS)
        logits, times, events, weights = sample
        if not len(times):
            return np.zeros(1)
        logits += np.average(np.log(times), weights=weights)
        for _ in range(_MOST_STEPS * bool(events.any())):
            loss = _loss(self.distribution, self.scale or _best_scale(self.distribution, sample))
            _, slopes, bends, _ = loss.derive(logits[:, None], sample[1:3].T.copy(), None)
            limit = min(MAX_LOG_STEP, loss.parameters[0])
            step = np.clip(
                -weights @ slopes[:, 0] / (weights @ bends[:, 0] + 1e-300), -limit, limit
            )
            logits += step
            if abs(step) < 1e-5:
                break
        return logits[:1].copy()

    def curve(
        self, logits: np.ndarray, rows: EncodedRows, team: Team, num_held_rows: int
    ) -> TimeScale:
        scale = self.scale
        if scale is None or num_held_rows:
            scale = _best_scale(self.distribution, _sample(logits, rows, team, 16 * _SAMPLE_ROWS))
        return TimeScale(num_held_rows, self.distribution, scale)
