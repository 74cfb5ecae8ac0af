"""Training on data that is kept as bins. A step, and so an epoch, is one boosting round."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from tf_boosted.data.columns import Rows
from tf_boosted.data.encoding import EncodedTable
from tf_boosted.ensemble.averaging import averages, prediction_weights
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.store import Store
from tf_boosted.ops.booster import BinnedDataset, Booster
from tf_boosted.training import binning, centring, derivation, learning
from tf_boosted.training.evaluation import Logs
from tf_boosted.training.plan import Plan
from tf_boosted.training.preparation import prepare
from tf_boosted.training.row_keys import keyed
from tf_boosted.training.scorecard import METRIC_SAMPLE_ROWS
from tf_boosted.training.sources import Feed
from tf_boosted.training.task import Items

TRAINING_SET, VALIDATION_SET, SAMPLE_SET = range(3)


class MemoryTrainer:
    steps_per_epoch: int | None = 1

    def __init__(
        self, store: Store, plan: Plan, learning_rate: Callable[[], float], feed: Feed
    ) -> None:
        self._store, self._plan, self._learning_rate = store, plan, learning_rate
        self._examples, self._class_weight = feed.source.whole(), feed.class_weight
        self._validation = None if feed.validation is None else feed.validation.whole()
        if self._validation is not None and not plan.team.count(len(self._validation.labelled())):
            raise ValueError("validation_data has no rows with a label.")
        self._state: State | None = None  # What the learner's rows and logits reflect.
        self._learner: Booster | None = None
        self._items: dict[int, Items] = {}
        self._data: dict[int, BinnedDataset] = {}
        self._derived_loss: float | None = None  # Set while the learner has the next derivatives.

    def close(self) -> None:
        if self._learner is not None:
            for handle in (self._learner, self._learner.maps, *self._data.values()):
                handle.close()
        self._state = self._learner = self._derived_loss = None

    def start(self) -> Booster:
        """Bins the data, unless that is done and no one has assigned the weights since.

        The model changes only once all of the data has been accepted.
        """
        if self._learner is not None and self._store.state is self._state:
            return self._learner
        self.close()
        plan, is_new = self._plan, self._store.state.is_new
        state, examples, items = prepare(
            self._store.state, plan, self._examples, self._class_weight, whole_data=True
        )
        schema, spec = state.known.schema, state.known.labels
        sets: dict[int, Items] = {TRAINING_SET: items}
        trained_on: dict[int, Rows] = {TRAINING_SET: slice(None)}
        if self._validation is not None:
            sets[VALIDATION_SET] = plan.task.items(self._validation.labelled(), spec)
        num_rows = plan.team.count(len(examples))
        if plan.scorecard(spec) and num_rows > METRIC_SAMPLE_ROWS and len(examples):
            share = -(-METRIC_SAMPLE_ROWS * len(examples) // num_rows)
            rows = next(plan.task.batches(examples, share, np.random.default_rng(0)))
            sets[SAMPLE_SET] = plan.task.items(examples.take(rows), spec)
            trained_on[SAMPLE_SET] = rows
        table = EncodedTable(schema, items.table)

        sketches = binning.sketch_whole(table, schema, items.weights, plan.config, plan.team)
        cuts = sketches.cuts(binning.num_bins(plan.config))
        if centring.is_centring(state, plan):
            state = centring.centre_in_memory(state, plan, items)
        state, bins, derived = derivation.prepare_features(state, plan, items, table, cuts, is_new)
        learner = learning.start_learner(
            state, plan, bins, streaming=False, allow_narrow=learning.even_weights(items, plan)
        )
        for row_set, loaded in sets.items():
            own = [values[trained_on[row_set]] for values in derived if row_set in trained_on]
            if row_set != TRAINING_SET or own:
                table = EncodedTable(state.known.schema, loaded.table, own)
            parts = table.batch, loaded.labels, loaded.weights, loaded.offsets
            self._data[row_set] = BinnedDataset.of(learner.maps, *parts, row_set == TRAINING_SET)
        if learner.options.subsample < 1:
            self._data[TRAINING_SET] = keyed(self._data[TRAINING_SET], plan, items)
        if plan.objective(spec).native and (SAMPLE_SET in sets or not plan.scorecard(spec)):
            # The learner has its own copy, and nothing else reads them.
            sets[TRAINING_SET] = dataclasses.replace(items, labels=items.labels[:0].copy())
        self._learner, self._items = learner, sets
        self._commit(state)
        return learner

    def _commit(self, state: State) -> None:
        self._state = state
        self._store.commit(state)

    def epoch(self) -> Iterator[None]:
        yield None

    def step(self, batch: None = None) -> Logs:
        learner, rate = self.start(), self._learning_rate()
        plan, items, data = self._plan, self._items[TRAINING_SET], self._data[TRAINING_SET]
        state, finished = self._store.state, False
        objective = plan.objective(state.known.labels)
        while not finished:
            if self._derived_loss is None:
                learning.supply_derivatives(learner, data, objective, items, whole_data=True)
            self._derived_loss = None
            update = learner.boost(data, rate, self._reduce if plan.team.size > 1 else None)
            state, finished = learning.with_update(state, update), update.finished
        self._commit(state)
        if objective.logs_what_it_derives and not plan.config.dropout_probability:
            self._derived_loss = learning.supply_derivatives(learner, data, objective, items, True)
        metric_set = SAMPLE_SET if SAMPLE_SET in self._items else TRAINING_SET
        return self._logs(TRAINING_SET, metric_set, len(self._examples), None)

    def _reduce(self, values: np.ndarray, is_max: bool) -> np.ndarray:
        return (self._plan.team.max if is_max else self._plan.team.sum)(values)

    def end_epoch(self) -> None:
        """Every round is in the model already."""

    def validate(self) -> Logs | None:
        if self._validation is None:
            return None
        self.start()
        config, state = self._plan.config, self._store.state
        weights = (
            prediction_weights(state, config, state.trees.num_rounds) if averages(config) else None
        )
        return self._logs(VALIDATION_SET, VALIDATION_SET, len(self._validation), weights)

    def _logs(self, loss_set: int, metric_set: int, count: int, weights: np.ndarray | None) -> Logs:
        learner, state = self.start(), self._store.state
        spec = state.known.labels
        objective, scorecard = self._plan.objective(spec), self._plan.scorecard(spec)
        if objective.native is not None:
            total = learner.total_loss(self._data[loss_set], weights)
        elif loss_set == TRAINING_SET and self._derived_loss is not None:
            total = self._derived_loss
        else:
            logits = learner.logits(self._data[loss_set], weights)
            total = objective.total_loss(logits, self._items[loss_set])
        scorecard.reset()
        if scorecard:
            logits = learner.logits(self._data[metric_set], weights)
            scorecard.update(logits, self._items[metric_set])
        total *= self._items[loss_set].weight_unit
        total, rows = self._plan.team.sum([total, count]).tolist()
        return {"loss": total / rows, **scorecard.results()}
