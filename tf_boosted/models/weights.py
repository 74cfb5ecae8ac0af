"""A model's weights as lists and as files: the step, the state, and any network or layers."""

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from tf_boosted._native.counter import Counter
from tf_boosted._util import files
from tf_boosted._util.given_layers import GivenLayers
from tf_boosted.ensemble.format import UNTRAINED_ARRAYS, check_version, from_arrays, to_arrays
from tf_boosted.ensemble.record import TrainingRecord
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.store import StateStore
from tf_boosted.heads.base import Head
from tf_boosted.network.part import NetworkPart
from tf_boosted.training.fit.recorder import Recorder

_NAMES = ("global_step", *UNTRAINED_ARRAYS)
_RECORD = ("record", "record_checksum")


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in _NAMES:
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).tobytes(), checksum)
    return checksum


def _is_same(array: np.ndarray, other: ArrayLike) -> bool:
    is_alike = isinstance(other, np.ndarray) and other.dtype == array.dtype
    return other is array or (is_alike and np.array_equal(array, other))


def replacing_file(
    filepath: Any, suffix: str, in_one_piece: bool
) -> contextlib.AbstractContextManager[Any]:
    """A path to write to, which takes the place of a local file only once it is whole."""
    path = os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath
    is_file = in_one_piece and isinstance(path, str) and path.endswith(suffix)
    if is_file and os.path.isdir(os.path.dirname(path) or "."):
        return files.replacing(path, suffix=suffix)
    return contextlib.nullcontext(filepath)


@dataclasses.dataclass
class ModelWeights:
    store: StateStore
    step: Counter
    head: Head
    given_layers: GivenLayers | None
    recorder: Recorder
    network: NetworkPart | None = None
    _lent: State | None = None  # What was last lent needs no check when it comes back.

    def _arrays(self, state: State) -> dict[str, np.ndarray]:
        return {"global_step": self.step.read(), **to_arrays(state)}

    def _parsed(self, arrays: Mapping[str, ArrayLike]) -> State:
        """Refuses a valid state too, if it is not one of this kind of model."""
        lent, self._lent = self._lent, None
        if lent is not None and all(_is_same(a, arrays[n]) for n, a in to_arrays(lent).items()):
            return dataclasses.replace(lent)  # A new state, so nothing is kept from before.
        state = from_arrays({name: np.array(arrays[name]) for name in UNTRAINED_ARRAYS})
        if state.metadata is None:
            return state
        found = state.metadata.labels
        width = (self.head.declared() or found).num_outputs
        if found.num_outputs != width or bool(found.classes) != self.head.has_classes:
            count = len(found.classes)
            kind = f"{count} classes" if count else f"{found.num_outputs} outputs"
            raise ValueError(f"These weights are of a model with {kind}, which this one is not.")
        return state

    def _of_network(self) -> list[keras.Variable]:
        part = self.network
        return [] if part is None else [part.phase, part.description, *part.ready().layer.weights]

    def get(self, lend: bool) -> list[np.ndarray]:
        # EarlyStopping asks after every good round. The arrays are read-only and never change, so
        # during `fit` they are lent; copying them would make training quadratic.
        self._lent = self.store.state if lend else None
        arrays = [
            array if lend else np.array(array) for array in self._arrays(self.store.state).values()
        ]
        given = [] if self.given_layers is None else self.given_layers.get_weights()
        return [*arrays, *(weight.numpy() for weight in self._of_network()), *given]

    def set(self, weights: Sequence[ArrayLike]) -> None:
        """The given layers' weights come last, and may be left out."""
        if len(weights) < len(_NAMES):
            raise ValueError(f"A tree model has {len(_NAMES)} weights; received {len(weights)}.")
        state = self._parsed(dict(zip(_NAMES, weights, strict=False)))
        values = weights[len(_NAMES) :]
        if self.network is not None and len(values) >= 2:
            self.network.describe(values[1])
        others = self._of_network()
        if self.given_layers is not None and len(values) > len(others):
            self.given_layers.set_weights(values[len(others) :])
        elif len(values) != len(others):
            raise ValueError(
                f"This model has {len(_NAMES) + len(others)} weights; received {len(weights)}."
            )
        for weight, value in zip(others, values, strict=False):
            weight.assign(value)
        self.step.assign(weights[0])
        self.store.commit(state)

    def save(self, file: Any, state: State) -> None:
        """Keras saves the layers."""
        arrays = self._arrays(state)
        arrays["checksum"] = np.array(_checksum(arrays), np.int64)
        if (record := self.recorder.current()) is not None:
            arrays["record"] = record.encoded()
            arrays["record_checksum"] = np.array(zlib.crc32(arrays["record"].tobytes()), np.int64)
        arrays |= {weight.name: weight.numpy() for weight in self._of_network()[:2]}
        for name, array in arrays.items():
            file[name] = array

    def load(self, file: Any) -> None:
        found = set(file.keys())
        if self.network is not None and "phase" not in found:
            raise ValueError("These weights are not those of a combined model.")
        check_version(file["header"] if "header" in found else None)
        if absent := sorted({*_NAMES, "checksum"} - found):
            raise ValueError(f"This tf_boosted model is incomplete: it lacks {absent}.")
        arrays = {name: np.asarray(file[name]) for name in _NAMES}
        if not np.array_equal(file["checksum"], _checksum(arrays)):
            raise ValueError("This tf_boosted model is damaged: its checksum does not match.")
        state, record = self._parsed(arrays), None
        if found >= {*_RECORD}:
            record = TrainingRecord.decode(*(np.asarray(file[name]) for name in _RECORD))
        self.recorder.assign(record)
        self.step.assign(arrays["global_step"])
        self.store.commit(state)
        if self.network is not None:
            self.network.describe(np.asarray(file["dnn_description"]))
            self.network.phase.assign(np.asarray(file["phase"]))
