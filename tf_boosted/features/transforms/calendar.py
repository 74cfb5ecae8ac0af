"""The transform from a date to its calendar parts.

Not every runtime can divide int64 values, so after the first step it counts in floats. Every
number stays small enough for float32 to hold it, and each quotient, exactly.
"""

import dataclasses

import numpy as np

from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.features.calendar import QUARTERS_A_DAY, Calendar
from tf_boosted.features.transforms.base import Matrix, Operations

_QUARTER = 900 * 10**9
_DAY = QUARTERS_A_DAY * _QUARTER
_DAYS_FROM_MARCH_1600 = 135_080  # To 1970. A year that begins in March ends with its leap day.
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_TO_JANUARY = 146_097, 1461, 306


def _quotient(ops: Operations, whole: Matrix, divisor: int) -> Matrix:
    return ops.floor((whole + 0.5) * (1 / divisor))


def _remainder(ops: Operations, whole: Matrix, divisor: int) -> Matrix:
    return whole - _quotient(ops, whole, divisor) * divisor


def _flag(ops: Operations, condition: Matrix) -> Matrix:
    return ops.cast(condition, ops.feature_type)


def _date_parts(ops: Operations, days_from_1970: Matrix) -> dict[str, Matrix]:
    days = days_from_1970 + _DAYS_FROM_MARCH_1600
    century = _quotient(ops, days * 4 + 3, _DAYS_IN_400_YEARS)
    of_century = days - _quotient(ops, century * _DAYS_IN_400_YEARS, 4)
    year = _quotient(ops, of_century * 4 + 3, _DAYS_IN_4_YEARS)
    of_year = of_century - _quotient(ops, year * _DAYS_IN_4_YEARS, 4)
    month = _quotient(ops, of_year * 5 + 2, 153)  # From March, every five months have 153 days.
    is_leap = _flag(ops, _remainder(ops, ops.where(year < 1, century, year), 4) < 1)
    before_january = of_year < _DAYS_TO_JANUARY
    return {
        "weekday": _remainder(ops, days + 2, 7),
        "day of month": of_year - _quotient(ops, month * 153 + 2, 5) + 1,
        "day of year": ops.where(before_january, of_year + is_leap + 60, of_year - 305),
        "month": ops.where(before_january, month + 3, month - 9),
    }


@dataclasses.dataclass(frozen=True)
class CalendarParts:
    """Takes one column of nanoseconds. Monday is 0, and days and months count from 1."""

    calendar: Calendar

    def apply(self, ops: Operations, values: Matrix) -> Matrix:
        if values.dtype != np.int64:
            values = ops.cast(ops.where(ops.is_nan(values), float(NOT_A_TIME), values), np.int64)
        is_missing = values <= NOT_A_TIME
        days, quarters = self._local_time(ops, values)
        parts = _date_parts(ops, days) | {"hour": _quotient(ops, quarters, 4)}
        return ops.where(is_missing, np.nan, ops.join([parts[p] for p in self.calendar.parts]))

    def _local_time(self, ops: Operations, nanoseconds: Matrix) -> tuple[Matrix, Matrix]:
        """Days from 1970, and quarters of an hour from midnight."""

        def count(multiple: Matrix, unit: int) -> Matrix:
            return ops.floor(ops.cast(multiple, ops.feature_type) * (1 / unit) + 0.5)

        of_day, clock = nanoseconds % _DAY, self.calendar.clock
        days = count(nanoseconds - of_day, _DAY)
        quarters = count(of_day - of_day % _QUARTER, _QUARTER)
        if clock.changes:
            last_before = np.array(clock.changes, np.float64) - 1
            era = ops.count_below(last_before, days * QUARTERS_A_DAY + quarters, feature=-1)
            quarters = quarters + ops.gather(np.array(clock.offsets, ops.feature_type), era)
        else:
            quarters = quarters + clock.offsets[0]
        carried = _quotient(ops, quarters, QUARTERS_A_DAY)
        return days + carried, quarters - carried * QUARTERS_A_DAY
