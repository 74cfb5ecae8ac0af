"""The part of a tree model that owns its weights, and saves and loads them."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted import _configs
from tf_boosted._given_layers import GivenLayers
from tf_boosted._keras_internals import outside_strategy
from tf_boosted.ensemble.state import UNTRAINED_ARRAYS, State, check_version
from tf_boosted.ensemble.store import Store
from tf_boosted.training.overheads import read_scalar

_NAMES = ("global_step", *UNTRAINED_ARRAYS)


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in _NAMES:
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).tobytes(), checksum)
    return checksum


@contextlib.contextmanager
def _replacing(filepath: Any, suffix: str, in_one_piece: bool) -> Iterator[Any]:
    """A path to write to, which takes the place of a local file only once it is whole."""
    path = os.fspath(filepath) if isinstance(filepath, os.PathLike) else filepath
    is_file = in_one_piece and isinstance(path, str) and path.endswith(suffix)
    if not (is_file and os.path.isdir(os.path.dirname(path) or ".")):
        yield filepath
        return
    path = os.path.realpath(path)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".saving-") as folder:
        draft = os.path.join(folder, f"draft{suffix}")
        yield draft
        if os.path.exists(path):
            shutil.copymode(path, draft)
        os.replace(draft, path)


class TreeWeightsModel(keras.Model):
    """The list of weights is fixed from the start, so a new model can load any trained one's."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False
        with outside_strategy(), tf.device("/CPU:0"):
            self.global_step = self.add_weight(
                shape=(), initializer="zeros", dtype="int64", trainable=False, name="global_step"
            )
        self._store = Store()
        for name, weight in self._store.weights.items():
            setattr(self, f"ensemble_{name}", weight)
        self._lends_weights = False
        self.given_layers: GivenLayers | None = None
        self.built = True

    def _keep_layers(self, functions: Iterable[Any]) -> None:
        """Makes those that are layers a part of the model."""
        self.given_layers = GivenLayers.among(functions)
        if self.given_layers is not None:
            self._store.on_assigned = self.given_layers.refresh
            if not self.trainable:
                self.given_layers.trainable = False

    def build(self, input_shape: Any = None) -> None:
        """Does nothing: the weights exist from the start, and `fit` learns the input's form."""

    def _check_state(self, state: State) -> None:
        """Refuses a valid state that is not one of this kind of model."""

    def _arrays(self) -> dict[str, np.ndarray]:
        return {
            "global_step": read_scalar(self.global_step),
            **self._store.state.to_arrays(),
        }

    def _set_arrays(self, arrays: Mapping[str, Any], others: Sequence[Any] | None = None) -> None:
        state = State.from_arrays({name: np.array(arrays[name]) for name in UNTRAINED_ARRAYS})
        self._check_state(state)
        if others is not None:
            self._set_other_weights(others)
        self.global_step.assign(arrays["global_step"])
        self._store.commit(state)

    def _other_weights(self) -> list[keras.Variable]:
        """Those that follow the ensemble's, in a model that has more than trees."""
        return []

    def _set_other_weights(self, values: Sequence[Any]) -> None:
        """The given layers' weights come last, and may be left out."""
        weights, layers = self._other_weights(), self.given_layers
        if layers is not None and len(values) > len(weights):
            layers.set_weights(values[len(weights) :])
            values = values[: len(weights)]
        if len(values) != len(weights):
            raise ValueError(
                f"This model has {len(_NAMES) + len(weights)} weights; "
                f"received {len(_NAMES) + len(values)}."
            )
        for weight, value in zip(weights, values, strict=True):
            weight.assign(value)

    def get_weights(self) -> list[np.ndarray]:
        # EarlyStopping asks after every good round. The arrays are read-only and never change, so
        # during `fit` they are lent; copying them would make training quadratic.
        arrays = [a if self._lends_weights else np.array(a) for a in self._arrays().values()]
        given = [] if self.given_layers is None else self.given_layers.get_weights()
        return [*arrays, *(weight.numpy() for weight in self._other_weights()), *given]

    def set_weights(self, weights: Sequence[Any]) -> None:
        if len(weights) < len(_NAMES):
            raise ValueError(f"A tree model has {len(_NAMES)} weights; received {len(weights)}.")
        self._set_arrays(dict(zip(_NAMES, weights, strict=False)), weights[len(_NAMES) :])

    def save_own_variables(self, store: Any) -> None:
        arrays = self._arrays()
        for name, array in arrays.items():
            store[name] = array
        store["checksum"] = np.array(_checksum(arrays), np.int64)

    def load_own_variables(self, store: Any) -> None:
        found = set(store.keys())
        check_version(store["header"] if "header" in found else None)
        if absent := sorted({*_NAMES, "checksum"} - found):
            raise ValueError(f"This tf_boosted model is incomplete: it lacks {absent}.")
        arrays = {name: np.asarray(store[name]) for name in _NAMES}
        if not np.array_equal(store["checksum"], _checksum(arrays)):
            raise ValueError("This tf_boosted model is damaged: its checksum does not match.")
        self._set_arrays(arrays)

    def save(self, filepath: Any, overwrite: bool = True, zipped: Any = None, **kwargs: Any) -> Any:
        _configs.check_saveable(self)  # Before a file is touched.
        if str(filepath).endswith((".h5", ".hdf5")):
            raise ValueError("Save to a path that ends in .keras, or call save_weights.")
        with _replacing(filepath, ".keras", overwrite and zipped is not False) as path:
            return super().save(path, overwrite=overwrite, zipped=zipped, **kwargs)

    def __reduce__(self) -> Any:
        return _configs.for_pickle(self, super().__reduce__)

    def save_weights(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> Any:
        with _replacing(filepath, ".weights.h5", overwrite and not any(kwargs.values())) as path:
            return super().save_weights(path, overwrite=overwrite, **kwargs)
