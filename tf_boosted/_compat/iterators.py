"""Ends a pass over a `tf.data.Dataset` without waiting for its tuning thread.

That thread naps for twice as long each time, up to a minute, and may miss the signal to end.
Dropping the iterator then blocks, with Python's lock held, until the nap is over. An op that gives
the iterator a new pass does the same waiting without the lock, so another thread can run it.
"""

import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_boosted._compat.shutdown import delaying_exit

_SHORTEST_SECONDS = 0.005  # No nap is longer than the pass has been.
# Unless the signal is missed, a pipeline that is cut short has let go of its files by then.
_MOST_SECONDS = 0.05
_emptied: weakref.WeakKeyDictionary[tf.data.Dataset, tf.Tensor] = weakref.WeakKeyDictionary()


def _nothing_of(dataset: tf.data.Dataset) -> tf.Tensor:
    if dataset not in _emptied:
        # Optimising fills tensors as large as the dataset's own. Overruling the user is logged.
        options, given = tf.data.Options(), dataset.options()
        optimises = given.experimental_optimization.apply_default_optimizations
        options.experimental_optimization.apply_default_optimizations = bool(optimises)
        options.autotune.enabled = bool(given.autotune.enabled)
        _emptied[dataset] = tf.data.experimental.to_variant(dataset.take(0).with_options(options))
    return _emptied[dataset]


def _rewind(iterator: Any, dataset: tf.data.Dataset) -> None:
    with contextlib.suppress(SystemExit, tf.errors.OpError), delaying_exit():
        tf.raw_ops.MakeIterator(dataset=_nothing_of(dataset), iterator=iterator._iterator_resource)


def one_pass(dataset: tf.data.Dataset) -> Iterator[Any]:
    iterator, start, patience = iter(dataset), time.monotonic(), _MOST_SECONDS
    try:
        yield from iterator
        patience = 0
    finally:
        if time.monotonic() - start > _SHORTEST_SECONDS and not sys.is_finalizing():
            thread = threading.Thread(target=_rewind, args=(iterator, dataset), daemon=True)
            thread.start()
            thread.join(patience)
