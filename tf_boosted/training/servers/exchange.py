"""The variables on the parameter servers: the published model, and a slot for each task's sums.

Each value is one string, since assigning it is atomic and a variable cannot change shape there. A
task writes its slot once, with the stamp of the model that it read. So a task that is retried
replaces its own contribution, and one that outlives its model is told by its stamp.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike


class Contribution(NamedTuple):
    sums: np.ndarray
    total_loss: float
    num_examples: int


def _packed(values: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.io.serialize_tensor(tf.stack([tf.io.serialize_tensor(value) for value in values]))


def _unpacked(packed: tf.Tensor, dtypes: Sequence[DTypeLike]) -> list[tf.Tensor]:
    parts = tf.io.parse_tensor(packed, tf.string)
    return [tf.io.parse_tensor(parts[index], dtype) for index, dtype in enumerate(dtypes)]


class Exchange:
    def __init__(self, strategy: tf.distribute.Strategy, num_slots: int) -> None:
        self._stamp = 0
        blank = _packed([np.int64(self._stamp), np.float64(0), np.float64(0), np.int64(0)])
        with strategy.scope():
            self._model = tf.Variable(b"", trainable=False)
            self._slots = [tf.Variable(blank.numpy(), trainable=False) for _ in range(num_slots)]

    def publish(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Gives the workers a model, which makes every earlier contribution stale."""
        self._stamp += 1
        self._model.assign(_packed([np.int64(self._stamp), *arrays.values()]), read_value=False)

    def read(self, dtypes: Mapping[str, Any]) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """On a worker: the stamp, and the arrays that go with it."""
        stamp, *arrays = _unpacked(self._model.read_value(), [tf.int64, *dtypes.values()])
        return stamp, dict(zip(dtypes, arrays, strict=True))

    def contribute(self, slot: tf.Tensor, stamp: tf.Tensor, totals: Sequence[tf.Tensor]) -> None:
        """On a worker: `totals` are the fields of a Contribution."""
        packed = _packed([stamp, *totals])

        def write(variable: tf.Variable) -> bool:
            variable.assign(packed, read_value=False)
            return True

        tf.switch_case(slot, [functools.partial(write, variable) for variable in self._slots])

    def collect(self, num_slots: int) -> list[Contribution]:
        """The contributions in the first slots that were made for the published model."""
        found = []
        for variable in self._slots[:num_slots]:
            packed = tf.constant(variable.numpy())
            stamp, sums, loss, count = _unpacked(
                packed, [tf.int64, tf.float64, tf.float64, tf.int64]
            )
            if stamp == self._stamp:
                found.append(Contribution(sums.numpy(), float(loss), int(count)))
        return found
