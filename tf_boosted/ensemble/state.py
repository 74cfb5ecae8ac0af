"""Everything that a model has learned, as one immutable value, and its form as arrays."""

from __future__ import annotations

import dataclasses
import functools
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.schema import Schema
from tf_boosted.ensemble.trees import EMPTY_ARRAYS, Trees
from tf_boosted.ops.predictor import Predictor
from tf_boosted.ops.sketch import Cuts, Sketches

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Metadata:
    """What the first training data settles. Only vocabularies grow afterwards."""

    schema: Schema
    labels: LabelSpec
    defaults: Mapping[str, float]  # For the LearnerConfig fields that were left to the data.
    weight_unit: float  # The largest weight seen then; streamed sums are in this unit.
    # For each output, or none: the factors of its gradient and its Hessian, and its largest step.
    output_scales: tuple[tuple[float, ...], ...] = ()

    @functools.cached_property
    def encoded(self) -> np.ndarray:
        saved: dict[str, Any] = {
            "schema": self.schema.to_json(),
            "labels": dataclasses.asdict(self.labels),
            "defaults": dict(self.defaults),
            "weight_unit": self.weight_unit,
        }
        if self.output_scales:
            saved["output_scales"] = self.output_scales
        return np.frombuffer(json.dumps(saved).encode(), np.uint8)

    @functools.cached_property
    def fingerprint(self) -> int:
        return zlib.crc32(self.encoded.tobytes())

    @classmethod
    def decode(cls, encoded: np.ndarray) -> Metadata:
        saved = json.loads(encoded.tobytes())
        schema, labels = Schema.from_json(saved["schema"]), LabelSpec.from_json(saved["labels"])
        scales = tuple(tuple(map(float, row)) for row in saved.get("output_scales", ()))
        return cls(schema, labels, saved["defaults"], float(saved["weight_unit"]), scales)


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


@dataclasses.dataclass(frozen=True)
class State:
    metadata: Metadata | None = None  # None until the model has seen data.
    bias: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    centred: bool = False  # Whether the bias is final, and so counts as a tree.
    num_attempts: int = 0
    trees: Trees = dataclasses.field(default_factory=Trees)
    stream: Accumulators = dataclasses.field(default_factory=Accumulators)

    @property
    def known(self) -> Metadata:
        if self.metadata is None:
            raise ValueError("This model has not been trained. Call fit, or load its weights.")
        return self.metadata

    @property
    def is_new(self) -> bool:
        """Whether the trees have yet to see data. Behind a network, the labels may be known."""
        return self.metadata is None or not self.metadata.defaults

    @property
    def has_bias_tree(self) -> bool:
        return self.centred or self.stream.bias_flushes > 0

    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees.arrays, self.known.schema.kinds, self.bias)

    def to_arrays(self) -> dict[str, np.ndarray]:
        stream, metadata = self.stream, self.metadata
        header = [
            FORMAT_VERSION,
            0 if metadata is None else metadata.fingerprint,
            self.centred,
            self.num_attempts,
            stream.num_examples,
            stream.bias_flushes,
            stream.has_cuts,
        ]
        return {
            "header": np.array(header, np.int64),
            "metadata": np.empty(0, np.uint8) if metadata is None else metadata.encoded,
            "bias": self.bias,
            **self.trees.arrays,
            **stream.cuts._asdict(),
            "sketch_entries": stream.sketches.entries,
            "sketch_splits": stream.sketches.splits,
            "sketch_weight": np.array([stream.sketches.total_weight], np.float64),
            "sums": stream.sums,
            "sum_offsets": stream.offsets,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> State:
        """Checks everything that prediction relies on. The arrays must not change afterwards."""
        check_version(arrays["header"])
        try:
            return cls._parse(arrays)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ValueError(f"These weights are not a valid tf_boosted model: {error}") from None

    @classmethod
    def _parse(cls, arrays: Mapping[str, np.ndarray]) -> State:
        for name, empty in UNTRAINED_ARRAYS.items():
            if (arrays[name].dtype, arrays[name].ndim) != (empty.dtype, empty.ndim):
                raise ValueError(f"{name} must be {empty.dtype} of rank {empty.ndim}.")
        if (arrays["header"] < 0).any():
            raise ValueError("a counter is negative.")
        _, fingerprint, centred, attempts, examples, flushes, has_cuts = arrays["header"].tolist()
        if fingerprint != zlib.crc32(arrays["metadata"].tobytes()):
            raise ValueError("its metadata has been altered.")
        if not len(arrays["metadata"]):
            if len(arrays["nodes"]) or len(arrays["bias"]):
                raise ValueError("it has trees but no metadata.")
            return cls()
        (weight,) = arrays["sketch_weight"].tolist()
        stream = Accumulators(
            examples,
            flushes,
            bool(has_cuts),
            Cuts(arrays["cuts"], arrays["cut_splits"]),
            Sketches(arrays["sketch_entries"], arrays["sketch_splits"], weight),
            arrays["sums"],
            arrays["sum_offsets"],
        )
        metadata, bias = Metadata.decode(arrays["metadata"]), arrays["bias"]
        if len(bias) != metadata.labels.num_outputs or not np.isfinite(bias).all():
            raise ValueError("its bias does not fit its outputs.")
        trees = Trees({name: arrays[name] for name in EMPTY_ARRAYS})
        state = cls(metadata, bias, bool(centred), attempts, trees, stream)
        _ = state.predictor  # The op checks every index.
        return state


def check_version(header: Any) -> None:
    header = np.asarray(header)
    if header.ndim != 1 or header.dtype != np.int64 or not len(header):
        raise ValueError("These weights are not a tf_boosted model: they lack its header.")
    if header[0] != FORMAT_VERSION:
        raise ValueError(
            f"This model is in format version {header[0]}, but this release of tf_boosted reads "
            f"version {FORMAT_VERSION}. If a newer release saved it, upgrade tf_boosted."
        )


UNTRAINED_ARRAYS = State().to_arrays()
