"""What the models that combine a network with trees share."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_boosted import _callables, _configs, _given_layers
from tf_boosted._checks import check_flag, check_integer, check_number, check_optional_integer
from tf_boosted._head import Head
from tf_boosted._keras_internals import GrowingWeight, make_local, outside_strategy
from tf_boosted.config import LearnerConfig
from tf_boosted.distribute.strategies import has_parameter_servers, team_of
from tf_boosted.models import arguments
from tf_boosted.models.base import BoostedTreesModel
from tf_boosted.network.custom import CustomNetwork
from tf_boosted.network.interface import Network
from tf_boosted.network.loop import TwoPhaseLoop
from tf_boosted.network.tabular import TabularNetwork
from tf_boosted.network.task import OFFSETS, NetworkTask
from tf_boosted.network.training import NetworkLearner, NetworkTrainer
from tf_boosted.training.evaluation import Logs
from tf_boosted.training.sources import Feed, Source

# Arguments of the tree models, and what a combined model takes instead.
_RENAMED = {
    "learner_config": "tree_learner_config",
    "examples_per_layer": "tree_examples_per_layer",
    "center_bias": "tree_center_bias",
    "feature_columns": "tree_feature_columns",
}
_REFUSED = ("offset_column_name", "logits_modifier_function")
_DEFAULT_UNITS, _DEFAULT_RATE = (128, 64), 2e-3


@dataclasses.dataclass
class _Parts:
    """Kept where Keras will not track them. It also owns the weight `dnn_description`."""

    network: Network
    given: dict[str, Any]
    learner: NetworkLearner | None = None
    is_current: bool = True
    built_optimizer: Any = None
    optimized: Sequence[keras.Variable] = ()  # What it was built for.

    def before_read(self) -> None:
        """The weight is always up to date."""

    def after_write(self) -> None:
        self.is_current = False


def _distillation(parameter: Any) -> dict[str, Any]:
    if parameter is None:
        return {}
    if not isinstance(parameter, (tuple, list)) or len(parameter) != 2:
        raise TypeError(
            f"dnn_to_tree_distillation_param must be (weight, loss or None); got {parameter!r}."
        )
    return {
        "distillation_weight": check_number("The distillation weight", parameter[0], "[0, inf)"),
        "distillation_loss": _callables.check_callable("The distillation loss", parameter[1]),
    }


def _make_network(dnn: Any, given: Mapping[str, Any], seed: int) -> Network:
    columns, to_trees = given["dnn_feature_columns"], given["dnn_input_layer_to_tree"]
    if dnn is not None:
        for name in ("dnn_hidden_units", "dnn_activation_fn", "dnn_dropout"):
            if given[name] is not None:
                raise ValueError(
                    f"dnn and {name} cannot be combined: it shapes the built-in network."
                )
        network = CustomNetwork(dnn, columns, to_trees)
        make_local(dnn)
        return network
    units = _DEFAULT_UNITS if given["dnn_hidden_units"] is None else given["dnn_hidden_units"]
    return TabularNetwork(
        [check_integer("dnn_hidden_units", size, 1) for size in units],
        columns,
        keras.activations.get(given["dnn_activation_fn"] or "relu"),
        check_number("dnn_dropout", given["dnn_dropout"] or 0.0, "[0, 1)"),
        check_flag("Without dnn, dnn_input_layer_to_tree", to_trees),
        check_integer("seed", seed, 0),
        team_of(tf.distribute.get_strategy()),
    )


class CombinedModel(BoostedTreesModel):
    """A network, and trees boosted on top of it. `docs/networks.md` describes the arguments."""

    _withheld = (*_RENAMED, *_REFUSED)
    _assignable: ClassVar[Mapping[str, Callable[[str, Any], Any]]] = {
        **BoostedTreesModel._assignable,
        "dnn_steps_to_train": functools.partial(check_optional_integer, low=0),
    }

    def __init__(
        self,
        head: Head,
        /,
        *,
        dnn: keras.Model | None = None,
        dnn_hidden_units: Sequence[int] | None = None,
        dnn_feature_columns: Sequence[Any] | None = None,
        dnn_optimizer: Any = None,
        dnn_activation_fn: Any = None,
        dnn_dropout: float | None = None,
        dnn_input_layer_to_tree: bool | str = True,
        dnn_steps_to_train: int | None = None,
        dnn_to_tree_distillation_param: tuple[float, Any] | None = None,
        predict_with_tree_only: bool = False,
        tree_feature_columns: Sequence[Any] | None = None,
        tree_learner_config: LearnerConfig | None = None,
        tree_examples_per_layer: Any = None,
        tree_center_bias: bool | None = None,
        **kwargs: Any,
    ) -> None:
        for name in kwargs.keys() & self._withheld:
            raise arguments.unknown_argument(type(self), name)
        given = {
            "dnn_hidden_units": dnn_hidden_units,
            "dnn_feature_columns": arguments.column_names(
                "dnn_feature_columns", dnn_feature_columns
            ),
            "dnn_activation_fn": dnn_activation_fn,
            "dnn_dropout": dnn_dropout,
            "dnn_input_layer_to_tree": dnn_input_layer_to_tree,
            "dnn_to_tree_distillation_param": dnn_to_tree_distillation_param,
            "predict_with_tree_only": check_flag("predict_with_tree_only", predict_with_tree_only),
            "tree_feature_columns": arguments.column_names(
                "tree_feature_columns", tree_feature_columns
            ),
        }
        monotone = kwargs.get("monotone_constraints") or getattr(
            tree_learner_config, "monotone_constraints", None
        )
        if monotone and (dnn_input_layer_to_tree is not False or not predict_with_tree_only):
            raise ValueError(
                "A network is not monotone, so monotone_constraints needs "
                "predict_with_tree_only=True and dnn_input_layer_to_tree=False."
            )
        network = _make_network(dnn, given, kwargs.get("seed", 0))
        alone = predict_with_tree_only or dnn_to_tree_distillation_param is not None
        make_task = functools.partial(
            NetworkTask,
            get_network=self._ready_network,
            trees_stand_alone=lambda: alone and self.is_boosting,
            **_distillation(dnn_to_tree_distillation_param),
        )
        super().__init__(
            head,
            tree_learner_config,
            tree_examples_per_layer,
            make_task,
            center_bias=alone if tree_center_bias is None else tree_center_bias,
            feature_columns=given["tree_feature_columns"],
            offset_column_name=OFFSETS,
            **kwargs,
        )
        self._parts = _Parts(network, given)
        with outside_strategy(), tf.device("/CPU:0"):
            self.phase = self.add_weight(
                shape=(), initializer="zeros", dtype="int64", trainable=False, name="phase"
            )
        self.dnn_description = GrowingWeight(np.empty(0, np.uint8), "dnn_description", self._parts)
        self.dnn_steps_to_train = dnn_steps_to_train
        self._set("dnn", network.layer)
        if not self.trainable:
            self.dnn.trainable = False
        self._use_optimizer(
            keras.optimizers.Adam(_DEFAULT_RATE) if dnn_optimizer is None else dnn_optimizer
        )

    def __setattr__(self, name: str, value: Any) -> None:
        is_networks = name == "dnn_steps_to_train" or (
            name in ("dnn_optimizer", "optimizer") and value is not None
        )
        if is_networks and self._is_constructed and self.is_boosting:
            raise AttributeError(
                f"Assigning {name} would have no effect, as the network's training is over. "
                "Pass it to a new model."
            )
        super().__setattr__(name, value)

    @property
    def is_boosting(self) -> bool:
        """False while the network trains, and True once it is frozen."""
        with tf.init_scope():
            return bool(self.phase.numpy())

    @property
    def optimizer(self) -> keras.optimizers.Optimizer:
        """The one for the present phase, so that learning-rate callbacks steer each in turn."""
        return self.boosting_rate if self.is_boosting else self.dnn_optimizer

    @optimizer.setter
    def optimizer(self, value: Any) -> None:
        """Keras assigns it while compiling, but both optimizers have names of their own."""

    def _optimizers(self) -> list[keras.optimizers.Optimizer]:
        return [self.boosting_rate, self.dnn_optimizer]

    def _settings(self) -> dict[str, Any]:
        return {
            **super()._settings(),
            **self._parts.given,
            "dnn_optimizer": type(self.dnn_optimizer).__name__,
        }

    @outside_strategy()
    def _use_optimizer(self, optimizer: Any) -> None:
        self._set("dnn_optimizer", keras.optimizers.get(optimizer))
        make_local(self.dnn_optimizer)
        self._parts.learner = None
        self._build_optimizer()

    def _build_optimizer(self) -> None:
        optimizer = self.dnn_optimizer
        if self._network.description is None or optimizer is self._parts.built_optimizer:
            return
        if optimizer.built:  # For another model's weights.
            optimizer = optimizer.from_config(optimizer.get_config())
            self._set("dnn_optimizer", optimizer)
        self._parts.optimized = [variable for variable in self.dnn.variables if variable.trainable]
        optimizer.build(self._parts.optimized)
        self._parts.built_optimizer = optimizer

    @property
    def _network(self) -> Network:
        return self._parts.network

    def _ready_network(self) -> Network:
        """Sizes the network if a description has been assigned since it was last asked for."""
        parts = self._parts
        if not parts.is_current:
            with tf.init_scope(), outside_strategy():
                encoded = self.dnn_description.read().tobytes()
                if encoded and json.loads(encoded) != parts.network.description:
                    if isinstance(parts.network, TabularNetwork) and parts.network.description:
                        raise ValueError(
                            "This model's network was built for other data. Use a new model."
                        )
                    parts.network.configure(json.loads(encoded))
                    self._build_optimizer()
                    if not self.dnn.trainable:
                        # Keras passes the flag on to the new layers only when it changes.
                        self.dnn.trainable = True
                        self.dnn.trainable = False
            parts.is_current = True
        return parts.network

    def _describe_network(self, encoded: Any) -> None:
        self.dnn_description.assign(encoded)
        self._ready_network()

    def _network_learner(self) -> NetworkLearner:
        parts = self._parts
        if parts.learner is None or parts.learner.plan is not self._plan:
            parts.learner = NetworkLearner(self)
        return parts.learner

    def _network_is_done(self) -> bool:
        steps = self.dnn_steps_to_train
        return not self.dnn.trainable_variables or (
            steps is not None and self.global_step.numpy() >= steps
        )

    def _average_network(self) -> None:
        """With `use_ema`, the weights become their moving average, as at the end of any `fit`."""
        if self.dnn_optimizer.iterations.numpy():  # Until the first step, the average is zero.
            self.dnn_optimizer.finalize_variable_values(self._parts.optimized)

    def _heeded(self, callbacks: list[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
        swap = keras.callbacks.SwapEMAWeights
        return [c for c in callbacks if not (isinstance(c, swap) and self.is_boosting)]

    def _freeze_network(self) -> None:
        self.phase.assign(1)

    def _other_weights(self) -> list[keras.Variable]:
        self._ready_network()
        return [self.phase, self.dnn_description, *self.dnn.weights]

    def _set_other_weights(self, values: Sequence[Any]) -> None:
        if len(values) >= 2:
            self._describe_network(values[1])
        super()._set_other_weights(values)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self._ready_network()
        store["phase"], store["dnn_description"] = self.phase.numpy(), self.dnn_description.read()

    def load_own_variables(self, store: Any) -> None:
        if "phase" not in set(store.keys()):
            raise ValueError("These weights are not those of a combined model.")
        super().load_own_variables(store)
        self._describe_network(np.asarray(store["dnn_description"]))
        self.phase.assign(np.asarray(store["phase"]))

    def get_config(self) -> dict[str, Any]:
        config = {
            _RENAMED.get(k, k): v for k, v in super().get_config().items() if k not in _REFUSED
        }
        own = {
            **self._parts.given,
            "dnn": self.dnn if isinstance(self._network, CustomNetwork) else None,
            "dnn_optimizer": self.dnn_optimizer,
            "dnn_steps_to_train": self.dnn_steps_to_train,
        }
        config |= {name: _configs.serialize(name, value) for name, value in own.items()}
        name = "dnn_to_tree_distillation_param"
        return config | {name: own[name] and [_given_layers.serialize(name, v) for v in own[name]]}

    def _loop(self, *arguments: Any) -> TwoPhaseLoop:
        return TwoPhaseLoop(self, *arguments)

    def _reading_task(self) -> Any:
        task: Any = self._plan.task
        return task.raw()

    def _trainer_for_fit(self, loop: Any, feed: Feed) -> NetworkTrainer:
        if has_parameter_servers(self.distribute_strategy):
            raise ValueError(
                "A combined model cannot be trained under parameter servers. Use "
                "MultiWorkerMirroredStrategy."
            )
        if self.examples_per_layer is None:  # Both phases then share one reading of the data.
            feed.source.whole()
            if feed.validation is not None:
                feed.validation.whole()
        loop.then(lambda: self._trainer(feed.through(self._plan.task)))
        return NetworkTrainer(self, feed)

    def _train_on(self, data: tuple[Any, Any, Any], class_weight: Any) -> Logs:
        """A step of the network until `dnn_steps_to_train`, and from then on of the trees."""
        if not self.is_boosting:
            team = self._plan.team
            source = Source(self._reading_task(), *data, team=team)
            trainer = NetworkTrainer(self, Feed.of_batch(source, team, class_weight))
            trainer.start()
            if not self._network_is_done():
                self.stop_training = False
                logs = trainer.step(next(trainer.epoch()))
                self._count_step()
                return logs
            self._average_network()
            self._freeze_network()
        return super()._train_on(data, class_weight)
