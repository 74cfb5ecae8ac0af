"""The transforms that make one feature of each dense column."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.features.schema import ColumnSpec
from tf_boosted.features.transforms.base import Matrix, Operations

OTHER_CODE = -1


class Rule(NamedTuple):
    """A way of reading a column that no split can express, as imported models have."""

    missing_range: Sequence[Matrix] | None = None  # Closed.
    last_code: Matrix | None = None  # Fractions are dropped, and codes out of range are all one.

    def apply(self, ops: Operations, encoded: Matrix, raw: Matrix, other: Matrix) -> Matrix:
        """Overwrites what was made of the raw values. `other` stands for a code out of range."""
        if self.last_code is not None:
            # Not a range below zero, as runtimes read its subnormal end as zero.
            signed = ops.where(ops.within(raw, 0.0, np.inf), encoded, other)
            encoded = ops.where(ops.within(raw, -np.inf, np.inf), signed, encoded)
            encoded = ops.where(ops.within(raw, self.last_code + 1.0, np.inf), other, encoded)
        if self.missing_range is not None and tf.as_dtype(raw.dtype).is_floating:
            encoded = ops.where(ops.within(raw, *self.missing_range), np.nan, encoded)
        return encoded


NO_RULE = Rule()


@dataclasses.dataclass(frozen=True)
class ColumnTransform:
    """Takes a matrix of raw columns that are alike: of one kind, and all with origins or none."""

    specs: Sequence[ColumnSpec]
    features: Sequence[int]
    rule: Rule = NO_RULE

    def apply(self, ops: Operations, values: Matrix) -> Matrix:
        raise NotImplementedError


class Shift(ColumnTransform):
    """Numbers and dates, less their origins."""

    def apply(self, ops: Operations, values: Matrix) -> Matrix:
        first, origins = self.specs[0], [spec.origin for spec in self.specs]
        if not (first.origin or first.kind == "date"):
            return ops.as_features(values)
        if values.dtype not in (np.int64, np.uint64):
            return ops.cast(values, np.float64) - np.array(origins, np.float64)
        # In halves, so that the subtraction neither overflows nor rounds.
        high, low = np.array([divmod(origin, 2**32) for origin in origins], np.int64).T
        rest = values % 2**32
        high = ops.cast((values - rest) // 2**32, np.int64) - high
        low = ops.cast(rest, np.int64) - low
        shifted = ops.cast(high, np.float64) * 2.0**32 + ops.cast(low, np.float64)
        has_gaps = first.kind == "date" and values.dtype == np.int64
        return ops.where(values <= NOT_A_TIME, np.nan, shifted) if has_gaps else shifted


class Vocabulary(ColumnTransform):
    """Each category's place in its column's vocabulary. An unseen one is missing."""

    def apply(self, ops: Operations, values: Matrix) -> Matrix:
        places = ops.find_categories(self.specs, values, floor=self.rule.last_code is not None)
        places = ops.cast(places, ops.feature_type)
        return ops.where(places < 0, np.nan, places)


# By `ColumnSpec.kind`. A column that has held only missing values is given as NaN.
COLUMN_TRANSFORMS = {"number": Shift, "date": Shift, "empty": Shift, "category": Vocabulary}
