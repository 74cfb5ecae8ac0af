"""Reads datasets and generators batch by batch, and stops at one that may have no end."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_boosted._compat.iterators import one_pass
from tf_boosted._util import cgroups
from tf_boosted.data import nests
from tf_boosted.data.batches.spooling import bytes_of
from tf_boosted.data.batches.tables import (
    LabelledTables,
    is_arrow_dataset,
    is_arrow_stream,
    record_batches,
)
from tf_boosted.data.examples import Examples
from tf_boosted.data.readers import library_of

MOST_BATCHES = 100_000
_STATE_BYTES = 27  # What training holds for each row, besides its bins.


def is_stream(x: Any) -> bool:
    kinds = (tf.data.Dataset, keras.utils.PyDataset, Iterator, LabelledTables)
    return isinstance(x, kinds) or (library_of(x) == "pyarrow" and is_arrow_stream(x))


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


def _items(stream: Any) -> Any:
    if isinstance(stream, LabelledTables):
        return map(stream.split, _items(stream.tables))
    if isinstance(stream, keras.utils.PyDataset):
        return _py_dataset_batches(stream)
    if isinstance(stream, tf.data.Dataset):
        _check_batched(stream)
        return one_pass(stream)
    return record_batches(stream) if is_arrow_stream(stream) else stream


def batches_of(stream: Any) -> Iterator[tuple[Any, Any, Any]]:
    """One pass over a stream."""
    is_several = None  # Once known, as a batch may happen to have as many rows as inputs.
    for batch in _items(stream):
        x, y, weights = unpack(batch, "A batch")
        x = x if y is None else nests.marked(x, nests.num_rows(y), is_several)
        is_several = isinstance(x, nests.Several) or None
        yield x, y, weights


def finite_batches(x: Any, steps: int | None, argument: str) -> Iterator[tuple[Any, Any, Any]]:
    if steps is None and is_endless(x):
        raise ValueError(f"The dataset never ends. Pass {argument}, or remove its repeat().")
    return itertools.islice(batches_of(x), steps)


def memory_bytes() -> int:
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min(installed, cgroups.memory_bytes()))


def has_length(stream: Any) -> bool:
    stream = stream.tables if isinstance(stream, LabelledTables) else stream
    if isinstance(stream, tf.data.Dataset):
        return bool(stream.cardinality() >= 0)
    return isinstance(stream, keras.utils.PyDataset) or is_arrow_dataset(stream)


def bounded(batches: Iterator[Examples], steps_name: str, kept: str) -> Iterator[Examples]:
    """`kept` is what memory will hold of them: "nothing", their "rows", their "bins" or "state"."""
    held, room = 0.0, memory_bytes()
    # Joining rows copies them, and then they are binned. A float32 makes two bytes of bins.
    by_byte, by_row = {"rows": 3, "bins": 0.5}.get(kept, 0), _STATE_BYTES * (kept != "nothing")
    for count, batch in enumerate(batches, 1):
        held += by_row * len(batch) + (by_byte and by_byte * bytes_of(batch))
        if held > room or (count > MOST_BATCHES and kept != "state"):
            filled = ", which would fill the memory" if held > room else ""
            remedy = ", give fit a cache" * (kept == "bins")
            raise ValueError(
                f"The dataset has not ended after {count - 1:,} batches{filled}, and may never. "
                f"Pass {steps_name} to say how many to read{remedy}"
                f"{', or stream it with examples_per_layer' * (kept != 'nothing')}."
            )
        yield batch
