"""What the exact metrics of a ranking of yes-or-no answers share."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._keras_internals import higher_is_better


def scored_answers(labels: Any, scores: Any, weights: Any) -> np.ndarray:
    """[(is positive, score, weight), answers], from labels and scores of one size."""
    scores = np.asarray(scores, np.float64)
    if np.size(labels) != scores.size:
        raise ValueError(
            f"The metric needs a label for each score, but their shapes are {np.shape(labels)} "
            f"and {scores.shape}."
        )
    weights = np.ravel(1.0 if weights is None else weights)
    each = np.repeat(weights, scores.size // max(len(weights), 1))
    return np.stack([np.ravel(labels) != 0, scores.ravel(), each])


class CurveMetric(keras.metrics.Metric):
    """Its state grows with the rows, so it is kept in NumPy and not in variables."""

    def __init__(self, name: str, dtype: Any) -> None:
        super().__init__(name=name, dtype=dtype)
        higher_is_better(self)
        self._answers: collections.deque[np.ndarray] = collections.deque()  # Keras tracks lists.

    def _area(self, hits: np.ndarray, misses: np.ndarray) -> float:
        """From the positive and negative weight at each distinct score, from the highest down."""
        raise NotImplementedError

    def _of(self, parts: Iterable[np.ndarray]) -> float:
        answers = np.concatenate([np.empty((3, 0)), *parts], axis=1)
        labels, scores, weights = answers if answers[2].all() else answers[:, answers[2] > 0]
        if not labels.any():
            return 0.0
        places = np.unique(-scores, return_inverse=True)[1]
        hits, misses = (np.bincount(places, weights * side) for side in (labels, 1 - labels))
        return self._area(hits, misses)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        given = (y_true, y_pred, 1.0 if sample_weight is None else sample_weight)
        tensors = [tf.cast(keras.ops.convert_to_tensor(part), tf.float64) for part in given]
        tf.numpy_function(lambda *parts: self._answers.append(scored_answers(*parts)), tensors, [])

    def result(self) -> tf.Tensor:
        area = tf.numpy_function(lambda: np.float64(self._of(self._answers)), [], tf.float64)
        return tf.cast(tf.reshape(area, []), self.dtype)

    def reset_state(self) -> None:
        self._answers.clear()
