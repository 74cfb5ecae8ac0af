"""The loop behind `fit`. It drives the callbacks itself: a stock epoch costs more than a round."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator
from typing import Any, Protocol

import keras

from tf_boosted._checks import check_integer, check_optional_integer, warn
from tf_boosted._keras_internals import take_resumed_epoch
from tf_boosted.callbacks import StopAfterNTrees
from tf_boosted.training import chief
from tf_boosted.training.evaluation import Logs
from tf_boosted.training.overheads import plain_comparisons
from tf_boosted.training.progress import TreeProgress

# Rounds that one `fit` adds when neither `num_trees` nor `epochs` is given.
DEFAULT_ROUNDS = 300
DEFAULT_ROUNDS_OF_A_STREAM = 150  # Or after a network. A stream slows as its trees add up.
DEFAULT_ROUNDS_WITH_EARLY_STOPPING = 2000
_FEW_ROUNDS = 50


class Trainer(Protocol):
    steps_per_epoch: int | None

    def start(self) -> Any: ...

    def epoch(self) -> Iterator[Any]: ...

    def step(self, batch: Any) -> Logs: ...

    def end_epoch(self) -> None: ...

    def validate(self) -> Logs | None: ...

    def close(self) -> None: ...


def own_limit(model: Any) -> StopAfterNTrees | None:
    """The callback that the model's `num_trees` stands for."""
    if model.num_trees is None:
        return None
    limit = StopAfterNTrees(model.num_trees, model.override_global_step_value)
    limit.set_model(model)
    return limit


class FitLoop:
    """Checks the arguments that say when to stop, before any data is read; then runs."""

    _epochs_count_rounds = True  # In memory.

    def __init__(
        self,
        model: Any,
        callbacks: Any,
        epochs: int | None,
        initial_epoch: int,
        validation_freq: int | Container[int],
        verbose: int | str,
    ) -> None:
        self._model, self._streaming = model, model.examples_per_layer is not None
        self._epochs = self._given_epochs = check_optional_integer("epochs", epochs, 0)
        self._first_epoch = check_integer("initial_epoch", initial_epoch, 0)
        if not isinstance(validation_freq, Container):
            check_integer("validation_freq", validation_freq, 1)
        self._validation_freq = validation_freq
        if verbose not in ("auto", 0, 1, 2):
            raise ValueError(f"verbose must be 'auto', 0, 1 or 2; received {verbose!r}.")
        self._verbose = 1 if verbose == "auto" else int(verbose)
        self._team = model._plan.team
        self._callbacks = chief.own_callbacks(self._team, callbacks)
        self._logs: Logs = {}

        self._limits = [c for c in self._callbacks if isinstance(c, StopAfterNTrees)]
        if (own := own_limit(model)) is not None:
            self._add_limit(own)
        elif model.override_global_step_value is not None:
            warn("override_global_step_value has no effect without num_trees.")
        if not self._limits and epochs is None:
            stops_early = any(isinstance(c, keras.callbacks.EarlyStopping) for c in self._callbacks)
            by_limit = self._streaming or not self._epochs_count_rounds
            budget = DEFAULT_ROUNDS_OF_A_STREAM if by_limit else DEFAULT_ROUNDS
            budget = DEFAULT_ROUNDS_WITH_EARLY_STOPPING if stops_early else budget
            if by_limit:
                self._add_limit(StopAfterNTrees(model.num_rounds + budget))
            else:
                self._epochs = self._first_epoch + budget
        for limit in self._limits:
            limit.set_model(model)
        self._team.agree(
            {
                "the number of trees": sorted(limit.n for limit in self._limits),
                "epochs": self._epochs,
                "initial_epoch": self._first_epoch,
                "validation_freq": validation_freq,
            }
        )

    def _add_limit(self, limit: StopAfterNTrees) -> None:
        # First, so that the other callbacks see the overridden step.
        self._limits.append(limit)
        self._callbacks.insert(0, limit)

    @property
    def has_tree_limit(self) -> bool:
        return bool(self._limits)

    def is_complete(self) -> bool:
        """Whether the model has met a stopping rule already; if so, says how to go on."""
        for limit in self._limits:
            if limit.is_reached():
                warn(
                    f"The model has {self._model.num_rounds} trees from "
                    f"{self._model.num_attempted_trees} attempts, which meets its limit of "
                    f"{limit.n}, so nothing was trained. To go on, raise model.num_trees, or the "
                    "n of StopAfterNTrees."
                )
                return True
        return False

    def _is_stopping(self) -> bool:
        """A callback on any worker stops all."""
        self._model.stop_training = self._team.any(self._model.stop_training)
        return self._model.stop_training

    def _validates(self, epoch: int) -> bool:
        every = self._validation_freq
        return epoch + 1 in every if isinstance(every, Container) else (epoch + 1) % every == 0

    def run(self, trainer: Trainer, has_validation: bool) -> None:
        model = self._model
        was_new, rounds = model.num_attempted_trees == 0, model.num_rounds
        trainer.start()
        targets = [limit.n for limit in self._limits]
        if self._epochs is not None and not self._streaming:
            targets.append(rounds + self._epochs - self._first_epoch)
        target = min(targets, default=None)
        # As in Keras, a ProgbarLogger takes the place of the usual bar.
        bars = [c for c in self._callbacks if isinstance(c, keras.callbacks.ProgbarLogger)]
        progress = TreeProgress(0 if bars else self._verbose)
        progress.begin(target, "tree", lambda: model.num_rounds)
        expected = self._epochs
        if expected is None and target is not None and not self._streaming:
            expected = self._first_epoch + target - rounds
        callbacks = keras.callbacks.CallbackList(
            [*self._callbacks, progress],
            add_history=True,
            model=model,
            verbose=self._verbose,
            epochs=expected,
            steps=trainer.steps_per_epoch,
        )
        if expected is None or not self._epochs_count_rounds:
            for bar in bars:  # It cannot take None, and shows no count of epochs for 1.
                bar.set_params({**callbacks.params, "epochs": 1})
        model.stop_training = False
        try:
            before = model._store.state
            callbacks.on_train_begin()
            chief.follow(self._team, model, was_assigned=model._store.state is not before)
            first = self._team.gather(take_resumed_epoch(model))[0] or self._first_epoch
            self._train(first, trainer, callbacks, progress, has_validation)
            chief.check_same_trees(self._team, model)
        finally:
            progress.close()
        callbacks.on_train_end(self._logs)
        self._warn_if_short(was_new)

    def _train(
        self,
        first: int,
        trainer: Trainer,
        callbacks: Any,
        progress: TreeProgress,
        has_validation: bool,
    ) -> None:
        # A restored backup may be complete: test before stepping.
        for limit in self._limits:
            limit.on_train_batch_end(0)
        for epoch in itertools.count(first):
            if self._is_stopping() or (self._epochs is not None and epoch >= self._epochs):
                break
            self._epoch(epoch, trainer, callbacks, has_validation)

    def _epoch(
        self,
        epoch: int,
        trainer: Trainer,
        callbacks: keras.callbacks.CallbackList,
        has_validation: bool,
    ) -> None:
        model, logs = self._model, None
        callbacks.on_epoch_begin(epoch)
        for index, batch in enumerate(trainer.epoch()):
            callbacks.on_train_batch_begin(index)
            logs = model._record(trainer.step(batch))
            model._count_step()
            callbacks.on_train_batch_end(index, logs)
            if trainer.steps_per_epoch != 1 and self._is_stopping():
                break
        trainer.end_epoch()
        if logs is None:
            warn(
                "The data ran out before training was over. A generator can be read only once: "
                "pass a tf.data.Dataset, or a generator that repeats."
            )
            model.stop_training = True
            return
        if has_validation and self._validates(epoch):
            callbacks.on_test_begin()
            results = model._record(trainer.validate() or {})
            callbacks.on_test_end(results)
            logs = logs | {f"val_{name}": value for name, value in results.items()}
        with plain_comparisons(self._callbacks):
            callbacks.on_epoch_end(epoch, logs)
        self._logs = logs

    def _warn_if_short(self, was_new: bool) -> None:
        model, epochs = self._model, self._given_epochs
        # A stream's warm-up and its unfinished tree are attempts that have not failed.
        pending = model.num_finalized_trees + 2 * self._streaming
        if not model.num_rounds and model.num_attempted_trees > pending:
            warn(
                "No tree could be grown, so the model predicts a constant. Either every feature is "
                "constant or missing, the labels leave nothing to learn or are far from an "
                "uncentred bias, or l2, tree_complexity, min_node_weight or "
                "min_examples_per_leaf is too high."
            )
            return
        if not was_new or model.stop_training or not epochs:
            return
        wanted = min((limit.n for limit in self._limits), default=None)
        if self._streaming and not model.num_rounds:
            warn(
                f"Training ended after epochs={epochs}, before any tree was finished: each layer "
                "needs examples_per_layer examples. Lower it, raise epochs, or leave epochs out."
            )
        elif wanted is not None:
            warn(
                f"epochs={epochs} ended training at {model.num_rounds} of {wanted} trees. "
                "Leave epochs out to train them all."
            )
        elif model.num_rounds < _FEW_ROUNDS and (self._streaming or epochs < _FEW_ROUNDS):
            unit = "one pass over the stream" if self._streaming else "one boosting round"
            warn(
                f"An epoch is {unit}, so epochs={epochs} gave only {model.num_rounds} trees. "
                "Leave epochs out, and set num_trees or use EarlyStopping."
            )
