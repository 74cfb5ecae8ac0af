"""Every use of a private Keras or TensorFlow name. Each has a test in test_keras_internals.py."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.compile_utils import MetricsList
from tensorflow.python.distribute import distribute_lib


@contextlib.contextmanager
def outside_strategy() -> Iterator[None]:
    """Suspends any strategy's scope, so that variables are plain ones of this process."""
    if not tf.distribute.has_strategy():
        yield
        return
    graph = tf.compat.v1.get_default_graph()
    creators, graph._variable_creator_stack = graph._variable_creator_stack, []
    distribute_lib._push_per_thread_mode(distribute_lib._get_default_replica_mode())
    try:
        yield
    finally:
        distribute_lib._pop_per_thread_mode()
        graph._variable_creator_stack = creators


@outside_strategy()
def make_local(owner: Any) -> None:
    """Gives a metric, optimizer or layer from a strategy's scope plain variables instead."""
    if isinstance(owner, keras.optimizers.Optimizer):
        owner._distribution_strategy = tf.distribute.get_strategy()
    if isinstance(owner, keras.optimizers.LossScaleOptimizer):
        make_local(owner.inner_optimizer)
    variables: Iterable[keras.Variable] = owner.variables
    for variable in variables:
        if (strategy := getattr(variable._value, "distribute_strategy", None)) is not None:
            own = strategy.experimental_local_results(variable._value)[0]
            variable._value = tf.Variable(tf.identity(own).numpy(), trainable=variable.trainable)


def local_dataset(x: Any) -> tuple[tf.data.Dataset, int] | None:
    """What this process reads of a distributed dataset, and for how many replicas."""
    if not isinstance(x, tf.distribute.DistributedDataset):
        return None
    if not x._built:
        x.build()
    datasets = x._cloned_datasets if is_split_by_strategy(x) else x._datasets
    return datasets[0], len(x._input_workers.compute_devices_for_worker(0))


def is_split_by_strategy(x: Any) -> bool:
    """Whether `x` came from `experimental_distribute_dataset`, which cuts batches anywhere."""
    return hasattr(x, "_create_cloned_datasets_from_dataset")


def num_workers(strategy: tf.distribute.experimental.ParameterServerStrategy) -> int:
    return strategy.extended._num_workers


def shuffles_without_seed(dataset: tf.data.Dataset) -> bool:
    """File names aside, which are shared out before they are shuffled."""
    seeds = [getattr(dataset, name, 1) for name in ("_seed", "_seed2")]
    spec = dataset.element_spec
    names_files = isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string
    return (not any(seeds) and not names_files) or any(
        map(shuffles_without_seed, dataset._inputs())
    )


class WeightOwner(Protocol):
    def before_read(self) -> None: ...

    def after_write(self) -> None: ...


class _AnyShape(tf.TensorShape):
    """`set_weights` compares shapes with `!=`; only the rank of a growing weight is fixed."""

    def __ne__(self, other: Any) -> bool:
        return len(self) != len(other)


class GrowingWeight(keras.Variable):
    """A weight whose dimensions can change, and whose owner hears of every read and write."""

    def __init__(self, empty: np.ndarray, name: str, owner: WeightOwner) -> None:
        self._empty, self._owner = empty, owner
        super().__init__(
            "zeros", empty.shape, empty.dtype.name, trainable=False, autocast=False, name=name
        )

    def _initialize(self, value: Any) -> None:
        with outside_strategy(), tf.device("/CPU:0"):
            shape = [None] * self._empty.ndim
            self._value = tf.Variable(self._empty, shape=shape, trainable=False, name=self.name)

    @property
    def value(self) -> Any:
        self._owner.before_read()
        return super().value

    @property
    def shape(self) -> tf.TensorShape:
        if self._value is None:
            return _AnyShape(self._empty.shape)
        with tf.init_scope():
            return _AnyShape(tf.shape(self.value).numpy())

    def assign(self, value: Any) -> Any:
        self._owner.before_read()
        self.write(value)
        self._owner.after_write()
        return value

    def write(self, value: Any) -> None:
        """Assigns without telling the owner."""
        self._value.assign(tf.convert_to_tensor(value, self._dtype))

    def read(self) -> np.ndarray:
        """Reads without telling the owner."""
        return self._empty if self._value is None else self._value.numpy()

    def _restore_from_tensors(self, restored_tensors: Any) -> Any:
        restored = super()._restore_from_tensors(restored_tensors)
        self._owner.after_write()
        return restored


def accept_raw_inputs(layer: keras.layers.Layer) -> None:
    """Stops `__call__` from casting inputs to the compute type, or refusing what is no tensor."""
    layer._convert_input_args = False
    layer._allow_non_tensor_positional_args = True


def sublayers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """What `Model.layers` is, for any layer."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def quiet_function(function: Callable[..., Any], **options: Any) -> Any:
    """A `tf.function` with no warning on retracing, which counts all models' traces as one's."""
    traced = tf.function(function, **options)
    traced._omit_frequent_tracing_warning = True
    return traced


def take_resumed_epoch(model: keras.Model) -> int | None:
    """The epoch at which BackupAndRestore asks this one `fit` to resume."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


def metric_group(metrics: Sequence[keras.metrics.Metric]) -> keras.metrics.Metric:
    """The container in which EarlyStopping and its kin look up a metric's direction."""
    return MetricsList(list(metrics), name="compile_metrics")


def higher_is_better(metric: keras.metrics.Metric) -> None:
    metric._direction = "up"
