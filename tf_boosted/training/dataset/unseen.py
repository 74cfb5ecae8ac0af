"""Shows training the case of a key that was never seen, which prediction will meet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted.data.stored import Keep
from tf_boosted.features.derived import Derived, Member
from tf_boosted.training.dataset.copies import is_drawn

_HARMLESS_STRENGTH, _MOST_UNSEEN = 0.1, 0.6
_MOST_UNSEEN_ROWS = 20  # Of one key, on average.


class Tabulated(NamedTuple):
    table: Derived
    features: list[np.ndarray]  # The training rows', one for each of the table's columns.
    strength: float  # The share of the residuals' variance that those explain.
    keys: np.ndarray  # Each row's place among the table's.
    rows_per_key: float

    @property
    def unseen_share(self) -> float:
        """The more a key explains, the more it crowds out, and the worse it is to be without it.

        Some rows of each key show what new ones are like. More would only repeat their noise.
        """
        wanted = max(1.5 * (self.strength - _HARMLESS_STRENGTH), 0)
        return min(wanted, _MOST_UNSEEN, _MOST_UNSEEN_ROWS / self.rows_per_key)


def with_unseen_rows(
    made: Sequence[Tabulated],
    columns: Sequence[np.ndarray],
    hashes: np.ndarray,
    first: int,
    keep: Keep,
) -> dict[int, np.ndarray]:
    """The training rows' features by number, the derived ones from `first`.

    In some rows a member is taken for new: every table that it is in gives what it does for any
    other key, and a category is missing.
    """
    shares: dict[Member, float] = {}
    for found in made:
        for member in found.table.members:
            share = found.unseen_share / len(found.table.members)
            shares[member] = max(shares.get(member, 0), share)
    is_new = {m: keep(is_drawn(hashes, m.feature, share)) for m, share in shares.items() if share}
    features: dict[int, np.ndarray] = {}
    for found in made:
        for member in is_new.keys() & found.table.members:
            for at, other in enumerate(found.table.values[-1]):
                found.features[at] = keep(np.where(is_new[member], other, found.features[at]))
        features |= dict(enumerate(found.features, first))
        first += found.table.width
    for (feature, _, cuts), rows in is_new.items():
        if not cuts:
            features[feature] = keep(np.where(rows, np.float32("nan"), columns[feature]))
    return features
