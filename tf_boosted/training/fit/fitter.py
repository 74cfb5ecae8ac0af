"""What a model's `fit`, `train_on_batch` and `evaluate` do."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_boosted._compat.shutdown import delaying_exit
from tf_boosted._compat.strategies import outside_strategy
from tf_boosted.callbacks import StopAfterNTrees
from tf_boosted.data.stored import Spool
from tf_boosted.distribute.collectives import has_parameter_servers
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import State
from tf_boosted.heads.survival import SurvivalHead
from tf_boosted.training.blend.members import BLENDING_ROWS
from tf_boosted.training.blend.phase import MemberPhase, MemberTrainer
from tf_boosted.training.calibration.held_rows import calibration_on
from tf_boosted.training.calibration.survival_curves import SeenRows
from tf_boosted.training.dataset.cache import BinCache
from tf_boosted.training.dataset.sources import ExampleSource, FitData, Reading
from tf_boosted.training.evaluation import evaluate
from tf_boosted.training.fit import chief
from tf_boosted.training.fit.loop import FitLoop, Phase, Schedule, Trainer, TreePhase
from tf_boosted.training.fit.recorder import Recorder
from tf_boosted.training.holdout.round_choice import Trial
from tf_boosted.training.losses.conventions import settings_of
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.servers.coordinator import CoordinatedTrainer
from tf_boosted.training.settings import Settings
from tf_boosted.training.trainers.memory import MemoryTrainer
from tf_boosted.training.trainers.stream_epochs import StreamTrainer
from tf_boosted.training.trainers.stream_steps import StreamLearner


class OneBatch(NamedTuple):
    data: tuple[Any, Any, Any]  # Features, labels and weights.
    class_weight: Any
    limit: StopAfterNTrees | None


class Fitter:
    """Keeps what lasts from one call to the next. `model` is there for the callbacks."""

    after_network = False

    def __init__(self, run: Run, strategy: tf.distribute.Strategy, recorder: Recorder) -> None:
        self.run, self.strategy, self.recorder = run, strategy, recorder
        self._seen = SeenRows()  # For a survival model, until it has its curve.
        self.logs: Logs = {}  # The latest.
        self.is_fitting = False
        self._stream: StreamLearner | None = None
        self._step_override: int | None = None  # Set when a tree limit has stopped this `fit`.

    def record(self, logs: Logs) -> Logs:
        """Keeps a copy, since callbacks add to the logs."""
        self.logs = dict(logs)
        if not self.is_fitting:
            self.run.publish_metrics()
        return logs

    def heeded(self, callbacks: list[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
        """Those that still have something to do."""
        return callbacks

    def _optimizers(self) -> list[keras.optimizers.Optimizer]:
        return [self.run.rate]

    def _shared_settings(self) -> dict[str, object]:
        """What all workers must have in common."""
        settings = self.run.settings
        metrics = (*settings.metrics, *settings.weighted_metrics)
        loss = getattr(settings.loss, "__name__", type(settings.loss)), settings_of(settings.loss)
        own = {"loss": loss, "metrics": [getattr(m, "__name__", type(m)) for m in metrics]}
        left_out = dict.fromkeys(("config", "prelude", "weighted_metrics", "run_eagerly"))
        return vars(settings.config) | vars(settings.prelude) | vars(settings) | left_out | own

    def _follow_chief(self, model: keras.Model, was_assigned: bool = False) -> None:
        chief.follow(self.run.team, model, self._optimizers(), was_assigned)

    @contextlib.contextmanager
    def together(self, model: keras.Model, **given: object) -> Iterator[None]:
        """Surrounds each call that all workers make together, with arguments that must match."""
        team = self.run.team
        with delaying_exit(), outside_strategy(), team.together():
            if team.size > 1:
                kind = {"the class of the model": type(model).__name__}
                team.agree({**kind, **self._shared_settings(), **given})
                self._follow_chief(model)
            metadata = self.run.store.state.metadata
            self.run.settings.prelude.follow(None if metadata is None else metadata.layout)
            yield

    def stop_growing(self, step_override: int | None) -> None:
        if self.run.store.state.ensemble.has_unfinished:
            self._stream_learner().finish_round()
        if step_override is not None:
            self.run.steps.assign(step_override)
            self._step_override = step_override

    def _stream_learner(self) -> StreamLearner:
        if self._stream is None or self._stream.run is not self.run:
            self._stream = StreamLearner(self.run)
        return self._stream

    def _trainer(self, data: FitData) -> Trainer:
        if self.run.settings.examples_per_layer is None:
            return MemoryTrainer(self.run, data)
        return StreamTrainer(self._stream_learner(), data)

    def _phases(self, loop: FitLoop, schedule: Schedule, data: FitData) -> list[Phase]:
        if self.run.settings.preset and not loop.num_rounds():
            trial = Trial.read(self.run, data, BLENDING_ROWS)
            if trial.folds:
                return [MemberPhase(lambda: MemberTrainer(self.run, trial, data, loop.budget))]
        if not has_parameter_servers(self.strategy):
            return [TreePhase(lambda: self._trainer(data))]
        if self.run.settings.examples_per_layer is None:
            raise ValueError(
                "Parameter servers train on a stream. Set examples_per_layer, or train in memory "
                "with MultiWorkerMirroredStrategy."
            )
        return [TreePhase(lambda: CoordinatedTrainer(self._stream_learner(), data, self.strategy))]

    def fit(
        self,
        model: keras.Model,
        schedule: Schedule,
        read: Callable[[Settings, Team, Reading], FitData],
        cache: Any,
    ) -> keras.callbacks.History:
        loop = FitLoop(self.run, model, schedule, self.record, self.recorder, self.after_network)
        if loop.is_complete():
            history = keras.callbacks.History()
            history.set_model(model)
            history.on_train_begin()
            return history
        if cache is not None and self.run.settings.examples_per_layer is not None:
            raise ValueError(
                "cache and examples_per_layer cannot be combined: a stream keeps no bins."
            )
        bins = None if cache is None else BinCache.at(cache, self.run.team)
        by_round = self.run.settings.examples_per_layer is None and not self.after_network
        with (
            self.recorder.recording("Round" if by_round else "Epoch"),
            contextlib.closing(Spool(bins.folder if bins else None)) as spool,
        ):
            # A network draws small batches from all over the rows, which only memory can serve.
            reading = Reading(None if self.after_network else spool, bool(bins), loop.verbose)
            data = read(self.run.settings.without_network(), self.run.team, reading)
            return self._run_loop(model, loop, schedule, dataclasses.replace(data, cache=bins))

    def _count(self, source: ExampleSource | None) -> int | None:
        if source is not None and self.run.settings.examples_per_layer is None:
            source.whole()
        return None if source is None or source.arrays is None else source.count()

    def _rows_to_see(self, source: ExampleSource) -> SeenRows:
        if not isinstance(self.run.head, SurvivalHead):
            return SeenRows()
        if self.run.settings.examples_per_layer is None:
            return SeenRows(source.whole())
        if source.arrays is not None:
            return SeenRows(source.own_arrays())
        seen = SeenRows()
        source.watch = seen.add
        return seen

    def finished_state(self) -> State:
        """With any survival curve, which during training comes from this worker's rows so far."""
        return self._seen.with_curve(self.run.alone(), self.run.store.state)

    def _run_loop(
        self, model: keras.Model, loop: FitLoop, schedule: Schedule, data: FitData
    ) -> keras.callbacks.History:
        if not loop.limits:
            data.source.check_ends()
        seen = self._rows_to_see(data.source)
        phases = self._phases(loop, schedule, data)
        counts = map(self._count, (data.source, data.validation))
        self.recorder.note(num_rows=next(counts), num_validation_rows=next(counts))
        self._step_override, self.is_fitting, self._seen = None, True, seen
        try:
            follow_chief = functools.partial(self._follow_chief, model)
            loop.run_phases(phases, data.validation is not None, follow_chief)
            store = self.run.store
            store.commit(seen.with_curve(self.run, store.state, needs_events=True))
        except KeyboardInterrupt:
            self.run.store.commit(self.finished_state())
            raise
        finally:
            self.is_fitting, self._seen = False, SeenRows()
            loop.run.publish_metrics()
            for phase in phases:
                phase.close()
        if self._step_override is not None:  # EarlyStopping may have restored an old step.
            self.run.steps.assign(self._step_override)
        return model.history

    def train_on_batch(self, model: keras.Model, batch: OneBatch) -> Logs:
        run, limit = self.run, batch.limit
        source = ExampleSource(run.settings, run.team, *batch.data)
        model.stop_training = limit is not None and limit.is_reached()
        if model.stop_training:
            return evaluate(run.store.state, run, source.one_pass())
        trainer = self._trainer(FitData.of_batch(source, run.team, batch.class_weight))
        trainer.start()
        (logs,) = [trainer.step(each) for each in trainer.epoch()]
        trainer.end_epoch()
        if isinstance(run.head, SurvivalHead):
            self._seen.add(source.whole())
        run.steps.increment()
        if limit is not None:
            limit.on_train_batch_end(0)
        return logs

    def calibrate(self, data: Sequence[Any]) -> None:
        run, (x, y, weights) = self.run, data
        source = ExampleSource(run.settings, run.team, x, y, weights, None, "a finite dataset")
        batches = source.one_pass()
        run.store.commit(run.store.state.with_calibration(calibration_on(run, batches)))

    def evaluate(
        self,
        model: keras.Model,
        data: Sequence[Any],
        steps: int | None,
        callbacks: Any,
        verbose: int | str,
    ) -> Logs:
        run, (x, y, weights) = self.run, data
        metadata, rows_stay = run.store.state.metadata, run.settings.grouping.rows_per_example == 1
        schema = metadata.schema if metadata and rows_stay and run.team.size == 1 else None
        source = ExampleSource(run.settings, run.team, x, y, weights, steps, schema=schema)
        batches = source.one_pass()
        listeners = keras.callbacks.CallbackList(
            self.heeded(chief.own_callbacks(run.team, callbacks)),
            add_progbar=verbose != 0,
            model=model,
            verbose=verbose,
            epochs=1,
            steps=1,
        )
        listeners.on_test_begin()
        listeners.on_test_batch_begin(0)
        logs = self.record(evaluate(run.store.state, run, batches))
        listeners.on_test_batch_end(0, logs)
        listeners.on_test_end(logs)
        return logs
