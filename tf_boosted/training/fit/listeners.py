"""Calls a `fit`'s callbacks, in less time than a small table's round takes."""

from collections.abc import Iterable

import keras

from tf_boosted._compat.keras_names import plain_logs, tell_early_stopping
from tf_boosted.callbacks import StopAfterNTrees
from tf_boosted.training.run import Logs

# These neither look at the global step's weight nor set the learning rate.
_QUIET = (
    keras.callbacks.CSVLogger,
    keras.callbacks.EarlyStopping,
    keras.callbacks.History,
    keras.callbacks.ProgbarLogger,
    StopAfterNTrees,
)


def are_quiet(callbacks: Iterable[keras.callbacks.Callback]) -> bool:
    return all(type(callback) in _QUIET for callback in callbacks)


def are_stock(callbacks: Iterable[keras.callbacks.Callback]) -> bool:
    """Whether they run none of a user's code."""
    return all(
        type(callback).__module__.startswith(("keras.", "tf_boosted."))
        and not isinstance(callback, keras.callbacks.LambdaCallback)
        for callback in callbacks
    )


class Listeners(keras.callbacks.CallbackList):
    """Never hands a step's callbacks to another thread, as Keras's list may."""

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        logs = plain_logs(logs)
        for callback in self.callbacks:
            callback.on_train_batch_end(batch, logs=logs)

    def on_test_end(self, logs: Logs | None = None) -> None:
        logs = plain_logs(logs)
        for callback in self.callbacks:
            callback.on_test_end(logs)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        logs = plain_logs(logs)
        for callback in self.callbacks:
            callback.on_test_begin(logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        logs = plain_logs(logs)
        for callback in self.callbacks:
            if type(callback) is keras.callbacks.EarlyStopping:
                tell_early_stopping(callback, epoch, logs)
            else:
                callback.on_epoch_end(epoch, logs)
