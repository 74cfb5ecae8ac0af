"""The models that combine a network with trees. They take keywords only."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from tf_boosted import heads
from tf_boosted._compat.strategies import make_local
from tf_boosted._util import configs, given_layers
from tf_boosted._util.callables import check_callable
from tf_boosted._util.checks import check_flag, check_integer, check_number, check_optional_integer
from tf_boosted._util.signatures import arguments_of, passing_on
from tf_boosted.config import LearnerConfig
from tf_boosted.distribute.collectives import team_of
from tf_boosted.features.prelude import NETWORK_OFFSETS, Prelude
from tf_boosted.heads.base import Head, serializable
from tf_boosted.heads.classes import ClassHead
from tf_boosted.models import arguments
from tf_boosted.models.arguments import LayerSize, column_names
from tf_boosted.models.base import SHARED_ARGUMENTS, BoostedTreesModel
from tf_boosted.models.estimators import CLASS_PROPERTIES
from tf_boosted.models.keywords import CombinedKeywords
from tf_boosted.network.blended.network import BlendedNetwork
from tf_boosted.network.columns import Shape
from tf_boosted.network.custom import CustomNetwork
from tf_boosted.network.interface import Network
from tf_boosted.network.part import NetworkPart
from tf_boosted.network.phases import CombinedFitter
from tf_boosted.network.tabular import TabularNetwork
from tf_boosted.training.settings import Distillation

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SHAPING = ("dnn_hidden_units", "dnn_activation_fn", "dnn_dropout")
_PLAIN_SHAPE, _BLENDED_SHAPE = ((128, 64), "relu", 0.0), ((64, 64), "silu", 0.0)
_CONSTRAINTS = (
    "monotone_constraints",
    "interaction_constraints",
    "max_number_of_unique_feature_columns",
)


def _distillation(parameter: Any) -> Distillation | None:
    if parameter is None:
        return None
    if not isinstance(parameter, (tuple, list)) or len(parameter) != 2:
        raise TypeError(
            f"dnn_to_tree_distillation_param must be (weight, loss or None); got {parameter!r}."
        )
    weight = check_number("The distillation weight", parameter[0], "[0, inf)")
    loss = check_callable("The distillation loss", parameter[1])
    return Distillation(weight, loss) if weight else None


def _shape(given: Mapping[str, Any], defaults: Sequence[Any], seed: Any) -> Shape:
    pairs = zip(_SHAPING, defaults, strict=True)
    units, activation, dropout = (own if given[k] is None else given[k] for k, own in pairs)
    return Shape(
        [check_integer("dnn_hidden_units", size, 1) for size in units],
        keras.activations.get(activation),
        check_number("dnn_dropout", dropout, "[0, 1)"),
        check_integer("seed", seed, 0),
    )


def _make_networks(
    dnn: Any, given: Mapping[str, Any], seed: int
) -> tuple[Network, BlendedNetwork | None]:
    columns, to_trees = given["dnn_feature_columns"], given["dnn_input_layer_to_tree"]
    team, to_trees = team_of(tf.distribute.get_strategy()), to_trees is None or to_trees
    if dnn is not None:
        for name in _SHAPING:
            if given[name] is not None:
                raise ValueError(
                    f"dnn and {name} cannot be combined: it shapes the built-in network."
                )
        network = CustomNetwork(dnn, columns, to_trees, team)
        make_local(dnn)
        return network, None
    to_trees = check_flag("Without dnn, dnn_input_layer_to_tree", to_trees)
    plain = TabularNetwork(_shape(given, _PLAIN_SHAPE, seed), columns, to_trees, team)
    shape = _shape(given, _BLENDED_SHAPE, seed)
    return plain, BlendedNetwork(plain.layer, shape, columns, team)


def _may_blend(given: Mapping[str, Any], preset: Any) -> bool:
    """Any of these arguments asks for trees on the network's logits, unless a preset can use it."""
    asked = [name for name, value in given.items() if value is not None]
    asked = [name for name in asked if name != "predict_with_tree_only" or given[name]]
    if preset is None:
        return not asked
    for name in asked:
        if name not in (*_SHAPING, "dnn_feature_columns", "tree_feature_columns") and given[name]:
            raise ValueError(
                f"preset and {name} cannot be combined: a preset blends trees with the built-in "
                "network, and both read the table itself."
            )
    return True


class CombinedModel(BoostedTreesModel):
    """A network and trees, blended or one on the other.

    Args:
        dnn: Your own Keras model, which outputs logits, in place of the built-in network.
        dnn_hidden_units: The sizes of the built-in network's layers. By default they are
            `[128, 64]`, or in a blend `[64, 64]`. An empty list gives a linear model.
        dnn_feature_columns: The names of the network's columns. By default it has all.
        dnn_optimizer: A Keras optimizer or its name, which `compile(optimizer=...)` replaces. By
            default it is Adam at a rate of 0.002, or in a blend of 0.01.
        dnn_activation_fn: The layers' activation. By default it is "relu", or in a blend "silu".
        dnn_dropout: The layers' dropout rate, which is off once the network is frozen.
        dnn_input_layer_to_tree: Whether the trees get the network's input layer, as the columns
            `dnn_0`, `dnn_1` and so on. By default they do, except in a blend. With `dnn`, True
            gives them its images flattened, and a layer's name gives them that layer.
        dnn_steps_to_train: The `global_step` at which the network is frozen and the trees begin.
            0 leaves a trained `dnn` as it is.
        dnn_to_tree_distillation_param: `(weight, loss)`. The trees then predict alone, and are
            drawn towards the network by `weight` times a loss from `tf_boosted.distillation`, or
            by the default one if `loss` is None.
        predict_with_tree_only: Whether the trees train and predict without the network's logits.
        tree_feature_columns: The names of the trees' own columns. By default they have all.
        tree_learner_config: A `LearnerConfig`. Each of its fields is also a keyword, which
            overrides it.
        tree_examples_per_layer: Trains the trees on a stream, and grows a layer after so many rows.
        tree_center_bias: Whether the trees start from the best constant. By default they do only
            if they predict alone.
    """

    _fitter: CombinedFitter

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
        dnn_input_layer_to_tree: bool | str | None = None,
        dnn_steps_to_train: int | None = None,
        dnn_to_tree_distillation_param: tuple[float, Any] | None = None,
        predict_with_tree_only: bool = False,
        tree_feature_columns: Sequence[Any] | None = None,
        tree_learner_config: LearnerConfig | None = None,
        tree_examples_per_layer: LayerSize = None,
        tree_center_bias: bool | None = None,
        **kwargs: Any,
    ) -> None:
        given = {
            "dnn_hidden_units": dnn_hidden_units,
            "dnn_feature_columns": column_names("dnn_feature_columns", dnn_feature_columns),
            "dnn_activation_fn": dnn_activation_fn,
            "dnn_dropout": dnn_dropout,
            "dnn_input_layer_to_tree": dnn_input_layer_to_tree,
            "dnn_to_tree_distillation_param": dnn_to_tree_distillation_param,
            "predict_with_tree_only": check_flag("predict_with_tree_only", predict_with_tree_only),
            "tree_feature_columns": column_names("tree_feature_columns", tree_feature_columns),
        }
        limits = {k: kwargs.get(k, getattr(tree_learner_config, k, None)) for k in _CONSTRAINTS}
        for name, limit in limits.items():
            if kwargs.get("preset") and limit not in (None, 0, {}):
                raise ValueError(
                    f"A network would not keep to {name}. Use the preset with trees alone."
                )
        monotone = limits["monotone_constraints"]
        if monotone and (dnn_input_layer_to_tree is not False or not predict_with_tree_only):
            raise ValueError(
                "A network is not monotone, so monotone_constraints needs "
                "predict_with_tree_only=True and dnn_input_layer_to_tree=False."
            )
        alone = predict_with_tree_only or dnn_to_tree_distillation_param is not None
        may_blend = _may_blend({"dnn": dnn, **given}, kwargs.get("preset"))
        part = NetworkPart(*_make_networks(dnn, given, kwargs.get("seed", 0)), stand_alone=alone)
        settings = arguments.own_settings(
            head,
            tree_learner_config,
            tree_examples_per_layer,
            alone if tree_center_bias is None else tree_center_bias,
            given["tree_feature_columns"],
            Prelude(network=part, offset_column=NETWORK_OFFSETS),
        )
        distillation = _distillation(dnn_to_tree_distillation_param)
        super().__init__(dataclasses.replace(settings, distillation=distillation), **kwargs)
        self._part = self._model_weights.network = part
        self._fitter = CombinedFitter(self._fitter, part, given, may_blend)
        part.store = self._fitter.run.store
        self.phase = part.phase = self._add_counter("phase")
        self.dnn_description = part.description
        self.dnn_steps_to_train = dnn_steps_to_train
        self._set("dnn", part.layer)
        if not self.trainable:
            self.dnn.trainable = False
        part.on_new_optimizer = functools.partial(self._set, "dnn_optimizer")
        part.use_optimizer(
            self._fitter.default_optimizer() if dnn_optimizer is None else dnn_optimizer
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
        if name == "dnn_steps_to_train":
            self._part.steps_to_train = check_optional_integer(name, value, 0)
            self._set(name, self._part.steps_to_train)
        else:
            super().__setattr__(name, value)

    @property
    def is_boosting(self) -> bool:
        """False while the network trains, and True once it is frozen."""
        return self._part.is_boosting

    @property
    def optimizer(self) -> keras.optimizers.Optimizer:
        """The one for the present phase, so that learning-rate callbacks steer each in turn."""
        return self.boosting_rate if self.is_boosting else self.dnn_optimizer

    @optimizer.setter
    def optimizer(self, value: Any) -> None:
        """Keras assigns it while compiling, but both optimizers have names of their own."""

    def _use_optimizer(self, optimizer: Any) -> None:
        self._part.use_optimizer(optimizer)

    def get_config(self) -> dict[str, Any]:
        # First, as Keras marks a layer as shared only where the network holds the later mention.
        common = super().get_config()
        settings, given = self._chosen, self._fitter.arguments
        own = {
            **given,
            "dnn": self.dnn if isinstance(self.dnn, keras.Model) else None,
            "dnn_optimizer": self.dnn_optimizer,
            "dnn_steps_to_train": self.dnn_steps_to_train,
            "tree_center_bias": settings.center_bias,
        }
        config = {name: configs.serialize(name, value) for name, value in own.items()}
        config |= arguments.serialized(tree_examples_per_layer=settings.examples_per_layer)
        config["tree_learner_config"] = dataclasses.asdict(settings.config)
        name = "dnn_to_tree_distillation_param"
        config[name] = given[name] and [given_layers.serialize(name, v) for v in given[name]]
        return {**common, **config, **self._head_config()}


_ARGUMENTS = arguments_of(CombinedModel) | SHARED_ARGUMENTS


@serializable
@passing_on(_ARGUMENTS)
class DNNBoostedTreeCombinedClassifier(CombinedModel):
    """A neural network and boosted trees for two or more classes.

    By default the two are trained apart, and blended as far as held-out rows favour the network.
    If you describe a network yourself, the trees are boosted on its logits instead.

    Args:
        n_classes: The number of classes. By default, as many as the labels hold.
        label_keys: The classes, in the order of the probabilities. By default, the labels, sorted.

    Example:
        ```python
        from sklearn.datasets import load_breast_cancer

        data = load_breast_cancer(as_frame=True)
        x, y = data.data, data.target_names[data.target]
        model = tfbt.DNNBoostedTreeCombinedClassifier(dnn_hidden_units=[16], num_trees=20)
        model.fit(x, y, epochs=3)
        ```
    """

    label_keys, n_classes = CLASS_PROPERTIES

    def __init__(
        self,
        *,
        n_classes: int | None = None,
        label_keys: Sequence[Any] | None = None,
        **kwargs: "Unpack[CombinedKeywords]",
    ) -> None:
        super().__init__(ClassHead(n_classes, label_keys), **kwargs)


@serializable
@passing_on(_ARGUMENTS)
class DNNBoostedTreeCombinedRegressor(CombinedModel):
    """A neural network and boosted trees for one or more numbers.

    By default the two are trained apart, and blended as far as held-out rows favour the network.
    If you describe a network yourself, the trees are boosted on its logits instead.

    Args:
        label_dimension: The number of outputs. By default, the width of the labels.

    Example:
        ```python
        from sklearn.datasets import load_diabetes

        x, y = load_diabetes(return_X_y=True, as_frame=True)
        model = tfbt.DNNBoostedTreeCombinedRegressor(dnn_hidden_units=[16], num_trees=20)
        model.fit(x, y, epochs=3)
        ```
    """

    def __init__(
        self, *, label_dimension: int | None = None, **kwargs: "Unpack[CombinedKeywords]"
    ) -> None:
        super().__init__(heads.RegressionHead(label_dimension), **kwargs)


@serializable
@passing_on(_ARGUMENTS)
class DNNBoostedTreeCombinedEstimator(CombinedModel):
    """A neural network and boosted trees for any head, which is a kind of label with its loss.

    By default the two are trained apart, and blended as far as held-out rows favour the network.
    If you describe a network yourself, the trees are boosted on its logits instead.

    Args:
        head: One of `tf_boosted.heads`.
        label_keys: The classes, for a head that has them.

    Example:
        ```python
        from sklearn.datasets import load_diabetes

        x, y = load_diabetes(return_X_y=True, as_frame=True)
        head = tfbt.heads.PoissonHead()
        model = tfbt.DNNBoostedTreeCombinedEstimator(head=head, dnn_hidden_units=[16], num_trees=20)
        model.fit(x, y, epochs=3)
        ```
    """

    def __init__(
        self,
        *,
        head: Head,
        label_keys: Sequence[Any] | None = None,
        **kwargs: "Unpack[CombinedKeywords]",
    ) -> None:
        super().__init__(arguments.checked_head(head, label_keys), **kwargs)

    def _head_config(self) -> dict[str, Any]:
        return {"head": keras.saving.serialize_keras_object(self._chosen.head)}
