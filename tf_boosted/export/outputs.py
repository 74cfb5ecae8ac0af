"""What every format returns."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted import _links
from tf_boosted.data.columns import category_text
from tf_boosted.data.labels import LabelSpec
from tf_boosted.ensemble.state import State
from tf_boosted.export.rules import engineers
from tf_boosted.heads import QuantileHead
from tf_boosted.network.task import NetworkTask
from tf_boosted.training.plan import Plan

OUTPUT_NAMES = ("predictions", "logits", "classes", "leaf_index")
_LINKS = {
    _links.IDENTITY: "identity",
    _links.EXP: "exp",
    _links.SIGMOID: "sigmoid",
    _links.SOFTMAX: "softmax",
}


def link_name(spec: LabelSpec, plan: Plan) -> str:
    other = "sort" if isinstance(plan.task.head, QuantileHead) else "custom"
    return _LINKS.get(plan.task.link(spec), other)


def sort_order(plan: Plan) -> list[int]:
    """For the link "sort": each output's place among the row's logits in ascending order."""
    head: Any = plan.task.head
    return np.argsort(np.argsort(head.quantiles)).tolist()


def class_labels(spec: LabelSpec, plan: Plan) -> np.ndarray | None:
    """A label for each column of scores, as bytes unless all are numbers; None without classes."""
    spec = plan.task.with_classes(spec)
    if not spec.classes:
        return None
    labels = spec.class_array()
    if labels.dtype.kind not in "bif":
        texts = [category_text(label).encode("utf-8", "surrogateescape") for label in spec.classes]
        labels = np.array(texts, object)
    return labels[np.minimum(np.arange(max(len(labels), 2)), len(labels) - 1)]


def results_of(logits: tf.Tensor, spec: LabelSpec, plan: Plan, labels: Any) -> dict[str, Any]:
    results = {"predictions": plan.task.link(spec)(logits), "logits": logits}
    if labels is not None:
        many = spec.num_outputs > 1
        chosen = tf.argmax(logits, 1, tf.int32) if many else tf.cast(logits[:, 0] > 0, tf.int32)
        results["classes"] = tf.gather(tf.constant(labels), chosen)
    return results


def tensorflow_parts(state: State, plan: Plan) -> list[str]:
    """The parts of a model that are TensorFlow code, which only a SavedModel can hold."""
    task = plan.task
    parts = {
        "dnn": isinstance(task, NetworkTask),
        "feature_engineering_fn": engineers(task),
        "logits_modifier_function": task.logits_modifier_function is not None,
        "link_fn": link_name(state.known.labels, plan) == "custom",
    }
    return [name for name, present in parts.items() if present]
