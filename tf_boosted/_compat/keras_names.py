"""The private attributes of Keras's layers, models and metrics that have no public route."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.trainers.compile_utils import MetricsList
from keras.src.utils.python_utils import pythonify_logs

_COMPARISONS = {keras.ops.less: operator.lt, keras.ops.greater: operator.gt}


def accept_raw_inputs(layer: keras.layers.Layer) -> None:
    """Stops `__call__` from casting inputs to the compute type, or refusing what is no tensor."""
    layer._convert_input_args = False
    layer._allow_non_tensor_positional_args = True


def sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """What `Model.layers` is, for any layer."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def is_building() -> bool:
    """Whether Keras is tracing only to learn shapes."""
    return in_symbolic_scope()


def export_arguments() -> dict[str, Any] | None:
    """The format and further keywords of the parent's `export` that is tracing, if one is.

    Keras tells the layers nothing, and drops the keywords that it does not know.
    """
    frame, export = inspect.currentframe(), inspect.unwrap(keras.Model.export).__code__
    while frame is not None and frame.f_code is not export:
        frame = frame.f_back
    if frame is None:
        return None
    return {"format": frame.f_locals["format"], **frame.f_locals["kwargs"]}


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
    if logs and set(map(type, logs.values())) == {float}:
        return dict(sorted(logs.items()))
    return pythonify_logs(logs)


class QuickStopping(keras.callbacks.EarlyStopping):
    """A second view of an EarlyStopping's attributes, which compares its two numbers in Python.

    In TensorFlow that outlasts a tree.
    """

    __slots__ = ("_own",)

    def __init__(self, callback: keras.callbacks.EarlyStopping) -> None:
        self.__dict__, self._own = callback.__dict__, callback  # type: ignore[misc]

    @property
    def monitor_op(self) -> Callable[[Any, Any], Any]:
        return _COMPARISONS[self._own.monitor_op]

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if self._own.monitor_op in _COMPARISONS:
            super().on_epoch_end(epoch, logs)
        else:  # It chooses its comparison in the first epoch.
            self._own.on_epoch_end(epoch, logs)
