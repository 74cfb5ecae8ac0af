"""When each row is from, and which group it belongs to."""

import hashlib
from typing import NamedTuple

import numpy as np

from tf_boosted.data import columns
from tf_boosted.data.columns import Categories, Column, Numbers, Rows
from tf_boosted.data.table import Table, check_present
from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.distribute.team import Team
from tf_boosted.training.settings import Settings

_FEWEST_SORTED_DATES = 16  # Fewer may be in order by chance, and leave little to hold out.
_LEAST_NANOSECONDS = 2**53  # Tensors carry dates as int64. Smaller values count something else.


class Structure(NamedTuple):
    times: np.ndarray | None = None  # float64, from the middle of their span.
    groups: np.ndarray | None = None  # uint64, the same for a group on every worker.
    time_column: str | None = None

    def take(self, rows: Rows) -> "Structure":
        times, groups = (None if values is None else values[rows] for values in self[:2])
        return Structure(times, groups, self.time_column)


def _single(table: Table, name: str, argument: str) -> Numbers | Categories:
    check_present([name], table.columns, f"for {argument}")
    column = table.columns[name]
    if not isinstance(column, (Numbers, Categories)) or columns.width_of(column) != 1:
        raise TypeError(f"{argument} {name!r} must hold one value in each row.")
    return column


def _times(table: Table, name: str, team: Team) -> np.ndarray:
    column: Column | None = _single(table, name, "time_column")
    if isinstance(column, Categories):
        column = columns.as_calendar(column) if len(column) else Numbers(np.empty(0))
    is_dated = isinstance(column, Numbers) and (
        column.is_date
        or not len(column)
        or (column.values.dtype == np.int64 and np.abs(column.values).max() > _LEAST_NANOSECONDS)
    )
    if not (is_dated and isinstance(column, Numbers)):
        raise TypeError(
            f"time_column {name!r} must hold dates, but holds "
            f"{'numbers' if isinstance(column, Numbers) else 'text'}. Convert it, as "
            "pandas.to_datetime does."
        )
    nanoseconds = column.values.astype(np.int64)
    is_missing = (nanoseconds == NOT_A_TIME) | np.isnan(column.with_nan())
    if is_missing.any():
        row = np.flatnonzero(is_missing)[0]
        raise ValueError(f"time_column {name!r} has no date in row {row}. Drop or fill such rows.")
    ends = team.gather([int(end(nanoseconds)) for end in (np.min, np.max) if len(nanoseconds)])
    known = [end for own in ends for end in own] or [0]
    return (nanoseconds - (min(known) + max(known)) // 2).astype(np.float64)


def group_hashes(table: Table, name: str, argument: str) -> np.ndarray:
    ids = columns.as_categories(_single(table, name, argument))
    texts = [text.encode("utf-8", "surrogatepass") for text in (*ids.texts(), "")]
    is_missing = np.array([not text for text in texts])[ids.codes]
    if is_missing.any():
        row = np.flatnonzero(is_missing)[0]
        raise ValueError(f"{argument} {name!r} has no value in row {row}. Drop or fill such rows.")
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8")[ids.codes]


def _is_sorted(dates: Numbers, team: Team) -> bool:
    """Either way, with all the workers' rows end to end."""
    values = dates.values
    ends = np.concatenate(team.gather(np.r_[values[:1], values[-1:]]))
    first = sum(team.gather(min(len(values), 1))[: team.rank]) * 2
    values = np.r_[ends[max(first - 1, 0) : first], values]
    steps = [(values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum()]
    rises, falls, gaps = team.sum([*steps, np.sum(0 if dates.missing is None else dates.missing)])
    return not gaps and not min(rises, falls) and max(rises, falls) + 1 >= _FEWEST_SORTED_DATES


def sorting_column(table: Table, team: Team) -> str | None:
    own = [
        name
        for name, column in table.columns.items()
        if isinstance(column, Numbers) and column.zone is not None and column.values.ndim == 1
    ]
    first, *others = team.gather(own)
    dated = (name for name in first if all(name in names for names in others))
    return next((name for name in dated if _is_sorted(table.columns[name], team)), None)  # type: ignore[arg-type]


def _varies(values: np.ndarray, team: Team) -> bool:
    return team.any((values != np.concatenate(team.gather(values[:1]))[:1]).any())


def read_structure(settings: Settings, table: Table, team: Team) -> Structure:
    """As the user has declared it. Failing that, rows that are sorted by date are in time order."""
    name, times, groups = settings.time_column, None, None
    if name is None and settings.config.choose_num_trees:
        name = sorting_column(table, team)
    if name is not None:
        times = _times(table, name, team)
        if not _varies(times, team):
            raise ValueError(f"time_column {name!r} is constant, so it puts the rows in no order.")
    if settings.group_column is not None:
        groups = group_hashes(table, settings.group_column, "group_column")
        if not _varies(groups, team):
            raise ValueError(
                f"group_column {settings.group_column!r} has only one group, but at least two "
                "are needed, so that one can be held out."
            )
    return Structure(times, groups, name)


def time_blocks(times: np.ndarray, shares: np.ndarray, team: Team) -> np.ndarray:
    """Numbers the stretches of time that end at these ascending shares of the rows, and the last.

    Rows of one moment stay together, so there may be fewer stretches, but none is empty.
    """
    earlier = times[times < team.max(times.max(initial=-np.inf))]
    last_edge = team.max(earlier.max(initial=-np.inf))
    edges = np.minimum([team.quantile(times, share) for share in shares.tolist()], last_edge)
    return np.searchsorted(np.unique(edges), times)
