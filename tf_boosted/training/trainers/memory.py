"""Training on data that is kept as bins. A step, and so an epoch, is one boosting round."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf_boosted._native.booster import BinnedDataset, Booster
from tf_boosted.data.columns import Rows
from tf_boosted.data.examples import EncodedRows, Examples
from tf_boosted.ensemble.state import State
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.training.dataset import derivation
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.losses.compiled_metrics import METRIC_SAMPLE_ROWS, Measured
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.start import centring
from tf_boosted.training.trainers import boosting
from tf_boosted.training.trainers.rounds_ahead import Logged, RoundsAhead


class _Rows(NamedTuple):
    encoded: EncodedRows
    binned: BinnedDataset


class HeldOut(NamedTuple):
    """A part of some rows that have been read already, and another to validate on."""

    training: TrainingRows
    validation: Examples | None


class MemoryTrainer:
    steps_per_epoch: int | None = 1

    def __init__(self, run: Run, data: FitData | HeldOut) -> None:
        self._run, self._store, self._data = run, run.store, data
        self._validation: Examples | None
        if isinstance(data, HeldOut):
            self._num_examples, self._validation = len(data.training.examples), data.validation
        else:
            self._num_examples = len(data.source.whole())
            self._validation = None if data.validation is None else data.validation.whole()
        if self._validation is not None and not run.team.count(len(self._validation.labelled())):
            raise ValueError("validation_data has no rows with a label.")
        self._state: State | None = None  # What the booster's rows and logits reflect.
        self._booster: Booster | None = None
        self._rows: dict[str, _Rows] = {}  # "training", and any "validation" or metrics' "sample".
        self._derived_loss: float | None = None  # Set while the booster has the next derivatives.
        self._is_blended = False  # If so, the logs are not of the booster's own logits.
        self._validates_always = isinstance(data, HeldOut) or data.validates_always
        self._ahead: RoundsAhead | None = None  # If set, it has charge of the booster.
        self._validated: list[Measured] = []  # What it measured with the latest round.

    def close(self) -> None:
        if self._ahead is not None:
            self._ahead.booster.close()
        if self._booster is not None:
            self._booster.close()
            self._booster.maps.close()
        for rows in self._rows.values():
            rows.binned.close()
        self._state = self._booster = self._derived_loss = self._ahead = None
        self._rows, self._validated = {}, []

    def start(self) -> Booster:
        """Bins the data, unless that is done and no one has assigned the weights since."""
        if self._booster is not None and self._store.state is self._state:
            return self._booster
        return self._start_on(self._read())[0]

    def start_new(self) -> tuple[TrainingRows, derivation.Prepared]:
        """Also gives what was learned from the rows, which is otherwise let go."""
        rows = self._read()
        return rows, self._start_on(rows)[1]

    def amend(self, state: State) -> None:
        """Takes a state that differs in nothing that the booster knows."""
        self._commit(state)

    def _read(self) -> TrainingRows:
        self.close()
        if isinstance(data := self._data, HeldOut):
            return data.training
        given = data.source.whole(), data.class_weight, data.cache
        return TrainingRows.read(self._run, self._store.state, *given)

    def _start_on(self, training: TrainingRows) -> tuple[Booster, derivation.Prepared]:
        """The model changes only once all of the data has been accepted."""
        run, examples, encoded = self._run, training.examples, training.encoded
        state, spec = training.state, training.state.known.labels
        # Each set of rows, and which of the training rows they are.
        sets: dict[str, tuple[EncodedRows, Rows | None]] = {"training": (encoded, slice(None))}
        if self._validation is not None:
            sets["validation"] = run.settings.encode(self._validation.labelled(), spec), None
        num_rows = run.team.count(len(examples))
        if run.metrics(spec) and num_rows > METRIC_SAMPLE_ROWS and len(examples):
            share = -(-METRIC_SAMPLE_ROWS * len(examples) // num_rows)
            rows = next(run.settings.grouping.batches(examples, share, np.random.default_rng(0)))
            sets["sample"] = run.settings.encode(examples.take(rows), spec), rows
        prepared = derivation.prepare_features(centring.centred(state, run, encoded), run, training)
        state, table, is_fold = prepared.state, training.table, isinstance(self._data, HeldOut)
        booster = boosting.start_booster(state, run, prepared.bins, in_memory=encoded)
        for name, (loaded, among) in sets.items():
            own = {} if among is None else {f: v[among] for f, v in prepared.features.items()}
            if name != "training" or own:
                table = EncodedTable(state.known.schema, loaded.table, own, warns=not is_fold)
            keep = None if name == "sample" or not training.cache else training.cache.keeping(name)
            place = 0 if name == "training" else None
            binned = boosting.binned(booster, run, table, loaded, place, keep)
            self._rows[name] = _Rows(loaded, binned)
        self._is_blended = bool(state.known.choices.network_share)
        is_native = run.objective(spec).native and not self._is_blended
        if is_native and ("sample" in sets or not run.metrics(spec)):
            # The booster has its own copy of the labels, and nothing else reads them.
            bare = dataclasses.replace(encoded, labels=encoded.labels[:0].copy())
            self._rows["training"] = self._rows["training"]._replace(encoded=bare)
        self._booster = booster
        run.team.any(False)  # Another worker's disk may have failed.
        self._commit(state)
        self._ahead = self._rounds_ahead(booster)
        return booster, prepared

    def _rounds_ahead(self, booster: Booster) -> RoundsAhead | None:
        """None if a round needs Python, or other workers."""
        run, spec, rows = self._run, self._store.state.known.labels, self._rows
        native = run.metrics(spec).for_booster()
        is_plain = run.objective(spec).native and not run.config.dropout_probability
        if native is None or not is_plain or run.team.size > 1 or self._is_blended:
            return None
        parts = [(rows["training"], rows.get("sample", rows["training"]), self._num_examples)]
        if self._validation is not None:
            if run.trained().averaging or not self._validates_always:
                return None
            parts.append((rows["validation"], rows["validation"], len(self._validation)))
        logged = [
            Logged(a.binned, b.binned, b.encoded.weight_unit, a.encoded.weight_unit, count)
            for a, b, count in parts
        ]
        return RoundsAhead(booster, logged, run.metrics(spec), native)

    def _commit(self, state: State) -> None:
        self._state = state
        self._store.commit(state)

    def epoch(self) -> Iterator[None]:
        yield None

    def step(self, batch: None = None) -> Logs:
        booster, rate = self.start(), self._run.learning_rate()
        if self._ahead is not None:
            taken = self._ahead.take(self._store.state, rate, self._run.final_round)
            state, (measured, *self._validated) = taken
            self._commit(state)
            return self._held(measured)
        run, rows, state, finished = self._run, self._rows["training"], self._store.state, False
        objective = run.objective(state.known.labels)
        while not finished:
            if self._derived_loss is None:
                boosting.supply_derivatives(booster, objective, *rows, whole=True)
            self._derived_loss = None
            with run.team.in_lockstep() as reduce:
                update = booster.boost(rows.binned, rate, reduce)
            state, finished = boosting.with_update(state, update), update.finished
        self._commit(state)
        if objective.logs_what_it_derives and not run.config.dropout_probability:
            self._derived_loss = boosting.supply_derivatives(booster, objective, *rows, True)
        return self._logs(rows, self._rows.get("sample", rows), self._num_examples, None)

    def _held(self, measured: Measured) -> Logs:
        logs, sums = measured
        self._run.metrics(self._store.state.known.labels).hold(sums)
        return logs

    def end_epoch(self) -> None:
        """Every round is in the model already."""

    def validate(self) -> Logs | None:
        if self._validation is None:
            return None
        self.start()
        if self._validated:
            return self._held(self._validated[0])
        model, rows = self._run.trained(), self._rows["validation"]
        weights = model.tree_weights(model.ensemble.num_rounds) if model.averaging else None
        return self._logs(rows, rows, len(self._validation), weights)

    def _logs(self, rows: _Rows, scored: _Rows, count: int, weights: np.ndarray | None) -> Logs:
        """The loss on `rows`, and the metrics on `scored`."""
        booster, spec = self.start(), self._store.state.known.labels
        objective, metrics = self._run.objective(spec), self._run.metrics(spec)

        def logits(some: _Rows) -> np.ndarray:
            own = booster.logits(some.binned, weights)
            return self._run.trained().blended(own, some.encoded.table) if self._is_blended else own

        derived = self._derived_loss if rows is self._rows["training"] else None
        if self._is_blended or (objective.native is None and derived is None):
            total = objective.total_loss(logits(rows), rows.encoded)
        elif objective.native is not None:
            total = booster.total_loss(rows.binned, weights)
        else:
            total = derived or 0.0
        metrics.reset()
        if metrics:
            metrics.update(logits(scored), scored.encoded)
        total, count = self._run.team.sum([total * rows.encoded.weight_unit, count]).tolist()
        return {"loss": total / count, **metrics.results()}
