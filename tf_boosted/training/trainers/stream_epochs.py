"""Divides a stream into the epochs of `fit`. A step is one batch."""

import itertools
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from tf_boosted.data.examples import Examples
from tf_boosted.ensemble.state import State
from tf_boosted.training.dataset.preparation import prepare
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.evaluation import evaluate
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.trainers.constraints import constraint_inputs

MAX_DEFAULT_BATCH = 1 << 16
# A new model reads this far ahead to learn its columns and classes.
_PREVIEW_ROWS = 1 << 12


class BatchLearner(Protocol):
    run: Run

    def step(self, examples: Examples, class_weight: Any) -> float:
        """Returns the batch's total loss."""

    def publish(self) -> None: ...
    def close(self) -> None: ...


class StreamTrainer:
    def __init__(self, learner: BatchLearner, data: FitData) -> None:
        self._learner, self._run, self._store = learner, learner.run, learner.run.store
        self._source, self._validation = data.source, data.validation
        self._class_weight, self._shuffle = data.class_weight, data.shuffle
        self._batch_size = data.batch_size or min(
            self._run.settings.layer_size(0), MAX_DEFAULT_BATCH
        )
        self.steps_per_epoch = data.source.steps
        self._batches: Iterator[Examples] | None = None  # The pass that is under way.
        self._total_loss, self._num_examples = 0.0, 0

    def close(self) -> None:
        self._learner.close()

    def _progress(self) -> tuple[int, ...]:
        return self._store.state.stream_place

    def _new_pass(self) -> Iterator[Examples]:
        # Keyed on the progress so far, so that a resumed run shuffles as an unbroken one would.
        key = [self._run.settings.seed, *self._progress()]
        rng = np.random.default_rng(key) if self._shuffle else None
        return self._source.batches(self._batch_size, rng)

    def _preview(self) -> Examples:
        """All of the arrays, or the start of a stream, which the first epoch then goes on from."""
        if self._source.arrays is not None:
            return self._source.own_arrays()
        batches, ahead, count = self._new_pass(), [], 0
        for batch in batches:
            ahead.append(batch)
            count += self._run.team.count(len(batch.without_zero_weights()))
            if count >= _PREVIEW_ROWS or len(ahead) in (self._source.steps, _PREVIEW_ROWS):
                break
        if not ahead:
            raise ValueError("There is nothing to train on: the dataset has no rows.")
        self._batches = itertools.chain(ahead, batches)
        return Examples.concatenate(ahead)

    def _check(self, state: State) -> None:
        """Fails now on what would fail later."""
        if self._run.config.category_statistics and not state.known.schema.derived:
            raise ValueError("category_statistics and examples_per_layer cannot be combined.")
        constraint_inputs(self._run.config, state.known)  # It checks the template too.
        if self._validation is not None and self._validation.arrays is not None:
            evaluate(state, self._run, self._validation.one_pass())

    def start(self) -> None:
        state, run = self._store.state, self._run
        if state.is_new:
            state, _, _ = prepare(state, run, self._preview(), self._class_weight, whole_data=False)
        self._check(state)
        self._store.commit(state)

    def epoch(self) -> Iterator[Examples]:
        """One pass or, with `steps_per_epoch`, the next batches of one pass after another."""
        self._total_loss, self._num_examples = 0.0, 0
        self._run.metrics(self._store.state.known.labels).reset(is_running=True)
        steps, count = self._source.steps, 0
        while count == 0 or (steps is not None and count < steps):
            is_new = self._batches is None
            self._batches = self._batches or self._new_pass()
            before = count
            for batch in itertools.islice(self._batches, None if steps is None else steps - count):
                count += 1
                yield batch
            if count != steps:
                self._batches = None
            if is_new and count == before:
                return  # A generator that has been used up.

    def step(self, batch: Examples) -> Logs:
        self._total_loss += self._learner.step(batch, self._class_weight)
        self._num_examples += len(batch)
        return self._logs()

    def _logs(self) -> Logs:
        state = self._store.state
        total_loss, count = self._run.team.sum([self._total_loss, self._num_examples]).tolist()
        loss = total_loss / max(count, 1)
        return {"loss": loss, **self._run.metrics(state.known.labels).results()}

    def end_epoch(self) -> None:
        self._learner.publish()

    def validate(self) -> Logs | None:
        if self._validation is None:
            return None
        return evaluate(self._store.state, self._run, self._validation.one_pass())
