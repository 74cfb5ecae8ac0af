"""What every format returns."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_boosted.data.columns import category_text
from tf_boosted.data.labels import class_array
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.backends.tensors import TensorOperations

OUTPUT_NAMES = ("predictions", "logits", "classes", "leaf_index")


def class_labels(model: TrainedModel) -> np.ndarray | None:
    """As bytes, unless all are numbers; None without classes."""
    if not model.classes:
        return None
    labels = class_array(model.classes)
    texts = [category_text(label).encode("utf-8", "surrogateescape") for label in model.classes]
    return labels if labels.dtype.kind in "bif" else np.array(texts, object)


def results_of(
    model: TrainedModel, logits: tf.Tensor, labels: np.ndarray | None
) -> dict[str, tf.Tensor]:
    results = {"predictions": model.link(logits), "logits": logits}
    if labels is not None:
        results["classes"] = model.likeliest(TensorOperations(), logits, labels)
    return results
