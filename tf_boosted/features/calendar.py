"""The calendar parts of a date column, and the time zone that they are read in."""

import bisect
import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import Any

from tf_boosted.data.times import UTC

PARTS = ("hour", "weekday", "day of month", "day of year", "month")
QUARTERS_A_DAY = 96  # Zones differ by quarters of an hour, and change at such times.
_QUARTER = datetime.timedelta(minutes=15)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=UTC)
# A zone is looked at once a week from 1900 to 2100.
_WEEKS = range(-25567 * QUARTERS_A_DAY, 47482 * QUARTERS_A_DAY, 7 * QUARTERS_A_DAY)


@dataclasses.dataclass(frozen=True)
class Clock:
    """A time zone as data, so that neither a saved model nor an export needs a list of zones."""

    changes: tuple[int, ...] = ()  # Each offset but the first begins at one, in quarters from 1970.
    offsets: tuple[int, ...] = (0,)  # In quarters of an hour ahead of UTC.

    @classmethod
    def of(cls, zone: datetime.tzinfo) -> "Clock":
        def offset(quarter: int) -> int:
            ahead = (_EPOCH + quarter * _QUARTER).astimezone(zone).utcoffset()
            return round((ahead or datetime.timedelta()) / _QUARTER)

        changes, offsets = [], [offset(_WEEKS[0])]
        for end in () if isinstance(zone, datetime.timezone) else _WEEKS[1:]:
            if (new := offset(end)) != offsets[-1]:
                week = range(end - _WEEKS.step, end + 1)
                changes.append(week[bisect.bisect(week, False, key=lambda at: offset(at) == new)])
                offsets.append(new)
        return cls(tuple(changes), tuple(offsets))


@dataclasses.dataclass(frozen=True)
class Calendar:
    feature: int  # That of the date column.
    parts: tuple[str, ...]  # Of PARTS. Each is a feature.
    clock: Clock

    def to_json(self) -> dict[str, Any]:
        return {"feature": self.feature, "parts": self.parts, **vars(self.clock)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], is_date: Sequence[bool]) -> "Calendar":
        changes, offsets = (tuple(map(int, saved[name])) for name in ("changes", "offsets"))
        feature, parts = int(saved["feature"]), tuple(saved["parts"])
        if not (
            0 <= feature < len(is_date)
            and is_date[feature]
            and parts
            and set(parts) <= set(PARTS)
            and len(offsets) == len(changes) + 1
            and list(changes) == sorted(set(changes))
        ):
            raise ValueError("the calendar parts of a column are inconsistent")
        return cls(feature, parts, Clock(changes, offsets))
