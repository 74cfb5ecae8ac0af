"""Lets the process exit while a daemon thread is using a model.

Python kills such a thread when it comes back from an op, and in TensorFlow's frames that aborts
the process. So the exit waits for the op, and the thread ends in place of starting another.
"""

import atexit
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_MOST_SECONDS = 5.0  # A thread may be waiting for data that never comes.
_busy: list[threading.Thread] = []
_exiting = threading.Event()


@contextlib.contextmanager
def delaying_exit() -> Iterator[None]:
    """Surrounds work in TensorFlow. Nested, it is one more place for the thread to end at."""
    thread = threading.current_thread()
    if not thread.daemon:
        yield
        return
    _busy.append(thread)
    try:
        if _exiting.is_set():
            raise SystemExit
        yield
    finally:
        _busy.remove(thread)


def delays_exit(function: Callable[P, T]) -> Callable[P, T]:
    """With contextlib's own decorator, warnings would point at its code and not the user's."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with delaying_exit():
            return function(*args, **kwargs)

    return wrapped


@atexit.register
def _wait_for_daemons() -> None:
    _exiting.set()
    deadline = time.monotonic() + _MOST_SECONDS
    # After a fork, the list has threads that only the parent runs.
    while set(_busy) & set(threading.enumerate()) and time.monotonic() < deadline:
        time.sleep(0.005)
