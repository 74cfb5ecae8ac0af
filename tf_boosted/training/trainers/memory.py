"""Training on data that is kept as bins. A step, and so an epoch, is one boosting round."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from tf_boosted._native.learner import SAMPLE_SET, TRAINING_SET, VALIDATION_SET, NativeLearner
from tf_boosted.data.columns import Rows
from tf_boosted.data.examples import EncodedExamples
from tf_boosted.ensemble.state import State
from tf_boosted.features.backends.arrays import EncodedTable
from tf_boosted.training.dataset import binning, derivation
from tf_boosted.training.dataset.preparation import prepare
from tf_boosted.training.dataset.row_keys import set_row_keys
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.losses.compiled_metrics import METRIC_SAMPLE_ROWS
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.start import centring
from tf_boosted.training.trainers import boosting


class MemoryTrainer:
    steps_per_epoch: int | None = 1

    def __init__(self, run: Run, data: FitData) -> None:
        self._run, self._store = run, run.store
        self._examples, self._class_weight = data.source.whole(), data.class_weight
        self._validation = None if data.validation is None else data.validation.whole()
        if self._validation is not None and not run.team.count(len(self._validation.labelled())):
            raise ValueError("validation_data has no rows with a label.")
        self._state: State | None = None  # What the learner's rows and logits reflect.
        self._learner: NativeLearner | None = None
        self._encoded: dict[int, EncodedExamples] = {}
        self._derived_loss: float | None = None  # Set while the learner has the next derivatives.

    def close(self) -> None:
        if self._learner is not None:
            self._learner.close()
        self._state = self._learner = self._derived_loss = None

    def start(self) -> NativeLearner:
        """Bins the data, unless that is done and no one has assigned the weights since.

        The model changes only once all of the data has been accepted.
        """
        if self._learner is not None and self._store.state is self._state:
            return self._learner
        self.close()
        run, is_new = self._run, self._store.state.is_new
        state, examples, encoded = prepare(
            self._store.state, run, self._examples, self._class_weight, whole_data=True
        )
        schema, spec = state.known.schema, state.known.labels
        sets: dict[int, EncodedExamples] = {TRAINING_SET: encoded}
        trained_on: dict[int, Rows] = {TRAINING_SET: slice(None)}
        if self._validation is not None:
            sets[VALIDATION_SET] = run.settings.encode(self._validation.labelled(), spec)
        num_rows = run.team.count(len(examples))
        if run.metrics(spec) and num_rows > METRIC_SAMPLE_ROWS and len(examples):
            share = -(-METRIC_SAMPLE_ROWS * len(examples) // num_rows)
            rows = next(run.settings.grouping.batches(examples, share, np.random.default_rng(0)))
            sets[SAMPLE_SET] = run.settings.encode(examples.take(rows), spec)
            trained_on[SAMPLE_SET] = rows
        table = EncodedTable(schema, encoded.table)

        sketches = binning.sketch_whole(table, schema, encoded.weights, run.config, run.team)
        cuts = sketches.cuts(binning.num_bins(run.config))
        if centring.is_centring(state, run):
            state = centring.centre_in_memory(state, run, encoded)
        state, bins, derived = derivation.prepare_features(state, run, encoded, table, cuts, is_new)
        learner = boosting.start_learner(
            state, run, bins, streaming=False, allow_narrow=boosting.even_weights(encoded, run)
        )
        for row_set, loaded in sets.items():
            own = [values[trained_on[row_set]] for values in derived if row_set in trained_on]
            if row_set != TRAINING_SET or own:
                table = EncodedTable(state.known.schema, loaded.table, own)
            learner.load(row_set, table, loaded.labels, loaded.weights, loaded.offsets)
        set_row_keys(learner, run, encoded)
        if run.objective(spec).native and (SAMPLE_SET in sets or not run.metrics(spec)):
            # The learner has its own copy, and nothing else reads them.
            sets[TRAINING_SET] = dataclasses.replace(encoded, labels=encoded.labels[:0].copy())
        self._learner, self._encoded = learner, sets
        self._commit(state)
        return learner

    def _commit(self, state: State) -> None:
        self._state = state
        self._store.commit(state)

    def epoch(self) -> Iterator[None]:
        yield None

    def step(self, batch: None = None) -> Logs:
        learner, rate = self.start(), self._run.learning_rate()
        run, encoded = self._run, self._encoded[TRAINING_SET]
        state, finished = self._store.state, False
        while not finished:
            if self._derived_loss is None:
                boosting.supply_derivatives(learner, state, run, encoded, whole_data=True)
            self._derived_loss = None
            update = learner.boost(rate, run.team)
            state, finished = boosting.with_update(state, update), update.finished
        self._commit(state)
        objective = run.objective(state.known.labels)
        if objective.logs_what_it_derives and not run.config.dropout_probability:
            self._derived_loss = boosting.supply_derivatives(learner, state, run, encoded, True)
        metric_set = SAMPLE_SET if SAMPLE_SET in self._encoded else TRAINING_SET
        return self._logs(TRAINING_SET, metric_set, len(self._examples), None)

    def end_epoch(self) -> None:
        """Every round is in the model already."""

    def validate(self) -> Logs | None:
        if self._validation is None:
            return None
        self.start()
        model = self._run.trained()
        weights = model.tree_weights(model.ensemble.num_rounds) if model.averaging else None
        return self._logs(VALIDATION_SET, VALIDATION_SET, len(self._validation), weights)

    def _logs(self, loss_set: int, metric_set: int, count: int, weights: np.ndarray | None) -> Logs:
        learner, state = self.start(), self._store.state
        spec = state.known.labels
        objective, metrics = self._run.objective(spec), self._run.metrics(spec)
        if objective.native is not None:
            total = learner.total_loss(loss_set, weights)
        elif loss_set == TRAINING_SET and self._derived_loss is not None:
            total = self._derived_loss
        else:
            total = objective.total_loss(learner.logits(loss_set, weights), self._encoded[loss_set])
        metrics.reset()
        if metrics:
            logits = learner.logits(metric_set, weights)
            metrics.update(logits, self._encoded[metric_set])
        total *= self._encoded[loss_set].weight_unit
        total, rows = self._run.team.sum([total, count]).tolist()
        return {"loss": total / rows, **metrics.results()}
