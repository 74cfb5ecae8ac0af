"""Keeps a model's state and its Keras weights in step, copying only when one of them is read."""

import threading
from collections.abc import Callable

import tensorflow as tf

from tf_boosted._compat.growing_weight import GrowingWeight
from tf_boosted.ensemble.format import UNTRAINED_ARRAYS, from_arrays, to_arrays
from tf_boosted.ensemble.state import State


class StateHolder:
    """For a model that has no Keras weights, such as that of a fold."""

    def __init__(self, state: State) -> None:
        self.state = state

    def commit(self, state: State) -> None:
        self.state = state


class StateStore:
    def __init__(self) -> None:
        self._state: State | None = State()  # None after a weight has been assigned.
        self._written: State | None = None  # What the weights hold, if known.
        self._lock = threading.RLock()
        self._traced = False
        self.on_assigned: Callable[[], None] | None = None  # Called at the first use afterwards.
        self.weights = {
            name: GrowingWeight(empty, name, self) for name, empty in UNTRAINED_ARRAYS.items()
        }
        self._written = self._state

    @property
    def state(self) -> State:
        """A new object whenever anything has changed, so identity tells if a cache is current."""
        state = self._state
        if state is None:
            with self._lock, tf.init_scope():
                arrays = {name: weight.read() for name, weight in self.weights.items()}
                if self.on_assigned is not None:
                    self.on_assigned()
                state = self._state = self._written = from_arrays(arrays)
        return state

    def commit(self, state: State) -> None:
        """One assignment, so an interruption leaves either the old model or the new."""
        self._state = state
        if self._traced:
            self.before_read()

    def variables_for_graph(self) -> dict[str, tf.Variable]:
        """A graph reads variables without asking, so from now on every commit writes them."""
        self._traced = True
        return {name: weight.value for name, weight in self.weights.items()}

    def before_read(self) -> None:
        state = self._state
        if state is None or state is self._written:
            return
        with self._lock, tf.init_scope():
            for name, array in to_arrays(state).items():
                self.weights[name].write(array)
            self._written = state

    def after_write(self) -> None:
        self._state = self._written = None
