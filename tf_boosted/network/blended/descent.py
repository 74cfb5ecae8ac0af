"""Gradient descent for the blended network, which stops when its held-out rows say so."""

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.tracing import Traced, graph_maker
from tf_boosted.network.blended.network import BlendedNetwork
from tf_boosted.network.blended.sample import HELD, TRAINING, Sample
from tf_boosted.network.interface import Inputs
from tf_boosted.training.losses.autodiff import AutodiffObjective
from tf_boosted.training.settings import Settings

_MEMBER_ROWS = 64  # In a batch.
_EPOCH_STEPS = (20, 50)
_MOST_STEPS, _PATIENCE = 1500, 3
_LEAST_GAIN = 1e-3  # As a share of the held-out loss, or of its fall so far if that is less.
_WEIGHT_DECAY = 0.02
_MOST_HELD_ROWS = 8192  # In all folds together.


class Descent:
    """Between epochs, the network holds the best average of its weights so far."""

    def __init__(
        self,
        network: BlendedNetwork,
        optimizer: keras.optimizers.Optimizer,
        objective: AutodiffObjective,
        sample: Sample,
        settings: Settings,
        batch_size: int | None,
    ) -> None:
        self._network, self._optimizer, self._objective = network, optimizer, objective
        self._dtype, self._rng = settings.dtype, np.random.default_rng(settings.seed)
        self._sample = Sample(*map(tf.constant, sample))
        roles = [sample.roles[:, fold % sample.roles.shape[1]] for fold in range(network.folds)]
        self._training = [np.flatnonzero(own == TRAINING) for own in roles]
        held = [np.flatnonzero(own == HELD) for own in roles]
        count = min(max(map(len, held)), _MOST_HELD_ROWS // network.folds)
        self._held = np.stack([np.resize(own, count) for own in held])
        size = -(-batch_size // network.members) if batch_size else _MEMBER_ROWS
        self._batch_rows = size * network.members
        self.epoch_steps = int(np.clip(len(self._training[0]) // size, *_EPOCH_STEPS))
        self._variables = network.layer.trainable_variables
        self._moving = self._best = self._read()
        self._means = [tf.Variable(value, trainable=False) for value in self._moving]
        self._num_steps = self._num_idle = 0
        self._first_loss = self._best_loss = np.inf
        self._factors = self._gradient_factors()
        wrap = graph_maker(settings.run_eagerly, Traced)
        self._run_step, self._run_losses = wrap(self._step), wrap(self._held_losses)

    @property
    def is_done(self) -> bool:
        patience = _PATIENCE + self._num_steps // self.epoch_steps // 8
        return self._num_idle >= patience or self._num_steps >= _MOST_STEPS

    def _read(self) -> list[tf.Tensor]:
        return [tf.convert_to_tensor(variable) for variable in self._variables]

    def _write(self, values: list[tf.Tensor]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)

    def _inputs(self, rows: tf.Tensor) -> Inputs:
        sample, dense = self._sample, tf.gather(self._sample.dense, rows)
        if not self._network.schema.sparse:
            return dense, None, None, None
        spans = tf.ragged.range(*(tf.gather(sample.row_splits, rows + at) for at in (0, 1)))
        entries = (
            tf.gather(v, spans.values) for v in (sample.sparse_features, sample.sparse_values)
        )
        return dense, spans.value_rowids(), *entries

    def _mean_loss(self, logits: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        labels, weights = (
            tf.cast(tf.gather(values, rows), self._dtype)
            for values in (self._sample.labels, self._sample.weights)
        )
        return tf.reduce_mean(self._objective.losses(logits, labels, None, "train") * weights)

    def _gradient_factors(self) -> np.ndarray:
        """They give each output the same pull, whatever its units. Adam, too, is indifferent to the
        scale of gradients only while they are far from its epsilon."""
        network, rows = self._network, self._training[0][:_MOST_HELD_ROWS]
        logits = tf.constant(np.tile(network.start, (len(rows), 1)))
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = self._mean_loss(logits, tf.constant(rows))
        pulls = np.abs(tape.gradient(loss, logits)).sum(axis=0) * network.spread
        pulls = pulls if np.ptp(network.spread) else np.full(len(pulls), pulls.sum())
        return 1 / np.where(pulls > 0, pulls, 1)

    def _step(self, rows: tf.Tensor, newest_share: tf.Tensor) -> None:
        optimizer = self._optimizer
        with tf.GradientTape() as tape:
            logits = self._network.training_logits(self._inputs(rows))
            fixed = tf.stop_gradient(logits)
            loss = self._mean_loss(fixed + (logits - fixed) * self._factors, rows)
            loss = optimizer.scale_loss(tf.cast(loss, tf.float32))
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, self._variables))
        optimizer.apply(list(gradients), self._variables)
        kept = 1 - _WEIGHT_DECAY * tf.cast(optimizer.learning_rate, tf.float32)
        for variable, mean in zip(self._variables, self._means, strict=True):
            if variable.name in ("kernel", "table"):
                variable.assign(variable * kept)
            mean.assign_add(newest_share * (variable - mean))

    def _held_losses(self, rows: tf.Tensor) -> tf.Tensor:
        logits = self._network.own_logits(self._inputs(rows))
        return self._mean_loss(tf.reshape(logits, [-1, logits.shape[-1]]), rows)

    def _held_loss(self) -> float:
        parts = np.array_split(self._held, -(-self._held.size // 1024), axis=1)
        losses = [float(self._run_losses(tf.constant(part.ravel()))) for part in parts]
        return float(np.average(losses, weights=[part.size for part in parts]))

    def run_epoch(self, num_steps: int) -> None:
        if not self._num_steps:
            self._first_loss = self._best_loss = self._held_loss()
        size = num_steps, self._batch_rows
        batches = np.hstack([self._rng.choice(rows, size) for rows in self._training])
        try:
            self._write(self._moving)
            for rows in batches:
                self._num_steps += 1
                share = tf.constant(min(1.0, 8 / (self._num_steps + 7)))
                self._run_step(tf.constant(rows), share)
            self._moving = self._read()
            self._write(self._means)
            loss = self._held_loss()
            least = _LEAST_GAIN * min(abs(loss), abs(self._first_loss - loss))
            self._num_idle = 0 if loss < self._best_loss - least else self._num_idle + 1
            if loss < self._best_loss:
                self._best_loss, self._best = loss, self._read()
        finally:
            self._write(self._best)
