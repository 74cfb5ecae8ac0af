"""Divides a stream into the epochs of `fit`. A step is one batch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from tf_boosted.data.examples import Examples
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.store import Store
from tf_boosted.training.constraints import constraint_inputs
from tf_boosted.training.evaluation import Logs, evaluate
from tf_boosted.training.preparation import prepare
from tf_boosted.training.sources import Feed
from tf_boosted.training.streaming import StreamLearner

MAX_DEFAULT_BATCH = 1 << 16
# A new model reads this far ahead to learn its columns and classes.
_PREVIEW_ROWS = 1 << 12


class StreamTrainer:
    def __init__(self, store: Store, learner: StreamLearner, feed: Feed) -> None:
        self._store, self._learner, self._plan = store, learner, learner.plan
        self._source, self._validation = feed.source, feed.validation
        self._class_weight, self._shuffle = feed.class_weight, feed.shuffle
        self._batch_size = feed.batch_size or min(self._plan.layer_size(0), MAX_DEFAULT_BATCH)
        self.steps_per_epoch = feed.source.steps
        self._batches: Iterator[Examples] | None = None  # The pass that is under way.
        self._total_loss, self._num_examples = 0.0, 0

    def close(self) -> None:
        self._learner.close()

    def _progress(self) -> int:
        return int(self._store.state.stream.sketches.total_weight)

    def _new_pass(self) -> Iterator[Examples]:
        # Keyed on the progress so far, so that a resumed run shuffles as an unbroken one would.
        rng = np.random.default_rng([self._plan.seed, self._progress()]) if self._shuffle else None
        return self._source.batches(self._batch_size, rng)

    def _preview(self) -> Examples:
        """All of the arrays, or the start of a stream, which the first epoch then goes on from."""
        if self._source.arrays is not None:
            return self._source.own_arrays()
        batches, ahead, count = self._new_pass(), [], 0
        for batch in batches:
            ahead.append(batch)
            count += self._plan.team.count(len(batch.without_zero_weights()))
            if count >= _PREVIEW_ROWS or len(ahead) in (self._source.steps, _PREVIEW_ROWS):
                break
        if not ahead:
            raise ValueError("There is nothing to train on: the dataset has no rows.")
        self._batches = itertools.chain(ahead, batches)
        return Examples.concatenate(ahead)

    def _check(self, state: State) -> None:
        """Fails now on what would fail later."""
        if self._plan.config.category_statistics and not state.known.schema.derived:
            raise ValueError("category_statistics and examples_per_layer cannot be combined.")
        constraint_inputs(self._plan.config, state.known)  # It checks the template too.
        if self._validation is not None and self._validation.arrays is not None:
            evaluate(state, self._plan, self._validation.one_pass())

    def start(self) -> None:
        state, plan = self._store.state, self._plan
        if state.is_new:
            state, _, _ = prepare(
                state, plan, self._preview(), self._class_weight, whole_data=False
            )
        self._check(state)
        self._store.commit(state)

    def epoch(self) -> Iterator[Examples]:
        """One pass or, with `steps_per_epoch`, the next batches of one pass after another."""
        self._total_loss, self._num_examples = 0.0, 0
        self._plan.scorecard(self._store.state.known.labels).reset(is_running=True)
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
        total_loss, count = self._plan.team.sum([self._total_loss, self._num_examples]).tolist()
        loss = total_loss / max(count, 1)
        return {"loss": loss, **self._plan.scorecard(state.known.labels).results()}

    def end_epoch(self) -> None:
        self._learner.publish()

    def validate(self) -> Logs | None:
        if self._validation is None:
            return None
        return evaluate(self._store.state, self._plan, self._validation.one_pass())
