"""Links from logits to predictions, for arrays and for tensors."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_boosted.features.transforms.base import Matrix


class Link(NamedTuple):
    name: str  # What formats without TensorFlow know it by; they refuse any other.
    of_array: Callable[[np.ndarray], np.ndarray]
    of_tensor: Callable[[tf.Tensor], tf.Tensor]
    order: tuple[int, ...] | None = None  # For "sort": each output's rank among a row's logits.

    def __call__(self, logits: Matrix) -> Matrix:
        if not isinstance(logits, np.ndarray):
            return self.of_tensor(logits)
        with np.errstate(over="ignore"):
            return self.of_array(logits)


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


IDENTITY = Link("identity", lambda logits: logits, lambda logits: logits)
EXP = Link("exp", np.exp, tf.exp)
# Keras's own activations let its losses recover the logits, and so stay stable.
SIGMOID = Link("sigmoid", lambda logits: 1 / (1 + np.exp(-logits)), keras.activations.sigmoid)
SOFTMAX = Link("softmax", _softmax, keras.activations.softmax)
NORMAL = Link(
    "normal",  # A mean, and the logarithm of a standard deviation.
    lambda logits: np.hstack([logits[:, :1], np.exp(logits[:, 1:])]),
    lambda logits: tf.concat([logits[:, :1], tf.exp(logits[:, 1:])], axis=1),
)
PORTABLE = ("identity", "exp", "sigmoid", "softmax", "normal", "sort")


def sorted_like(values: tuple[float, ...]) -> Link:
    """Rearranges each row into the order of `values`."""
    ranks = np.argsort(np.argsort(values))
    return Link(
        "sort",
        lambda logits: np.sort(logits, axis=1)[:, ranks],
        lambda logits: tf.gather(tf.sort(logits, axis=1), ranks, axis=1),
        tuple(ranks.tolist()),
    )
