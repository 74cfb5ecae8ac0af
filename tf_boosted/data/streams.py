"""Stops the reading of a stream that may have no end."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted import _cgroups
from tf_boosted.data.columns import Group
from tf_boosted.data.examples import Examples

MOST_BATCHES = 100_000


def most_bytes() -> int:
    """A third of the memory, as joining the batches copies them, and then they are binned."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min(installed, _cgroups.memory_bytes())) // 3


def arrays_in(column: Any) -> Iterator[np.ndarray]:
    if isinstance(column, np.ndarray):
        yield column
    elif dataclasses.is_dataclass(column):
        for part in column.members if isinstance(column, Group) else vars(column).values():
            yield from arrays_in(part)


def has_length(stream: Any) -> bool:
    if isinstance(stream, tf.data.Dataset):
        return bool(stream.cardinality() >= 0)
    return isinstance(stream, keras.utils.PyDataset)


def bounded(batches: Iterator[Examples], steps_name: str, is_kept: bool) -> Iterator[Examples]:
    held, room = 0, most_bytes()
    for count, batch in enumerate(batches, 1):
        if is_kept:
            parts = (*batch.table.columns.values(), batch.labels)
            held += sum(array.nbytes for part in parts for array in arrays_in(part))
        if count > MOST_BATCHES or held > room:
            filled = ", which fill a third of the memory" if held > room else ""
            raise ValueError(
                f"The dataset has not ended after {count - 1:,} batches{filled}, and may never. "
                f"Pass {steps_name} to say how many to read"
                f"{', or stream it with examples_per_layer' if is_kept else ''}."
            )
        yield batch
