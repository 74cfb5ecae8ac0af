"""Keeps the record of training, which stays whole at any step since a callback may save it."""

import contextlib
import dataclasses
import numbers
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np

from tf_boosted._util.checks import noting_warnings
from tf_boosted.ensemble.record import Curve, TrainingRecord, stamp_of
from tf_boosted.ensemble.store import StateStore
from tf_boosted.training.run import Logs


class _Point(NamedTuple):
    place: int
    num_attempts: int
    logs: Logs  # Later callbacks may add to these.


class Recorder:
    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._earlier: TrainingRecord | None = None  # Up to the present `fit`, if there is one.
        self._facts: TrainingRecord | None = None  # Of the present `fit`, without its curves.
        self._points: list[_Point] = []

    def assign(self, record: TrainingRecord | None) -> None:
        self._earlier, self._points = record, []

    @contextlib.contextmanager
    def recording(self, unit: str) -> Iterator[None]:
        before, warnings = self._store.state, list[str]()
        self.assign(self.current())
        self._facts = TrainingRecord(unit=unit, warnings=warnings)
        try:
            with noting_warnings(warnings):
                yield
        finally:
            self.assign(self._earlier if self._store.state is before else self.current())
            self._facts = None

    def note(self, **facts: object) -> None:
        assert self._facts is not None
        self._facts = dataclasses.replace(self._facts, **facts)  # type: ignore[arg-type]

    def note_trial(self, losses: np.ndarray, stride: float) -> None:
        """Each of a trial's rounds stands for `stride` of the model's."""
        self.note(trial=Curve((stride * np.arange(1, len(losses) + 1)).tolist(), losses.tolist()))

    def add(self, epoch: int, logs: Logs) -> None:
        state, is_round = self._store.state, self._facts and self._facts.unit == "Round"
        place = state.ensemble.num_rounds if is_round else epoch + 1
        self._points.append(_Point(place, state.num_attempts, logs))

    def _curves(self, earlier: TrainingRecord) -> dict[str, Curve]:
        """They go on from the earlier ones, as far as those lie before them."""
        first = self._points[0].place if self._points else np.inf
        pairs = {
            name: [pair for pair in zip(*curve, strict=True) if pair[0] < first]
            for name, curve in earlier.curves.items()
        }
        for place, _, logs in self._points:
            for name, value in logs.items():
                if isinstance(value, numbers.Real):
                    pairs.setdefault(str(name), []).append((place, float(value)))
        return {name: Curve(*zip(*own, strict=True)) for name, own in pairs.items() if own}

    def current(self) -> TrainingRecord | None:
        """None if the trees have changed by other means than `fit`."""
        state, earlier, facts = self._store.state, self._earlier, self._facts
        if facts is None:
            return earlier if earlier is not None and earlier.stamp == stamp_of(state) else None
        earlier = earlier or TrainingRecord()
        reached = [p.place for p in self._points if p.num_attempts <= state.num_attempts]
        return dataclasses.replace(
            facts,
            stamp=stamp_of(state),
            curves=self._curves(earlier if earlier.unit == facts.unit else TrainingRecord()),
            trial=facts.trial if facts.trial.places else earlier.trial,
            kept=reached[-1] if reached else earlier.kept,
            warnings=list(dict.fromkeys([*earlier.warnings, *facts.warnings])),
            imported_from=earlier.imported_from,
        )


class RecordingCallback(keras.callbacks.Callback):
    """Comes first, so that a checkpoint holds its own epoch."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._recorder.add(epoch, {} if logs is None else logs)
