"""Ends a pass over a `tf.data.Dataset` without waiting for its tuning thread.

That thread naps for twice as long each time, up to a minute, and may miss the signal to end.
Dropping the iterator then blocks, with Python's lock held, until the nap is over. An op that gives
the iterator a new pass does the same waiting without the lock, so another thread can run it.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tf_boosted._compat.shutdown import delaying_exit

_SHORTEST_SECONDS = 0.25  # No nap is longer than the pass has been.
_MOST_SECONDS = 0.05  # Unless the signal is missed, the pipeline has let go of its files by then.


def _rewind(iterator: Any, dataset: tf.data.Dataset) -> None:
    with contextlib.suppress(SystemExit, tf.errors.OpError), delaying_exit():
        nothing = tf.data.experimental.to_variant(dataset.take(0))
        tf.raw_ops.MakeIterator(dataset=nothing, iterator=iterator._iterator_resource)


def one_pass(dataset: tf.data.Dataset) -> Iterator[Any]:
    iterator, start = iter(dataset), time.monotonic()
    try:
        yield from iterator
    finally:
        if time.monotonic() - start > _SHORTEST_SECONDS and not sys.is_finalizing():
            thread = threading.Thread(target=_rewind, args=(iterator, dataset), daemon=True)
            thread.start()
            thread.join(_MOST_SECONDS)
