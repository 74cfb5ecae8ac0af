"""A curvature for rows where the loss is flat or concave, and Newton's step is useless.

It is the one that would make a row's step the one along which its loss falls by its height.
`xp` is NumPy, or in a graph TensorFlow's module of the same functions.
"""

from typing import Any, NamedTuple

import numpy as np

from tf_boosted.distribute.team import Team
from tf_boosted.heads.objective import SMOOTHING_ROWS, smoothing

_TINY = 1e-150


class Slopes(NamedTuple):
    """By row. Several outputs share the height by parts that do not depend on their units."""

    heights: Any  # How far the loss is above its least value.
    sizes: Any  # Of the gradients.
    errors: Any  # The predictions less the labels, if each output has units of its own; or None.

    def take(self, rows: Any) -> "Slopes":
        return Slopes(*(None if part is None else part[rows] for part in self))

    def parts(self, xp: Any) -> Any:
        parts = self.sizes * xp.abs(self.errors)
        return parts * (self.heights / xp.maximum(xp.sum(parts, axis=1), _TINY))[:, None]


class StandIns(NamedTuple):
    """What has to be taken from all rows."""

    added: Any  # To each height, or to each output's part of it.
    units: Any

    @classmethod
    def of(cls, slopes: Slopes, has_units: bool, team: Team) -> "StandIns":
        units = np.ones(slopes.sizes.shape[1], slopes.sizes.dtype)
        if slopes.errors is not None:
            samples = team.sample(slopes.parts(np), SMOOTHING_ROWS).T
            return cls(np.array([*map(smoothing, samples)]), units)
        if has_units:
            units = np.maximum(team.sample(slopes.sizes, SMOOTHING_ROWS).mean(axis=0), _TINY)
        return cls(smoothing(team.sample(slopes.heights, SMOOTHING_ROWS)), units)

    def at(self, xp: Any, slopes: Slopes) -> Any:
        heights, sizes, errors = slopes
        if errors is not None:
            return sizes**2 / (slopes.parts(xp) + self.added)
        pulls = xp.sum(sizes / self.units, axis=1, keepdims=True)
        return sizes * self.units * (pulls / (heights + self.added)[:, None])


def curvatures(xp: Any, own: Any, stand_in: Any, is_curved: Any, resistance: Any) -> Any:
    """A row with no slope either, as past a hinge, must still resist being moved."""
    finite = xp.where(xp.isfinite(own), xp.abs(own), xp.zeros_like(own))
    stand_in = stand_in if resistance is None else xp.where(stand_in > 0, stand_in, resistance)
    return xp.where(is_curved, finite, xp.maximum(finite, stand_in))
