"""Decides which calendar parts each date column gets, and how finely trees may cut it."""

import numpy as np

from tf_boosted._native.sketch import Cuts
from tf_boosted.data.columns import Numbers
from tf_boosted.data.table import Table
from tf_boosted.features.calendar import Calendar, Clock
from tf_boosted.features.matching import conformed, sources_of
from tf_boosted.features.runtimes.arrays import ArrayOperations
from tf_boosted.features.schema import Schema
from tf_boosted.features.transforms.calendar import CalendarParts
from tf_boosted.training.dataset.binning import coarsened
from tf_boosted.training.run import Run
from tf_boosted.training.trainers.constraints import directions

# The days that a column must span for a part to recur. Most of a year will do for the seasons, as
# the rows to predict come later still.
_FEWEST_DAYS = {"hour": 2, "weekday": 14, "day of month": 90, "day of year": 270, "month": 270}
_DAY = 86_400e9
_TREND_BINS = 16


def _calendar(feature: int, column: Numbers, run: Run) -> Calendar | None:
    team = run.team
    dates = column.values if column.missing is None else column.values[~column.missing]
    own = Clock.of(column.zone) if column.zone is not None and len(dates) else None
    clock = next(filter(None, team.gather(own)), None)
    if clock is None:
        return None
    days = dates / _DAY
    span = team.max([days.max(initial=-np.inf), -days.min(initial=np.inf)]).sum()
    parts = tuple(part for part, fewest in _FEWEST_DAYS.items() if span >= fewest)
    if not parts:
        return None
    values = CalendarParts(Calendar(feature, parts, clock)).apply(ArrayOperations(), dates[:, None])
    ranges = team.max([values.max(axis=0, initial=-1), -values.min(axis=0, initial=999)]).sum(0)
    varying = tuple(part for part, spread in zip(parts, ranges, strict=True) if spread > 0)
    return Calendar(feature, varying, clock) if varying else None


def with_calendars(schema: Schema, table: Table, run: Run) -> Schema:
    """A date that must act monotonically gets no parts, as they rise and fall."""
    dated = [feature for feature, spec in enumerate(schema.dense) if spec.kind == "date"]
    if not (dated and run.config.calendar_parts):
        return schema
    found = dict(zip(schema.columns, conformed(schema, sources_of(schema, table)), strict=True))
    is_monotone, calendars = directions(run.config, schema), list[Calendar]()
    for feature in dated:
        column = found[schema.dense[feature]]
        if isinstance(column, Numbers) and not is_monotone[feature]:
            calendars += filter(None, [_calendar(feature, column, run)])
    return schema.with_features(calendars=tuple(calendars))


def date_cuts(cuts: Cuts, schema: Schema, time_column: str | None, run: Run) -> Cuts:
    """The cuts that new trees may make in dates and their parts.

    All of the future falls in the time column's last bin, which must stand for more than the last
    few days. So that column carries only the trend, and its parts the detail. A monotone constraint
    may be newer than a date's parts, and then bars them.
    """
    if not schema.calendars:
        return cuts
    lists, is_monotone = cuts.by_feature(), directions(run.config, schema)
    for feature in range(len(schema.dense), schema.num_primary):
        date = schema.origins[feature]
        if is_monotone[date]:
            lists[feature] = lists[feature][:0]
        elif schema.names[date] == time_column:
            lists[date] = coarsened(lists[date], _TREND_BINS)
    return Cuts.joined(lists)
