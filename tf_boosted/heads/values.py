"""Heads for `GradientBoostedDecisionTreeEstimator`: each is a logit width, a loss and a link.

Losses are per example as in Keras, so with several outputs they are the mean over the outputs.
A width that is left as None is taken from the labels.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted import _callables, _configs, _given_layers, _head, _links
from tf_boosted._checks import check_integer, check_number, check_optional_integer
from tf_boosted.data import labels
from tf_boosted.data.columns import Column
from tf_boosted.data.labels import MAX_OUTPUTS, LabelSpec
from tf_boosted.ops.losses import NativeLoss

__all__ = [
    "BinaryHead",
    "CustomLossHead",
    "MultiClassHead",
    "MultiLabelHead",
    "PoissonHead",
    "QuantileHead",
    "RegressionHead",
    "TweedieHead",
]

_serializable = keras.saving.register_keras_serializable("tf_boosted")


@_serializable
class BinaryHead(_head.ClassHead):
    """Two classes, one logit, the logistic loss. Predicts the second class's probability."""

    def __init__(self, label_keys: Sequence[Any] | None = None) -> None:
        super().__init__(2, label_keys)

    def get_config(self) -> dict[str, Any]:
        return {"label_keys": self.label_keys}


@_serializable
class MultiClassHead(_head.ClassHead):
    """A logit for each class, and softmax cross-entropy. Predicts each class's probability."""

    def _spec(self, classes: Sequence[Any], one_hot: bool = False) -> LabelSpec:
        return LabelSpec(len(classes), tuple(classes), one_hot)


@_serializable
class MultiLabelHead(_head.ValueHead):
    """Independent yes-or-no labels, `[rows, n_classes]` from 0 to 1, with the logistic loss."""

    keras_losses = ("binary_crossentropy",)
    label_range = (0.0, 1.0)
    step_limit = _head.MAX_LOGIT_STEP

    def __init__(self, n_classes: int | None = None) -> None:
        self.n_classes = check_optional_integer("n_classes", n_classes, 1, MAX_OUTPUTS)

    def _width(self) -> int | None:
        return self.n_classes

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return _head.logistic_losses(y, logits)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("logistic")

    def link(self, spec: LabelSpec) -> _links.Link:
        return _links.SIGMOID

    def best_constant(
        self, y: np.ndarray, weights: np.ndarray | None, spec: LabelSpec, pool: _head.Pool
    ) -> Any:
        return _head.log_odds(pool.mean(y, weights))

    def curvature(self, spec: LabelSpec) -> float:
        return 1 / spec.num_outputs


class _LabelDimensionHead(_head.ValueHead):
    def __init__(self, label_dimension: int | None = None) -> None:
        self.label_dimension = check_optional_integer(
            "label_dimension", label_dimension, 1, MAX_OUTPUTS
        )

    def _width(self) -> int | None:
        return self.label_dimension


@_serializable
class RegressionHead(_LabelDimensionHead):
    """Squared error."""

    keras_losses = ("mean_squared_error",)

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(logits - y), axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("squared")

    def link(self, spec: LabelSpec) -> _links.Link:
        return {"exp": _links.EXP, "sigmoid": _links.SIGMOID}.get(spec.link, _links.IDENTITY)

    def best_constant(
        self, y: np.ndarray, weights: np.ndarray | None, spec: LabelSpec, pool: _head.Pool
    ) -> Any:
        return np.zeros(spec.num_outputs) if spec.link else pool.mean(y, weights)

    def curvature(self, spec: LabelSpec) -> float:
        return 2 / spec.num_outputs


@_serializable
class QuantileHead(_LabelDimensionHead):
    """The pinball loss. Several quantiles of one label, or one quantile of several labels.

    Predictions have a column for each quantile, in the order given, and never cross.
    """

    def __init__(
        self, quantiles: float | Sequence[float], label_dimension: int | None = None
    ) -> None:
        super().__init__(label_dimension)
        given: Any = [quantiles] if isinstance(quantiles, numbers.Real) else quantiles
        self.quantiles = [check_number("quantiles", quantile, "(0, 1)") for quantile in given]
        if len(set(self.quantiles)) < max(len(self.quantiles), 1):
            raise ValueError(f"quantiles must be one or more distinct values; got {quantiles!r}.")
        if len(self.quantiles) > 1 and label_dimension not in (None, 1):
            raise ValueError("Several quantiles and label_dimension above 1 cannot be combined.")

    def _width(self) -> int | None:
        return len(self.quantiles) if len(self.quantiles) > 1 else self.label_dimension

    def _levels(self, spec: LabelSpec) -> list[float]:
        return self.quantiles * (spec.num_outputs // len(self.quantiles))

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        count = len(self.quantiles)
        return np.tile(super().encode(y, LabelSpec(spec.num_outputs // count)), count)

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        levels, residuals = tf.constant(self.quantiles, logits.dtype), logits - y
        return tf.reduce_mean(tf.where(residuals < 0, -levels, 1 - levels) * residuals, axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("pinball", tuple(self._levels(spec)))

    def link(self, spec: LabelSpec) -> _links.Link:
        several = len(self.quantiles) > 1
        return _links.sorted_like(tuple(self.quantiles)) if several else _links.IDENTITY

    def best_constant(
        self, y: np.ndarray, weights: np.ndarray | None, spec: LabelSpec, pool: _head.Pool
    ) -> Any:
        levels = zip(y.T, self._levels(spec), strict=True)
        return np.array([pool.quantile(values, level, weights) for values, level in levels])


class _LogLinkHead(_LabelDimensionHead):
    label_range = (0.0, math.inf)
    step_limit = _head.MAX_LOG_STEP
    power = 1.0

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        low, high = 1 - self.power, 2 - self.power
        seen = y * (tf.exp(low * logits) / low if low else logits)
        return tf.reduce_mean(tf.exp(high * logits) / high - seen, axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("tweedie", (self.power,))

    def link(self, spec: LabelSpec) -> _links.Link:
        return _links.EXP

    def best_constant(
        self, y: np.ndarray, weights: np.ndarray | None, spec: LabelSpec, pool: _head.Pool
    ) -> Any:
        means = pool.mean(y, weights)
        return np.log(np.where(means > 0, means, 1e-9))


@_serializable
class PoissonHead(_LogLinkHead):
    """Counts. The logits are the logarithm of the mean, which is predicted."""

    keras_losses = ("poisson",)


@_serializable
class TweedieHead(_LogLinkHead):
    """Amounts that are often zero. `power`, in (1, 2), is that of the variance in the mean."""

    def __init__(self, power: float = 1.5, label_dimension: int | None = None) -> None:
        super().__init__(label_dimension)
        self.power = check_number("power", power, "(1, 2)")


@_serializable
class CustomLossHead(_head.ValueHead):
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
        self.link_fn = _callables.check_callable("link_fn", link_fn)
        self.logit_dimension = logit_dimension
        self.head_name = head_name
        self.weight_column_name = weight_column_name
        self.metrics_fn = _callables.check_callable("metrics_fn", metrics_fn)

    def _width(self) -> int | None:
        return self.logit_dimension

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        return labels.real_labels(y)

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if isinstance(self.loss_fn, keras.losses.Loss):
            return self.loss_fn.call(y, logits)
        weights = [tf.ones_like(y[:, :1])] * (_callables.arity(self.loss_fn, 3, optional=False) - 2)
        losses = self.loss_fn(y, *weights, logits)
        return losses[0] if isinstance(losses, tuple) else losses

    def link(self, spec: LabelSpec) -> _links.Link:
        link = self.link_fn
        if link is None:
            return _links.IDENTITY
        return _links.Link(lambda logits: np.asarray(link(tf.constant(logits))), link)

    def get_config(self) -> dict[str, Any]:
        return {name: _given_layers.serialize(name, value) for name, value in vars(self).items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> CustomLossHead:
        return cls(**_configs.deserialize(config))
