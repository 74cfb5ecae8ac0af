"""Losses that draw a combined model's trees towards its network.

Each takes `(dnn_logits, tree_logits, example_weights)` and gives a loss for each row.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_boosted._util.checks import check_integer
from tf_boosted.heads.classes import logistic_losses

__all__ = ["create_dnn_to_tree_cross_entropy_loss_fn", "create_dnn_to_tree_squared_loss_fn"]

_serializable = keras.saving.register_keras_serializable("tf_boosted")


def _probabilities(logits: tf.Tensor) -> tf.Tensor:
    return tf.sigmoid(logits) if logits.shape[1] == 1 else tf.nn.softmax(logits)


@_serializable
def cross_entropy(dnn_logits: tf.Tensor, tree_logits: tf.Tensor, example_weights: Any) -> tf.Tensor:
    targets = _probabilities(dnn_logits)
    if tree_logits.shape[1] == 1:
        return logistic_losses(targets, tree_logits) * tf.reshape(example_weights, [-1])
    losses = tf.reduce_logsumexp(tree_logits, axis=1) - tf.reduce_sum(targets * tree_logits, axis=1)
    return losses * tf.reshape(example_weights, [-1])


@_serializable
def squared_probabilities(
    dnn_logits: tf.Tensor, tree_logits: tf.Tensor, example_weights: Any
) -> tf.Tensor:
    errors = _probabilities(dnn_logits) - _probabilities(tree_logits)
    return tf.reduce_sum(tf.square(errors), axis=1) * tf.reshape(example_weights, [-1])


def squared_logits(
    dnn_logits: tf.Tensor, tree_logits: tf.Tensor, example_weights: Any
) -> tf.Tensor:
    losses = tf.reduce_mean(tf.square(dnn_logits - tree_logits), axis=1)
    return losses * tf.reshape(example_weights, [-1])


def create_dnn_to_tree_cross_entropy_loss_fn(n_classes: int = 2) -> Callable[..., tf.Tensor]:
    """Makes a loss that is the cross-entropy against the network's probabilities.

    Args:
        n_classes: The number of classes. The same loss suits any number.

    Returns:
        The loss, for `dnn_to_tree_distillation_param`.

    Example:
        ```python
        loss = tfbt.distillation.create_dnn_to_tree_cross_entropy_loss_fn()
        model = tfbt.DNNBoostedTreeCombinedClassifier(dnn_to_tree_distillation_param=(2.0, loss))
        ```
    """
    check_integer("n_classes", n_classes, 2)
    return cross_entropy


def create_dnn_to_tree_squared_loss_fn(n_classes: int = 2) -> Callable[..., tf.Tensor]:
    """Makes a loss that is the squared error between the network's and the trees' probabilities.

    Args:
        n_classes: The number of classes. The same loss suits any number.

    Returns:
        The loss, for `dnn_to_tree_distillation_param`.

    Example:
        ```python
        loss = tfbt.distillation.create_dnn_to_tree_squared_loss_fn()
        model = tfbt.DNNBoostedTreeCombinedClassifier(dnn_to_tree_distillation_param=(2.0, loss))
        ```
    """
    check_integer("n_classes", n_classes, 2)
    return squared_probabilities
