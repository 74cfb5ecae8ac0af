"""The loop behind `fit`. It drives the callbacks itself: a stock epoch costs more than a round."""

import contextlib
import dataclasses
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Protocol

import keras

from tf_boosted._compat.keras_names import take_resumed_epoch
from tf_boosted._util.checks import check_integer, check_optional_integer, warn
from tf_boosted.callbacks import StopAfterNTrees
from tf_boosted.data.examples import Examples
from tf_boosted.training.fit import chief
from tf_boosted.training.fit.best_round import resume_stoppers, with_best_round_backups
from tf_boosted.training.fit.listeners import Listeners, are_quiet, are_stock
from tf_boosted.training.fit.progress import TreeProgress
from tf_boosted.training.fit.recorder import Recorder, RecordingCallback
from tf_boosted.training.holdout.round_choice import Budget, choose_rounds
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.trainers.memory import MemoryTrainer

# Rounds that one `fit` adds when neither `num_trees` nor `epochs` is given, and none were chosen.
DEFAULT_ROUNDS = 300
DEFAULT_ROUNDS_OF_A_STREAM = 150  # Or after a network. A stream slows as its trees add up.
DEFAULT_ROUNDS_WITH_EARLY_STOPPING = 2000
_FEW_ROUNDS = 50


class Trainer(Protocol):
    steps_per_epoch: int | None

    def start(self) -> object: ...
    def epoch(self) -> Iterator[Examples | None]: ...
    def step(self, batch: Any) -> Logs: ...
    def end_epoch(self) -> None: ...
    def validate(self) -> Logs | None: ...
    def close(self) -> None: ...


class Phase(Protocol):
    """A stretch of one `fit`. Every `fit` ends with the trees'."""

    def start(self) -> Trainer:
        """Reads and checks the data."""

    def train(self, loop: "FitLoop", epoch: int) -> int | None:
        """Returns the next epoch, or None if no other phase should follow."""

    def close(self) -> None: ...


class TreePhase:
    def __init__(self, make_trainer: Callable[[], Trainer]) -> None:
        self._make_trainer = make_trainer  # It has to wait until any network is frozen.
        self._trainer: Trainer | None = None

    def start(self) -> Trainer:
        if self._trainer is None:
            self._trainer = self._make_trainer()
            self._trainer.start()
        return self._trainer

    def start_and_choose(self, loop: "FitLoop") -> None:
        """Starts, and notes in the model how many rounds do best on held-out rows."""
        trainer = self._trainer = self._make_trainer()
        assert isinstance(trainer, MemoryTrainer)
        run = loop.run
        if found := choose_rounds(run, *trainer.start_new(), loop.verbose):
            choices, losses, stride = found
            trainer.amend(run.store.state.with_choices(**choices._asdict()))
            loop.recorder.note_trial(losses, stride)

    def train(self, loop: "FitLoop", epoch: int) -> None:
        trainer = self.start()
        for limit in loop.limits:  # A restored backup may be complete: test before stepping.
            limit.on_train_batch_end(0)
        with loop.pacing(epoch):
            while not loop.is_stopping() and (loop.last_epoch is None or epoch < loop.last_epoch):
                loop.run_epoch(epoch, trainer)
                epoch += 1

    def close(self) -> None:
        if self._trainer is not None:
            self._trainer.close()


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The arguments of `fit` that say when to stop, validate and report."""

    callbacks: Any
    epochs: int | None
    initial_epoch: int
    validation_freq: int | Container[int]
    verbose: int | str
    limit: StopAfterNTrees | None  # What the model's `num_trees` stands for.


class FitLoop:
    """Checks the schedule before any data is read, and then runs the phases.

    Of `model` it uses only what Keras's callbacks do. `record` is shown all logs first.
    """

    def __init__(
        self,
        run: Run,
        model: keras.Model,
        schedule: Schedule,
        record: Callable[[Logs], Logs],
        recorder: Recorder,
        after_network: bool = False,
    ) -> None:
        self.run, self.model, self._show_logs, self.recorder = run, model, record, recorder
        self._streaming = run.settings.examples_per_layer is not None
        self._after_network = after_network
        epochs = None if after_network else check_optional_integer("epochs", schedule.epochs, 0)
        self.last_epoch = self._given_epochs = epochs
        self.first_epoch = check_integer("initial_epoch", schedule.initial_epoch, 0)
        if not isinstance(schedule.validation_freq, Container):
            check_integer("validation_freq", schedule.validation_freq, 1)
        self._validation_freq, verbose = schedule.validation_freq, schedule.verbose
        if verbose not in ("auto", 0, 1, 2):
            raise ValueError(f"verbose must be 'auto', 0, 1 or 2; received {verbose!r}.")
        self.verbose = 1 if verbose == "auto" else int(verbose)
        self.callbacks = with_best_round_backups(chief.own_callbacks(run.team, schedule.callbacks))
        self._has_users_code = not are_stock(self.callbacks)
        self.logs: Logs = {}
        self.limits = [c for c in self.callbacks if isinstance(c, StopAfterNTrees)]
        if schedule.limit is not None:
            self._add_limit(schedule.limit)
        stops_early = any(isinstance(c, keras.callbacks.EarlyStopping) for c in self.callbacks)
        given = [limit.n for limit in self.limits] + ([] if epochs is None else [epochs])
        self.budget = Budget(min(given), not stops_early) if given else Budget()
        is_told = given or stops_early or self._streaming
        self.is_left_to_choose = run.config.choose_num_trees and not is_told
        if not given:
            by_limit = self._streaming or after_network
            rounds = DEFAULT_ROUNDS_OF_A_STREAM if by_limit else DEFAULT_ROUNDS
            rounds = DEFAULT_ROUNDS_WITH_EARLY_STOPPING if stops_early else rounds
            if by_limit:
                self._add_limit(StopAfterNTrees(self.num_rounds() + rounds))
            else:
                self.last_epoch = self.first_epoch + rounds
            if not (stops_early or run.config.choose_num_trees):
                self.budget = Budget(rounds, is_exact=True)
        self._first_round = self.num_rounds()
        for limit in self.limits:
            limit.set_model(model)
        run.team.agree(
            {
                "the number of trees": sorted(limit.n for limit in self.limits),
                "epochs": self.last_epoch,
                "initial_epoch": self.first_epoch,
                "validation_freq": self._validation_freq,
            }
        )
        # Limits end all workers at the same step, and Keras's writers end none.
        others = [c for c in self.callbacks if not chief.never_stops_alone(c)]
        self._may_stop_alone = run.team.size > 1 and run.team.any(others or self._streaming)

    def _add_limit(self, limit: StopAfterNTrees) -> None:
        self.limits.append(limit)
        self.callbacks.insert(0, limit)  # First, so that the others see the overridden step.

    def _record(self, logs: Logs) -> Logs:
        if self._has_users_code:  # It may look into the metrics' variables.
            self.run.publish_metrics()
        return self._show_logs(logs)

    def num_rounds(self) -> int:
        return self.run.store.state.ensemble.num_rounds

    def is_complete(self) -> bool:
        """Whether the model has met a stopping rule already; if so, says how to go on."""
        for limit in self.limits:
            if limit.is_reached():
                warn(
                    f"The model has {self.num_rounds()} trees from "
                    f"{self.run.store.state.num_attempts} attempts, which meets its limit of "
                    f"{limit.n}, so nothing was trained. To go on, raise model.num_trees, or the "
                    "n of StopAfterNTrees."
                )
                return True
        return False

    def is_stopping(self) -> bool:
        """A callback on any worker stops all."""
        if self._may_stop_alone:
            self.model.stop_training = self.run.team.any(self.model.stop_training)
        return self.model.stop_training

    def _final_round(self, epoch: int) -> int | None:
        """How many rounds the model will have at most, if this is known before `epoch`."""
        targets = [limit.n for limit in self.limits]
        if self.last_epoch is not None and not self._streaming:
            targets.append(self.num_rounds() + self.last_epoch - epoch)
        return min(targets, default=None)

    def pacing(self, epoch: int) -> contextlib.AbstractContextManager[None]:
        """Surrounds the trees' epochs, from `epoch` on."""
        is_quiet = not self._streaming and are_quiet(self.callbacks)
        return self.run.pacing(self._final_round(epoch), is_quiet)

    def _validates(self, epoch: int) -> bool:
        every = self._validation_freq
        return epoch + 1 in every if isinstance(every, Container) else (epoch + 1) % every == 0

    def _prepare_callbacks(self, steps_per_epoch: int | None) -> None:
        rounds, expected = self.num_rounds(), self.last_epoch
        target = self._final_round(self.first_epoch)
        # As in Keras, a ProgbarLogger takes the place of the usual bar.
        bars = [c for c in self.callbacks if isinstance(c, keras.callbacks.ProgbarLogger)]
        self.progress = TreeProgress(0 if bars else self.verbose)
        self.progress.begin(target, "tree", self.num_rounds)
        if expected is None and target is not None and not self._streaming:
            expected = self.first_epoch + target - rounds
        self.listeners = Listeners(
            [RecordingCallback(self.recorder), *self.callbacks, self.progress],
            add_history=True,
            model=self.model,
            verbose=self.verbose,
            epochs=expected,
            steps=steps_per_epoch,
        )
        if expected is None or self._after_network:
            for bar in bars:  # It cannot take None, and shows no count of epochs for 1.
                bar.set_params({**self.listeners.params, "epochs": 1})

    def heed_chosen_rounds(self) -> None:
        """A model that has trees has seen its rows, so it adds as many as it chose at first."""
        metadata = self.run.store.state.metadata
        if self.is_left_to_choose and metadata and (rounds := metadata.choices.num_rounds):
            if self.limits:
                self.limits[0].n = self._first_round + rounds
            else:
                self.last_epoch = self.first_epoch + rounds

    def run_phases(
        self, phases: Sequence[Phase], has_validation: bool, follow_chief: Callable[[bool], None]
    ) -> None:
        store, team, self._has_validation = self.run.store, self.run.team, has_validation
        was_new = store.state.num_attempts == 0
        if self.is_left_to_choose and isinstance(phases[0], TreePhase) and not self.num_rounds():
            phases[0].start_and_choose(self)
        self.heed_chosen_rounds()
        self._prepare_callbacks(phases[0].start().steps_per_epoch)
        self.model.stop_training = False
        try:
            before = store.state
            self.listeners.on_train_begin()
            follow_chief(store.state is not before)
            resumed = team.gather(take_resumed_epoch(self.model))[0]
            epoch = resumed or self.first_epoch
            if resumed:
                resume_stoppers(self.callbacks, epoch, self._validates, team)
            for phase in phases:
                if (following := phase.train(self, epoch)) is None:
                    break
                epoch = following
            chief.check_same_trees(team, store.state.ensemble)
            self.progress.rewind(self.callbacks)
        finally:
            self.progress.close()
        self.listeners.on_train_end(self.logs)
        self._warn_if_short(was_new)

    def run_epoch(self, epoch: int, trainer: Trainer) -> None:
        callbacks, logs = self.listeners, None
        callbacks.on_epoch_begin(epoch)
        for index, batch in enumerate(trainer.epoch()):
            callbacks.on_train_batch_begin(index)
            logs = self._record(trainer.step(batch))
            self.run.steps.increment()
            callbacks.on_train_batch_end(index, logs)
            if trainer.steps_per_epoch != 1 and self.is_stopping():
                break
        trainer.end_epoch()
        if logs is None:
            warn(
                "The data ran out before training was over. A generator can be read only once: "
                "pass a tf.data.Dataset, or a generator that repeats."
            )
            self.model.stop_training = True
            return
        if self._has_validation and self._validates(epoch):
            callbacks.on_test_begin()
            results = self._record(trainer.validate() or {})
            callbacks.on_test_end(results)
            logs = logs | {f"val_{name}": value for name, value in results.items()}
        callbacks.on_epoch_end(epoch, logs)
        self.logs = logs

    def _warn_if_short(self, was_new: bool) -> None:
        state, epochs, rounds = self.run.store.state, self._given_epochs, self.num_rounds()
        # A stream's warm-up and its unfinished tree are attempts that have not failed.
        pending = rounds + state.centred + 2 * self._streaming
        if not rounds and state.num_attempts > pending:
            warn(
                "No tree could be grown, so the model predicts a constant. Either every feature is "
                "constant or missing, the labels leave nothing to learn or are far from an "
                "uncentred bias, or l2, tree_complexity, min_node_weight or "
                "min_examples_per_leaf is too high."
            )
            return
        if not was_new or self.model.stop_training or not epochs:
            return
        wanted = min((limit.n for limit in self.limits), default=None)
        if self._streaming and not rounds:
            warn(
                f"Training ended after epochs={epochs}, before any tree was finished: each layer "
                "needs examples_per_layer examples. Lower it, raise epochs, or leave epochs out."
            )
        elif wanted is not None:
            warn(
                f"epochs={epochs} ended training at {rounds} of {wanted} trees. "
                "Leave epochs out to train them all."
            )
        elif rounds < _FEW_ROUNDS and (self._streaming or epochs < _FEW_ROUNDS):
            unit = "one pass over the stream" if self._streaming else "one boosting round"
            warn(
                f"An epoch is {unit}, so epochs={epochs} gave only {rounds} trees. "
                "Leave epochs out, and set num_trees or use EarlyStopping."
            )
