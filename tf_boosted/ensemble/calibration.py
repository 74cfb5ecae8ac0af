"""What is fitted to the outputs of finished trees, and so goes when they change."""

import bisect
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._util.checks import check_choice, check_number
from tf_boosted.features.transforms.base import Matrix

Numbers = tuple[float, ...]
# Each standard distribution's mass above a point.
STANDARD_SURVIVAL = {
    "normal": lambda z: tf.math.erfc(z / math.sqrt(2)).numpy() / 2,
    "logistic": lambda z: 1 / (1 + np.exp(z)),
    "extreme": lambda z: np.exp(-np.exp(z)),
}


@dataclasses.dataclass(frozen=True)
class Calibration:
    num_rows: int  # That `calibrate` was given; 0 for what came from the training rows.

    def check(self, num_outputs: int) -> None:
        """Of what has been read from a file."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        kind = next(name for name, own in _KINDS.items() if type(self) is own)
        return {"kind": kind, **vars(self)}


def _check_table(values: Any, *shape: int) -> None:
    table = np.array(values, np.float64)
    if table.size != math.prod(shape) or not np.isfinite(table).all():
        raise ValueError("its calibration does not fit its outputs.")


@dataclasses.dataclass(frozen=True)
class Rescaling(Calibration):
    """Of a classifier's logits, by output."""

    slopes: Numbers
    shifts: Numbers

    def __call__(self, logits: Matrix) -> Matrix:
        return logits * np.array(self.slopes) + np.array(self.shifts)

    def check(self, num_outputs: int) -> None:
        _check_table([self.slopes, self.shifts], 2, num_outputs)

    def describe(self) -> str:
        return f"probabilities, on {self.num_rows:,} rows"


@dataclasses.dataclass(frozen=True)
class Intervals(Calibration):
    """Split conformal intervals. A row's score is its label's distance from a centre, in spreads.

    Each end of an interval lies at the score that has some rank from that end.
    """

    form: str  # What gives the centre and the spread: "plain", "power", "normal" or "quantiles".
    parameter: float  # The power of the mean, or what is added to the quantiles' half-width.
    ranks: tuple[int, ...] = ()  # Ascending from 1. Of many rows, only some are kept.
    lows: tuple[Numbers, ...] = ()  # [ranks, labels]
    highs: tuple[Numbers, ...] = ()

    def centres_and_spreads(self, xp: Any, predictions: Matrix) -> tuple[Matrix, Matrix]:
        """`xp` is NumPy, or TensorFlow's imitation of it."""
        values = xp.asarray(predictions, np.float64)
        if self.form == "normal":
            return values[:, :1], values[:, 1:] + 1e-300
        if self.form == "quantiles":
            low, high = xp.min(values, 1, keepdims=True), xp.max(values, 1, keepdims=True)
            return (low + high) / 2, (high - low) / 2 + self.parameter
        is_plain = self.form == "plain"
        return values, xp.ones_like(values) if is_plain else values**self.parameter + 1e-300

    def place_of(self, coverage: float) -> int:
        """Among the ranks. A new row falls beyond rank k with the chance k / (rows + 1)."""
        tail = (1 - check_number("coverage", coverage, "(0, 1)")) / 2
        place = bisect.bisect_right(self.ranks, tail * (self.num_rows + 1) + 1e-9) - 1
        if place < 0:
            raise ValueError(
                f"coverage={coverage} needs at least {math.ceil(1 / tail - 1 - 1e-6):,} rows, but "
                f"calibrate was given {self.num_rows:,}. Give it more, or lower the coverage."
            )
        return place

    def around(self, xp: Any, predictions: Matrix, coverage: float) -> Matrix:
        """float64 [rows, 2], or for several labels [rows, labels, 2]."""
        place, (centres, spreads) = (
            self.place_of(coverage),
            self.centres_and_spreads(xp, predictions),
        )
        scores = np.array([self.lows[place], self.highs[place]]).T
        ends = centres[:, :, None] + spreads[:, :, None] * scores
        ends = xp.maximum(ends, 0.0) if self.form == "power" else ends
        return ends[:, 0] if len(scores) == 1 else ends

    def check(self, num_outputs: int) -> None:
        check_choice("form", self.form, ("plain", "power", "normal", "quantiles"))
        width = num_outputs if self.form in ("plain", "power") else 1
        _check_table([self.lows, self.highs], 2, len(self.ranks), width)

    def describe(self) -> str:
        return f"intervals, on {self.num_rows:,} rows"


@dataclasses.dataclass(frozen=True)
class SurvivalCurve(Calibration):
    def survival(self, logits: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The chance of no event up to and at each time, [rows, times], from logits [rows, 1]."""
        raise NotImplementedError

    def describe(self) -> str:
        return f"survival curves, on {self.num_rows:,} rows"


@dataclasses.dataclass(frozen=True)
class BaselineHazard(SurvivalCurve):
    """The logarithm of the cumulative hazard of a logit of 0, from each of some times on."""

    times: Numbers
    log_hazards: Numbers

    def survival(self, logits: np.ndarray, times: np.ndarray) -> np.ndarray:
        reached = np.r_[-np.inf, self.log_hazards][np.searchsorted(self.times, times, "right")]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(logits + reached))

    def check(self, num_outputs: int) -> None:
        _check_table([self.times, self.log_hazards], 2, len(self.times))


@dataclasses.dataclass(frozen=True)
class TimeScale(SurvivalCurve):
    """The logarithm of the time is the logit, plus `scale` times a standard variable."""

    distribution: str
    scale: float

    def survival(self, logits: np.ndarray, times: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", divide="ignore"):
            return STANDARD_SURVIVAL[self.distribution]((np.log(times) - logits) / self.scale)

    def check(self, num_outputs: int) -> None:
        check_choice("distribution", self.distribution, STANDARD_SURVIVAL)
        check_number("scale", self.scale, "(0, inf)")


_KINDS: Mapping[str, type[Calibration]] = {
    "rescaling": Rescaling,
    "intervals": Intervals,
    "baseline_hazard": BaselineHazard,
    "time_scale": TimeScale,
}


def frozen(values: Any) -> Any:
    """Arrays and lists, as tuples."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return tuple(map(frozen, values)) if isinstance(values, list) else values


def from_json(saved: Mapping[str, Any], num_outputs: int) -> Calibration:
    fields = {name: frozen(value) for name, value in saved.items()}
    found = _KINDS[fields.pop("kind")](**fields)
    found.check(num_outputs)
    return found
