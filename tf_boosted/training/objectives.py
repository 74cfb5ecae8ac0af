"""What training minimises, and where its derivatives come from."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._links import IDENTITY
from tf_boosted.data.labels import LabelSpec
from tf_boosted.heads import RegressionHead
from tf_boosted.ops.losses import Derivatives, NativeLoss, lambda_rank
from tf_boosted.training import calibration, conventions
from tf_boosted.training.ranking import QueryTask
from tf_boosted.training.task import Items, Task
from tf_boosted.training.team import Team

_LAMBDA_RANK_PLACES = 30
_SMOOTHING_ROWS = 4096
# A row's curvature counts as absent below this share of its stand-in: a share that squared error
# never falls to for a regressor's loss, and one that cross-entropy hardly does for any other.
_FLAT_RESIDUAL_LOSS, _FLAT = 0.2, 1e-3
# The links that keep a regressor's predictions where these Keras losses are defined.
_LINKS = {
    "poisson": "exp",
    "meansquaredlogarithmicerror": "exp",
    "binarycrossentropy": "sigmoid",
    "binaryfocalcrossentropy": "sigmoid",
}


def _smoothing(sample: np.ndarray) -> float:
    """What to add to each row's distance from a kink, lest the nearest row outweigh all others.

    It follows the smaller of a sample of distances as they shrink, and is blind to outliers.
    """
    ordered = np.append(np.sort(sample[sample > 0]), 1)
    size = len(ordered) - 1
    median = ordered[size // 2]
    return float(np.clip(ordered[size // 10], median / 10, median / 4))


def _weighted_sum(losses: np.ndarray, weights: np.ndarray | None) -> float:
    return float(np.sum(losses if weights is None else losses * weights, dtype=np.float64))


class Objective:
    """Takes float64 logits [items, outputs], offsets included.

    A team must derive together. Losses are each worker's own.
    """

    native: NativeLoss | None = None  # If set, the learner derives it without leaving C++.
    is_heads_loss = False  # Whether the head's curvature and best constant apply.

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
        distances = np.abs(self._team.sample(logits - items.labels, _SMOOTHING_ROWS)).T
        loss = NativeLoss("pinball", (*levels, *map(_smoothing, distances)))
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
    def derive(self, logits: np.ndarray, items: Items, full_hessian: bool = False) -> Derivatives:
        assert items.query_splits is not None
        losses, gradients, hessians = lambda_rank(
            logits[:, 0], items.labels[:, 0], items.query_splits, _LAMBDA_RANK_PLACES
        )
        return Derivatives(_weighted_sum(losses, items.weights), gradients, hessians)


class AutodiffObjective(Objective):
    """Differentiates a Keras loss, or the head's own, through whatever the task puts before it."""

    def __init__(
        self, task: Task, spec: LabelSpec, loss: Any, dtype: str, eager: bool, team: Team
    ) -> None:
        self._team = team
        self._task, self._spec, self._loss, self._dtype = task, spec, loss, dtype
        self.is_heads_loss = (
            loss is None
            and task.logits_modifier_function is None
            and task.head.native_loss(spec) is not None
        )
        self._fits_values = (
            not spec.classes
            and task.head.link(spec) is IDENTITY
            and task.items_per_example == 1
            and task.logits_modifier_function is None
        )
        wrap = (lambda function: function) if eager else tf.function(reduce_retracing=True)
        self._run_losses, self._run_derivatives = wrap(self.losses), wrap(self._derivatives)

    def _arguments(self, logits: np.ndarray, items: Items) -> tuple[Any, ...]:
        """A row for each example, which for a pair holds both of its items' logits."""
        size = self._task.items_per_example
        folded = logits.reshape(-1, size * logits.shape[1]).astype(self._dtype)
        features = self._task.loss_inputs(items)
        return tf.constant(folded), tf.constant(items.labels[::size].astype(self._dtype)), features

    def losses(self, folded: tf.Tensor, labels: tf.Tensor, features: Any, mode: str) -> tf.Tensor:
        task, loss = self._task, self._loss
        logits = tf.reshape(folded, [-1, self._spec.num_outputs])
        logits = task.example_logits(task.modify(logits, features, mode))
        if loss is None:
            losses = task.head.example_losses(labels, logits)
        else:
            arguments = conventions.keras_arguments(loss, task.head, self._spec, labels, logits)
            losses = (loss.call if isinstance(loss, keras.losses.Loss) else loss)(*arguments)
        losses = tf.cast(losses, folded.dtype)
        if losses.shape.rank == 0:  # Already the mean over the rows.
            return tf.fill(tf.shape(folded)[:1], losses)
        if not losses.shape[:1].is_compatible_with(folded.shape[:1]):
            raise ValueError(
                f"The loss must have a value for each row; its shape is {losses.shape}."
            )
        return tf.reduce_mean(losses, axis=list(range(1, losses.shape.rank)))

    def _derivatives(
        self, folded: tf.Tensor, labels: tf.Tensor, features: Any, full_hessian: bool
    ) -> tuple[tf.Tensor, ...]:
        with tf.GradientTape(persistent=True) as outer:
            outer.watch(folded)
            with tf.GradientTape() as inner:
                inner.watch(folded)
                losses = self.losses(folded, labels, features, "train")
                if self._task.has_extra_loss:
                    losses += self._task.extra_losses(folded, features, self._spec)
            gradients = inner.gradient(losses, folded)
            if gradients is None:
                raise ValueError("The loss has no gradient with respect to the predictions.")
            slopes = tf.unstack(tf.convert_to_tensor(gradients), folded.shape[1], axis=1)
        # Examples are independent, so one pass for each output gives that row of every Hessian.
        rows = [outer.gradient(slope, folded, unconnected_gradients="zero") for slope in slopes]
        hessians = tf.stack([row[:, k] for k, row in enumerate(rows)], axis=1)
        cross = tf.concat([row[:, k + 1 :] for k, row in enumerate(rows)], axis=1)
        # How far each row's loss is above its least value: that of predicting the label itself
        # where this can be had, and otherwise zero.
        heights = tf.abs(losses)
        if self._fits_values and labels.shape[1] == gradients.shape[1]:
            least = self.losses(labels, labels, None, "train")
            heights = tf.where(least <= losses, losses - least, heights)
        return losses, heights, gradients, hessians, cross if full_hessian else cross[:, :0]

    def _stand_in(self, heights: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """A curvature for where the loss is flat or concave, and Newton's step is useless.

        It makes a row's step the one along which its loss would fall by its height.
        """
        sizes = np.abs(gradients)
        reach = heights + _smoothing(self._team.sample(heights, _SMOOTHING_ROWS))
        return sizes * sizes.sum(axis=1, keepdims=True) / reach[:, None]

    def _total(self, losses: np.ndarray, items: Items) -> float:
        size, weights = self._task.items_per_example, items.weights
        return _weighted_sum(losses, None if weights is None else weights[::size])

    def derive(self, logits: np.ndarray, items: Items, full_hessian: bool = False) -> Derivatives:
        full_hessian = full_hessian and logits.shape[1] > 1
        arguments = self._arguments(logits, items)
        if len(logits):
            found = [part.numpy() for part in self._run_derivatives(*arguments, full_hessian)]
        else:  # A user's loss need not take an empty batch.
            empty = arguments[0].numpy()
            found = [empty[:, 0], empty[:, 0], empty, empty, empty[:, :0]]
        losses, heights, gradients, hessians, cross = found
        is_residual_loss = self._fits_values and self._loss is not None
        with np.errstate(all="ignore"):  # The learner reports what is not finite.
            stand_in = self._stand_in(heights, gradients)
            curved = hessians > (_FLAT_RESIDUAL_LOSS if is_residual_loss else _FLAT) * stand_in
            finite = np.where(np.isfinite(hessians), np.abs(hessians), 0)
            # A row with no slope either, as past a hinge, must still resist being moved.
            if self._team.any(not (curved | (stand_in > 0)).all()):
                stand_in = np.where(stand_in > 0, stand_in, self._team.mean(stand_in))
            hessians = np.where(curved, finite, np.maximum(finite, stand_in))
            return Derivatives(
                self._total(losses, items),
                gradients.astype(np.float32, copy=False).reshape(logits.shape),
                hessians.astype(np.float32, copy=False).reshape(logits.shape),
                (cross * curved.all(1, keepdims=True)).astype(np.float32) if full_hessian else None,
            )

    def total_loss(self, logits: np.ndarray, items: Items) -> float:
        if not len(logits):
            return 0.0
        return self._total(self._run_losses(*self._arguments(logits, items), "eval").numpy(), items)


def _is_heads_own(loss: Any, task: Task, spec: LabelSpec) -> bool:
    name, settings = conventions.builtin_name(loss), conventions.settings_of(loss)
    if spec.classes and spec.num_outputs > 1 and name == "binarycrossentropy":
        raise ValueError(
            f"The loss is binary cross-entropy, but the model has {spec.num_outputs} logits, one "
            "for each class. Leave the loss out, or use 'sparse_categorical_crossentropy'."
        )
    plain = not settings.get("label_smoothing") and settings.get("ignore_class") is None
    return plain and name in [own.replace("_", "") for own in task.head.keras_losses]


def implied_link(task: Task, loss: Any) -> str:
    if not isinstance(task.head, RegressionHead) or task.logits_modifier_function is not None:
        return ""
    from_logits = conventions.settings_of(loss).get("from_logits")
    return "" if from_logits else _LINKS.get(conventions.builtin_name(loss), "")


def choose_objective(
    task: Task, spec: LabelSpec, loss: Any, dtype: str, eager: bool, team: Team
) -> Objective:
    """`loss` is what `compile` was given, resolved, or None."""
    if isinstance(task, QueryTask):
        return LambdaRankObjective()
    if spec.link:
        loss = loss or keras.losses.mean_squared_error
    elif loss is not None and _is_heads_own(loss, task, spec):
        loss = None
    native = task.head.native_loss(spec)
    direct = task.logits_modifier_function is None and task.items_per_example == 1
    if native is not None and loss is None and direct and not task.has_extra_loss:
        return (
            PinballObjective(native.parameters, team)
            if native.name == "pinball"
            else NativeObjective(native)
        )
    return AutodiffObjective(task, spec, loss, dtype, eager, team)
