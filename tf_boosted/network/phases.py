"""One `fit` in two phases: the network's epochs, and then the trees'."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import keras

from tf_boosted._util.checks import check_optional_integer
from tf_boosted.distribute.collectives import has_parameter_servers
from tf_boosted.network.blended.trainer import FoldTrainer
from tf_boosted.network.blended.trees import Behind, BlendedTreePhase
from tf_boosted.network.learner import NetworkLearner, NetworkTrainer
from tf_boosted.network.part import NetworkPart
from tf_boosted.training.blend.members import BLENDING_ROWS
from tf_boosted.training.blend.phase import MemberPhase
from tf_boosted.training.dataset.preparation import uncalibrated
from tf_boosted.training.dataset.sources import ExampleSource, FitData
from tf_boosted.training.fit.fitter import Fitter, OneBatch
from tf_boosted.training.fit.loop import FitLoop, Phase, Schedule, Trainer, TreePhase
from tf_boosted.training.holdout.round_choice import ENOUGH_HELD_ROWS, Trial
from tf_boosted.training.run import Logs

# When neither `dnn_steps_to_train` nor `epochs` is given.
DEFAULT_NETWORK_EPOCHS = 20
_PLAIN_RATE, _BLENDED_RATE = 2e-3, 1e-2
_RESTARTED = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)


def _without_swaps(callbacks: Iterable[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
    return [c for c in callbacks if not isinstance(c, keras.callbacks.SwapEMAWeights)]


@dataclasses.dataclass(frozen=True)
class NetworkPhase:
    part: NetworkPart
    trainer: NetworkTrainer | FoldTrainer
    last_epoch: int | None

    def start(self) -> Trainer:
        self.trainer.start()
        return self.trainer

    def close(self) -> None:
        """There is nothing native to free."""

    def train(self, loop: FitLoop, epoch: int) -> int | None:
        following = epoch if self.part.is_boosting else self._train(loop, epoch)
        if following is not None:
            loop.listeners.callbacks = _without_swaps(loop.listeners.callbacks)
        return following

    def _train(self, loop: FitLoop, epoch: int) -> int | None:
        part, last, first = self.part, self.last_epoch, epoch
        loop.run.store.commit(uncalibrated(loop.run.store.state))
        loop.progress.begin(last, "epoch", lambda: epoch)
        swaps = [c for c in loop.callbacks if isinstance(c, keras.callbacks.SwapEMAWeights)]
        for swap in swaps:  # It prepares for the averaging in the epoch that it takes for the last.
            swap.set_params({**swap.params, "epochs": 0})
        while not (loop.is_stopping() or self.trainer.is_done) and (last is None or epoch < last):
            loop.run_epoch(epoch, self.trainer)
            epoch += 1
        for swap in swaps:
            swap.on_epoch_begin(epoch)  # Gives the average back to the optimizer.
        part.average()
        restarted = [c for c in loop.callbacks if isinstance(c, _RESTARTED)]
        stopped_early = any(getattr(c, "stopped_epoch", 0) > 0 for c in restarted)
        if not loop.run.team.any(stopped_early) and loop.model.stop_training:
            return None
        loop.progress.rewind(restarted)
        for callback in restarted if epoch > first else ():
            callback.on_train_end(loop.logs)
            callback.on_train_begin()
        loop.model.stop_training = False
        part.phase.assign(1)
        loop.progress.begin(min(limit.n for limit in loop.limits), "tree", loop.num_rounds)
        return epoch


class CombinedFitter(Fitter):
    """`epochs` caps the network's phase only. `arguments` are those that shaped the network.

    `may_blend` is False if they ask for trees that are boosted on the network's logits.
    """

    after_network = True

    def __init__(
        self,
        plain: Fitter,
        part: NetworkPart,
        arguments: Mapping[str, Any],
        may_blend: bool,
    ) -> None:
        super().__init__(plain.run, plain.strategy, plain.recorder)
        self._part, self.arguments, self._may_blend = part, arguments, may_blend
        self._learner: NetworkLearner | None = None
        self._optimizer_for_blend: Any = None  # A default one, until it proves wrong.

    def default_optimizer(self) -> keras.optimizers.Optimizer:
        if not self._would_blend():
            return keras.optimizers.Adam(_PLAIN_RATE)
        self._optimizer_for_blend = keras.optimizers.Adam(_BLENDED_RATE)
        return self._optimizer_for_blend

    def heeded(self, callbacks: list[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
        return _without_swaps(callbacks) if callbacks and self._part.is_boosting else callbacks

    def _optimizers(self) -> list[keras.optimizers.Optimizer]:
        return [self.run.rate, self._part.optimizer]

    def _shared_settings(self) -> dict[str, object]:
        optimizer = {"dnn_optimizer": type(self._part.optimizer).__name__}
        return {**super()._shared_settings(), **self.arguments, **optimizer}

    def _network_learner(self) -> NetworkLearner:
        last, part = self._learner, self._part
        if last is None or last.run is not self.run or last.optimizer is not part.optimizer:
            last = self._learner = NetworkLearner(self.run, part)
        return last

    def _network_trainer(self, model: keras.Model, data: FitData) -> NetworkTrainer:
        optimizer = self._part.optimizer
        if self._optimizer_for_blend is optimizer and not self._part.is_blended:
            self._optimizer_for_blend = None
            if optimizer.learning_rate == _BLENDED_RATE:  # Or else the user has set it.
                optimizer.learning_rate = _PLAIN_RATE
        learner = self._network_learner()
        return NetworkTrainer(learner, self._part, data, lambda: self._follow_chief(model))

    def _go_on_from_blend(self) -> None:
        self.run.store.commit(self.run.store.state.on_its_blend())

    def _would_blend(self) -> bool:
        part, settings = self._part, self.run.settings
        if self.run.store.state.ensemble.num_rounds or settings.examples_per_layer is not None:
            return False
        if part.ready().description is not None:
            return part.is_blended
        is_default = part.steps_to_train is None and settings.config.choose_num_trees
        return self._may_blend and part.layer.trainable and bool(settings.preset or is_default)

    def _blending_phases(self, loop: FitLoop, data: FitData, epochs: int | None) -> list[Phase]:
        """There are none if no rows can be held out."""
        run, part, is_accurate = self.run, self._part, bool(self.run.settings.preset)
        alone = run.with_settings(prelude=run.settings.prelude.without_network(), center_bias=True)
        trial = Trial.read(alone, data, BLENDING_ROWS if is_accurate else ENOUGH_HELD_ROWS)
        if not trial.folds:
            return []
        learner, follow = self._network_learner(), lambda: self._follow_chief(loop.model)
        first = NetworkPhase(part, FoldTrainer(learner, part, trial, data, follow), epochs)
        behind = Behind(run, part, trial, data)
        if is_accurate:
            return [first, MemberPhase(lambda: behind.member_trainer(loop.budget))]
        return [first, BlendedTreePhase(behind, lambda: self._trainer(behind.data))]

    def _phases(self, loop: FitLoop, schedule: Schedule, data: FitData) -> list[Phase]:
        if has_parameter_servers(self.strategy):
            raise ValueError(
                "A combined model cannot be trained under parameter servers. Use "
                "MultiWorkerMirroredStrategy."
            )
        epochs = check_optional_integer("epochs", schedule.epochs, 0)
        steps = self._part.steps_to_train
        self.run.team.agree({"epochs": epochs, "dnn_steps_to_train": steps})
        if self.run.settings.examples_per_layer is None:  # Both then share one reading of the data.
            for source in filter(None, (data.source, data.validation)):
                source.whole()
        if self._would_blend() and (phases := self._blending_phases(loop, data, epochs)):
            return phases
        self._go_on_from_blend()
        if epochs is None and steps is None:
            epochs = schedule.initial_epoch + DEFAULT_NETWORK_EPOCHS
        return [
            NetworkPhase(self._part, self._network_trainer(loop.model, data), epochs),
            TreePhase(lambda: self._trainer(data.through(self.run.settings.prelude))),
        ]

    def train_on_batch(self, model: keras.Model, batch: OneBatch) -> Logs:
        """A step of the network until `dnn_steps_to_train`, and from then on of the trees."""
        run, part = self.run, self._part
        if not part.is_boosting:
            source = ExampleSource(run.settings.without_network(), run.team, *batch.data)
            data = FitData.of_batch(source, run.team, batch.class_weight)
            trainer = self._network_trainer(model, data)
            trainer.start()
            if not part.is_done(run.steps.weight):
                run.store.commit(uncalibrated(run.store.state))
                model.stop_training = False
                logs = trainer.step(next(trainer.epoch()))
                run.steps.increment()
                return logs
            part.average()
            part.phase.assign(1)
        self._go_on_from_blend()
        return super().train_on_batch(model, batch)
