"""The holder of the learning rate."""

from __future__ import annotations

from collections.abc import Callable

import keras


class BoostingRate(keras.optimizers.Optimizer):
    """What `model.optimizer` is: it applies no gradients, but the stock callbacks can steer it."""

    def __init__(self, learning_rate: float, get_step: Callable[[], keras.Variable]) -> None:
        super().__init__(learning_rate=learning_rate, name="boosting_rate")
        self._get_step = get_step
        self.build([])

    @property
    def iterations(self) -> keras.Variable:
        return self._get_step()

    def update_step(self, gradient: object, variable: object, learning_rate: object) -> None:
        raise TypeError("A tree model's optimizer only holds its learning rate. Train with fit.")
