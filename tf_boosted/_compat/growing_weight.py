"""A Keras weight whose shape can change."""

import threading
from collections.abc import Mapping
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted._compat.strategies import outside_strategy

_MAKING = threading.Lock()


class WeightOwner(Protocol):
    def before_read(self) -> None: ...
    def after_write(self) -> None: ...


class _AnyShape(tf.TensorShape):
    """`set_weights` compares shapes with `!=`; only the rank of a growing weight is fixed."""

    def __ne__(self, other: Any) -> bool:
        return len(self) != len(other)


class GrowingWeight(keras.Variable):
    """A weight whose dimensions can change, and whose owner hears of every read and write.

    Its variable is made at the first use. A `fit` needs none, and making them outlasts many trees.
    """

    def __init__(self, empty: np.ndarray, name: str, owner: WeightOwner) -> None:
        self._empty, self._owner = empty, owner
        super().__init__(
            "zeros", empty.shape, empty.dtype.name, trainable=False, autocast=False, name=name
        )

    def _initialize(self, value: ArrayLike) -> None:
        self._value: tf.Variable | None = None

    def _deferred_initialize(self) -> None:
        """Nothing is due when a stateless scope ends."""

    def _variable(self) -> tf.Variable:
        if self._value is None:
            with _MAKING, tf.init_scope(), outside_strategy(), tf.device("/CPU:0"):
                if self._value is None:
                    shape, name = [None] * self._empty.ndim, self.name
                    self._value = tf.Variable(self._empty, shape=shape, trainable=False, name=name)
        return self._value

    @property
    def value(self) -> tf.Variable:
        self._owner.before_read()
        self._variable()
        return super().value

    @property
    def shape(self) -> tf.TensorShape:
        with tf.init_scope():
            return _AnyShape(tf.shape(self.value).numpy())

    def assign(self, value: ArrayLike) -> ArrayLike:
        self._owner.before_read()
        self.write(value)
        self._owner.after_write()
        return value

    def write(self, value: ArrayLike) -> None:
        """Assigns without telling the owner."""
        self._variable().assign(tf.convert_to_tensor(value, self._dtype))

    def read(self) -> np.ndarray:
        """Reads without telling the owner."""
        return self._empty if self._value is None else self._value.numpy()

    def _restore_from_tensors(self, restored_tensors: Mapping[str, tf.Tensor]) -> tf.Operation:
        restored = super()._restore_from_tensors(restored_tensors)
        self._owner.after_write()
        return restored
