"""The data that `fit` and `evaluate` were given, as examples."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_boosted._checks import check_number, check_optional_integer
from tf_boosted.data import examples as reading
from tf_boosted.data.examples import Examples
from tf_boosted.training.task import Task


class Source:
    """Arrays, which are read at once, or a stream, of which `steps` batches make a pass."""

    def __init__(
        self, task: Task, x: Any, y: Any, weights: Any, steps: int | None, steps_name: str
    ) -> None:
        self.steps = check_optional_integer(steps_name, steps, 1)
        self._task, self._steps_name = task, steps_name
        self.stream: Any = None
        self.arrays: Examples | None = None
        if not reading.is_stream(x):
            self.arrays = task.read(x, y, weights)
        elif y is not None or weights is not None:
            raise ValueError(
                "A dataset must hold its own labels and weights: y and sample_weight must be None."
            )
        else:
            self.stream = x

    @classmethod
    def for_validation(cls, task: Task, data: Any, steps: int | None) -> Source:
        parts = reading.unpack(tuple(data) if isinstance(data, list) else data, "validation_data")
        return cls(task, *parts, steps, "validation_steps")

    def split_off(self, fraction: float) -> Source:
        """Gives up its last rows, as Keras's `validation_split` does."""
        check_number("validation_split", fraction, "(0, 1)")
        if self.arrays is None:
            raise ValueError("validation_split needs arrays. With a dataset, pass validation_data.")
        kept = int(len(self.arrays) * (1 - fraction))
        if not 0 < kept < len(self.arrays):
            raise ValueError(
                f"validation_split={fraction} of {len(self.arrays)} rows leaves one side empty."
            )
        tail = Source(self._task, iter(()), None, None, None, "validation_steps")
        tail.arrays, self.arrays = (
            self.arrays.take(slice(kept, None)),
            self.arrays.take(slice(kept)),
        )
        return tail

    def through(self, task: Task) -> Source:
        """The same data, with the columns that another task adds to it."""
        other = copy.copy(self)
        other._task = task
        other.arrays = None if self.arrays is None else task.extend(self.arrays)
        return other

    def one_pass(self) -> Iterator[Examples]:
        if self.arrays is not None:
            return iter([self.arrays])
        batches = reading.finite_batches(self.stream, self.steps, self._steps_name)
        return self._task.regroup(itertools.starmap(self._task.read, batches))

    def whole(self) -> Examples:
        """Reads a stream the first time only."""
        if self.arrays is None:
            batches, groups = self.one_pass(), []
            # In two stages, so that many small batches are never all held as objects.
            while group := list(itertools.islice(batches, 256)):
                groups.append(Examples.concatenate(group))
            if not groups:
                raise ValueError("The dataset has no rows.")
            self.arrays = Examples.concatenate(groups)
        return self.arrays

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[Examples]:
        """One pass for streaming, however long. A stream keeps its own batches and order."""
        if self.arrays is None:
            return self._task.regroup(
                itertools.starmap(self._task.read, reading.batches_of(self.stream))
            )
        return map(self.arrays.take, self._task.batches(self.arrays, size, rng))
