"""Calls a `fit`'s callbacks, in less time than a small table's round takes."""

from collections.abc import Iterable

import keras

from tf_boosted._compat.keras_names import QuickStopping, plain_logs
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


def _ignores(callback: keras.callbacks.Callback, hook: str) -> bool:
    """Keras's batch hooks call the ones with the older names."""
    return are_stock([callback]) and all(
        getattr(getattr(callback, name), "__func__", None)
        is getattr(keras.callbacks.Callback, name)
        for name in (hook, hook.replace("_train_batch", "_batch"))
    )


class Listeners(keras.callbacks.CallbackList):
    """Never hands a step's callbacks to another thread, as Keras's list may."""

    @property
    def callbacks(self) -> list[keras.callbacks.Callback]:
        return self._callbacks

    @callbacks.setter
    def callbacks(self, callbacks: list[keras.callbacks.Callback]) -> None:
        self._callbacks = callbacks
        self._heeding: dict[str, list[keras.callbacks.Callback]] = {}  # By hook.

    def _tell(self, hook: str, logs: Logs | None, *place: int) -> None:
        if hook not in self._heeding:
            self._heeding[hook] = [
                QuickStopping(c) if type(c) is keras.callbacks.EarlyStopping else c
                for c in self.callbacks
                if not _ignores(c, hook)
            ]
        if heeding := self._heeding[hook]:
            logs = plain_logs(logs)
            for callback in heeding:
                if "batch" in hook:  # As Keras passes them.
                    getattr(callback, hook)(*place, logs=logs)
                else:
                    getattr(callback, hook)(*place, logs)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._tell("on_epoch_begin", logs, epoch)

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._tell("on_train_batch_begin", logs, batch)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._tell("on_train_batch_end", logs, batch)

    def on_test_begin(self, logs: Logs | None = None) -> None:
        self._tell("on_test_begin", logs)

    def on_test_end(self, logs: Logs | None = None) -> None:
        self._tell("on_test_end", logs)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._tell("on_epoch_end", logs, epoch)
