"""The private attributes of Keras's layers, models and metrics that have no public route."""

import contextlib
from collections.abc import Iterator, Sequence

import keras
import numpy as np
from keras.src.trainers.compile_utils import MetricsList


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


@contextlib.contextmanager
def plain_comparisons(callbacks: Sequence[keras.callbacks.Callback]) -> Iterator[None]:
    """Has EarlyStopping compare its two numbers in NumPy. In TensorFlow that outlasts a tree."""
    comparisons = {keras.ops.less: np.less, keras.ops.greater: np.greater}
    stoppers = [c for c in callbacks if type(c) is keras.callbacks.EarlyStopping]
    swapped = [(c, c.monitor_op) for c in stoppers if c.monitor_op in comparisons]
    for callback, op in swapped:
        callback.monitor_op = comparisons[op]
    try:
        yield
    finally:
        for callback, op in swapped:
            callback.monitor_op = op
