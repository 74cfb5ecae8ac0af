"""Keeps the weights of the Keras layers that a model is given in place of functions."""

import copy
import json
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.growing_weight import GrowingWeight
from tf_boosted._compat.keras_names import sublayers
from tf_boosted._compat.strategies import make_local, outside_strategy
from tf_boosted._util import configs
from tf_boosted._util.checks import preview, warn

_PART = "part_"


def _builds(layer: keras.layers.Layer) -> dict[str, Any]:
    own = layer.get_build_config() if layer.built else None
    return {"own": own, "inner": [_builds(inner) for inner in sublayers(layer)]}


def _build(layer: keras.layers.Layer, builds: dict[str, Any]) -> None:
    """A layer that has no `build` leaves its inner layers to its first call, so they are next."""
    if builds["own"] and not layer.built:
        layer.build_from_config(builds["own"])
    for inner, inner_builds in zip(sublayers(layer), builds["inner"], strict=False):
        _build(inner, inner_builds)


def _refresh(layer: keras.layers.Layer) -> None:
    """Normalization computes from a copy of its weights, which assigning them leaves stale."""
    if isinstance(layer, keras.layers.Normalization):
        layer.finalize_state()
    for inner in sublayers(layer):
        _refresh(inner)


def lookup_tables(layer: keras.layers.Layer) -> list[Any]:
    """Those of the layer and the layers in it, which a SavedModel has to be told of."""
    parts = tf.train.TrackableView(layer).descendants()
    own = [p for p in parts if isinstance(p, tf.saved_model.experimental.TrackableResource)]
    return own + [table for inner in sublayers(layer) for table in lookup_tables(inner)]


@keras.saving.register_keras_serializable("tf_boosted")
class GivenLayers(keras.layers.Layer):
    """Has Keras track and save them. The weight `builds` says how to build them for loading."""

    def __init__(self, parts: Sequence[keras.layers.Layer]) -> None:
        super().__init__(name="given_layers")
        self._is_absent = False  # From the file that is being loaded.
        self._is_assigned = False  # Whether `builds` has been, since the last `refresh`.
        self.builds = GrowingWeight(np.empty(0, np.uint8), "builds", self)
        for index, layer in enumerate(parts):
            setattr(self, f"{_PART}{index}", layer)  # A checkpoint would not look into a list.
        self.built = True
        make_local(self)

    @classmethod
    def among(cls, functions: Iterable[Any]) -> "GivenLayers | None":
        layers = {id(f): f for f in functions if isinstance(f, keras.layers.Layer)}
        return cls(list(layers.values())) if layers else None

    def before_read(self) -> None:
        if not self._is_assigned:
            builds = json.dumps(keras.saving.serialize_keras_object(_builds(self)))
            with tf.init_scope():
                self.builds.write(np.frombuffer(builds.encode(), np.uint8))

    def after_write(self) -> None:
        self._is_assigned = True

    @outside_strategy()
    def refresh(self) -> None:
        """Makes the layers follow the weights that have been assigned."""
        if self._is_assigned:
            _build(self, json.loads(self.builds.read().tobytes()))
            self._is_assigned = False
        _refresh(self)

    def set_weights(self, weights: Sequence[Any]) -> None:
        self.builds.assign(weights[0])
        self.refresh()
        super().set_weights(weights)
        self.refresh()

    def save_own_variables(self, store: Any) -> None:
        self._is_absent = False
        self.refresh()
        store["builds"] = self.builds.numpy()

    def load_own_variables(self, store: Any) -> None:
        self._is_absent = "builds" not in set(store.keys())
        if not self._is_absent:
            self.builds.assign(np.asarray(store["builds"]))
            self.refresh()
        elif names := [layer.name for layer in sublayers(self) if layer.weights]:
            warn(
                f"This file has no weights for the layer {preview(names)}. Unless the layer has "
                "those that it had in training, assign them, or the predictions will be wrong."
            )

    def __dir__(self) -> list[str]:
        """Keras goes on to load the layers that it finds here, and fails on any that are absent."""
        return [n for n in super().__dir__() if not (self._is_absent and n.startswith(_PART))]

    def get_config(self) -> dict[str, Any]:
        return {"parts": configs.serialize("A layer", sublayers(self))}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "GivenLayers":
        return cls(configs.deserialize(config["parts"]))

    def __reduce__(self) -> Any:
        return configs.for_pickle(self, super().__reduce__)


def serialize(name: str, function: Any) -> Any:
    """As `configs.serialize`. No `fit` trains such a layer, so a clone gets its weights."""
    entry = configs.serialize(name, function)
    if not isinstance(function, keras.layers.Layer):
        return entry
    # Keras adds this on meeting a layer again, by when it may have copied this entry.
    entry["shared_object_id"] = id(function)
    return configs.with_original(
        entry, lambda: sublayers(copy.deepcopy(GivenLayers([function])))[0]
    )
