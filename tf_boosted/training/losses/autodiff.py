"""Derivatives of any loss that TensorFlow can differentiate."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.tracing import Traced, graph_maker, kept_apart
from tf_boosted._native.library import as_array, as_tensor
from tf_boosted._native.losses import Derivatives
from tf_boosted.data.columns import Rows
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.links import IDENTITY
from tf_boosted.features.prelude import NETWORK_LOGITS
from tf_boosted.heads.objective import Objective, weighted_sum
from tf_boosted.training.losses import conventions
from tf_boosted.training.losses.stand_ins import Slopes, StandIns, curvatures
from tf_boosted.training.settings import Settings

# A row's curvature counts as absent below this share of its stand-in: a share that squared error
# never falls to for a regressor's loss, and one that cross-entropy hardly does for any other.
_FLAT_RESIDUAL_LOSS, _FLAT = 0.2, 1e-3
# From so many rows, fusing the derivatives into one loop repays the time that XLA takes to do it.
_FEWEST_COMPILED_ROWS = 1 << 17


def _errors(logits: Any, labels: Any) -> Any:
    return logits - labels if labels.shape[1] == logits.shape[1] else None


class AutodiffObjective(Objective):
    """Differentiates a Keras loss, or the head's own, through whatever stands before it."""

    def __init__(self, settings: Settings, spec: LabelSpec, team: Team) -> None:
        self._settings, self._spec, self._team = settings, spec, team
        head, loss, eager = settings.head, settings.loss, settings.run_eagerly
        self._dtype, self._size = settings.dtype, settings.grouping.rows_per_example
        self._modifies = settings.prelude.logits_modifier_function is not None
        is_own = loss is None and not self._modifies
        self.is_heads_loss = is_own and head.native_loss(spec) is not None
        is_plain = self._size == 1 and not self._modifies
        self._fits_values = is_plain and not spec.classes and head.link(spec) is IDENTITY
        # Whether there are several outputs, each of which may be in units of its own.
        self._has_units = spec.num_outputs > 1 and not spec.classes
        self.logs_what_it_derives = not (self._modifies or settings.distillation)
        self._flat = _FLAT_RESIDUAL_LOSS if self._fits_values and loss is not None else _FLAT
        wrap = graph_maker(eager, Traced)
        self._run_losses, self._run_derivatives = wrap(self.losses), wrap(self._derivatives)
        for_xla = functools.partial(self._derivatives, is_compiled=True)
        self._compiled = None if eager else Traced(for_xla, jit_compile=True)
        self._compiled_rows: int | None = None  # Any other number would be compiled anew.
        self._labels = weakref.WeakKeyDictionary[EncodedRows, tf.Tensor]()

    def _arguments(self, logits: np.ndarray, encoded: EncodedRows) -> tuple[tf.Tensor, ...]:
        """A row for each example, which for a pair holds both of its items' logits."""
        size = self._size
        if encoded not in self._labels:
            self._labels[encoded] = tf.constant(encoded.labels[::size].astype(self._dtype))
        folded = as_tensor(logits.reshape(-1, size * logits.shape[1]))
        if self._settings.distillation is not None:
            network = encoded.table.numbers(NETWORK_LOGITS, "A network's")
            return folded, self._labels[encoded], tf.constant(network)
        return folded, self._labels[encoded], encoded.tensors if self._modifies else None

    def losses(
        self, folded: tf.Tensor, labels: tf.Tensor, features: tf.Tensor, mode: str
    ) -> tf.Tensor:
        settings, loss, folded = self._settings, self._settings.loss, tf.cast(folded, self._dtype)
        logits = tf.reshape(folded, [-1, self._spec.num_outputs])
        logits = settings.grouping.example_logits(settings.prelude.modify(logits, features, mode))
        if loss is None:
            losses = settings.head.example_losses(labels, logits)
        else:
            arguments = conventions.keras_arguments(loss, settings.head, self._spec, labels, logits)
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
        self,
        folded: tf.Tensor,
        labels: tf.Tensor,
        features: tf.Tensor,
        full_hessian: bool,
        is_compiled: bool = False,
    ) -> tuple[tf.Tensor, ...]:
        folded = tf.cast(folded, self._dtype)
        with tf.GradientTape(persistent=True) as outer:
            outer.watch(folded)
            with tf.GradientTape() as inner:
                inner.watch(folded)
                losses = self.losses(folded, labels, features, "train")
                if self._settings.distillation is not None:
                    losses += self._settings.distillation.losses(features, folded, self._spec)
            gradients = inner.gradient(losses, folded)
            if gradients is None:
                raise ValueError("The loss has no gradient with respect to the predictions.")
            slopes = tf.unstack(tf.convert_to_tensor(gradients), folded.shape[1], axis=1)
        # Examples are independent, so one pass for each output gives that row of every Hessian.
        rows = [outer.gradient(slope, folded, unconnected_gradients="zero") for slope in slopes]
        hessians = tf.stack([row[:, k] for k, row in enumerate(rows)], axis=1)
        cross = tf.concat([row[:, k + 1 :] for k, row in enumerate(rows)], axis=1)
        if is_compiled:  # Fused with what follows, they take over twice as long.
            losses, gradients, hessians = kept_apart(losses, gradients, hessians)
        # How far each row's loss is above its least value: that of predicting the label itself
        # where this can be had, and otherwise zero.
        heights = tf.abs(losses)
        if self._fits_values and labels.shape[1] == gradients.shape[1]:
            least = self.losses(labels, labels, None, "train")
            heights = tf.where(least <= losses, losses - least, heights)
        # These need no stand-in, however small its smoothing may be.
        sizes = tf.abs(gradients)
        needed = 1.01 * self._flat * sizes * tf.reduce_sum(sizes, axis=1, keepdims=True)
        is_curved = (hessians > 0) & (hessians * heights[:, None] >= needed)
        is_curved = tf.reduce_all(is_curved & tf.math.is_finite(hessians), axis=1)
        cross = cross if full_hessian else cross[:, :0]
        # Where they are only the losses' sizes, they are seldom needed, and not worth writing out.
        heights = heights if self._fits_values else heights[:0]
        return losses, heights, ~is_curved, gradients, hessians, cross

    def _differentiate(
        self, arguments: tuple[tf.Tensor, ...], full_hessian: bool
    ) -> list[np.ndarray]:
        folded = arguments[0]
        if self._team.count(len(folded)) >= _FEWEST_COMPILED_ROWS and self._compiled_rows is None:
            self._compiled_rows = len(folded)
        if not len(folded):  # A user's loss need not take an empty batch.
            empty = folded.numpy().astype(self._dtype)
            return [empty[:, 0], empty[:, 0], empty[:, 0] > 0, empty, empty, empty[:, :0]]
        if self._compiled is not None and len(folded) == self._compiled_rows:
            try:
                return [as_array(part) for part in self._compiled(*arguments, full_hessian)]
            except tf.errors.OpError:  # The loss has an op that XLA lacks.
                self._compiled = None
        return [as_array(part) for part in self._run_derivatives(*arguments, full_hessian)]

    def _slopes(
        self, xp: Any, found: Sequence[Any], errors: Callable[[], Any], lift: Any
    ) -> Slopes:
        """`found` are the first results of `_derivatives`. `lift` is minus the least loss."""
        losses, heights, _, gradients = found[:4]
        heights, sizes = heights if self._fits_values else xp.abs(losses), xp.abs(gradients)
        if not self._has_units:
            return Slopes(heights, sizes, None)
        sizes, differences = xp.asarray(sizes, np.float64), errors() if self._fits_values else None
        # The zero of a likelihood moves with the labels' scale, so the best row stands for it.
        return Slopes(losses + lift if differences is None else heights, sizes, differences)

    def _measured(
        self, found: Sequence[np.ndarray], logits: np.ndarray, labels: np.ndarray
    ) -> tuple[Slopes, StandIns, Any]:
        lift = self._team.max(-found[0].min(initial=np.inf)) if self._has_units else 0.0
        slopes = self._slopes(np, found, functools.partial(_errors, logits, labels), lift)
        return slopes, StandIns.of(slopes, self._has_units, self._team), lift

    def _with_stand_ins(
        self,
        rows: Rows,
        slopes: Slopes,
        stand_ins: StandIns,
        hessians: np.ndarray,
        cross: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        stand_in, own, resistance = stand_ins.at(np, slopes.take(rows)), hessians[rows], None
        curved = own > self._flat * stand_in
        if self._team.any(not (curved | (stand_in > 0)).all()):
            resistance = self._team.mean(stand_ins.at(np, slopes))
        hessians, cross = hessians.copy(), cross.copy()
        hessians[rows] = curvatures(np, own, stand_in, curved, resistance)
        cross[rows] *= curved.all(axis=1, keepdims=True)
        return hessians, cross

    def settle(self, logits: np.ndarray, rows: EncodedRows) -> dict[str, np.ndarray]:
        with tf.device("/CPU:0"), np.errstate(all="ignore"):
            found = self._differentiate(self._arguments(logits, rows), False)
            slopes, stand_ins, lift = self._measured(found, logits, rows.labels)
            resistance = self._team.mean(stand_ins.at(np, slopes))
        settled = {**stand_ins._asdict(), "lift": lift, "resistance": resistance}
        return {name: np.asarray(value, np.float64) for name, value in settled.items()}

    def derive_in_graph(
        self, settled: Mapping[str, Any], logits: Any, labels: Any, features: Any, is_full: bool
    ) -> Sequence[tf.Tensor]:
        xp, is_full = tf.experimental.numpy, is_full and logits.shape[1] > 1
        found = self._run_derivatives(logits, tf.cast(labels, self._dtype), features, is_full)
        losses, _, _, gradients, own, cross = found = [tf.cast(t, tf.float64) for t in found]
        slopes = self._slopes(
            xp, found, functools.partial(_errors, logits, labels), settled["lift"]
        )
        stand_in = StandIns(settled["added"], settled["units"]).at(xp, slopes)
        curved = own > self._flat * stand_in
        hessians = curvatures(xp, own, stand_in, curved, settled["resistance"])
        cross *= tf.cast(tf.reduce_all(curved, axis=1, keepdims=True), tf.float64)
        return losses, gradients, hessians, cross

    def _total(self, losses: np.ndarray, encoded: EncodedRows) -> float:
        size, weights = self._size, encoded.weights
        return weighted_sum(losses, None if weights is None else weights[::size])

    def derive(
        self, logits: np.ndarray, encoded: EncodedRows, full_hessian: bool = False
    ) -> Derivatives:
        full_hessian = full_hessian and logits.shape[1] > 1
        with tf.device("/CPU:0"):
            found = self._differentiate(self._arguments(logits, encoded), full_hessian)
        losses, _, doubtful, gradients, hessians, cross = found
        count = np.count_nonzero(doubtful)
        with np.errstate(all="ignore"):  # The booster reports what is not finite.
            if self._has_units or self._team.any(count > 0):
                is_few = 4 * count < len(doubtful) and not self._has_units
                rows = np.flatnonzero(doubtful) if is_few else slice(None)
                slopes, stand_ins, _ = self._measured(found, logits, encoded.labels)
                hessians, cross = self._with_stand_ins(rows, slopes, stand_ins, hessians, cross)
            return Derivatives(
                self._total(losses, encoded),
                gradients.astype(np.float32, copy=False).reshape(logits.shape),
                hessians.astype(np.float32, copy=False).reshape(logits.shape),
                cross.astype(np.float32, copy=False) if full_hessian else None,
            )

    def total_loss(self, logits: np.ndarray, encoded: EncodedRows) -> float:
        if not len(logits):
            return 0.0
        losses = self._run_losses(*self._arguments(logits, encoded), "eval")
        return self._total(losses.numpy(), encoded)
