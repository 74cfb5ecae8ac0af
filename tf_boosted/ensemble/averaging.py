"""Averaging the last rounds, as a change of the trees' weights outside training."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tf_boosted.ensemble.trees import Ensemble


class Averaging(NamedTuple):
    last_rounds: int | None = None
    last_share: float | None = None

    def weights(self, ensemble: Ensemble, count: int | None, has_bias: bool) -> tf.Tensor:
        """For the first trees: those that give the mean of the ensembles after the last rounds."""
        position = tf.cast(ensemble.rounds[:count], tf.float64) + float(has_bias)
        total = tf.reduce_max(tf.pad(position, [[0, 1]])) + 1
        if self.last_rounds:
            start = tf.maximum(total - self.last_rounds, 0)
        else:
            # The allowance keeps 10 * (1 - 0.9) from rounding down to 0.
            start = tf.floor(total * (1 - (self.last_share or 0)) + 1e-9)
        share = tf.minimum((total - position) / tf.maximum(total - start, 1), 1)
        return tf.cast(tf.cast(ensemble.weights[:count], tf.float64) * share, tf.float32)
