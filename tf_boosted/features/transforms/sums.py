"""The transform that combines numbers. `features/sums.py` describes how."""

import dataclasses

import numpy as np

from tf_boosted.features.sums import Sums
from tf_boosted.features.transforms.base import Matrix, Operations
from tf_boosted.features.transforms.tables import member_codes


@dataclasses.dataclass(frozen=True)
class SumsOfLevels:
    sums: Sums

    def apply(self, ops: Operations, values: Matrix) -> Matrix:
        members, levels, weights = self.sums.members, self.sums.levels, self.sums.weights
        codes = member_codes(ops, members, ops.take(values, [m.feature for m in members]))
        firsts = np.cumsum([0, *(member.size for member in members[:-1])])
        found = ops.gather(levels.astype(np.float32), codes + firsts, len(weights))
        return ops.as_features(ops.matmul(found, weights.astype(np.float32)))
