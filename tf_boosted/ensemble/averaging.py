"""Averaging the last rounds, as a change of the trees' weights outside training."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted.config import LearnerConfig
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.trees import ROUND


def averages(config: LearnerConfig) -> bool:
    return bool(config.average_last_n_trees or config.average_last_percent_trees)


def averaged_weights(config: LearnerConfig, weights: Any, rounds: Any, has_bias: Any) -> tf.Tensor:
    """Weights that give the mean of the ensembles after each of the last rounds."""
    position = tf.cast(rounds, tf.float64) + tf.cast(has_bias, tf.float64)
    total = tf.reduce_max(tf.pad(position, [[0, 1]])) + 1
    if config.average_last_n_trees:
        start = tf.maximum(total - config.average_last_n_trees, 0)
    else:
        # The allowance keeps 10 * (1 - 0.9) from rounding down to 0.
        start = tf.floor(total * (1 - (config.average_last_percent_trees or 0)) + 1e-9)
    share = tf.minimum((total - position) / tf.maximum(total - start, 1), 1)
    return tf.cast(tf.cast(weights, tf.float64) * share, tf.float32)


def prediction_weights(state: State, config: LearnerConfig, num_rounds: int | None) -> np.ndarray:
    """A weight for each tree of the first `num_rounds` rounds, or of all."""
    count = len(state.trees) if num_rounds is None else state.trees.count_in(num_rounds)
    weights = state.trees.arrays["weights"][:count]
    if not averages(config):
        return weights
    rounds = state.trees.arrays["trees"][:count, ROUND]
    with tf.device("/CPU:0"):
        return averaged_weights(config, weights, rounds, state.has_bias_tree).numpy()
