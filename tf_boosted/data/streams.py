"""Reads datasets and generators batch by batch, and stops at one that may have no end."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._util import cgroups
from tf_boosted.data import nests
from tf_boosted.data.columns import Group
from tf_boosted.data.examples import Examples

MOST_BATCHES = 100_000


def is_stream(x: Any) -> bool:
    return isinstance(x, (tf.data.Dataset, keras.utils.PyDataset, Iterator))


def is_endless(x: Any) -> bool:
    if isinstance(x, tf.data.Dataset):
        return bool(x.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(x, keras.utils.PyDataset) and x.num_batches is None


def unpack(data: Any, name: str) -> tuple[Any, Any, Any]:
    """Features, labels and weights; the last two may be None."""
    if not isinstance(data, tuple):
        return data, None, None
    if not 1 <= len(data) <= 3:
        raise ValueError(f"{name} must be (x, y) or (x, y, weights); received {len(data)} items.")
    x, y, weights, *_ = *data, None, None
    return x, y, weights


def _check_batched(dataset: tf.data.Dataset) -> None:
    specs = tf.nest.flatten(dataset.element_spec)
    shapes = [spec.shape for spec in specs if getattr(spec, "shape", None) is not None]
    sizes = {shape[0] for shape in shapes if shape.rank} - {None}
    if len(sizes) > 1 or any(shape.rank == 0 for shape in shapes):
        raise ValueError(
            "The dataset's parts do not share a first dimension, so it seems to yield single "
            "examples. Batch it: dataset.batch(1024)."
        )
    x = unpack(dataset.element_spec, "A batch")[0]
    shape = getattr(x, "shape", None)
    if shape is not None and shape.rank == 1 and (shape[0] or 0) > 1:
        raise ValueError(
            f"The dataset yields features of shape {shape}, which may be one example. Batch it: "
            "dataset.batch(1024). For batches of one column, give them the shape [rows, 1]."
        )


def _py_dataset_batches(dataset: keras.utils.PyDataset) -> Iterator[Any]:
    dataset.on_epoch_begin()
    count = dataset.num_batches
    for index in itertools.count() if count is None else range(count):
        yield dataset[index]
    dataset.on_epoch_end()


def batches_of(stream: Any) -> Iterator[tuple[Any, Any, Any]]:
    """One pass over a stream."""
    if isinstance(stream, tf.data.Dataset):
        _check_batched(stream)
    elif isinstance(stream, keras.utils.PyDataset):
        stream = _py_dataset_batches(stream)
    is_several = None  # Once known, as a batch may happen to have as many rows as inputs.
    for batch in stream:
        x, y, weights = unpack(batch, "A batch")
        x = x if y is None else nests.marked(x, nests.num_rows(y), is_several)
        is_several = isinstance(x, nests.Several) or None
        yield x, y, weights


def finite_batches(x: Any, steps: int | None, argument: str) -> Iterator[tuple[Any, Any, Any]]:
    if steps is None and is_endless(x):
        raise ValueError(f"The dataset never ends. Pass {argument}, or remove its repeat().")
    return itertools.islice(batches_of(x), steps)


def most_bytes() -> int:
    """A third of the memory, as joining the batches copies them, and then they are binned."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min(installed, cgroups.memory_bytes())) // 3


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
