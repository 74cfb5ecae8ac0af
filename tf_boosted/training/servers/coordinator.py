"""Streaming under ParameterServerStrategy: workers accumulate, and the coordinator grows.

The coordinator also reads one batch for each layer, from which come the cuts, the vocabularies,
the training metrics and what a loss takes from many rows. It centres the bias itself.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._compat.strategies import num_workers
from tf_boosted.data.examples import Examples
from tf_boosted.data.table import Table, column_tensor
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.run import Logs
from tf_boosted.training.servers.exchange import Contribution, Exchange
from tf_boosted.training.servers.worker_step import SETTLED, WorkerStep
from tf_boosted.training.trainers.stream_epochs import MAX_DEFAULT_BATCH, StreamTrainer
from tf_boosted.training.trainers.stream_steps import StreamLearner

_TASKS_PER_WORKER = 2  # So that a fast worker can take over from a slow one.


def _in_order(examples: Examples, state: State) -> Examples:
    """Tensors have no names, so label columns are put in the model's order first."""
    if state.metadata is None:
        return examples
    return dataclasses.replace(examples, labels=state.metadata.labels.in_order(examples.labels))


def _as_dataset(examples: Examples, batch_size: int, shuffle: bool) -> tf.data.Dataset:
    labels = Table({"y": examples.labels}, len(examples)).to_tensors()["y"]
    weights = np.ones(len(examples)) if examples.weights is None else examples.weights
    features = {name: column_tensor(name, c) for name, c in examples.table.columns.items()}
    rows = tf.data.Dataset.from_tensor_slices((features, labels, weights))
    return (rows.shuffle(len(examples)) if shuffle else rows).batch(batch_size)


class CoordinatedTrainer(StreamTrainer):
    """A step is one layer, however many batches the workers read for it."""

    _learner: StreamLearner

    def __init__(
        self, learner: StreamLearner, data: FitData, strategy: tf.distribute.Strategy
    ) -> None:
        self._num_workers = num_workers(strategy)
        self._num_slots = _TASKS_PER_WORKER * self._num_workers
        size = min(-(-learner.run.settings.layer_size(0) // self._num_slots), MAX_DEFAULT_BATCH)
        super().__init__(learner, dataclasses.replace(data, batch_size=data.batch_size or size))
        self._prelude, self._dataset = self._run.settings.prelude, data.source.stream
        if data.source.arrays is not None:  # They have been through the prelude.
            examples = _in_order(data.source.arrays, self._store.state)
            self._dataset = _as_dataset(examples, self._batch_size, data.shuffle)
            self._prelude = dataclasses.replace(
                self._prelude, preprocessing=None, feature_engineering_fn=None, weight_column=None
            )
        if not isinstance(self._dataset, tf.data.Dataset):
            raise TypeError(
                "Under parameter servers x must be arrays or a tf.data.Dataset, since workers run "
                f"no Python; received {type(self._dataset).__name__}."
            )
        self._length = max(int(self._dataset.cardinality()), 0)
        self.steps_per_epoch = None
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        self._exchange = Exchange(strategy, self._num_slots)
        self._worker_batches: Any = None
        self._traced: tuple[Metadata, Any] | None = None
        self._num_batches = 0  # That have been learned from in this epoch.

    def _check(self, state: State) -> None:
        super()._check(state)
        if self._run.settings.grouping.is_relative:
            raise ValueError(
                "A ranker cannot be trained under parameter servers, whose workers take each row "
                "on its own. Use MultiWorkerMirroredStrategy."
            )

    def epoch(self) -> Iterator[Examples]:
        """`steps_per_epoch` batches, or a pass's worth, or else a round; up to a layer's end."""
        self._total_loss, self._num_examples, self._num_batches = 0.0, 0, 0
        self._run.metrics(self._store.state.known.labels).reset(is_running=True)
        wanted, attempts = self._source.steps or self._length, self._store.state.num_attempts
        while True:
            batch = next(self._batches or iter(()), None)
            if batch is None:
                self._batches = self._new_pass()
                if (batch := next(self._batches, None)) is None:
                    raise ValueError("There is nothing to train on: the dataset has no rows.")
            yield batch
            state = self._store.state
            round_ended = state.num_attempts > attempts and not state.ensemble.has_unfinished
            if self._num_batches >= wanted if wanted else round_ended:
                return

    def step(self, batch: Examples) -> Logs:
        if not self._learner.is_growing():
            self._num_batches += 1
            return super().step(batch)
        if (settled := self._learner.observe(batch, self._class_weight)) is None:
            self._num_batches += 1
            return self._logs()
        batch_size, before = max(len(batch), 1), self._num_batches
        is_done = False
        while not is_done:
            count = max(-(-self._learner.examples_wanted(self._store.state) // batch_size), 1)
            found = self._wave(count, settled)
            if found:
                sums, total_loss, num_examples = (
                    functools.reduce(operator.add, parts) for parts in zip(*found, strict=True)
                )
                self._total_loss += total_loss * self._store.state.known.weight_unit
                self._num_examples += num_examples
                self._num_batches += count
                is_done = self._learner.absorb(sums, num_examples)
        self._run.steps.weight.assign_add(self._num_batches - before - 1)  # The loop counts one.
        return self._logs()

    def _wave(self, num_batches: int, settled: Mapping[str, Any]) -> list[Contribution]:
        inputs = {**self._learner.native_inputs(), **{SETTLED + k: v for k, v in settled.items()}}
        arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
        self._exchange.publish(arrays)
        if self._worker_batches is None:
            self._worker_batches = iter(self._worker_dataset(num_batches))
        task = self._worker_task(inputs, {name: array.dtype for name, array in arrays.items()})
        num_tasks = min(num_batches, self._num_slots)
        try:
            for slot in range(num_tasks):
                count = len(range(slot, num_batches, num_tasks))
                self._coordinator.schedule(
                    task, (self._worker_batches, tf.constant(slot), tf.constant(count))
                )
            self._coordinator.join()
        except tf.errors.InvalidArgumentError as error:
            # The cause follows TensorFlow's stack trace, and precedes the name of the node.
            found = error.message.rpartition("INVALID_ARGUMENT: ")[2].partition("\n\t")[0]
            cause = found.strip().rpartition("\n")[2]
            raise ValueError(f"A worker refused its data: {cause}") from None
        return self._exchange.collect(num_tasks)

    def _worker_dataset(self, batches_per_layer: int) -> Any:
        """Every worker can read all of the data, so none is lost with it, but they start apart."""
        gap = self._length // self._num_workers if self._length else batches_per_layer
        policy = tf.data.experimental.ExternalStatePolicy.IGNORE
        graph = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(self._dataset),
            external_state_policy=policy.value,
            strip_device_assignment=True,
        )

        def own() -> tf.data.Dataset:
            variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
            dataset = tf.data.experimental.from_variant(variant, self._dataset.element_spec)
            index = tf.distribute.coordinator.experimental_get_current_worker_index()
            return dataset.repeat().skip(tf.cast(index, tf.int64) * gap)

        return self._coordinator.create_per_worker_dataset(own)

    def _worker_task(self, inputs: Mapping[str, Any], dtypes: Mapping[str, Any]) -> Any:
        """Traced anew only when a vocabulary has grown."""
        metadata, exchange = self._store.state.known, self._exchange
        if self._traced is None or self._traced[0] is not metadata:
            own = self._run.head, self._run.objective(metadata.labels), metadata
            step = WorkerStep(self._prelude, *own, self._class_weight)

            @tf.function
            def task(batches: Any, slot: tf.Tensor, count: tf.Tensor) -> None:
                stamp, arrays = exchange.read(dtypes)
                totals = step.accumulate({**inputs, **arrays}, batches, count)
                exchange.contribute(slot, stamp, totals)

            self._traced = metadata, task
        return self._traced[1]
