"""Stepping out of a `tf.distribute` strategy, and looking into its datasets."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf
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
def make_local(owner: keras.layers.Layer | keras.Metric | keras.Optimizer) -> None:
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
    is_unseeded = not any(seeds) and not names_files
    return is_unseeded or any(map(shuffles_without_seed, dataset._inputs()))
