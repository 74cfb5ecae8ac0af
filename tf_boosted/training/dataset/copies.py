"""Finds rows that are alike, and tells copies of a row from rows that only happen to agree."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted._native.copies import own_copy_numbers
from tf_boosted.distribute.team import Team
from tf_boosted.features.runtimes.arrays import EncodedTable

_MOST_GATHERED_KEYS = 1 << 20
_FEWEST_COPIES = 0.01  # As a share of the rows. Fewer do no harm.
_MOST_DISAGREEMENT = 0.1  # Of the labels of copies, as a share of that of any two rows.


def mixed(keys: np.ndarray, salt: int) -> np.ndarray:
    """A hash of each uint64."""
    keys = (keys + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    return keys ^ keys >> np.uint64(32)


def is_drawn(hashes: np.ndarray, salt: int, share: float) -> np.ndarray:
    """True for about that share of the distinct hashes."""
    return (mixed(mixed(hashes, salt), 7) >> np.uint64(11)).view(np.int64) < share * 2**53


def row_hashes(columns: Iterable[np.ndarray], start: np.ndarray) -> np.ndarray:
    """Adds each row's values, as float32, to the uint64 hashes in `start`."""
    for values in map(np.asarray, columns):
        with np.errstate(over="ignore"):  # Adding 0 joins the two zeros.
            bits = np.where(values == values, values.astype(np.float32) + 0, np.float32("nan"))
        start = mixed(start + bits.view(np.uint32), 1)
    return start


def content_columns(table: EncodedTable) -> list[np.ndarray]:
    """The dense features, and numbers that stand for the sparse ones."""
    found = list(table.dense_columns)
    for column in table.sparse_columns:
        cells = row_hashes([column.values], mixed(column.indices.astype(np.uint64), 0))
        sums = np.r_[np.uint64(0), np.cumsum(cells * (column.indices >= 0), dtype=np.uint64)]
        hashes = np.diff(sums[column.splits])
        found += [hashes >> np.uint64(shift) & np.uint64(0xFFFFFF) for shift in (16, 40)]
    return found


def separated(hashes: np.ndarray, others: Iterable[np.ndarray], team: Team) -> np.ndarray:
    """Different for every row, and still the same in any order. `others` are labels and weights."""
    hashes = row_hashes(others, hashes)
    return mixed(hashes + copy_numbers(hashes, team).astype(np.uint64), 3)


def _on_earlier_workers(distinct: np.ndarray, counts: np.ndarray, team: Team) -> np.ndarray:
    """How many of their rows have each of this worker's hashes."""
    earlier = np.zeros(len(distinct), np.int64)
    num_parts = team.count(len(distinct)) // _MOST_GATHERED_KEYS + 1
    for part in range(num_parts):
        own = np.flatnonzero(distinct % np.uint64(num_parts) == part)
        for theirs, their_counts in team.gather((distinct[own], counts[own]))[: team.rank]:
            _, here, there = np.intersect1d(distinct[own], theirs, True, return_indices=True)
            earlier[own[here]] += their_counts[there]
    return earlier


def copy_numbers(hashes: np.ndarray, team: Team) -> np.ndarray:
    """How many earlier rows have the same hash, with all the workers' rows put end to end."""
    numbers = own_copy_numbers(hashes)
    if team.size == 1:
        return numbers
    distinct, places, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return numbers + _on_earlier_workers(distinct, counts, team)[places]


def _count_pairs(hashes: np.ndarray, team: Team) -> float:
    """Of rows with the same hash, wherever they are."""
    distinct, counts = np.unique(hashes, return_counts=True)
    others = (counts - 1) / 2 + _on_earlier_workers(distinct, counts, team)
    return float(team.sum((counts * others).sum()))


class Repeats(NamedTuple):
    """What rows with the same features are. If neither field says, it cannot be told."""

    originals: np.ndarray | None = None  # Marks one of each row's copies, if they are copies.
    are_chance: bool = False  # Whether the columns say so little that they are to be expected.


def find_repeats(
    columns: Sequence[np.ndarray], sizes: np.ndarray, labels: np.ndarray, team: Team
) -> Repeats:
    """`sizes` is each column's number of categories."""
    start = np.zeros(len(labels), np.uint64)
    hashes = row_hashes(columns, start)
    numbers = copy_numbers(hashes, team)
    own = np.r_[len(numbers), np.count_nonzero(numbers), numbers.sum()]
    num_rows, repeats, twins = team.sum(own)
    if repeats <= _FEWEST_COPIES * num_rows:
        return Repeats()

    def pairs(some: Iterable[np.ndarray], start: np.ndarray = start) -> float:
        """The number of pairs of rows that agree in these columns."""
        return _count_pairs(row_hashes(some, start), team)

    expected = all_pairs = num_rows * (num_rows - 1) / 2
    for values in columns:
        expected *= pairs([values]) / all_pairs
        if 2 * expected < twins:
            break
    else:
        return Repeats(are_chance=twins <= 1.25 * expected)
    disagreement = 1 - pairs(labels.T, hashes) / twins
    if disagreement >= _MOST_DISAGREEMENT * (1 - pairs(labels.T) / all_pairs):
        return Repeats()
    # A category with a few coarse facts about it, as a town with its region.
    largest = int(np.argmax(sizes))
    rest = [*columns[:largest], *columns[largest + 1 :]]
    if pairs([columns[largest]]) == twins and pairs(rest) > 2 * twins:
        return Repeats()
    return Repeats(originals=numbers == 0)


def row_keys(hashes: np.ndarray, splits: np.ndarray | None, team: Team) -> np.ndarray:
    """What `subsample` draws by: a row's content, and how many such rows came before it. So each
    has a draw of its own, and yet no sum depends on the rows' order or on who holds them."""
    if splits is not None and len(hashes):
        # A row's derivatives depend on the rest of its pair or query, so its hash must too.
        starts, sizes = splits[:-1], np.diff(splits)
        places = np.arange(len(hashes)) - np.repeat(starts, sizes)
        hashes = mixed(hashes + places.view(np.uint64), 0)
        hashes += np.repeat(mixed(np.add.reduceat(hashes, starts), 0), sizes)
    return np.add(hashes, copy_numbers(hashes, team), dtype=np.uint64, casting="unsafe")
