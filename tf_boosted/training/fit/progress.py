"""One progress bar over the trees of a whole `fit`, after one over a network's epochs."""

import functools
import numbers
from collections.abc import Callable, Sequence

import keras

from tf_boosted.training.run import Logs


class TreeProgress(keras.callbacks.Callback):
    def __init__(self, verbose: int) -> None:
        super().__init__()
        self._verbose = verbose
        self._logs: dict[str, float] = {}

    def begin(self, target: int | None, unit: str, count: Callable[[], int]) -> None:
        """Starts a bar. `target` is what `count` is expected to end at, if that is known."""
        self.close()
        self._bar = keras.utils.Progbar(target, verbose=self._verbose, interval=0.2, unit_name=unit)
        self._count = count
        self._epochs: dict[int, tuple[int, dict[str, float]]] = {}  # The count and logs after each.

    def show(self, logs: Logs) -> None:
        if self._verbose:
            self._logs.update((k, float(v)) for k, v in logs.items() if isinstance(v, numbers.Real))
            self._bar.stateful_metrics = set(self._logs)
            self._bar.update(self._count(), list(self._logs.items()), finalize=False)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if batch > 0:
            self.show(logs)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.show(logs)
        if self._verbose:
            self._epochs[epoch] = self._count(), dict(self._logs)

    def rewind(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        """Makes the bar end on the epoch whose weights an EarlyStopping is about to restore."""
        for stopper in callbacks:
            restores = isinstance(stopper, keras.callbacks.EarlyStopping) and stopper.best_weights
            if restores and stopper.best_epoch in self._epochs:
                count, self._logs = self._epochs[stopper.best_epoch]
                self._count = functools.partial(int, count)

    def close(self) -> None:
        """Ends the bar's line, if it has shown anything."""
        if self._logs:
            self._bar.target = self._count() or None
            self._bar.update(self._count(), list(self._logs.items()), finalize=True)
        self._logs = {}
