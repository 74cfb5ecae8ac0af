"""An imported model's ways of reading a column that no split can express."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted.features.transforms.base import Matrix, Operations

OTHER_CODE = -1


class Rule(NamedTuple):
    """Each number may also be a matrix, with one for each value."""

    missing_range: Sequence[Matrix] | None = None  # Closed.
    last_code: Matrix | None = None  # Fractions are dropped, and codes out of range are all one.

    def apply(self, ops: Operations, encoded: Matrix, raw: Matrix, other: Matrix) -> Matrix:
        """Overwrites what was made of the raw values. `other` stands for a code out of range."""
        if self.last_code is not None:
            # Not a range below zero, as runtimes read its subnormal end as zero.
            signed = ops.where(ops.within(raw, 0.0, np.inf), encoded, other)
            encoded = ops.where(ops.within(raw, -np.inf, np.inf), signed, encoded)
            encoded = ops.where(ops.within(raw, self.last_code + 1.0, np.inf), other, encoded)
        if self.missing_range is not None and ops.type_of(raw).is_floating:
            encoded = ops.where(ops.within(raw, *self.missing_range), np.nan, encoded)
        return encoded


NO_RULE = Rule()
