"""A combined model's network, with its optimizer and its phase. The trees see a `NetworkStage`."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_boosted._compat.growing_weight import GrowingWeight
from tf_boosted._compat.strategies import make_local, outside_strategy
from tf_boosted.data.table import Table
from tf_boosted.ensemble.store import StateStore
from tf_boosted.features.prelude import NETWORK_FEATURES, NETWORK_LOGITS, NETWORK_OFFSETS
from tf_boosted.features.schema import Schema
from tf_boosted.features.transforms.base import Matrix
from tf_boosted.network.blended.network import BlendedNetwork
from tf_boosted.network.columns import ColumnNetwork
from tf_boosted.network.interface import Network


class NetworkPart:
    """`stand_alone` is whether the trees, once they train, leave the network's logits out.

    `blended` takes the place of the plain built-in network if the description is of its kind.
    """

    phase: keras.Variable  # The model's weight: 0 while the network trains, and then 1.
    optimizer: keras.optimizers.Optimizer
    store: StateStore
    on_new_optimizer: Callable[[keras.optimizers.Optimizer], None]

    def __init__(self, network: Network, blended: BlendedNetwork | None, stand_alone: bool) -> None:
        self._network, self.blended, self._stand_alone = network, blended, stand_alone
        self.description = GrowingWeight(np.empty(0, np.uint8), "dnn_description", self)
        self.steps_to_train: int | None = None
        self._is_current = True
        self._built_optimizer: keras.optimizers.Optimizer | None = None
        self._optimized: Sequence[keras.Variable] = ()  # What it was built for.

    def before_read(self) -> None:
        """The description is always up to date."""

    def after_write(self) -> None:
        self._is_current = False

    @property
    def layer(self) -> keras.layers.Layer:
        return self._network.layer

    @property
    def is_boosting(self) -> bool:
        with tf.init_scope():
            return bool(self.phase.numpy())

    def ready(self) -> Network:
        """Sizes the network if a description has been assigned since it was last asked for."""
        network = self._network
        if not self._is_current:
            with tf.init_scope(), outside_strategy():
                encoded = self.description.read().tobytes()
                description = json.loads(encoded or "null")  # AutoGraph cannot read `:=`.
                if description and description != network.description:
                    kind = self.blended if "folds" in description else network
                    if kind is None or (isinstance(network, ColumnNetwork) and network.description):
                        raise ValueError(
                            "This model's network was built for other data, or is of another kind. "
                            "Use a new model. To resume a plain network's backup, give that model "
                            "dnn_input_layer_to_tree=True."
                        )
                    network = self._network = kind
                    network.configure(description)
                    self._build_optimizer()
                    if not self.layer.trainable:
                        # Keras passes the flag on to the new layers only when it changes.
                        self.layer.trainable = True
                        self.layer.trainable = False
            self._is_current = True
        return network

    @property
    def is_blended(self) -> bool:
        return self.ready() is self.blended

    def describe(self, encoded: ArrayLike) -> None:
        self.description.assign(encoded)
        self.ready()

    @outside_strategy()
    def use_optimizer(self, optimizer: Any) -> None:
        self.optimizer = keras.optimizers.get(optimizer)
        self.on_new_optimizer(self.optimizer)
        make_local(self.optimizer)
        self._build_optimizer()

    def _build_optimizer(self) -> None:
        if self._network.description is None or self.optimizer is self._built_optimizer:
            return
        if self.optimizer.built:  # For another model's weights.
            self.optimizer = self.optimizer.from_config(self.optimizer.get_config())
            self.on_new_optimizer(self.optimizer)
        self._optimized = [variable for variable in self.layer.variables if variable.trainable]
        self.optimizer.build(self._optimized)
        self._built_optimizer = self.optimizer

    def is_done(self, step: keras.Variable) -> bool:
        steps = self.steps_to_train
        return not self.layer.trainable_variables or (steps is not None and step.numpy() >= steps)

    def average(self) -> None:
        """With `use_ema`, the weights become their moving average, as at the end of any `fit`."""
        # Until the first step, the average is zero. A blended network has an average of its own.
        # In Keras 3.8 an optimizer that scales the loss leaves the count to the one that it wraps.
        steps = getattr(self.optimizer, "inner_optimizer", self.optimizer).iterations
        if steps.numpy() and not self.is_blended:
            self.optimizer.finalize_variable_values(self._optimized)

    def _columns(self, logits: Matrix, features: Matrix) -> dict[str, Matrix]:
        offsets = logits * 0 if self._stand_alone and self.is_boosting else logits
        if self.blended is self._network:  # The trees start from the same constant.
            metadata = self.store.state.metadata
            share = metadata.choices.network_offset if metadata else 0.0
            offsets = logits * share + (1 - share) * self.blended.start
        added = {NETWORK_LOGITS: logits, NETWORK_OFFSETS: offsets}
        return {**added, NETWORK_FEATURES: features} if features.shape[1] else added

    def columns_for(self, table: Table) -> Mapping[str, np.ndarray]:
        if NETWORK_FEATURES in table.columns:
            raise ValueError(
                f"The name {NETWORK_FEATURES!r} is kept for the network's features. Rename that "
                "column."
            )
        logits, features = self.ready().run(table)
        if not np.isfinite(logits).all():
            raise ValueError(
                "The network's output is not finite. Check its inputs and its learning rate."
            )
        return self._columns(logits, features)

    def tensors_for(self, tensors: Mapping[str, tf.Tensor]) -> Mapping[str, tf.Tensor]:
        network = self.ready()
        return self._columns(*network.forward(network.traced_inputs_of(tensors), training=False))

    def inputs(self) -> Mapping[str, tf.TensorSpec] | tuple[Schema, set[int]]:
        return self.ready().inputs()

    def attribute(
        self, table: Table, player_of: Callable[[Schema], np.ndarray], out: np.ndarray
    ) -> np.ndarray:
        network = self.ready()
        assert isinstance(network, BlendedNetwork)
        return network.attribute(table, player_of(network.schema), out)
