"""Divides rows into those to train on and those to hold out, respecting time and groups.

What is held out follows from the rows' content, so not from their order or from who holds them.
"""

from typing import NamedTuple

import numpy as np

from tf_boosted.distribute.team import Team
from tf_boosted.training.dataset.copies import mixed
from tf_boosted.training.dataset.structure import Structure, time_blocks

_MOST_DEALT = 1 << 16  # With more units than this, chance alone makes even folds.


class Fold(NamedTuple):
    training: np.ndarray
    held: np.ndarray


def dealt(units: np.ndarray, strata: np.ndarray, count: int, team: Team) -> np.ndarray:
    """Each row's fold. Rows of one unit share it, and each stratum is spread evenly."""
    distinct, places = np.unique(units, return_inverse=True)
    if team.max(len(distinct)) > _MOST_DEALT:
        return (units >> np.uint64(32)).view(np.int64) % count
    own = np.full(len(distinct), -np.inf)
    np.maximum.at(own, places, strata)
    known, highest = map(np.concatenate, zip(*team.gather((distinct, own)), strict=True))
    by_stratum = np.argsort(-highest, kind="stable")
    known, first = np.unique(known[by_stratum], return_index=True)
    if len(known) > _MOST_DEALT:
        return (units >> np.uint64(32)).view(np.int64) % count
    turns = np.argsort(np.argsort(highest[by_stratum][first], kind="stable"))
    return turns[np.searchsorted(known, distinct)][places] % count


def _group_places(structure: Structure, seed: int, team: Team) -> np.ndarray:
    """For each row, the share of all rows that lie in the groups before its own.

    Groups are in the order of their last rows' times, or else in a random one.
    """
    assert structure.groups is not None
    groups = mixed(structure.groups, seed)
    distinct, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ends = np.full(len(distinct), -np.inf)
    if structure.times is not None:
        np.maximum.at(ends, places, structure.times)
    ids, sizes, ends = map(np.concatenate, zip(*team.gather((distinct, sizes, ends)), strict=True))
    known, merged = np.unique(ids, return_inverse=True)
    last = np.full(len(known), -np.inf)
    np.maximum.at(last, merged, ends)
    order, sizes = np.argsort(last, kind="stable"), np.bincount(merged, sizes)
    before = np.empty(len(known))
    before[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes.sum()
    before[order[0]], before[order[-1]] = 0, 1  # So each side gets a group, however large.
    return before[np.searchsorted(known, groups)]


def _fold(training: np.ndarray, held: np.ndarray) -> Fold:
    return Fold(np.flatnonzero(training), np.flatnonzero(held))


def later_folds(structure: Structure, shares: np.ndarray, seed: int, team: Team) -> list[Fold]:
    """One for each stretch that begins at one of these shares of the rows, which ascend.

    Each trains on what came before. With groups as well, it holds out only the groups that end at
    about that time, and trains on none of their rows.
    """
    if structure.times is None:
        parts = np.searchsorted(shares, _group_places(structure, seed, team))
        return [_fold(parts < k, parts == k) for k in range(1, len(shares) + 1)]
    blocks = time_blocks(structure.times, shares, team)
    count = int(team.max(blocks.max(initial=0)))
    if structure.groups is None:
        return [_fold(blocks < k, blocks == k) for k in range(1, count + 1)]
    parts = np.searchsorted(shares[len(shares) - count :], _group_places(structure, seed, team))
    return [
        _fold((blocks < k) & (parts != k), (blocks == k) & (parts == k))
        for k in range(1, count + 1)
    ]


def folds_of(numbers: np.ndarray, count: int) -> list[Fold]:
    return [_fold(numbers != k, numbers == k) for k in range(count)]


def usable(folds: list[Fold], team: Team) -> list[Fold]:
    """Those that have rows on both sides."""
    return [fold for fold in folds if team.sum([len(side) for side in fold]).all()]
