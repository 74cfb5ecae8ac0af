"""Features that combine numbers: their sums, differences, products, ratios and projections.

Trees see only the order of a feature's values, so a product is a sum of logarithms. Each member
gives a row a code, as in `derived.py`, and the code has two levels: one that follows the number,
and one that follows its logarithm. A feature is a weighted sum of levels. All of these are small
integers, so every runtime finds exactly the same sum, even in float32.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_boosted.features.derived import Member, members_from_json

MAX_LEVEL, MAX_WEIGHT, MAX_MEMBERS = 2047, 127, 32
PROJECTION = "projection"


@dataclasses.dataclass(frozen=True, eq=False)
class Sums:
    members: tuple[Member, ...]
    levels: np.ndarray  # [the codes of all members, (of the number, of its logarithm)]
    weights: np.ndarray  # [two levels for each member, features]
    forms: tuple[str, ...]  # For each feature, the sign between its two members, or PROJECTION.

    def shares(self, index: int) -> dict[int, float]:
        """The features that one is made of, and how much of its spread is due to each."""
        ends = np.cumsum([member.size for member in self.members])
        spreads = np.ravel([own.std(axis=0) for own in np.split(self.levels, ends[:-1])])
        parts = np.square(self.weights[:, index] * (spreads + 1)).reshape(-1, 2).sum(axis=1)
        return {self.members[at].feature: parts[at] / parts.sum() for at in np.flatnonzero(parts)}

    def names(self, source_names: Sequence[str]) -> list[str]:
        return [
            f"{form} {self.forms[: index + 1].count(form)}"
            if form == PROJECTION
            else f" {form} ".join(source_names[feature] for feature in self.shares(index))
            for index, form in enumerate(self.forms)
        ]

    def to_json(self) -> dict[str, Any]:
        arrays = {"levels": self.levels.tolist(), "weights": self.weights.tolist()}
        return {"members": self.members, "forms": self.forms, **arrays}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], is_category: Sequence[bool]) -> "Sums":
        members, forms = members_from_json(saved["members"], is_category), tuple(saved["forms"])
        levels, weights = (np.array(saved[name], np.int64) for name in ("levels", "weights"))
        if not (
            all(member.cuts for member in members)
            and levels.shape == (sum(member.size for member in members), 2)
            and weights.shape == (2 * len(members), len(forms))
            and weights.any(axis=0).all()
        ):
            raise ValueError("its sums of numbers are inconsistent")
        return cls(members, levels, weights, forms)
