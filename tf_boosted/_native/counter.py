"""The global step. An op on a variable takes a tenth of a small table's round."""

import contextlib
from collections.abc import Iterator

import keras
import numpy as np
from numpy.typing import ArrayLike

from tf_boosted._native.library import increment, read_scalar


class Counter:
    def __init__(self, weight: keras.Variable) -> None:
        self.weight = weight
        self._held: int | None = None

    def read(self) -> np.ndarray:
        return read_scalar(self.weight) if self._held is None else np.array(self._held, np.int64)

    def assign(self, value: ArrayLike) -> None:
        self.weight.assign(value)
        if self._held is not None:
            self._held = int(read_scalar(self.weight))

    def increment(self) -> None:
        if self._held is None:
            increment(self.weight)
        else:
            self._held += 1

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Counts in Python meanwhile, so nothing else may use the weight."""
        self._held = int(self.read())
        try:
            yield
        finally:
            count, self._held = self._held, None
            self.assign(count)
