"""The network's phase of a combined model's `fit`."""

from __future__ import annotations

import dataclasses
import json
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._checks import BoostedTreesWarning
from tf_boosted.data.examples import Examples
from tf_boosted.data.schema import ColumnSpec, Schema, infer_schema
from tf_boosted.data.table import Table
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.network.task import OFFSETS
from tf_boosted.training import chief, evaluation, preparation
from tf_boosted.training.autodiff import AutodiffObjective
from tf_boosted.training.epochs import StreamTrainer
from tf_boosted.training.sources import Feed
from tf_boosted.training.tracing import graph_maker


def default_batch_size(num_rows: int) -> int:
    return int(np.clip(num_rows // 100, 32, 512))


class NetworkLearner:
    """Takes gradient steps, as StreamLearner takes boosting steps."""

    def __init__(self, model: Any) -> None:
        self._model, self.plan = model, model._plan
        self._task = self.plan.task.raw()
        wrap = graph_maker(self.plan.run_eagerly)
        self._descend_alone = wrap(self._descend)
        self._own_gradients, self._apply_pooled = wrap(self._gradients), wrap(self._apply)

    def close(self) -> None:
        """There is nothing native to free."""

    def publish(self) -> None:
        """Every step is in the weights already."""

    def settle(self, examples: Examples, class_weight: Any) -> None:
        """Sizes the network for the first data, and checks all it can before training."""
        model, plan = self._model, self.plan
        examples = preparation.weighted_rows(examples, plan.team)
        spec = preparation.describe_labels(plan, examples)
        plan.objective(spec)
        examples = preparation.weighted_rows(
            preparation.with_class_weights(examples, class_weight, spec), plan.team
        )
        items = self._task.items(examples, spec)
        # Before the network is sized, which cannot be undone.
        if plan.task.feature_columns:
            self._check_tree_columns(items.table.take(slice(2)))
        description = model._network.describe(items, self._task, spec)
        plan.team.agree({"the network's inputs": description})
        model._describe_network(np.frombuffer(json.dumps(description).encode(), np.uint8))
        self._check_tree_columns(plan.task.extend(examples.take(slice(2))).table)
        # Until the trees have seen data, the model's state knows only its labels.
        nothing = Schema(
            (ColumnSpec(OFFSETS, None, "empty"),), {OFFSETS: spec.num_outputs}, True, False
        )
        # Adam is indifferent to the scale of gradients only while they are far from its epsilon.
        weight = len(examples) if examples.weights is None else examples.weights.sum()
        unit = float(plan.team.sum(weight)) / plan.team.count(len(examples))
        model._store.commit(State(Metadata(nothing, spec, {}, unit), np.zeros(spec.num_outputs)))
        chief.follow(plan.team, model)

    def _check_tree_columns(self, table: Table) -> None:
        task = self.plan.task
        table = table.without(task.reserved_columns)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BoostedTreesWarning)  # A few rows say little.
            infer_schema(
                table, task.select(table), task.categorical_features, True, "tree_feature_columns"
            )

    def _gradients(self, inputs: Any, labels: tf.Tensor, weights: tf.Tensor) -> tuple[Any, ...]:
        model, plan = self._model, self.plan
        network, spec = model._ready_network(), model._store.state.known.labels
        objective = AutodiffObjective(self._task, spec, plan.loss, plan.dtype, True, plan.team)
        variables = network.layer.trainable_variables
        with tf.GradientTape() as tape:
            logits = tf.cast(network.forward(inputs, training=True)[0], plan.dtype)
            total = tf.reduce_sum(objective.losses(logits, labels, None, "train") * weights)
            loss = total / tf.cast(tf.size(weights), total.dtype)
            loss += sum(tf.cast(penalty, loss.dtype) for penalty in network.layer.losses)
            loss = model.dnn_optimizer.scale_loss(loss)
        return total, logits, tape.gradient(loss, variables)

    def _apply(self, gradients: list[Any]) -> tf.Tensor:
        model, optimizer = self._model, self._model.dnn_optimizer
        # A ReLU can hide NaN from the output, while its gradient still ruins the weights.
        is_sound = tf.math.is_finite(tf.linalg.global_norm([g for g in gradients if g is not None]))
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            # It finds its scale by overflowing: it then skips the step, and halves the scale.
            is_sound |= optimizer.scale_loss(1.0) > 1
        if is_sound:
            optimizer.apply(gradients, model.dnn.trainable_variables)
        return is_sound

    def _descend(self, *arguments: Any) -> tuple[Any, ...]:
        total, logits, gradients = self._gradients(*arguments)
        return total, logits, self._apply(gradients)

    def _descend_together(self, arguments: tuple[Any, ...], share: float) -> tuple[Any, ...]:
        """Averages the gradients, and moving statistics too, by each worker's share of the rows."""
        layer = self._model.dnn
        trained = layer.trainable_variables
        moving = [v for v in layer.non_trainable_variables if "float" in v.dtype]
        total, logits, gradients = 0.0, None, [None] * len(trained)
        if share:
            total, logits, gradients = self._own_gradients(*arguments)
        parts = [
            np.zeros(variable.shape) if found is None else tf.convert_to_tensor(found).numpy()
            for variable, found in zip([*trained, *moving], [*gradients, *moving], strict=True)
        ]
        pooled = self.plan.team.sum(share * np.concatenate(parts, axis=None, dtype=np.float64))
        pieces = np.split(pooled, np.cumsum([part.size for part in parts])[:-1])
        values = [
            tf.constant(piece.reshape(variable.shape), variable.dtype)
            for variable, piece in zip([*trained, *moving], pieces, strict=True)
        ]
        for variable, value in zip(moving, values[len(trained) :], strict=True):
            variable.assign(value)
        return total, logits, self._apply_pooled(values[: len(trained)])

    def step(self, examples: Examples, class_weight: Any) -> float:
        model, plan = self._model, self.plan
        spec = model._store.state.known.labels
        examples = preparation.with_class_weights(
            examples.without_zero_weights(), class_weight, spec
        ).without_zero_weights()
        num_rows = plan.team.count(len(examples))
        if not num_rows:
            return 0.0
        items = self._task.items(examples, spec, model._store.state.known.weight_unit)
        weights = np.ones(len(examples)) if items.weights is None else items.weights
        arguments = (
            model._ready_network().inputs_of(items.table),
            tf.constant(items.labels.astype(plan.dtype)),
            tf.constant(weights.astype(plan.dtype)),
        )
        if plan.team.size == 1:
            total, logits, is_sound = self._descend_alone(*arguments)
        else:
            total, logits, is_sound = self._descend_together(arguments, len(examples) / num_rows)
        if not is_sound:
            raise ValueError(
                "The network's gradients are not finite. If dnn cannot take missing values, fill "
                "them or leave their columns out; otherwise lower its learning rate."
            )
        if len(examples):
            plan.scorecard(spec).update(logits.numpy(), items)
        return float(total) * items.weight_unit


class NetworkTrainer(StreamTrainer):
    """Its sources hold raw examples, which the network has not yet been run on."""

    _learner: Any

    def __init__(self, model: Any, feed: Feed) -> None:
        arrays = feed.source.arrays
        size = feed.batch_size or default_batch_size(0 if arrays is None else feed.source.count())
        feed = dataclasses.replace(feed, batch_size=size)
        super().__init__(model._store, model._network_learner(), feed)
        self._model = model

    def _progress(self) -> int:
        return int(self._model.global_step.numpy())

    def start(self) -> None:
        if self._store.state.metadata is None:
            self._learner.settle(self._preview(), self._class_weight)
        if self._validation is not None and self._validation.arrays is not None:
            spec = self._store.state.known.labels
            self._plan.task.head.encode(
                self._validation.arrays.labelled().labels, spec
            )  # To fail now, if at all.

    def epoch(self) -> Iterator[Examples]:
        for batch in super().epoch():
            yield batch
            if self._model._network_is_done():
                return

    def validate(self) -> evaluation.Logs | None:
        if self._validation is None:
            return None
        batches = self._validation.through(self._plan.task).one_pass()
        return evaluation.evaluate(self._store.state, self._plan, batches)
