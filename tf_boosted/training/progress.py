"""One progress bar over the trees of a whole `fit`."""

from __future__ import annotations

import numbers
from typing import Any

import keras


class TreeProgress(keras.callbacks.Callback):
    """`target` is the number of rounds that the model is expected to end with, if known."""

    def __init__(self, target: int | None, verbose: int) -> None:
        super().__init__()
        self._target, self._verbose = target, verbose
        self._logs: dict[str, float] = {}
        self._bar: keras.utils.Progbar | None = None

    def _show(self, logs: Any, last: bool = False) -> None:
        if not self._verbose:
            return
        self._logs.update(
            (name, float(v)) for name, v in (logs or {}).items() if isinstance(v, numbers.Real)
        )
        if self._bar is None:
            self._bar = keras.utils.Progbar(
                self._target, verbose=self._verbose, interval=0.2, unit_name="tree"
            )
        rounds = self.model.num_rounds
        if last:
            self._bar.target = rounds or None
        self._bar.stateful_metrics = set(self._logs)
        self._bar.update(rounds, list(self._logs.items()), finalize=last)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Defining this also keeps Keras from handing each step's callbacks to another thread.
        if batch > 0:
            self._show(logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._show(logs)

    def close(self) -> None:
        """Ends the line, once."""
        if self._bar is not None:
            self._show(None, last=True)
        self._bar, self._verbose = None, 0
