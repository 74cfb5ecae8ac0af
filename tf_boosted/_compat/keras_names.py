"""The private attributes of Keras's layers, models and metrics that have no public route."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras.src.trainers.compile_utils import MetricsList
from keras.src.utils.python_utils import pythonify_logs

_COMPARISONS = {keras.ops.less: np.less, keras.ops.greater: np.greater}


def accept_raw_inputs(layer: keras.layers.Layer) -> None:
    """Stops `__call__` from casting inputs to the compute type, or refusing what is no tensor."""
    layer._convert_input_args = False
    layer._allow_non_tensor_positional_args = True


def sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """What `Model.layers` is, for any layer."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def take_resumed_epoch(model: keras.Model) -> int | None:
    """The epoch at which BackupAndRestore asks this one `fit` to resume."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


def metric_group(metrics: Sequence[keras.metrics.Metric]) -> keras.metrics.Metric:
    """The container in which EarlyStopping and its kin look up a metric's direction."""
    return MetricsList(list(metrics), name="compile_metrics")


def higher_is_better(metric: keras.metrics.Metric) -> None:
    metric._direction = "up"


def plain_logs(logs: dict[str, Any] | None) -> dict[str, Any]:
    """The copy that callbacks get. Keras's test for a tensor is slow, so floats are spared it."""
    if logs and all(type(value) is float for value in logs.values()):
        return dict(sorted(logs.items()))
    return pythonify_logs(logs)


def tell_early_stopping(
    callback: keras.callbacks.EarlyStopping, epoch: int, logs: dict[str, Any]
) -> None:
    """For this call it compares its two numbers in NumPy. In TensorFlow that outlasts a tree."""
    own = callback.monitor_op
    if own not in _COMPARISONS:
        return callback.on_epoch_end(epoch, logs)
    callback.monitor_op = _COMPARISONS[own]
    try:
        callback.on_epoch_end(epoch, logs)
    finally:
        callback.monitor_op = own
