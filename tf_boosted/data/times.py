"""Dates and durations, of any unit or library, as int64 nanoseconds."""

import datetime
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tf_boosted._util.checks import warn

NOT_A_TIME = np.iinfo(np.int64).min
UTC = datetime.timezone.utc
_DATES = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)
TYPES = (*_DATES, *_DURATIONS)


def nanoseconds(times: np.ndarray) -> np.ndarray:
    """NaT becomes NOT_A_TIME."""
    unit = "datetime64" if times.dtype.kind == "M" else "timedelta64"
    if times.dtype == f"{unit}[ns]":
        return times.view(np.int64)
    if np.datetime_data(times.dtype)[0] == "ns":  # In the other byte order.
        return times.astype(f"{unit}[ns]").view(np.int64)
    # Far dates, such as the year 9999 for "never", become the largest value that fits.
    most, missing = np.iinfo(np.int64).max // 1000, np.isnat(times)
    ticks = times.astype(f"{unit}[us]").view(np.int64)
    for far in (times[ticks > most], times[(ticks < -most) & ~missing]):
        if len(far) and far.min() != far.max():
            warn(
                f"Times are told apart within 292 years of 1970, or of zero, so those from "
                f"{far.min()} to {far.max()} count as one. Pass their column as a number of days."
            )
    return np.where(missing, NOT_A_TIME, np.clip(ticks, -most, most) * 1000)


def seem_coarser(given: np.ndarray, typical: int) -> bool:
    """Whether integers seem to count seconds, or milli- or microseconds, instead of nanoseconds.

    Read as nanoseconds, such counts lie within weeks of 1970, where `typical` is decades from it.
    """
    return abs(typical) > 2**58 and 0 < np.abs(given).max(initial=0) < 2**53


def _plain(value: Any) -> Any:
    if hasattr(value, "to_numpy"):  # A pandas scalar, which keeps its nanoseconds.
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def zone_of(values: Iterable[Any]) -> datetime.tzinfo | None:
    """That of the first that is not None: UTC for a plain date, and None if it is no date."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, _DATES) or type(first).__name__ == "Period":
        return getattr(first, "tzinfo", None) or UTC
    return None


def from_objects(values: Sequence[Any]) -> np.ndarray | None:
    """Nanoseconds, if all the values but None are dates, or all are durations."""
    for types, unit in ((_DATES, "datetime64"), (_DURATIONS, "timedelta64")):
        if all(value is None or isinstance(value, types) for value in values):
            return nanoseconds(np.array([*map(_plain, values)], unit))
    return None


def from_calendar(values: Sequence[Any]) -> np.ndarray | None:
    """Nanoseconds, if all the values but None are periods, or all are times of day.

    A period stands for its start, and a time for how long it is after midnight.
    """
    if all(value is None or type(value).__name__ == "Period" for value in values):
        return from_objects([None if value is None else value.start_time for value in values])
    if all(value is None or isinstance(value, datetime.time) for value in values):
        midnight = datetime.datetime.min
        moments = [v and datetime.datetime.combine(midnight, v, None) for v in values]
        return from_objects([moment and moment - midnight for moment in moments])
    return None
