"""Features that are looked up from combinations of other features, such as target statistics.

Each member of a table gives a row a code. Missing is 0. A category is 1 + its id, or 0 if that
reaches the member's size. A number is 1 + how many of the member's cuts lie below it. The codes
are the digits of a key, the first member's the most significant, with the sizes as their bases.
"""

import base64
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_KEY = 2**62


class Member(NamedTuple):
    feature: int  # A dense feature that is not itself derived.
    size: int  # The number of codes; for a number, two more than its cuts.
    cuts: tuple[float, ...] = ()  # Ascending; none for a category.


def members_from_json(saved: Sequence[Any], is_category: Sequence[bool]) -> tuple[Member, ...]:
    members = tuple(
        Member(int(feature), int(size), tuple(map(float, cuts))) for feature, size, cuts in saved
    )
    if not all(
        0 <= feature < len(is_category)
        and is_category[feature] == (not cuts)
        and (size == len(cuts) + 2 if cuts else size > 0)
        and all(low < high for low, high in zip((-math.inf, *cuts), cuts, strict=False))
        for feature, size, cuts in members
    ):
        raise ValueError("a table of derived features is inconsistent")
    return members


@dataclasses.dataclass(frozen=True, eq=False)
class Derived:
    """One lookup table. Its features are statistics of the label, and last the key's count."""

    members: tuple[Member, ...]
    keys: np.ndarray  # int64, ascending
    values: np.ndarray  # float32 [keys + 1, width]; the last row is for any other key.

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def names(self, source_names: Sequence[str]) -> list[str]:
        joined = " & ".join(source_names[member.feature] for member in self.members)
        means = ["mean"] if self.width == 2 else [f"mean {k}" for k in range(self.width - 1)]
        return [f"{joined} ({statistic})" for statistic in (*means, "count")]

    def to_json(self) -> dict[str, Any]:
        return {
            "members": self.members,
            "keys": base64.b64encode(self.keys.astype("<i8").tobytes()).decode(),
            "values": base64.b64encode(self.values.astype("<f4").tobytes()).decode(),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], is_category: Sequence[bool]) -> "Derived":
        members = members_from_json(saved["members"], is_category)
        keys = np.frombuffer(base64.b64decode(saved["keys"]), "<i8")
        values = np.frombuffer(base64.b64decode(saved["values"]), "<f4").reshape(len(keys) + 1, -1)
        if not (
            0 < len(members) <= 62
            and math.prod(member.size for member in members) <= MAX_KEY
            and (keys[1:] > keys[:-1]).all()
            and values.shape[1] >= 2
            and np.isfinite(values).all()
        ):
            raise ValueError("a table of derived features is inconsistent")
        return cls(members, keys, values)
