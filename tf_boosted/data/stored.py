"""Arrays that lie in a temporary file, and stand in a column for NumPy's own.

Taking a few rows reads just those. Taking many, or a matrix's column, gives another such array.
Any other use loads the whole, for as long as the result is held. So code that goes a block or a
column at a time needs no other form, and gives the same result.
"""

import contextlib
import errno
import functools
import itertools
import math
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

FEW_ROWS = 1 << 16  # No more are worth keeping in a file.
_PIECE_BYTES = 1 << 22  # Read at a time.
_GAP_BYTES = 1 << 15  # Between two wanted rows, less is read sooner than it is skipped.

_Rows = slice | np.ndarray  # Ascending, and within the array.


@contextlib.contextmanager
def writing_to(folder: str | None) -> Iterator[None]:
    """Says which folder an error is about, and how to choose another."""
    try:
        yield
    except OSError as error:
        hint = " If the data never ends, pass steps_per_epoch." * (error.errno == errno.ENOSPC)
        raise OSError(
            error.errno,
            f"fit cannot keep its files in {folder or tempfile.gettempdir()!r}: {error.strerror}. "
            f"Pass a folder that is writable, and has room, as its cache.{hint}",
        ) from None


class Spool:
    """A file with no name, so nothing is left of it however the process ends.

    Its space is freed once its arrays are gone, or it or the spool that it came from is closed.
    """

    def __init__(self, folder: str | None, family: "weakref.WeakSet[Spool] | None" = None) -> None:
        self._folder, self._size = folder, 0
        self._family = weakref.WeakSet() if family is None else family
        self._family.add(self)

    @functools.cached_property
    def _file(self) -> Any:
        file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def another(self) -> "Spool":
        return Spool(self._folder, self._family)

    def close(self) -> None:
        for spool in list(self._family):
            if spool._size:
                spool._file.close()

    def store(self, array: np.ndarray) -> np.ndarray:
        if isinstance(array, StoredArray) or not array.size:
            return array
        written = array
        if array.dtype.kind == "i":  # Most are codes, or small counts.
            written = array.astype(np.min_scalar_type(min(int(array.min()), -1 - int(array.max()))))
        content = np.ascontiguousarray(written).reshape(-1).view(np.uint8).data
        extent = _Extent(self, array.shape, array.dtype, self._size, written.dtype)
        with writing_to(self._folder):
            while content:
                count = os.pwrite(self._file.fileno(), content, self._size)
                content, self._size = content[count:], self._size + count
        return cast(np.ndarray, extent)

    def read_into(self, array: np.ndarray, offset: int) -> None:
        room = array.reshape(-1).view(np.uint8).data
        while room:
            if not (count := os.preadv(self._file.fileno(), [room], offset)):
                raise OSError(errno.EIO, "A temporary file of fit has been cut short.")
            room, offset = room[count:], offset + count


class StoredArray(NDArrayOperatorsMixin):
    def __init__(self, spool: Spool, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.spool, self.shape, self.dtype = spool, shape, dtype
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize
        self.nbytes = self.size * self.itemsize

    def read(self, rows: _Rows) -> np.ndarray:
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def piece_rows(self) -> int:
        return _PIECE_BYTES * len(self) // max(self.nbytes, 1) + 1

    def pieces(self) -> Iterator[tuple[slice, np.ndarray]]:
        for first in range(0, len(self), self.piece_rows):
            rows = slice(first, min(first + self.piece_rows, len(self)))
            yield rows, self.read(rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or self.dtype)
        for rows, piece in self.pieces():
            whole[rows] = piece
        return whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(loaded, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            is_member = self.ndim == 2 and isinstance(key[0], slice) and key[0] == slice(None)
            is_member = is_member and isinstance(key[1], int)
            return _Member(self, key[1]) if is_member else np.asarray(self)[key]
        if isinstance(key, (int, np.integer)):
            return self[np.array([key])][0]
        if isinstance(key, slice) and key.step in (None, 1):
            first, end, _ = key.indices(len(self))
            return self._taken(slice(first, max(first, end)), max(end - first, 0))
        rows = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.asarray(key)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        if len(rows) and rows[0] >= 0 and (rows[1:] >= rows[:-1]).all():
            return self._taken(rows, len(rows))
        if len(rows) > FEW_ROWS:  # Each block of them would lie all over the file.
            return self.spool.store(np.asarray(self)[rows])
        distinct, places = np.unique(
            np.where(rows < 0, rows + len(self), rows), return_inverse=True
        )
        return self._taken(distinct, len(distinct))[places]

    def _taken(self, rows: _Rows, count: int) -> Any:
        if not count:
            return np.empty((0, *self.shape[1:]), self.dtype)
        if isinstance(rows, np.ndarray) and not 0 <= rows[0] <= rows[-1] < len(self):
            raise IndexError(f"There are only {len(self)} rows.")
        return _Selected(self, rows, count) if count > FEW_ROWS else self.read(rows)

    @functools.cached_property
    def members(self) -> list[np.ndarray]:
        """A matrix's columns, from a transposed copy: or else each would cost a pass over all."""
        spool = self.spool.another()
        step = max(self.piece_rows, 4096)
        blocks = (
            self.read(slice(at, min(at + step, len(self)))) for at in range(0, len(self), step)
        )
        stored = [[spool.store(column) for column in block.T] for block in blocks]
        return [joined(parts) for parts in zip(*stored, strict=True)]


class _Extent(StoredArray):
    def __init__(
        self, spool: Spool, shape: tuple[int, ...], dtype: np.dtype, offset: int, written: np.dtype
    ) -> None:
        super().__init__(spool, shape, dtype)
        self._offset, self._written = offset, written

    def read(self, rows: _Rows) -> np.ndarray:
        row_bytes = self.size // len(self) * self._written.itemsize
        if isinstance(rows, slice):
            found = np.empty((rows.stop - rows.start, *self.shape[1:]), self._written)
            self.spool.read_into(found, self._offset + rows.start * row_bytes)
            return found.astype(self.dtype, copy=False)
        places = rows.astype(np.int64) * row_bytes
        is_apart = (np.diff(places) > _GAP_BYTES) | (np.diff(places // _PIECE_BYTES) > 0)
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for first, end in itertools.pairwise(
            [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(rows)]
        ):
            start = int(rows[first])
            found[first:end] = self.read(slice(start, int(rows[end - 1]) + 1))[
                rows[first:end] - start
            ]
        return found


class _Joined(StoredArray):
    def __init__(self, parts: Sequence[StoredArray]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(parts[0].spool, (int(self._starts[-1]), *parts[0].shape[1:]), dtype)

    def read(self, rows: _Rows) -> np.ndarray:
        ends = (rows.start, rows.stop - 1) if isinstance(rows, slice) else (rows[0], rows[-1])
        first, last = np.searchsorted(self._starts, ends, "right") - 1
        found = []
        for index in range(first, last + 1):
            (start, end), part = self._starts[index : index + 2].tolist(), self._parts[index]
            if isinstance(rows, slice):
                found.append(
                    part.read(slice(max(rows.start - start, 0), min(rows.stop, end) - start))
                )
            elif len(own := rows[slice(*np.searchsorted(rows, (start, end)))]):
                found.append(part.read(own - start))
        if len(found) == 1:
            return found[0].astype(self.dtype, copy=False)
        return np.concatenate(found, dtype=self.dtype)


class _Selected(StoredArray):
    def __init__(self, whole: StoredArray, rows: _Rows, count: int) -> None:
        super().__init__(whole.spool, (count, *whole.shape[1:]), whole.dtype)
        self._whole, self._rows = whole, rows

    def read(self, rows: _Rows) -> np.ndarray:
        if not isinstance(own := self._rows, slice):
            return self._whole.read(own[rows])
        if isinstance(rows, slice):
            return self._whole.read(slice(rows.start + own.start, rows.stop + own.start))
        return self._whole.read(rows + own.start)


class _Member(StoredArray):
    def __init__(self, matrix: StoredArray, index: int) -> None:
        super().__init__(matrix.spool, matrix.shape[:1], matrix.dtype)
        self._matrix, self._index = matrix, index

    def read(self, rows: _Rows) -> np.ndarray:
        if (rows.stop - rows.start if isinstance(rows, slice) else len(rows)) <= 64:
            return self._matrix.read(rows)[:, self._index]
        return cast(StoredArray, self._matrix.members[self._index]).read(rows)


def loaded(array: Any) -> Any:
    return np.asarray(array) if isinstance(array, StoredArray) else array


def pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive runs of rows. An array in memory is one."""
    if isinstance(array, StoredArray):
        return (piece for _, piece in array.pieces())
    return iter([array])


def spool_of(arrays: Any) -> Spool | None:
    return next((array.spool for array in arrays if isinstance(array, StoredArray)), None)


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """`np.concatenate`, which loads nothing."""
    if (spool := spool_of(parts)) is None:
        return np.concatenate(parts)
    return cast(np.ndarray, _Joined([cast(Any, spool.store(part)) for part in parts if len(part)]))


def mapped(
    function: Callable[[np.ndarray], np.ndarray], array: np.ndarray, keep: "Keep"
) -> np.ndarray:
    """Applies a function of single rows, a piece at a time."""
    if not isinstance(array, StoredArray):
        return function(array)
    return joined([keep(function(piece)) for piece in pieces(array)])


Keep = Callable[[np.ndarray], np.ndarray]


def as_it_is(array: np.ndarray) -> np.ndarray:
    return array


def keeper(spool: Spool | None) -> Keep:
    """A function that moves long arrays to a new file beside that spool, if there is one."""
    if spool is None:
        return as_it_is
    own = spool.another()
    return lambda array: own.store(array) if len(array) > FEW_ROWS else array
