"""Joins a stream's batches, and moves them to a temporary file once they grow large."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tf_boosted._util.overlap import overlapped
from tf_boosted.data import columns
from tf_boosted.data.columns import Categories, Column, Group, Sets
from tf_boosted.data.examples import Examples
from tf_boosted.data.stored import Spool

PIECE_BYTES = 1 << 23  # Batches are joined up to this size. Data that is no larger stays in memory.
_MOST_HELD_BATCHES = 256


def bytes_of(examples: Examples) -> int:
    parts = (*examples.table.columns.values(), examples.labels, examples.weights)
    return sum(array.nbytes for part in parts for array in columns.arrays_in(part))


def _pieces(batches: Iterable[Examples]) -> Iterator[Examples]:
    """In two stages, so that many small batches are never all held as objects."""
    groups, group, size = list[Examples](), list[Examples](), 0
    for batch in batches:
        size += bytes_of(batch)
        group.append(batch)
        if size >= PIECE_BYTES:
            yield Examples.concatenate(groups + group)
            groups, group, size = [], [], 0
        elif len(group) == _MOST_HELD_BATCHES:
            groups, group = [*groups, Examples.concatenate(group)], []
    if groups or group:
        yield Examples.concatenate(groups + group)


class _Writer:
    """All of a column's pieces share one list of its categories, so each is in memory once."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._seen = spool, dict[Any, tuple[dict[Any, int], list[Any]]]()

    def _recoded(self, place: Any, column: Column) -> Any:
        if isinstance(column, Sets):
            return Sets(column.splits, self._recoded(place, column.items))
        if isinstance(column, Group):
            members = zip(column.names or range(len(column.members)), column.members, strict=True)
            return Group([self._recoded((place, key), part) for key, part in members], column.names)
        if not isinstance(column, Categories):
            return column
        codes, values = self._seen.setdefault(place, ({}, []))
        for value in column.values:
            if codes.setdefault(value, len(values)) == len(values):
                values.append(value)
        recoded = np.array([*map(codes.__getitem__, column.values), -1])[column.codes]
        return Categories(recoded, values, column.declared)

    def write(self, piece: Examples) -> Examples:
        def stored(place: Any, column: Any) -> Any:
            return columns.with_arrays(self._recoded(place, column), self._spool.store)

        found = {name: stored(name, column) for name, column in piece.table.columns.items()}
        table = dataclasses.replace(piece.table, columns=found)
        return Examples(table, stored(None, piece.labels), stored(None, piece.weights))


def read_whole(batches: Iterable[Examples], spool: Spool | None) -> Examples | None:
    """None if there is no batch. Without a spool, all stay in memory."""
    pieces = _pieces(batches)
    parts = list(itertools.islice(pieces, 1))
    if spool is None or not parts or bytes_of(parts[0]) < PIECE_BYTES:
        parts += pieces
    else:
        parts = list(overlapped(_Writer(spool).write, itertools.chain([parts.pop()], pieces)))
    return Examples.concatenate(parts) if parts else None
