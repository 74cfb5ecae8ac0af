"""Tells rows that all workers have from each one's own, and stands in for an empty shard."""

import zlib

import numpy as np

from tf_boosted.data.columns import Categories, Numbers, arrays_in
from tf_boosted.data.examples import Examples
from tf_boosted.distribute.team import Team

_COMPARED_ROWS = 1024


def _fingerprint(examples: Examples) -> tuple[int, int]:
    sample = examples.take(np.arange(0, len(examples), len(examples) // _COMPARED_ROWS + 1))
    checksum = 0
    table = sample.table.columns
    labels = examples.labels if isinstance(examples.labels, Numbers) else sample.labels
    for column in (*(table[name] for name in sorted(table)), labels):
        if isinstance(
            column, Categories
        ):  # Equal codes need not mean equal values, or the reverse.
            texts = [None if code < 0 else column.values[code] for code in column.codes.tolist()]
            parts = [ascii(texts).encode()]
        else:
            parts = [array.tobytes() for array in arrays_in(column)]
        checksum = zlib.crc32(b"".join(parts), checksum)
    return len(examples), checksum


def are_common(team: Team, examples: Examples) -> bool:
    """Whether there are other workers, and all were given the same rows."""
    return team.size > 1 and len(set(team.gather(_fingerprint(examples)))) == 1


def or_empty(team: Team, own: Examples | None) -> Examples | None:
    """A worker that has no rows gets another's columns, empty. None if none has anything."""
    counts = team.gather(-1 if own is None else len(own))
    if max(counts) < 0 or min(counts) > 0:
        return own
    lender = int(np.argmax(counts))
    lent = team.gather(own.take(slice(0)) if own is not None and team.rank == lender else None)
    return own if counts[team.rank] > 0 else lent[lender]
