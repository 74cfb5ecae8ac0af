"""What is known of how a model was trained. It is saved with it, but no prediction needs it."""

import dataclasses
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted.ensemble.state import State


class Curve(NamedTuple):
    places: Sequence[float] = ()  # Ascending, in the record's unit.
    values: Sequence[float] = ()


def stamp_of(state: State) -> int:
    """Differs once the trees do."""
    trees, stamp = state.ensemble, 0
    for array in (state.bias, trees.weights, trees.values):
        stamp = zlib.crc32(array.tobytes(), stamp)
    return stamp


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    stamp: int = 0  # Of the model that it describes.
    unit: str = "Round"  # Or "Epoch", or "Member".
    curves: Mapping[str, Curve] = dataclasses.field(default_factory=dict)  # By name in the logs.
    trial: Curve = Curve()  # The held-out loss that chose the number of rounds.  # noqa: RUF009
    kept: int | None = None  # The place on the curves at which the model stands.
    num_rows: int | None = None  # A dataset that is streamed is never counted.
    num_validation_rows: int | None = None
    warnings: Sequence[str] = ()
    imported_from: str = ""

    def encoded(self) -> np.ndarray:
        return np.frombuffer(json.dumps(vars(self)).encode(), np.uint8)

    @classmethod
    def decode(cls, encoded: np.ndarray, checksum: np.ndarray) -> "TrainingRecord":
        if not np.array_equal(checksum, zlib.crc32(encoded.tobytes())):
            raise ValueError("This tf_boosted model is damaged: its record of training is altered.")
        saved = json.loads(encoded.tobytes())
        curves = {name: Curve(*curve) for name, curve in saved["curves"].items()}
        return cls(**{**saved, "curves": curves, "trial": Curve(*saved["trial"])})
