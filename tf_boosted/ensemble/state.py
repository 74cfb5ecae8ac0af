"""Everything that a model has learned, as one immutable value."""

import dataclasses
import functools
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_boosted._native.sketch import Cuts, Sketches
from tf_boosted.data.labels import LabelSpec
from tf_boosted.ensemble import calibration
from tf_boosted.ensemble.calibration import Calibration
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.layout import Layout
from tf_boosted.features.schema import Schema


class Choices(NamedTuple):
    """What the first `fit` found out and decided, besides the learner's settings."""

    time_column: str | None = None  # What ordered its rows, whether declared or not.
    num_rounds: int | None = None  # If it was left to choose them.
    held_out: str = ""  # Then, in words, the rows on which it did.
    members: tuple[tuple[str, float], ...] = ()  # Of a blend of trees, with their shares.
    network_share: float = 0.0  # Of the logits. The trees, with their offsets, have the rest.
    network_offset: float = 0.0  # That share, once it has become part of the trees' offsets.

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Choices":
        found = cls(**saved)
        if not (0 <= found.network_share <= 1 and 0 <= found.network_offset <= 1):
            raise ValueError("its network's share is not from 0 to 1.")
        return found._replace(members=tuple((str(k), float(v)) for k, v in found.members))


@dataclasses.dataclass(frozen=True)
class Metadata:
    """What the first training data settles. Only vocabularies grow afterwards."""

    schema: Schema
    labels: LabelSpec
    defaults: Mapping[str, float]  # For the LearnerConfig fields that were left to the data.
    weight_unit: float  # The largest weight seen then; streamed sums are in this unit.
    # For each output, or none: the factors of its gradient and its Hessian, and its largest step.
    output_scales: tuple[tuple[float, ...], ...] = ()
    layout: Layout | None = None  # Of the raw columns, if there is preprocessing.
    choices: Choices = Choices()  # noqa: RUF009
    calibration: Calibration | None = None

    @functools.cached_property
    def encoded(self) -> np.ndarray:
        saved: dict[str, Any] = {
            "schema": self.schema.to_json(),
            "labels": self.labels.to_json(),
            "defaults": dict(self.defaults),
            "weight_unit": self.weight_unit,
        }
        if self.output_scales:
            saved["output_scales"] = self.output_scales
        if self.layout is not None:
            saved["layout"] = self.layout.to_json()
        if any(self.choices):
            saved["choices"] = {k: v for k, v in self.choices._asdict().items() if v}
        if self.calibration is not None:
            saved["calibration"] = self.calibration.to_json()
        return np.frombuffer(json.dumps(saved).encode(), np.uint8)

    @functools.cached_property
    def fingerprint(self) -> int:
        return zlib.crc32(self.encoded.tobytes())

    @classmethod
    def decode(cls, encoded: np.ndarray) -> "Metadata":
        saved = json.loads(encoded.tobytes())
        schema, labels = Schema.from_json(saved["schema"]), LabelSpec.from_json(saved["labels"])
        scales = tuple(tuple(map(float, row)) for row in saved.get("output_scales", ()))
        choices = Choices.from_json(saved.get("choices", {}))
        layout = Layout.from_json(saved["layout"]) if "layout" in saved else None
        unit = float(saved["weight_unit"])
        fitted = saved.get("calibration")
        fitted = None if fitted is None else calibration.from_json(fitted, labels.num_outputs)
        return cls(schema, labels, saved["defaults"], unit, scales, layout, choices, fitted)


@dataclasses.dataclass(frozen=True)
class Accumulators:
    """What streaming has gathered towards its next layer, and the cuts that it is using."""

    num_examples: int = 0
    bias_flushes: int = 0
    has_cuts: bool = False
    cuts: Cuts = dataclasses.field(default_factory=Cuts)
    sketches: Sketches = dataclasses.field(default_factory=Sketches)
    # [leaves, bins, lanes]; while centring, [1, (gradient, Hessian, squared gradient), outputs].
    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 0, 0)))
    offsets: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))


@dataclasses.dataclass(frozen=True, eq=False)
class State:
    metadata: Metadata | None = None  # None until the model has seen data.
    bias: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    centred: bool = False  # Whether the bias is final, and so counts as a tree.
    num_attempts: int = 0
    ensemble: Ensemble = dataclasses.field(default_factory=Ensemble)
    stream: Accumulators = dataclasses.field(default_factory=Accumulators)

    @property
    def known(self) -> Metadata:
        if self.metadata is None:
            raise ValueError("This model has not been trained. Call fit, or load its weights.")
        return self.metadata

    @property
    def stream_place(self) -> tuple[int, ...]:
        """Differs for each batch of a stream, so draws that it keys survive a restart."""
        layer = self.stream.bias_flushes, self.num_attempts, self.ensemble.unfinished_layers
        return *layer, self.stream.num_examples

    def with_choices(self, **made: Any) -> "State":
        metadata = dataclasses.replace(self.known, choices=self.known.choices._replace(**made))
        return dataclasses.replace(self, metadata=metadata)

    @property
    def calibration(self) -> Calibration | None:
        return None if self.metadata is None else self.metadata.calibration

    def with_calibration(self, fitted: Calibration | None) -> "State":
        if fitted is self.calibration:
            return self
        return dataclasses.replace(
            self, metadata=dataclasses.replace(self.known, calibration=fitted)
        )

    def on_its_blend(self) -> "State":
        """The same model, with the network's share in the offsets: new trees correct the whole."""
        if self.metadata is None or not (share := self.metadata.choices.network_share):
            return self
        trees = dataclasses.replace(
            self.ensemble, weights=self.ensemble.weights * np.float32(1 - share), _storage={}
        )
        scaled = dataclasses.replace(self, bias=self.bias * (1 - share), ensemble=trees)
        return scaled.with_choices(network_share=0.0, network_offset=share)

    @property
    def is_new(self) -> bool:
        """Whether the trees have yet to see data. Behind a network, the labels may be known."""
        return self.metadata is None or not self.metadata.defaults

    @property
    def has_bias_tree(self) -> bool:
        return self.centred or self.stream.bias_flushes > 0

    @property
    def num_leaf_columns(self) -> int:
        return len(self.ensemble) + self.has_bias_tree
