"""What the learner needs from a head. Users construct the subclasses in `heads`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tf_boosted import _links
from tf_boosted._checks import check_optional_integer, preview
from tf_boosted.data import columns, labels
from tf_boosted.data.columns import Column
from tf_boosted.data.labels import MAX_OUTPUTS, LabelSpec
from tf_boosted.ops.losses import NativeLoss

# A Newton step on a logit runs away where the model is confident and wrong.
MAX_LOGIT_STEP = 30.0
# On a logarithm, its step upwards is the ratio of label to prediction, not the log of that.
MAX_LOG_STEP = 3.0


class Pool(Protocol):
    """Statistics of the rows of all workers, each of whom passes its own."""

    def mean(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray: ...

    def quantile(self, values: np.ndarray, level: float, weights: np.ndarray | None) -> float: ...

    def totals_by_group(
        self, groups: np.ndarray, count: int, weights: np.ndarray | None
    ) -> np.ndarray: ...


class Head:
    """The width of the logits, the loss, and the link from logits to predictions."""

    # The Keras losses that are the same as this head's own, which is then used in their place.
    keras_losses: tuple[str, ...] = ()
    step_limit = math.inf
    weight_column_name: str | None = None

    def declared(self) -> LabelSpec | None:
        """What is known before any label has been seen."""
        raise NotImplementedError

    def describe(self, y: Column) -> LabelSpec:
        raise NotImplementedError

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        """float64 [rows, width], checked."""
        raise NotImplementedError

    def with_classes(self, spec: LabelSpec) -> LabelSpec:
        """The labels with the classes that predictions choose among, if there are any."""
        return spec

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The loss in TensorFlow ops, for when it has to be differentiated through something."""
        raise NotImplementedError

    def native_loss(self, spec: LabelSpec) -> NativeLoss | None:
        return None

    def link(self, spec: LabelSpec) -> _links.Link:
        return _links.IDENTITY

    def best_constant(
        self, y: np.ndarray, weights: np.ndarray | None, spec: LabelSpec, pool: Pool
    ) -> Any:
        """The logits, the same for all rows, that minimise the head's own loss."""
        return np.zeros(spec.num_outputs)

    def curvature(self, spec: LabelSpec) -> float | None:
        """The Hessian that default regularisation counts as one example; None to measure it."""
        return None

    def max_step(self, spec: LabelSpec) -> float:
        return {"exp": MAX_LOG_STEP, "sigmoid": MAX_LOGIT_STEP}.get(spec.link, self.step_limit)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Head:
        return cls(**config)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{k}={v!r}" for k, v in vars(self).items() if v is not None)
        return f"{type(self).__name__}({arguments})"


def log_odds(share: np.ndarray) -> np.ndarray:
    share = np.clip(share, 1e-9, 1 - 1e-9)
    return np.log(share / (1 - share))


def logistic_losses(y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    # Not the usual form with abs and max, whose second derivative is wrong at a logit of 0.
    return tf.reduce_mean(y * tf.nn.softplus(-logits) + (1 - y) * tf.nn.softplus(logits), axis=1)


class ClassHead(Head):
    """One class a row: one logit for two classes, and otherwise a logit for each."""

    keras_losses = (
        "binary_crossentropy",
        "categorical_crossentropy",
        "sparse_categorical_crossentropy",
    )
    step_limit = MAX_LOGIT_STEP

    def __init__(
        self, n_classes: int | None = None, label_keys: Sequence[Any] | None = None
    ) -> None:
        self.n_classes = check_optional_integer("n_classes", n_classes, 2, MAX_OUTPUTS)
        self.label_keys = None
        if label_keys is None:
            return
        keys = [labels.plain_label(key) for key in label_keys]
        if isinstance(label_keys, str) or len(set(keys)) < max(len(keys), 2):
            raise ValueError(
                f"label_keys must list two or more distinct labels; got {label_keys!r}."
            )
        if n_classes not in (None, len(keys)):
            raise ValueError(f"There are {n_classes} classes, but label_keys is {preview(keys)}.")
        self.label_keys = keys

    def _spec(self, classes: Sequence[Any], one_hot: bool = False) -> LabelSpec:
        return LabelSpec(1 if len(classes) <= 2 else len(classes), tuple(classes), one_hot)

    def declared(self) -> LabelSpec | None:
        classes = self.label_keys or range(self.n_classes or 0)
        return self._spec(classes) if classes else None

    def describe(self, y: Column) -> LabelSpec:
        classes = self.label_keys or labels.infer_classes(y, self.n_classes)
        return self._spec(classes, one_hot=columns.width_of(y) > 1)

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        return labels.class_indices(y, spec.classes).astype(np.float64)[:, None]

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if logits.shape[1] == 1:
            return logistic_losses(y, logits)
        chosen = tf.one_hot(tf.cast(y[:, 0], tf.int32), logits.shape[1], dtype=logits.dtype)
        return tf.reduce_logsumexp(logits, axis=1) - tf.reduce_sum(chosen * logits, axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("logistic" if spec.num_outputs == 1 else "softmax")

    def link(self, spec: LabelSpec) -> _links.Link:
        return _links.SIGMOID if spec.num_outputs == 1 else _links.SOFTMAX

    def best_constant(
        self, y: np.ndarray, weights: np.ndarray | None, spec: LabelSpec, pool: Pool
    ) -> Any:
        if spec.num_outputs == 1:
            return log_odds(pool.mean(y, weights))
        totals = pool.totals_by_group(y[:, 0].astype(np.int64), spec.num_outputs, weights)
        logits = np.log(np.maximum(totals / totals.sum(), 1e-9))
        return logits - logits.mean()

    def curvature(self, spec: LabelSpec) -> float:
        return 1.0


class ValueHead(Head):
    """A number for each output."""

    label_range = (-math.inf, math.inf)

    def _width(self) -> int | None:
        raise NotImplementedError

    def declared(self) -> LabelSpec | None:
        width = self._width()
        return None if width is None else LabelSpec(width)

    def describe(self, y: Column) -> LabelSpec:
        return LabelSpec(self._width() or columns.width_of(y))

    def encode(self, y: Column, spec: LabelSpec) -> np.ndarray:
        values = labels.real_labels(y)
        if values.shape[1] != spec.num_outputs:
            raise ValueError(
                f"y has {values.shape[1]} columns, but the model has {spec.num_outputs} outputs "
                "(its label_dimension)."
            )
        low, high = self.label_range
        if (outside := values[(values < low) | (values > high)]).size:
            raise ValueError(
                f"{type(self).__name__} needs labels from {low} to {high}; y has {outside[0]}."
            )
        return values
