"""Hold-outs for rows that may be in groups, though the user has named none."""

from collections.abc import Sequence

import numpy as np

from tf_boosted.distribute.team import Team
from tf_boosted.training.dataset.copies import is_drawn, mixed, row_hashes
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.dataset.unseen import Tabulated

_SAMPLE_ROWS, _FEWEST_IDS = 1 << 13, 32
# As shares of how much the labels of any two values differ.
_MOST_WITHIN_VALUE, _LEAST_BETWEEN_NEIGHBOURS = 0.02, 0.6


def with_whole_keys(units: np.ndarray, made: Sequence[Tabulated]) -> np.ndarray:
    """Makes one unit, to be held out whole, of the rows of some of the strongest table's keys."""
    if not made:
        return units
    strongest = max(made, key=lambda found: found.strength)
    keys = mixed(mixed(strongest.keys.astype(np.uint64), 5), 6)
    return np.where(is_drawn(keys, 0, strongest.unseen_share), keys, units)


def value_units(values: np.ndarray) -> np.ndarray:
    return mixed(row_hashes([values], np.zeros(len(values), np.uint64)), 8)


def _is_id(values: np.ndarray, units: np.ndarray, labels: np.ndarray) -> bool:
    """Whether rows of one value share their label, which says little of the next value's."""
    ordered = np.sort(values)
    if 4 * np.count_nonzero(ordered[1:] == ordered[:-1]) < len(values):
        return False
    order = np.lexsort([units, values])
    values, units, labels = values[order], units[order], labels[order].astype(np.float64)
    # Each value's first pair of rows that are not copies.
    pairs = np.flatnonzero((values[1:] == values[:-1]) & (units[1:] != units[:-1]))
    pairs = pairs[np.unique(values[pairs], return_index=True)[1]]
    sizes = np.searchsorted(values, values[pairs], "right") - np.searchsorted(values, values[pairs])
    if len(pairs) < _FEWEST_IDS or 2 * sizes[sizes * 10 < len(values)].sum() < len(values):
        return False
    first, second = labels[pairs], labels[pairs + 1]
    steps, spread = np.diff(first) ** 2, 2 * first.var()
    return bool(
        4 * np.count_nonzero(steps) >= _FEWEST_IDS
        and np.mean((first - second) ** 2) < _MOST_WITHIN_VALUE * spread
        and steps.mean() > _LEAST_BETWEEN_NEIGHBOURS * spread
    )


def id_feature(rows: TrainingRows, units: np.ndarray, labels: np.ndarray, team: Team) -> int | None:
    """A column of numbers that acts as an id. A new number, unlike a category, looks familiar."""
    share, schema = _SAMPLE_ROWS / team.count(len(units)), rows.table.schema
    for feature, spec in enumerate(schema.dense[: len(rows.table.dense_columns)]):
        if spec.kind == "number":
            values = np.asarray(rows.table.dense_columns[feature])
            some = np.flatnonzero(is_drawn(value_units(values), 0, share) & np.isfinite(values))
            if team.count(len(some)) <= 4 * _SAMPLE_ROWS:  # Or else a few values hold them all.
                parts = team.gather((values[some], units[some], labels[some]))
                if _is_id(*map(np.concatenate, zip(*parts, strict=True))):
                    return feature
    return None
