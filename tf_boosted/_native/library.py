"""Loads the op library, and runs its ops on NumPy arrays."""

import contextlib
import functools
import os
import re
import weakref
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.shutdown import delaying_exit
from tf_boosted._native.batch import Batch
from tf_boosted._util import cgroups

LIBRARY_PATH = Path(__file__).parent.parent / "ops" / "_tfbt_ops.so"
_MAX_THREADS = 1024
_STEPS_PER_THREAD = 1 << 25
_FEWEST_LENT_VALUES = 1 << 14  # Fewer are copied as quickly.
_DECORATION = re.compile(r"\{\{.*?\}\} ?| ?\[Op:.*", re.DOTALL)


class StaleFileError(Exception):
    """A file of bins is damaged, or was made from other rows or settings."""


@functools.cache
def load() -> Any:
    """The module of raw ops."""
    try:
        return tf.load_op_library(str(LIBRARY_PATH))
    except tf.errors.OpError as error:
        raise ImportError(
            f"tf_boosted cannot load its op library into TensorFlow {tf.__version__}: "
            f"{error.message}\nIn a source checkout, build it with `pip install -e .`; "
            "otherwise install the package again with `pip install --force-reinstall --no-deps`."
        ) from None


@functools.cache
def _usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(allowed or 1, cgroups.cpus()))


@functools.cache
def _configured_threads() -> int:
    """Asking is slow, and once TensorFlow has made a tensor the answer cannot change."""
    constant(0, "int32")
    return tf.config.threading.get_intra_op_parallelism_threads()


@functools.lru_cache(maxsize=256)
def constant(value: float, dtype: str) -> tf.Tensor:
    """An input that is passed again and again, so that it is converted only once."""
    with tf.init_scope(), tf.device("/CPU:0"):
        return tf.constant(value, dtype)


def num_threads() -> int:
    """TensorFlow's intra-op setting if there is one, and otherwise the usable CPUs."""
    variable = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    chosen = (
        _configured_threads() or (int(variable) if variable.isdecimal() else 0) or _usable_cpus()
    )
    return max(1, min(chosen, _MAX_THREADS))


def rows_per_call(steps_per_row: float) -> int:
    """Python sees Ctrl-C only between ops, so each is given some tenths of a second of work.

    A step takes a few nanoseconds. Each thread has whole tasks of 64 rows, and at least two.
    """
    return 64 * num_threads() * max(2, int(_STEPS_PER_THREAD / max(steps_per_row, 1) / 64))


def run(op: str, batch: Batch | None = None, /, **inputs: Any) -> Any:
    """Runs `tfbt_<op>` on the CPU. Returns an array, or a dict of them if there are several.

    The arrays are read-only views of the op's outputs.
    """
    try:
        with delaying_exit(), tf.device("/CPU:0"):
            if batch is not None:
                inputs.update(batch._asdict() if len(batch.row_splits) else _dense_only(batch))
            outputs = getattr(load(), f"tfbt_{op}")(**inputs)
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(_DECORATION.sub("", error.message)) from None
    except tf.errors.ResourceExhaustedError as error:
        raise MemoryError(_DECORATION.sub("", error.message)) from None
    except tf.errors.DataLossError:
        raise StaleFileError from None
    except tf.errors.AbortedError as error:
        number = int(_DECORATION.sub("", error.message))
        raise OSError(number, os.strerror(number)) from None
    if isinstance(outputs, tuple):
        return {name: as_array(tensor) for name, tensor in outputs._asdict().items()}  # type: ignore[attr-defined]
    return None if outputs is None else as_array(outputs)


def _dense_only(batch: Batch) -> dict[str, Any]:
    return {
        "dense": as_input(batch.dense),
        "row_splits": constant((), "int64"),
        "sparse_features": constant((), "int32"),
        "sparse_values": constant((), "float64"),
    }


class _Lender:
    """Stands behind a view of a tensor, so that the tensor can be found again."""

    def __init__(self, tensor: tf.Tensor, view: np.ndarray) -> None:
        self.tensor, self.view, self.__array_interface__ = tensor, view, view.__array_interface__


def as_array(tensor: tf.Tensor) -> np.ndarray:
    """A read-only view."""
    view = np.asarray(memoryview(tensor))
    return view if view.size < _FEWEST_LENT_VALUES else np.asarray(_Lender(tensor, view))


def as_input(array: np.ndarray) -> Any:
    """Its tensor, which spares a copy, if the array is all of a large view that `as_array` made."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_lent = isinstance(owner, _Lender) and array.__array_interface__ == owner.__array_interface__
    return owner.tensor if is_lent else array


def as_tensor(array: np.ndarray) -> tf.Tensor:
    if (lent := as_input(array)) is not array:
        return lent
    with tf.device("/CPU:0"):
        return tf.constant(array)


class Handle:
    """Owns a native object, until it is closed or collected."""

    def __init__(self, handle: np.ndarray) -> None:
        self.id = int(handle)
        self.close = weakref.finalize(self, _release, self.id)
        self.close.atexit = False


_unreleased: list[int] = []


def _release(handle: int) -> None:
    # The collector may strike while a graph is being built. Not even `init_scope` leaves that of a
    # SavedModel, where the op would be saved, so then the handle waits for the next release.
    _unreleased.append(handle)
    with tf.init_scope(), contextlib.suppress(IndexError, SystemExit):
        while tf.executing_eagerly():
            run("release", handle=_unreleased.pop())


def weights_input(weights: np.ndarray | None) -> np.ndarray:
    return np.empty(0, np.float32) if weights is None else np.asarray(weights, np.float32)


def run_parallel(op: str, batch: Batch | None = None, /, **inputs: object) -> Any:
    return run(op, batch, num_threads=constant(num_threads(), "int32"), **inputs)


def read_scalar(weight: keras.Variable) -> np.ndarray:
    variable = weight.value
    value = tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)
    return as_array(value).copy()


def assign(weight: keras.Variable, value: np.ndarray) -> None:
    tf.raw_ops.AssignVariableOp(resource=weight.value.handle, value=value.astype(weight.dtype))


def increment(weight: keras.Variable) -> None:
    tf.raw_ops.AssignAddVariableOp(resource=weight.value.handle, value=constant(1, weight.dtype))
