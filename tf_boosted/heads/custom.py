"""The head for a loss of the user's own."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._util import callables, configs, given_layers
from tf_boosted._util.checks import check_integer
from tf_boosted.data import labels
from tf_boosted.data.columns import Column
from tf_boosted.data.labels import MAX_OUTPUTS, LabelSpec
from tf_boosted.ensemble import links
from tf_boosted.heads.base import ValueHead, serializable


@serializable
class CustomLossHead(ValueHead):
    """Any loss that TensorFlow can differentiate.

    Args:
        loss_fn: `(labels, logits)` to a loss for each row; labels are `[rows, columns]`. The
            original's `(labels, weights, logits)` also works. It is given weights of one, because
            the model applies the real ones to its result.
        link_fn: From logits to predictions. None leaves them as they are.
        logit_dimension: The width of the logits. None takes that of the labels.
        head_name: A name for the head.
        weight_column_name: As the model's argument, which it stands in for.
        metrics_fn: `(labels, predictions)` to a dict of values, whose means are logged. The
            original's `(labels, predictions, weights)` also works.

    Example:
        ```python
        head = tfbt.heads.CustomLossHead(lambda labels, logits: keras.ops.abs(labels - logits))
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head, num_trees=10)
        model.fit(x, x.sum(axis=1))
        ```
    """

    def __init__(
        self,
        loss_fn: Callable[..., Any],
        link_fn: Callable[[Any], Any] | None = None,
        logit_dimension: int | None = None,
        head_name: str | None = None,
        weight_column_name: str | None = None,
        metrics_fn: Callable[..., dict[str, Any]] | None = None,
    ) -> None:
        if not callable(loss_fn):
            raise TypeError(f"loss_fn must be callable; received {loss_fn!r}.")
        if logit_dimension is not None:
            logit_dimension = check_integer("logit_dimension", logit_dimension, 1, MAX_OUTPUTS)
        self.loss_fn = loss_fn
        self.link_fn = callables.check_callable("link_fn", link_fn)
        self.logit_dimension = logit_dimension
        self.head_name = head_name
        self.weight_column_name = weight_column_name
        self.metrics_fn = callables.check_callable("metrics_fn", metrics_fn)

    def _width(self) -> int | None:
        return self.logit_dimension

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        return labels.real_labels(y)

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if isinstance(self.loss_fn, keras.losses.Loss):
            return self.loss_fn.call(y, logits)
        weights = [tf.ones_like(y[:, :1])] * (callables.arity(self.loss_fn, 3, optional=False) - 2)
        losses = self.loss_fn(y, *weights, logits)
        return losses[0] if isinstance(losses, tuple) else losses

    def link(self, spec: LabelSpec) -> links.Link:
        link = self.link_fn
        if link is None:
            return links.IDENTITY
        return links.Link("custom", lambda logits: np.asarray(link(tf.constant(logits))), link)

    def get_config(self) -> dict[str, Any]:
        return {name: given_layers.serialize(name, value) for name, value in vars(self).items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CustomLossHead":
        return cls(**configs.deserialize(config))
