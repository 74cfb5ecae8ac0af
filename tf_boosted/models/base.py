"""What all tree models share: their arguments, `compile`, `fit` and `evaluate`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_boosted import _configs, _given_layers
from tf_boosted._checks import check_optional_integer, warn
from tf_boosted._head import Head
from tf_boosted._keras_internals import make_local, outside_strategy
from tf_boosted._shutdown import delaying_exit
from tf_boosted.config import LearnerConfig
from tf_boosted.distribute.coordinator import CoordinatedTrainer
from tf_boosted.distribute.strategies import has_parameter_servers, team_of
from tf_boosted.models import arguments
from tf_boosted.models.assignment import TreeSettingsModel
from tf_boosted.training import chief, evaluation
from tf_boosted.training.conventions import settings_of
from tf_boosted.training.epochs import StreamTrainer
from tf_boosted.training.loop import FitLoop, Trainer, own_limit
from tf_boosted.training.memory import MemoryTrainer
from tf_boosted.training.optimizer import BoostingRate
from tf_boosted.training.overheads import increment, read_scalar
from tf_boosted.training.ranking import QueryTask
from tf_boosted.training.scorecard import resolve_metric
from tf_boosted.training.sources import Feed, Source
from tf_boosted.training.streaming import StreamLearner
from tf_boosted.training.task import Task

_SHARED_PLAN_FIELDS = ("examples_per_layer", "center_bias", "seed", "dtype")


@dataclasses.dataclass
class _Session:
    """State that is kept where Keras will not track it."""

    stream: StreamLearner | None = None
    own_loss: Any = (
        None  # An imported model's objective, which `compile` keeps unless given a loss.
    )
    step_override: int | None = None  # Set when a tree limit has stopped the present `fit`.
    logs: evaluation.Logs = dataclasses.field(default_factory=dict)  # The latest.


def _flat_list(name: str, given: Any) -> tuple[Any, ...]:
    if given is not None and not isinstance(given, (list, tuple)):
        raise TypeError(f"{name} must be a list; received {given!r}.")
    return tuple(given or ())


class BoostedTreesModel(TreeSettingsModel):
    """Gradient boosted trees. `docs/settings.md` describes the arguments."""

    def __init__(
        self,
        head: Head,
        learner_config: LearnerConfig | None = None,
        examples_per_layer: int | Callable[[int], int] | None = None,
        make_task: Callable[..., Task] = Task,
        /,
        *,
        num_trees: int | None = None,
        center_bias: bool = True,
        feature_columns: Sequence[Any] | None = None,
        categorical_features: Sequence[Any] | None = None,
        sparse_absent: str = "zero",
        weight_column_name: str | None = None,
        offset_column_name: str | None = None,
        feature_engineering_fn: Callable[..., Any] | None = None,
        logits_modifier_function: Callable[..., Any] | None = None,
        output_leaf_index: bool = False,
        override_global_step_value: int | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        config, keras_arguments = arguments.split_keywords(type(self), learner_config, kwargs)
        task = make_task(
            **arguments.task_arguments(
                head,
                feature_columns=feature_columns,
                categorical_features=categorical_features,
                sparse_absent=sparse_absent,
                weight_column_name=weight_column_name,
                offset_column_name=offset_column_name,
                feature_engineering_fn=feature_engineering_fn,
                logits_modifier_function=logits_modifier_function,
            )
        )
        super().__init__(**keras_arguments)
        plan = arguments.make_plan(
            config, task, examples_per_layer, center_bias, seed, self.variable_dtype
        )
        self._plan = dataclasses.replace(plan, team=team_of(self.distribute_strategy))
        self._session = _Session()
        self._keep_layers([*vars(task).values(), *vars(head).values()])
        self.num_trees = num_trees
        self.output_leaf_index = output_leaf_index
        self.override_global_step_value = override_global_step_value
        step = self.global_step
        with outside_strategy(), tf.device("/CPU:0"):
            self.boosting_rate = BoostingRate(config.learning_rate, lambda: step)
            super().compile(optimizer=self.boosting_rate, jit_compile=False, auto_scale_loss=False)
        self._is_constructed = True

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
        return self._plan.config

    @property
    def examples_per_layer(self) -> int | Callable[[int], int] | None:
        """As given; None for a model that trains in memory."""
        return self._plan.examples_per_layer

    @property
    def center_bias(self) -> bool:
        """Whether the trees start from the best constant."""
        return self._plan.center_bias

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self._plan.dtype,
            "trainable": self.trainable,
            "num_trees": self.num_trees,
            "output_leaf_index": self.output_leaf_index,
            "override_global_step_value": self.override_global_step_value,
            "output_width": self._output_width(),
            **arguments.plan_config(self._plan),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> BoostedTreesModel:
        config = dict(config)
        width = config.pop("output_width", None)
        model = cls(**arguments.arguments_from_config(config, custom_objects))  # type: ignore[call-arg]
        model._saved_width = width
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
        """Optional. Sets the metrics, and any Keras loss or callable in place of the task's own.

        `run_eagerly` applies to those. Trees need no optimizer and are never compiled by XLA.
        """
        if loss_weights is not None:
            raise ValueError("A tree model has one loss, so it takes no loss_weights.")
        if loss is not None and isinstance(self._plan.task, QueryTask):
            raise ValueError("loss and query_column cannot be combined: queries use LambdaMART.")
        loss = self._session.own_loss if loss is None else loss
        metrics, weighted = (
            _flat_list("metrics", metrics),
            _flat_list("weighted_metrics", weighted_metrics),
        )
        for metric in (*metrics, *weighted):
            make_local(resolve_metric(metric, multi_class=False)[0])
        self._plan = dataclasses.replace(
            self._plan,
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
        warn(
            "Trees are not trained by an optimizer, so it is ignored. The learning rate stays "
            f"{self._learning_rate():.4g}; set it with the model's learning_rate argument."
        )

    def get_compile_config(self) -> dict[str, Any]:
        plan = self._plan
        given = {
            "loss": self.loss,
            "metrics": plan.metrics,
            "weighted_metrics": plan.weighted_metrics,
        }
        saved = {k: _given_layers.serialize(k, v) for k, v in given.items()}
        own = _configs.serialize("loss", self._session.own_loss)
        return {**saved, "run_eagerly": plan.run_eagerly, "own_loss": own}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = _configs.deserialize(config)
        self._session.own_loss = config.pop("own_loss", None)
        self.compile(**config)

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        metadata = self._store.state.metadata
        scorecard = metadata and self._plan.scorecard(metadata.labels)
        return [*super().metrics, *([scorecard.group] if scorecard else [])]

    def get_metrics_result(self) -> dict[str, Any]:
        return dict(self._session.logs)

    def reset_metrics(self) -> None:
        super().reset_metrics()
        self._record(dict.fromkeys(self._session.logs, 0.0))

    def _record(self, logs: evaluation.Logs) -> evaluation.Logs:
        """Keeps a copy for `get_metrics_result`, since callbacks add to the logs."""
        self._session.logs = dict(logs)
        return logs

    def _check_trainable(self) -> None:
        if not self.trainable:
            raise ValueError("This model is frozen. To train it, set model.trainable = True.")

    def _learning_rate(self) -> float:
        return float(read_scalar(self.boosting_rate.learning_rate))

    def _optimizers(self) -> list[keras.optimizers.Optimizer]:
        return [self.boosting_rate]

    def _settings(self) -> dict[str, Any]:
        """What all workers must have in common."""
        plan = self._plan
        metrics = (*plan.metrics, *plan.weighted_metrics)
        return {
            "the class of the model": type(self).__name__,
            **vars(plan.config),
            **vars(plan.task),
            **{name: getattr(plan, name) for name in _SHARED_PLAN_FIELDS},
            "loss": (getattr(plan.loss, "__name__", type(plan.loss)), settings_of(plan.loss)),
            "metrics": [getattr(metric, "__name__", type(metric)) for metric in metrics],
        }

    @contextlib.contextmanager
    def _as_team(self, **given: Any) -> Iterator[None]:
        """Surrounds each call that all workers make together, with arguments that must match."""
        team = self._plan.team
        with delaying_exit(), outside_strategy(), team.together():
            if team.size > 1:
                team.agree({**self._settings(), **given})
                chief.follow(team, self)
            yield

    def _count_step(self) -> None:
        increment(self.global_step)

    def _stop_growing(self, step_override: int | None) -> None:
        """What StopAfterNTrees does when its rule is met."""
        if self._store.state.trees.has_unfinished:
            self._stream_learner().finish_round()
        if step_override is not None:
            self.global_step.assign(step_override)
            self._session.step_override = step_override
        self.stop_training = True

    def _stream_learner(self) -> StreamLearner:
        session = self._session
        if session.stream is None or session.stream.plan is not self._plan:
            session.stream = StreamLearner(self._store, self._plan, self._learning_rate)
        return session.stream

    def _trainer(self, feed: Feed) -> Trainer:
        if self.examples_per_layer is None:
            return MemoryTrainer(self._store, self._plan, self._learning_rate, feed)
        return StreamTrainer(self._store, self._stream_learner(), feed)

    def _loop(self, *arguments: Any) -> FitLoop:
        return FitLoop(self, *arguments)

    def _trainer_for_fit(self, loop: Any, feed: Feed) -> Trainer:
        strategy = self.distribute_strategy
        if not has_parameter_servers(strategy):
            return self._trainer(feed)
        if self.examples_per_layer is None:
            raise ValueError(
                "Parameter servers train on a stream. Set examples_per_layer, or train in memory "
                "with MultiWorkerMirroredStrategy."
            )
        learner = self._stream_learner()
        return CoordinatedTrainer(self._store, learner, feed, strategy, self.global_step)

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
    ) -> keras.callbacks.History:
        """Adds trees until `num_trees` or `epochs` is reached; with neither, a default number.

        In memory an epoch is one boosting round, a dataset is read once, and `batch_size` and
        `shuffle` have no effect. With `examples_per_layer` an epoch is one pass over the data.
        `docs/training.md` has the details.
        """
        with self._as_team(
            batch_size=batch_size,
            shuffle=shuffle,
            class_weight=sorted(map(str, class_weight.items()))
            if isinstance(class_weight, Mapping)
            else None,
            steps_per_epoch=steps_per_epoch,
            validation_split=validation_split,
            validation_data="none" if validation_data is None else "some",
        ):
            self._check_trainable()
            batch_size = check_optional_integer("batch_size", batch_size, 1)
            loop = self._loop(callbacks, epochs, initial_epoch, validation_freq, verbose)
            if loop.is_complete():
                history = keras.callbacks.History()
                history.set_model(self)
                history.on_train_begin()
                return history
            task, team, validation = self._reading_task(), self._plan.team, None
            source = Source(task, x, y, sample_weight, steps_per_epoch, "steps_per_epoch", team)
            if validation_data is not None:
                validation = Source.for_validation(task, team, validation_data, validation_steps)
            elif validation_split:
                validation = source.split_off(validation_split)
            if not loop.has_tree_limit:
                source.check_ends()
            self._run(loop, Feed(source, validation, class_weight, batch_size, shuffle))
        return self.history

    def _run(self, loop: FitLoop, feed: Feed) -> None:
        trainer = self._trainer_for_fit(loop, feed)
        self._session.step_override, self._lends_weights = None, True
        try:
            loop.run(trainer, has_validation=feed.validation is not None)
        finally:
            self._lends_weights = False
            trainer.close()
        if self._session.step_override is not None:  # EarlyStopping may have restored an old step.
            self.global_step.assign(self._session.step_override)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """One step: with `examples_per_layer` it adds to the layer, and otherwise it is a round.

        Sets `model.stop_training` once the model has its `num_trees`, and then only evaluates.
        """
        with self._as_team():
            self._check_trainable()
            logs = self._train_on((x, y, sample_weight), class_weight)
        return report(self._record(logs), return_dict)

    def _train_on(self, data: tuple[Any, Any, Any], class_weight: Any) -> evaluation.Logs:
        plan, limit = self._plan, own_limit(self)
        source = Source(plan.task, *data, team=plan.team)
        self.stop_training = limit is not None and limit.is_reached()
        if self.stop_training:
            return evaluation.evaluate(self._store.state, plan, source.one_pass())
        trainer = self._trainer(Feed.of_batch(source, plan.team, class_weight))
        trainer.start()
        (logs,) = [trainer.step(batch) for batch in trainer.epoch()]
        trainer.end_epoch()
        self._count_step()
        if limit is not None:
            limit.on_train_batch_end(0)
        return logs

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
        """The loss and the compiled metrics, exactly. `batch_size` has no effect."""
        plan = self._plan
        with self._as_team():
            batches = Source(plan.task, x, y, sample_weight, steps, team=plan.team).one_pass()
            listeners = keras.callbacks.CallbackList(
                self._heeded(chief.own_callbacks(plan.team, callbacks)),
                add_progbar=verbose != 0,
                model=self,
                verbose=verbose,
                epochs=1,
                steps=1,
            )
            listeners.on_test_begin()
            listeners.on_test_batch_begin(0)
            logs = self._record(evaluation.evaluate(self._store.state, plan, batches))
            listeners.on_test_batch_end(0, logs)
            listeners.on_test_end(logs)
        return report(logs, return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)


def report(logs: evaluation.Logs, as_dict: bool) -> Any:
    values = list(logs.values())
    return logs if as_dict else values[0] if len(values) == 1 else values
