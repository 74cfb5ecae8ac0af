"""The transform that looks derived features up. `features/derived.py` describes the tables."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from tf_boosted.features.derived import Derived, Member
from tf_boosted.features.transforms.base import Matrix, Operations


def member_codes(ops: Operations, members: Sequence[Member], values: Matrix) -> Matrix:
    """int64, from a column of values for each member."""
    limits = np.array([-np.inf if m.cuts or m.size == 1 else m.size - 1 for m in members])
    codes = ops.cast(ops.where(values < limits, values + 1, 0), np.int64)
    if not any(member.cuts for member in members):
        return codes
    cuts, features = [np.array(m.cuts) for m in members], [m.feature for m in members]
    ranks = ops.where(ops.is_nan(values), 0, ops.count_below_by_column(cuts, values, features) + 1)
    return codes + ranks * np.array([bool(member.cuts) for member in members], np.int64)


@dataclasses.dataclass(frozen=True)
class TableLookup:
    """The transform from the columns' features to those of all the tables, side by side."""

    tables: Sequence[Derived]

    def apply(self, ops: Operations, values: Matrix) -> Matrix:
        tables, keys = self.tables, None
        # A digit of every key at a time. One of size 1 leaves a shorter key as it is.
        for members in itertools.zip_longest(*(t.members for t in tables), fillvalue=Member(0, 1)):
            codes = member_codes(ops, members, ops.take(values, [m.feature for m in members]))
            keys = codes if keys is None else keys * np.array([m.size for m in members]) + codes
        last_rows = np.cumsum([len(table.values) for table in tables]) - 1
        sizes = [len(table.keys) for table in tables]
        own_rows = list(map(np.arange, last_rows - sizes, last_rows))
        rows = ops.find_by_column([table.keys for table in tables], own_rows, keys)
        stacked = np.concatenate([table.values for table in tables])
        rows = ops.where(rows < 0, last_rows, rows)
        return ops.as_features(ops.gather(stacked, rows, sum(table.width for table in tables)))
