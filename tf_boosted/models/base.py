"""The one `keras.Model` that every model derives from. It checks arguments, and delegates."""

import dataclasses
import os
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.keras_names import accept_raw_inputs
from tf_boosted._compat.shutdown import delays_exit
from tf_boosted._compat.strategies import make_local, outside_strategy
from tf_boosted._native.counter import Counter
from tf_boosted._util import configs, hints, signatures
from tf_boosted._util.callables import check_callable
from tf_boosted._util.checks import (
    check_choice,
    check_integer,
    check_optional_integer,
    warn,
)
from tf_boosted._util.given_layers import GivenLayers
from tf_boosted.callbacks import StopAfterNTrees
from tf_boosted.config import LearnerConfig
from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.collectives import team_of
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.store import StateStore
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export import formats
from tf_boosted.models import arguments, describing, explaining, predicting
from tf_boosted.models.arguments import ASSIGNABLE, remedy_for
from tf_boosted.models.as_layer import OutputWidths, traced_outputs
from tf_boosted.models.keywords import ModelKeywords
from tf_boosted.models.weights import ModelWeights, replacing_file
from tf_boosted.training.dataset.preparation import resolved_class_weight
from tf_boosted.training.dataset.sources import ExampleSource, FitData, Reading
from tf_boosted.training.fit.fitter import Fitter, OneBatch
from tf_boosted.training.fit.loop import Schedule
from tf_boosted.training.fit.recorder import Recorder
from tf_boosted.training.losses.compiled_metrics import check_metric, resolve_metric
from tf_boosted.training.run import BoostingRate, Logs, Run
from tf_boosted.training.settings import Settings


def _flat_list(name: str, given: Any) -> tuple[Any, ...]:
    if given is not None and not isinstance(given, (list, tuple)):
        raise TypeError(f"{name} must be a list; received {given!r}.")
    return tuple(given or ())


def _report(logs: Logs, as_dict: bool) -> Any:
    values = list(logs.values())
    return logs if as_dict else values[0] if len(values) == 1 else values


def _is_symbolic(x: Any) -> bool:
    if isinstance(x, (dict, list, tuple)):
        return any(map(_is_symbolic, x.values() if isinstance(x, dict) else x[:1]))
    return isinstance(x, keras.KerasTensor)


class BoostedTreesModel(keras.Model):
    """The methods that every model has.

    Args:
        num_trees: The number of rounds at which training stops. A round adds one tree, or with
            `multi_class_strategy="tree_per_class"` one for each class. By default `fit` chooses
            it on held-out rows, unless something else says when to stop. A stream, and trees on a
            network's logits, get 150.
        preset: "accurate" blends several kinds of model, for a lower loss in about ten times
            the time.
        categorical_features: The names of numeric columns to treat as categories. Columns of
            text or of a category type are categories already.
        text_features: The names of columns of free text, which are read as sets of words.
        time_column: The name of a column of dates that orders the rows. Held-out rows are then
            always later than those trained on. The column stays a feature.
        group_column: The name of a column that says which customer, patient or site a row
            belongs to, if you will predict for new ones. Each group is then held out whole. The
            column is no feature unless `feature_columns` names it.
        sparse_absent: What a sparse column holds where it stores nothing: "zero" or "missing".
        weight_column_name: The name of a column that holds the rows' weights.
        preprocessing: A Keras layer, model or adapted `FeatureSpace` that makes the trees'
            columns from the raw ones. It is not trained, and is saved and exported with the model.
        feature_engineering_fn: A function of tensors, from `(features, labels)` to the same or
            from `features` to features. In prediction `labels` is None.
        output_leaf_index: Whether `predict` gives a dict of "predictions" and "leaf_index".
        override_global_step_value: The value that `global_step` takes when `num_trees` stops
            training.
        seed: The seed for sampling, noise, dropout, folds and shuffling.
        name: The model's name, as in Keras.
        dtype: "float64" for predictions in float64. Otherwise they are float32.
        trainable: If False, `fit` and `train_on_batch` refuse to run.
    """

    _is_constructed = False

    def __init__(
        self,
        settings: Settings,
        /,
        *,
        num_trees: int | None = None,
        preset: str | None = None,
        categorical_features: Sequence[Any] | None = None,
        text_features: Sequence[Any] | None = None,
        time_column: str | None = None,
        group_column: str | None = None,
        sparse_absent: str = "zero",
        weight_column_name: str | None = None,
        preprocessing: keras.layers.Layer | None = None,
        feature_engineering_fn: Callable[..., Any] | None = None,
        output_leaf_index: bool = False,
        override_global_step_value: int | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        fields, keras_arguments = arguments.split_keywords(type(self), kwargs)
        super().__init__(**keras_arguments)
        prelude = dataclasses.replace(
            settings.prelude,
            feature_engineering_fn=check_callable("feature_engineering_fn", feature_engineering_fn),
            weight_column=arguments.weight_column(settings.head, weight_column_name),
        )
        roles = arguments.column_roles(
            categorical_features, text_features, time_column, group_column
        )
        settings = dataclasses.replace(
            settings,
            prelude=arguments.with_preprocessing(prelude, preprocessing, roles),
            config=settings.config.replace(**fields),
            **roles,
            sparse_absent=check_choice("sparse_absent", sparse_absent, ("zero", "missing")),
            seed=check_integer("seed", seed, 0),
            # Trees give float32 under a mixed-precision policy: there is nothing to gain from less.
            dtype="float64" if self.variable_dtype == "float64" else "float32",
        )
        settings = arguments.with_preset(settings, preset)
        self.supports_jit = False
        accept_raw_inputs(self)
        # Checkpoints go by the names of these attributes, and lists of weights by their order.
        self.global_step = step = self._add_counter("global_step")
        store, steps = StateStore(), Counter(step)
        for name, weight in store.weights.items():
            setattr(self, f"ensemble_{name}", weight)
        self.given_layers = GivenLayers.among(
            [*vars(prelude).values(), *vars(settings.head).values(), preprocessing]
        )
        if self.given_layers is not None:
            store.on_assigned = self.given_layers.refresh
            if not self.trainable:
                self.given_layers.trainable = False
        self.built = True  # The weights are fixed from here, so a new model can load any other's.
        recorder = Recorder(store)
        self._model_weights = ModelWeights(store, steps, settings.head, self.given_layers, recorder)
        self._saved_widths = OutputWidths()  # A saved parent is wired up before it has weights.
        self._own_loss: Any = None  # An imported model's, which `compile` keeps unless given one.
        self.num_trees = num_trees
        self.output_leaf_index = output_leaf_index
        self.override_global_step_value = override_global_step_value
        with outside_strategy(), tf.device("/CPU:0"):
            self.boosting_rate = BoostingRate(settings.config.learning_rate, lambda: step)
            super().compile(optimizer=self.boosting_rate, jit_compile=False, auto_scale_loss=False)
        run = Run(settings, store, self.boosting_rate, steps, team_of(self.distribute_strategy))
        self._fitter = Fitter(run, self.distribute_strategy, recorder)
        self._is_constructed = True

    def _add_counter(self, name: str) -> keras.Variable:
        with outside_strategy(), tf.device("/CPU:0"):
            return self.add_weight((), np.zeros, "int64", trainable=False, name=name)

    @property
    def _chosen(self) -> Settings:
        return self._fitter.run.settings

    def _learned(self) -> State:
        return self._fitter.run.store.state

    def _as_trained(self) -> TrainedModel:
        return self._fitter.run.trained()

    def _label_spec(self) -> LabelSpec | None:
        metadata = self._learned().metadata
        return self._chosen.head.declared() if metadata is None else metadata.labels

    def _widths(self) -> OutputWidths:
        spec, state = self._label_spec(), self._learned()
        if state.metadata is not None:
            leaf_width = state.num_leaf_columns if self.output_leaf_index else None
            return OutputWidths(state.known.labels.num_outputs, leaf_width)
        saved = self._saved_widths
        return saved if spec is None else dataclasses.replace(saved, output_width=spec.num_outputs)

    # Settings.

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "history" and value is not None and value is vars(self).get(name):
            return  # History assigns itself after every round, and Keras's tracking is slow.
        model_class: type = type(self)
        # A user's subclass may have attributes of its own under any names.
        is_ours = model_class.__module__.startswith("tf_boosted.")
        if name in ASSIGNABLE:
            self._set(name, ASSIGNABLE[name](name, value))
        elif not self._is_constructed:
            self._set(name, value)
        elif name in ("optimizer", "dnn_optimizer"):
            if value is not None and value is not getattr(self, name, None):
                self._use_optimizer(value)
        elif name == "run_eagerly":
            self._fitter.run = self._fitter.run.with_settings(run_eagerly=bool(value))
            self._set(name, value)
        elif is_ours and (remedy := remedy_for(model_class, name)):
            raise AttributeError(f"Assigning {name} to a model would have no effect. {remedy}")
        else:
            self._set(name, value)

    if not TYPE_CHECKING:  # Or a type checker would accept any name.

        def __getattr__(self, name: str) -> Any:
            return hints.missing_attribute(self, name, is_estimator=False)

    def _set(self, name: str, value: Any) -> None:
        """Assigns without a check."""
        super().__setattr__(name, value)

    @property
    def num_trees(self) -> int | None:
        """The number of rounds at which training stops. Raise it to train further."""
        return self._num_trees

    @num_trees.setter
    def num_trees(self, value: int | None) -> None:
        self._num_trees = value

    @property
    def learner_config(self) -> LearnerConfig:
        """The settings as given, keywords included. Those left to the data stay None here."""
        return self._chosen.config

    @property
    def examples_per_layer(self) -> int | Callable[[int], int] | None:
        """As given; None for a model that trains in memory."""
        return self._chosen.examples_per_layer

    @property
    def center_bias(self) -> bool:
        """Whether the trees start from the best constant."""
        return self._chosen.center_bias

    @property
    def num_rounds(self) -> int:
        """The number of finished boosting rounds: of trees, unless there is one for each class."""
        return self._learned().ensemble.num_rounds

    @property
    def num_finalized_trees(self) -> int:
        """`num_rounds`, and one more once the bias has been centred."""
        return self.num_rounds + self._learned().centred

    @property
    def num_attempted_trees(self) -> int:
        """Rounds begun, with the bias, a stream's warm-up, and rounds that found no split."""
        return self._learned().num_attempts

    def _shared_arguments(self) -> dict[str, Any]:
        settings = self._chosen
        return {
            "dtype": settings.dtype,
            "num_trees": self.num_trees,
            "output_leaf_index": self.output_leaf_index,
            "override_global_step_value": self.override_global_step_value,
            "preset": settings.preset,
            "seed": settings.seed,
            "categorical_features": settings.categorical_features,
            "text_features": settings.text_features,
            "time_column": settings.time_column,
            "group_column": settings.group_column,
            "sparse_absent": settings.sparse_absent,
            "weight_column_name": settings.prelude.weight_column,
            "preprocessing": getattr(settings.prelude.preprocessing, "layer", None),
            "feature_engineering_fn": settings.prelude.feature_engineering_fn,
        }

    def get_config(self) -> dict[str, Any]:
        own = {"name": self.name, "trainable": self.trainable, **self._widths().get_config()}
        return arguments.serialized(**own, **self._shared_arguments())

    def _head_config(self) -> dict[str, Any]:
        """Most models take their head's arguments as their own."""
        return self._chosen.head.get_config()

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BoostedTreesModel":
        config = dict(config)
        widths = OutputWidths(config.pop("output_width", None), config.pop("leaf_width", None))
        model = cls(**arguments.arguments_from_config(config, custom_objects))  # type: ignore[call-arg]
        model._saved_widths = widths
        return model

    @outside_strategy()
    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Sequence[Any] | None = None,
        weighted_metrics: Sequence[Any] | None = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Sets the metrics, and any loss in place of the model's own. Calling it is optional.

        Args:
            optimizer: Trees need none, and ignore it with a warning. In a combined model it trains
                the network.
            loss: A Keras loss, its name, or a function of `(labels, predictions)` that gives a
                value for each row.
            loss_weights: Must be None, as there is one loss.
            metrics: A list of Keras metrics or their names. "auc" is the exact `tfbt.metrics.AUC`.
            weighted_metrics: The same, for metrics that use the rows' weights.
            run_eagerly: Whether your own loss and metrics run eagerly, for debugging.
            steps_per_execution: Has no effect.
            jit_compile: Has no effect, as trees are never compiled by XLA.
            auto_scale_loss: Has no effect.

        Example:
            ```python
            model.compile(metrics=["accuracy", "auc"])
            ```
        """
        if loss_weights is not None:
            raise ValueError("A tree model has one loss, so it takes no loss_weights.")
        if loss is not None:
            self._chosen.head.check_compiled_loss()
        loss = self._own_loss if loss is None else loss
        metrics = _flat_list("metrics", metrics)
        weighted = _flat_list("weighted_metrics", weighted_metrics)
        for metric in (*metrics, *weighted):
            resolved, source = resolve_metric(metric, multi_class=False)
            check_metric(resolved, source, self._chosen.head)
            make_local(resolved)
        self._fitter.run = self._fitter.run.with_settings(
            loss=None if loss is None else keras.losses.get(loss),
            metrics=metrics,
            weighted_metrics=weighted,
            run_eagerly=bool(run_eagerly),
        )
        self._set("loss", loss)
        if optimizer is not None and optimizer is not self.boosting_rate:
            self._use_optimizer(optimizer)
        if jit_compile is True:
            warn("Trees are not compiled by XLA, so jit_compile=True is ignored.")

    def _use_optimizer(self, optimizer: Any) -> None:
        rate = self._fitter.run.learning_rate()
        warn(
            "Trees are not trained by an optimizer, so it is ignored. The learning rate stays "
            f"{rate:.4g}; set it with the model's learning_rate argument."
        )

    def get_compile_config(self) -> dict[str, Any]:
        settings = self._chosen
        return arguments.serialized(
            loss=self.loss,
            metrics=settings.metrics,
            weighted_metrics=settings.weighted_metrics,
            run_eagerly=settings.run_eagerly,
            own_loss=self._own_loss,
        )

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = configs.deserialize(config)
        self._own_loss = config.pop("own_loss", None)
        self.compile(**config)

    # Training.

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        metadata = self._learned().metadata
        compiled = metadata and self._fitter.run.metrics(metadata.labels)
        return [*super().metrics, *([compiled.group] if compiled else [])]

    def get_metrics_result(self) -> dict[str, Any]:
        return dict(self._fitter.logs)

    def reset_metrics(self) -> None:
        super().reset_metrics()
        self._fitter.record(dict.fromkeys(self._fitter.logs, 0.0))

    def _check_trainable(self) -> None:
        if not self.trainable:
            raise ValueError("This model is frozen. To train it, set model.trainable = True.")

    def _tree_limit(self) -> StopAfterNTrees | None:
        """The callback that `num_trees` stands for."""
        if self.num_trees is None:
            return None
        limit = StopAfterNTrees(self.num_trees, self.override_global_step_value)
        limit.set_model(self)
        return limit

    @hints.hinting
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
        *,
        cache: str | os.PathLike[str] | None = None,
    ) -> keras.callbacks.History:
        """Trains the model, or adds trees to one that is trained already.

        Training stops at `num_trees`, after `epochs`, or when a callback such as EarlyStopping says
        so. With none of these, `fit` holds rows out to choose the number of trees.

        Args:
            x: The features: a DataFrame, an array, a dict of columns or a sparse matrix. Or batches
                of `(x, y)` or `(x, y, weights)` from a `tf.data.Dataset`, a `PyDataset` or a
                generator, which are read once. Or an Arrow dataset, or an iterator of DataFrames.
            y: The labels, unless the batches hold them. Or the name of their column in `x`, as an
                Arrow dataset or an iterator of DataFrames needs.
            batch_size: The rows in a batch of a stream or of a network. Otherwise it has no effect.
            epochs: The number of boosting rounds to add. With `examples_per_layer` an epoch is a
                pass over the data, and in a combined model `epochs` limits only the network.
            verbose: 0 is silent, 1 shows a progress bar, and 2 prints only its last line.
            callbacks: A list of Keras callbacks. In memory they see each round as an epoch.
            validation_split: The share of the rows to validate on: the latest, whole groups, or
                otherwise the last.
            validation_data: `(x, y)`, `(x, y, weights)` or a dataset to validate on. If `y` is a
                name, it may also be tables that have that column.
            shuffle: Whether the batches of a stream or of a network are drawn in a random order.
            class_weight: A dict from a class to the weight of its rows, or "balanced" to give every
                class the same total weight. Validation rows are not reweighted.
            sample_weight: A weight for each row.
            initial_epoch: The number of the first epoch.
            steps_per_epoch: How many batches of a dataset to read, or with `examples_per_layer` how
                many make an epoch.
            validation_steps: How many batches of a validation dataset to read.
            validation_batch_size: Has no effect.
            validation_freq: Validates after every so many epochs, or after those in a list.
            cache: A folder that holds the binned rows in place of memory, for very large data.

        Returns:
            A `keras.callbacks.History`, whose `history` has the logs of each epoch.

        Example:
            ```python
            stop = keras.callbacks.EarlyStopping(patience=20, restore_best_weights=True)
            model = tfbt.GradientBoostedDecisionTreeClassifier()
            history = model.fit(x, y, validation_split=0.2, callbacks=[stop])
            print(model.num_rounds, min(history.history["val_loss"]))
            ```
        """

        def read(settings: Settings, team: Team, reading: Reading) -> FitData:
            given = x, y, sample_weight, steps_per_epoch, "steps_per_epoch"
            source = ExampleSource(settings, team, *given, reading=reading)
            validation = None
            if validation_data is not None:
                validation = source.for_validation(validation_data, validation_steps)
            elif validation_split:
                validation = source.split_off(validation_split)
            always = isinstance(validation_freq, int) and validation_freq == 1
            by_class = resolved_class_weight(self._fitter.run, source, class_weight)
            return FitData(source, validation, by_class, batch_size, shuffle, always)

        with self._fitter.together(
            self,
            batch_size=batch_size,
            shuffle=shuffle,
            class_weight=sorted(map(str, class_weight.items()))
            if isinstance(class_weight, Mapping)
            else str(class_weight),
            steps_per_epoch=steps_per_epoch,
            validation_split=validation_split,
            validation_data="none" if validation_data is None else "some",
        ):
            self._check_trainable()
            batch_size = check_optional_integer("batch_size", batch_size, 1)
            if self.num_trees is None and self.override_global_step_value is not None:
                warn("override_global_step_value has no effect without num_trees.")
            limit = self._tree_limit()
            schedule = Schedule(callbacks, epochs, initial_epoch, validation_freq, verbose, limit)
            return self._fitter.fit(self, schedule, read, cache)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Takes one step: a round, or with `examples_per_layer` a batch towards the next layer.

        Once the model has its `num_trees`, this sets `model.stop_training` and only evaluates.

        Args:
            x: The batch's features.
            y: Its labels.
            sample_weight: A weight for each row.
            class_weight: A dict from a class to the weight of its rows.
            return_dict: Whether to give the results by name.

        Returns:
            The loss, or a list of the loss and the metrics.

        Example:
            ```python
            model = tfbt.GradientBoostedDecisionTreeClassifier(examples_per_layer=500, num_trees=2)
            while not model.stop_training:
                model.train_on_batch(x, y)
            ```
        """
        with self._fitter.together(self):
            self._check_trainable()
            batch = OneBatch((x, y, sample_weight), class_weight, self._tree_limit())
            logs = self._fitter.train_on_batch(self, batch)
        return _report(self._fitter.record(logs), return_dict)

    def stop_growing(self, override_global_step_value: int | None = None) -> None:
        """Stops training from a callback. A stream's unfinished tree is pruned and kept.

        Args:
            override_global_step_value: A value for `global_step` to take.
        """
        self._fitter.stop_growing(override_global_step_value)
        self.stop_training = True

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """Computes the loss and the compiled metrics, exactly.

        Args:
            x: Rows, in any form that `fit` takes.
            y: Their labels, unless `x` holds them.
            batch_size: Has no effect.
            verbose: 0 is silent.
            sample_weight: A weight for each row.
            steps: How many batches of a dataset to read.
            callbacks: A list of Keras callbacks.
            return_dict: Whether to give the results by name.

        Returns:
            The loss, or a list of the loss and the metrics.

        Example:
            ```python
            model.compile(metrics=["accuracy"])
            loss, accuracy = model.evaluate(x, y)
            ```
        """
        with self._fitter.together(self):
            logs = self._fitter.evaluate(self, (x, y, sample_weight), steps, callbacks, verbose)
        return _report(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    def calibrate(self, x: Any, y: Any = None, sample_weight: Any = None) -> None:
        """Fits the model's uncertainty to rows that it was not trained on.

        A classifier's probabilities are rescaled, a regressor gains `predict_interval`, and a
        survival model's curves are estimated anew. That holds for new rows that are like these.
        The calibration is saved with the model, and dropped by any further training.

        Args:
            x: Rows, in any form that `fit` takes.
            y: Their labels, unless `x` holds them.
            sample_weight: A weight for each row.

        Example:
            ```python
            model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=20)
            model.fit(x[::2], y[::2], class_weight="balanced")
            model.calibrate(x[1::2], y[1::2])
            ```
        """
        with self._fitter.together(self):
            self._fitter.calibrate((x, y, sample_weight))

    # Predicting.

    predict = predicting.predict
    predict_on_batch = predicting.predict_on_batch
    predict_logits = predicting.predict_logits
    predict_proba = predicting.predict_proba
    predict_classes = predicting.predict_classes
    predict_interval = predicting.predict_interval
    predict_survival = predicting.predict_survival
    predict_leaf_index = predicting.predict_leaf_index

    def build(self, input_shape: Any = None) -> None:
        """Does nothing: the weights exist from the start, and `fit` learns the input's form."""

    @delays_exit
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly() and not _is_symbolic(inputs):
            # Keras would take tables and lists apart, element by element.
            return self.call(inputs)
        # Keras would pass a parent's `training` on to any layer that the model was given.
        return super().__call__(inputs, **{**kwargs, "training": False})

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if tf.executing_eagerly():
            return tf.nest.map_structure(tf.convert_to_tensor, self.predict(inputs))
        if self._learned().metadata is None:
            return self._saved_widths.stand_ins(inputs, self._chosen.dtype, self.output_leaf_index)
        return traced_outputs(
            self._fitter.run.store, self._as_trained(), inputs, self.output_leaf_index
        )

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return self._widths().specs(inputs, self._chosen.dtype, self.output_leaf_index)

    # Explaining.

    explain = explaining.explain
    feature_importances = explaining.feature_importances
    partial_dependence = explaining.partial_dependence
    column_shape = explaining.column_shape
    plot_tree = explaining.plot_tree
    plot_importances = explaining.plot_importances
    plot_partial_dependence = explaining.plot_partial_dependence
    plot_column_shape = explaining.plot_column_shape
    plot_learning_curve = explaining.plot_learning_curve
    summary = describing.summary
    report = describing.report
    _repr_html_ = describing._repr_html_

    # Saving.

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = formats.SAVED_MODEL,
        verbose: bool | None = None,
        input_signature: Any = None,
        *,
        native_op: bool = False,
        like: str | os.PathLike[str] | None = None,
        warmup_data: Any = None,
        coverage: float | None = None,
    ) -> None:
        """Writes the model in a form that takes raw columns and runs without this package.

        Args:
            filepath: A folder for a SavedModel, and otherwise a file. An earlier export there is
                replaced only once the new one is whole.
            format: "tf_saved_model", "litert", "onnx" or "json".
            verbose: Whether to list the inputs. By default, yes.
            input_signature: A `tf.TensorSpec` for the matrix, or a dict of them by column, in
                place of the types that the model would choose.
            native_op: Whether a SavedModel runs the trees with the package's own op. That is
                faster, but whatever loads it must load the op library first.
            like: An earlier SavedModel, whose signature this one keeps, or says why it cannot.
            warmup_data: Rows, or serialised `tf.train.Example` records, that TensorFlow Serving
                runs before it takes any traffic.
            coverage: That of the "interval" output of a calibrated regressor. By default, 0.9.

        Example:
            ```python
            model.export("serving/1")
            ```
        """
        path, model = os.fspath(filepath), self._fitter.run.trained(self._fitter.finished_state())
        options = formats.Options(native_op, like, warmup_data, coverage)
        message = formats.export(
            model, path, format, input_signature, self.output_leaf_index, options
        )
        if verbose is None or verbose:
            print(message)

    def get_weights(self) -> list[np.ndarray]:
        return self._model_weights.get(lend=self._fitter.is_fitting)

    def set_weights(self, weights: Sequence[Any]) -> None:
        self._model_weights.set(weights)

    def save_own_variables(self, store: Any) -> None:
        self._model_weights.save(store, self._fitter.finished_state())

    def load_own_variables(self, store: Any) -> None:
        self._model_weights.load(store)

    def save(self, filepath: Any, overwrite: bool = True, zipped: Any = None, **kwargs: Any) -> Any:
        configs.check_saveable(self)  # Before a file is touched.
        if str(filepath).endswith((".h5", ".hdf5")):
            raise ValueError("Save to a path that ends in .keras, or call save_weights.")
        with replacing_file(filepath, ".keras", overwrite and zipped is not False) as path:
            return super().save(path, overwrite=overwrite, zipped=zipped, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> Any:
        with replacing_file(
            filepath, ".weights.h5", overwrite and not any(kwargs.values())
        ) as path:
            return super().save_weights(path, overwrite=overwrite, **kwargs)

    def __reduce__(self) -> Any:
        return configs.for_pickle(self, super().__reduce__)


_KERAS_DEFAULTS = {"name": None, "dtype": None, "trainable": True}
SHARED_ARGUMENTS = signatures.arguments_of(BoostedTreesModel, LearnerConfig) | signatures.keywords(
    _KERAS_DEFAULTS, ModelKeywords, BoostedTreesModel.__doc__
)


def trained_model(model: BoostedTreesModel) -> TrainedModel:
    """For the package's own wrappers."""
    return model._as_trained()
