"""One `fit` in two phases: the network's epochs, and then the trees'."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from tf_boosted._checks import check_optional_integer
from tf_boosted.training.loop import FitLoop, Trainer
from tf_boosted.training.progress import TreeProgress

# When neither `dnn_steps_to_train` nor `epochs` is given.
DEFAULT_NETWORK_EPOCHS = 20
_RESTARTED = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)


class TwoPhaseLoop(FitLoop):
    """`epochs` caps the network's phase only."""

    _epochs_count_rounds = False

    def __init__(self, model: Any, callbacks: Any, epochs: int | None, *arguments: Any) -> None:
        super().__init__(model, callbacks, None, *arguments)
        epochs = check_optional_integer("epochs", epochs, 0)
        if epochs is None and model.dnn_steps_to_train is None:
            epochs = self._first_epoch + DEFAULT_NETWORK_EPOCHS
        self._team.agree({"epochs": epochs, "dnn_steps_to_train": model.dnn_steps_to_train})
        self._network_epochs = epochs
        self._tree_trainer: Callable[[], Trainer] | None = None

    def then(self, tree_trainer: Callable[[], Trainer]) -> None:
        """Sets how to make the trees' trainer, which has to wait until the network is frozen."""
        self._tree_trainer = tree_trainer

    def _train(
        self,
        first: int,
        trainer: Trainer,
        callbacks: Any,
        progress: TreeProgress,
        has_validation: bool,
    ) -> None:
        model, epoch = self._model, first
        if not model.is_boosting:
            epoch = self._train_network(first, trainer, callbacks, progress, has_validation)
            if model.stop_training:
                return
        callbacks.callbacks = model._heeded(callbacks.callbacks)
        assert self._tree_trainer is not None
        trees = self._tree_trainer()
        try:
            trees.start()
            super()._train(epoch, trees, callbacks, progress, has_validation)
        finally:
            trees.close()

    def _train_network(
        self,
        epoch: int,
        trainer: Trainer,
        callbacks: Any,
        progress: TreeProgress,
        has_validation: bool,
    ) -> int:
        model, last, first = self._model, self._network_epochs, epoch
        progress.begin(last, "epoch", lambda: epoch)
        swaps = [c for c in self._callbacks if isinstance(c, keras.callbacks.SwapEMAWeights)]
        for swap in swaps:  # It prepares for the averaging in the epoch that it takes for the last.
            swap.set_params({**swap.params, "epochs": 0})
        while not (
            self._is_stopping() or model._network_is_done() or (last is not None and epoch >= last)
        ):
            self._epoch(epoch, trainer, callbacks, has_validation)
            epoch += 1
        for swap in swaps:
            swap.on_epoch_begin(epoch)  # Gives the average back to the optimizer.
        model._average_network()
        stopped_early = any(
            getattr(c, "stopped_epoch", 0) > 0 for c in self._callbacks if isinstance(c, _RESTARTED)
        )
        if not self._team.any(stopped_early) and model.stop_training:
            return epoch
        for callback in self._callbacks:
            if isinstance(callback, _RESTARTED) and epoch > first:
                callback.on_train_end(self._logs)
                callback.on_train_begin()
        model.stop_training = False
        model._freeze_network()
        progress.begin(min(limit.n for limit in self._limits), "tree", lambda: model.num_rounds)
        return epoch
