"""Gives each Keras loss or metric its labels and predictions in the form that it expects."""

from typing import Any

import keras
import tensorflow as tf

from tf_boosted.data.labels import LabelSpec
from tf_boosted.heads.base import Head


def builtin_name(function: object) -> str:
    """The name of one of Keras's own losses or metrics, without underscores; else ""."""
    function = getattr(function, "fn", function)  # A loss class wraps a function.
    for source in (function, *type(function).__mro__[:1]):
        if getattr(source, "__module__", "").startswith("keras.") and hasattr(source, "__name__"):
            return str(source.__name__).lower().replace("_", "")
    return ""


def settings_of(function: object) -> dict[str, Any]:
    """Only of Keras's own classes: another's `get_config` may refuse."""
    builtin = type(function).__module__.startswith("keras.") and builtin_name(function)
    return function.get_config() if builtin and hasattr(function, "get_config") else {}


def _needs_class_columns(name: str, settings: dict[str, Any]) -> bool:
    chooses_class = settings.get("class_id") is not None or settings.get("top_k") is not None
    takes_argmax = name in ("f1score", "fbetascore") and settings["threshold"] is None
    return "categorical" in name or "onehot" in name or chooses_class or takes_argmax


def keras_arguments(
    function: object, head: Head, spec: LabelSpec, labels: tf.Tensor, logits: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`y_true` and `y_pred` for `function`, from encoded labels and logits."""
    name, settings = builtin_name(function), settings_of(function)
    wants_logits = settings.get("from_logits", False) or "hinge" in name
    binary = spec.num_outputs == 1
    if not spec.classes or (binary and not _needs_class_columns(name, settings)):
        predictions = logits if wants_logits else head.link(spec)(logits)
        if spec.classes and name in ("accuracy", "iou", "meaniou"):
            predictions = tf.round(predictions)
        return labels, head.for_keras_metric(predictions) if name else predictions
    if binary:
        logits = tf.concat([-logits / 2, logits / 2], axis=1)
    if name in ("accuracy", "iou", "meaniou") and settings.get("sparse_y_pred", True):
        return labels[:, 0], tf.argmax(logits, axis=1)
    predictions = logits if wants_logits else keras.activations.softmax(logits)
    if "sparse" in name or name in ("iou", "meaniou") or not (name or spec.one_hot):
        return labels[:, 0], predictions
    one_hot = tf.one_hot(tf.cast(labels[:, 0], tf.int32), logits.shape[1], dtype=logits.dtype)
    return one_hot, predictions
