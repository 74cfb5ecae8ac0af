"""Heads for classes, and for yes-or-no labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._native.losses import NativeLoss
from tf_boosted._util.checks import check_optional_integer, preview
from tf_boosted.data import columns, labels
from tf_boosted.data.columns import Column
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import MAX_OUTPUTS, LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble import links
from tf_boosted.heads.base import MAX_LOGIT_STEP, Head, ValueHead, serializable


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
    loss_name = "cross-entropy"
    step_limit = MAX_LOGIT_STEP
    has_classes = True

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
        return labels.class_indices(y, spec.classes, np.float64)[:, None]

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if logits.shape[1] == 1:
            return logistic_losses(y, logits)
        chosen = tf.one_hot(tf.cast(y[:, 0], tf.int32), logits.shape[1], dtype=logits.dtype)
        return tf.reduce_logsumexp(logits, axis=1) - tf.reduce_sum(chosen * logits, axis=1)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("logistic" if spec.num_outputs == 1 else "softmax")

    def link(self, spec: LabelSpec) -> links.Link:
        return links.SIGMOID if spec.num_outputs == 1 else links.SOFTMAX

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        if spec.num_outputs == 1:
            return log_odds(team.mean(rows.labels, rows.weights))
        totals = team.totals_by_group(rows.labels[:, 0].astype(int), spec.num_outputs, rows.weights)
        logits = np.log(np.maximum(totals / totals.sum(), 1e-9))
        return logits - logits.mean()

    def curvature(self, spec: LabelSpec) -> float:
        return 1.0


@serializable
class BinaryHead(ClassHead):
    """Two classes, by the logistic loss. It predicts the second class's probability.

    Args:
        label_keys: The classes, in the order of the probabilities. By default, the labels, sorted.

    Example:
        ```python
        head = tfbt.heads.BinaryHead(label_keys=["stay", "leave"])
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    def __init__(self, label_keys: Sequence[Any] | None = None) -> None:
        super().__init__(2, label_keys)

    def get_config(self) -> dict[str, Any]:
        return {"label_keys": self.label_keys}


@serializable
class MultiClassHead(ClassHead):
    """One of several classes, by softmax cross-entropy. It predicts each class's probability.

    Args:
        n_classes: The number of classes. By default, as many as the labels hold.
        label_keys: The classes, in the order of the probabilities. By default, the labels, sorted.

    Example:
        ```python
        head = tfbt.heads.MultiClassHead(n_classes=3)
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    def _spec(self, classes: Sequence[Any], one_hot: bool = False) -> LabelSpec:
        return LabelSpec(len(classes), tuple(classes), one_hot)


@serializable
class MultiLabelHead(ValueHead):
    """Independent yes-or-no labels, `[rows, n_classes]` from 0 to 1, by the logistic loss.

    Args:
        n_classes: The number of labels in a row. By default, as many as there are.

    Example:
        ```python
        head = tfbt.heads.MultiLabelHead()
        model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
        ```
    """

    keras_losses = ("binary_crossentropy",)
    loss_name = "cross-entropy"
    label_range = (0.0, 1.0)
    step_limit = MAX_LOGIT_STEP

    def __init__(self, n_classes: int | None = None) -> None:
        self.n_classes = check_optional_integer("n_classes", n_classes, 1, MAX_OUTPUTS)

    def _width(self) -> int | None:
        return self.n_classes

    def example_losses(self, y: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return logistic_losses(y, logits)

    def native_loss(self, spec: LabelSpec) -> NativeLoss:
        return NativeLoss("logistic")

    def link(self, spec: LabelSpec) -> links.Link:
        return links.SIGMOID

    def best_constant(self, rows: EncodedRows, spec: LabelSpec, team: Team) -> np.ndarray:
        return log_odds(team.mean(rows.labels, rows.weights))

    def curvature(self, spec: LabelSpec) -> float:
        return 1 / spec.num_outputs
