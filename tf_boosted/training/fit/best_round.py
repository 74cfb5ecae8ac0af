"""Carries EarlyStopping's best round through a BackupAndRestore, which saves only the model."""

import io
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_boosted.distribute.team import Team

Callbacks = list[keras.callbacks.Callback]


class _Best(NamedTuple):
    value: float
    epoch: int
    weights: list[np.ndarray]  # Empty unless they are to be restored.


def _stoppers(callbacks: Sequence[keras.callbacks.Callback]) -> list[keras.callbacks.EarlyStopping]:
    return [c for c in callbacks if isinstance(c, keras.callbacks.EarlyStopping)]


class BestRoundBackup(keras.callbacks.Callback):
    """Writes into the backup's folder, and so is cleared away with it."""

    def __init__(self, stopper: keras.callbacks.EarlyStopping, path: str) -> None:
        super().__init__()
        self._stopper, self._path = stopper, path

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        stopper = self._stopper
        if stopper.best is not None and stopper.best_epoch == epoch:
            content, draft = io.BytesIO(), f"{self._path}.draft"
            np.savez(content, float(stopper.best), epoch, *(stopper.best_weights or ()))
            tf.io.gfile.makedirs(os.path.dirname(self._path))
            with tf.io.gfile.GFile(draft, "wb") as file:
                file.write(content.getvalue())
            tf.io.gfile.rename(draft, self._path, overwrite=True)

    def read(self) -> _Best | None:
        if not tf.io.gfile.exists(self._path):
            return None
        with tf.io.gfile.GFile(self._path, "rb") as file:
            value, epoch, *weights = np.load(io.BytesIO(file.read())).values()
        return _Best(float(value), int(epoch), weights)


def with_best_round_backups(callbacks: Callbacks) -> Callbacks:
    """A backup then follows the stoppers and their records, which are so never older than it."""
    stoppers = _stoppers(callbacks)
    backup = next((c for c in callbacks if isinstance(c, keras.callbacks.BackupAndRestore)), None)
    if backup is None or not stoppers:
        return callbacks
    paths = (os.path.join(backup.backup_dir, f"best_round_{k}.npz") for k in range(len(stoppers)))
    last = max(callbacks.index(backup), callbacks.index(stoppers[-1]))
    earlier = [callback for callback in callbacks[: last + 1] if callback is not backup]
    return [*earlier, *map(BestRoundBackup, stoppers, paths), backup, *callbacks[last + 1 :]]


def resume_stoppers(
    callbacks: Callbacks, epoch: int, validates: Callable[[int], bool], team: Team
) -> None:
    """For a run that goes on at `epoch`. The chief has the records."""
    own = [callback.read() for callback in callbacks if isinstance(callback, BestRoundBackup)]
    for stopper, best in zip(_stoppers(callbacks), team.gather(own)[0], strict=False):
        if best is not None:
            stopper.best, stopper.best_epoch = best.value, best.epoch
            stopper.best_weights = best.weights or None
            # If the backup is older than the best round, the epochs up to that come again.
            since, again = range(best.epoch + 1, epoch), range(epoch, best.epoch + 1)
            stopper.wait = sum(map(validates, since)) - sum(map(validates, again))
