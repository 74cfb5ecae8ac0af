"""Another library's model in neutral terms: what a reader produces."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class ForeignTree:
    """Node 0 is the root. The other nodes are in any order, and some may be unreachable."""

    children: np.ndarray  # [nodes, (left, right)]; left is -1 in a leaf.
    features: np.ndarray  # The input column that each split tests.
    thresholds: np.ndarray  # Numbers at or below it go left.
    missing_left: np.ndarray
    codes: Mapping[int, np.ndarray]  # For each categorical split, the codes that go left.
    gains: np.ndarray
    covers: np.ndarray | None
    values: np.ndarray  # [nodes, width]
    has_inner_values: bool
    output: int
    round: int
    weight: float


@dataclasses.dataclass(frozen=True)
class ForeignObjective:
    """`objectives.choose` lists the kinds."""

    kind: str
    parameters: tuple[float, ...] = ()
    distribution: str = ""  # Of an accelerated failure time.


@dataclasses.dataclass(frozen=True)
class ForeignModel:
    trees: Sequence[ForeignTree]
    bias: np.ndarray  # float64 [outputs]
    objective: ForeignObjective
    num_columns: int
    names: Sequence[str]  # Empty if the columns have none.
    # Each categorical column's values in the order of their codes, or None if it takes the codes.
    categories: Mapping[int, Sequence[Any] | None]
    absent_is_zero: bool
    # Whether a code that no split lists may go another way than a missing value.
    keeps_other_codes: bool = False
    # Whether a column that takes codes may have been trained on categories, which must be refused.
    may_lack_categories: bool = False
    # Numbers in this closed range are missing, in these columns (None for all).
    missing_range: tuple[float, float] | None = None
    missing_columns: Sequence[int] | None = None
    classes: Sequence[Any] | None = None
