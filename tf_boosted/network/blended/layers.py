"""Keras layers that hold the weights of several networks, one for each fold, on a first axis."""

from typing import Any

import keras
import tensorflow as tf


class _FoldLayer(keras.layers.Layer):
    def __init__(self, folds: int, seed: int) -> None:
        super().__init__(dtype="float32")
        self._folds, self._seed = folds, seed

    def _add(self, name: str, shape: tuple[int, ...], spread: float) -> keras.Variable:
        start = keras.initializers.RandomNormal(stddev=spread, seed=self._seed + len(self.weights))
        return self.add_weight((self._folds, *shape), start if spread else "zeros", name=name)


class NumberEmbedding(_FoldLayer):
    """Embeds each number as a line, plus a piecewise-linear function that begins flat.

    It takes `[folds, rows, numbers, channels]`, where the first channel is the number itself.
    """

    def __init__(self, folds: int, channels: int, width: int, seed: int) -> None:
        super().__init__(folds, seed)
        self._channels, self._width = channels, width

    def build(self, input_shape: Any) -> None:
        self.line = self._add("line", (input_shape[-1], 1, self._width), self._width**-0.5)
        self.kernel = self._add("kernel", (input_shape[-1], self._channels - 1, self._width), 0)

    def call(self, channels: tf.Tensor) -> tf.Tensor:
        return tf.einsum("frnc,fncw->frnw", channels, tf.concat([self.line, self.kernel], axis=2))


class FoldEmbedding(_FoldLayer):
    def __init__(self, folds: int, size: int, width: int, seed: int) -> None:
        super().__init__(folds, seed)
        self._size, self._width = size, width

    def build(self, input_shape: Any) -> None:
        self.table = self._add("table", (self._size, self._width), 0.05)

    def call(self, ids: tf.Tensor, folds: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(self.table, [-1, self._width]), ids + folds * self._size)


class MemberScale(_FoldLayer):
    """Makes members differ: each multiplies the inputs by factors of its own."""

    def __init__(self, folds: int, members: int, seed: int) -> None:
        super().__init__(folds, seed)
        self._members = members

    def build(self, input_shape: Any) -> None:
        self.scale = self._add("scale", (self._members, 1, input_shape[-1]), 1)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs * self.scale


class MemberDense(_FoldLayer):
    """Takes `[folds, members, rows, width]`. Members share the kernel, except in the last layer."""

    def __init__(self, folds: int, members: int, units: int, is_last: bool, seed: int) -> None:
        super().__init__(folds, seed)
        self._members, self.units, self._is_last = members, units, is_last

    def build(self, input_shape: Any) -> None:
        shape = (self._members,) * self._is_last + (input_shape[-1], self.units)
        self.kernel = self._add("kernel", shape, 0 if self._is_last else input_shape[-1] ** -0.5)
        self.bias = self._add("bias", (self._members, 1, self.units), 0)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if self._is_last:
            return inputs @ self.kernel + self.bias
        outputs = tf.reshape(inputs, [self._folds, -1, self.kernel.shape[1]]) @ self.kernel
        return tf.reshape(outputs, [self._folds, self._members, -1, self.units]) + self.bias
