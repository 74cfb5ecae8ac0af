"""A trained model's outputs as Keras asks for them, batch by batch."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.shutdown import delays_exit
from tf_boosted._util.checks import check_number, check_optional_integer
from tf_boosted.data.batches.streams import finite_batches, is_stream
from tf_boosted.data.labels import class_array
from tf_boosted.data.lists import joined
from tf_boosted.data.table import Table
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.features.runtimes.arrays import ArrayOperations

T = TypeVar("T")


@delays_exit
def each_batch(
    model: TrainedModel,
    x: Any,
    steps: int | None,
    compute: Callable[[Table], T],
    listeners: keras.callbacks.CallbackList | None = None,
    as_lists: bool = False,
) -> T:
    """Joins the results for a stream's batches. `as_lists` keeps a listwise batch's shape."""

    def result_for(features: Any) -> Any:
        result = compute(model.read_for_trees(features))
        lists = model.prelude.lists_of(features, model.schema) if as_lists else None
        return result if lists is None else lists.restore(cast(np.ndarray, result))

    if not is_stream(x) and listeners is None:
        return result_for(x)
    steps = check_optional_integer("steps", steps, 1)
    listeners = listeners or keras.callbacks.CallbackList()
    batches = finite_batches(x, steps, "steps") if is_stream(x) else iter([(x, None, None)])
    listeners.on_predict_begin()
    results = []
    for index, (features, _, _) in enumerate(batches):
        listeners.on_predict_batch_begin(index)
        results.append(result_for(features))
        listeners.on_predict_batch_end(index, {"outputs": results[-1]})
    listeners.on_predict_end()
    if not results:
        if model.prelude.makes_features or model.prelude.offset_column:
            raise ValueError("The dataset has no batches, so there is nothing to predict.")
        return compute(model.read([]))
    return tf.nest.map_structure(lambda *parts: joined(parts), *results)


def class_probabilities(model: TrainedModel, logits: np.ndarray) -> np.ndarray:
    if not model.classes:
        raise ValueError("This model has no classes. Use predict.")
    if logits.shape[1] > 1:
        return model.link(logits)
    # Not 1 - p, which would lose the digits of a small probability.
    return np.hstack([model.link(-logits), model.link(logits)])


def decided_classes(model: TrainedModel, logits: np.ndarray, threshold: float | None) -> np.ndarray:
    if not model.classes:
        raise ValueError("This model has no classes. Use predict.")
    labels = class_array(model.classes)
    if threshold is None:
        return model.likeliest(ArrayOperations(), logits, labels)
    threshold = check_number("threshold", threshold, "[0, 1]")
    if len(labels) > 2:
        raise ValueError(f"threshold is for two classes, but this model has {len(labels)}.")
    return np.resize(labels, 2)[(class_probabilities(model, logits)[:, 1] > threshold).astype(int)]
