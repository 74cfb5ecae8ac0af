"""The network's phase of a combined model's `fit`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._checks import BoostedTreesWarning
from tf_boosted.data.examples import Examples
from tf_boosted.data.schema import ColumnSpec, Schema, infer_schema
from tf_boosted.data.table import Table
from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.network.task import OFFSETS
from tf_boosted.training import evaluation, preparation
from tf_boosted.training.epochs import StreamTrainer
from tf_boosted.training.objectives import AutodiffObjective
from tf_boosted.training.sources import Source


def default_batch_size(num_rows: int) -> int:
    return int(np.clip(num_rows // 100, 32, 512))


class NetworkLearner:
    """Takes gradient steps, as StreamLearner takes boosting steps."""

    def __init__(self, model: Any) -> None:
        self._model, self.plan = model, model._plan
        self._task = self.plan.task.raw()
        self._update = (
            self._descend
            if self.plan.run_eagerly
            else tf.function(self._descend, reduce_retracing=True)
        )

    def close(self) -> None:
        """There is nothing native to free."""

    def settle(self, examples: Examples, class_weight: Any) -> None:
        """Sizes the network for the first data, and checks all it can before training."""
        model, plan = self._model, self.plan
        examples = preparation.weighted_rows(examples)
        spec = preparation.describe_labels(plan, examples)
        plan.objective(spec)
        examples = preparation.weighted_rows(
            preparation.with_class_weights(examples, class_weight, spec)
        )
        items = self._task.items(examples, spec)
        # Before the network is sized, which cannot be undone.
        if plan.task.feature_columns:
            self._check_tree_columns(items.table.take(slice(2)))
        description = model._network.describe(items, self._task, spec)
        model._describe_network(np.frombuffer(json.dumps(description).encode(), np.uint8))
        self._check_tree_columns(plan.task.extend(examples.take(slice(2))).table)
        # Until the trees have seen data, the model's state knows only its labels.
        nothing = Schema(
            (ColumnSpec(OFFSETS, None, "empty"),), {OFFSETS: spec.num_outputs}, True, False
        )
        model._store.commit(State(Metadata(nothing, spec, {}, 1.0), np.zeros(spec.num_outputs)))

    def _check_tree_columns(self, table: Table) -> None:
        task = self.plan.task
        table = table.without(task.reserved_columns)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BoostedTreesWarning)  # A few rows say little.
            infer_schema(
                table, task.select(table), task.categorical_features, True, "tree_feature_columns"
            )

    def _descend(self, inputs: Any, labels: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, ...]:
        model, plan = self._model, self.plan
        network, spec = model._ready_network(), model._store.state.known.labels
        objective = AutodiffObjective(self._task, spec, plan.loss, plan.dtype, eager=True)
        variables = network.layer.trainable_variables
        with tf.GradientTape() as tape:
            logits = tf.cast(network.forward(inputs, training=True)[0], plan.dtype)
            total = tf.reduce_sum(objective.losses(logits, labels, None, "train") * weights)
            loss = total / tf.cast(tf.size(weights), total.dtype)
            loss += sum(tf.cast(penalty, loss.dtype) for penalty in network.layer.losses)
        gradients = tape.gradient(loss, variables)
        # A ReLU can hide NaN from the output, while its gradient still ruins the weights.
        is_sound = tf.math.is_finite(tf.linalg.global_norm([g for g in gradients if g is not None]))
        if is_sound:
            model.dnn_optimizer.apply(gradients, variables)
        return total, logits, is_sound

    def step(self, examples: Examples, class_weight: Any) -> float:
        model, plan = self._model, self.plan
        spec = model._store.state.known.labels
        examples = preparation.with_class_weights(
            examples.without_zero_weights(), class_weight, spec
        ).without_zero_weights()
        if not len(examples):
            return 0.0
        items = self._task.items(examples, spec, weight_unit=1.0)
        weights = np.ones(len(examples)) if items.weights is None else items.weights
        total, logits, is_sound = self._update(
            model._ready_network().inputs_of(items.table),
            tf.constant(items.labels.astype(plan.dtype)),
            tf.constant(weights.astype(plan.dtype)),
        )
        if not is_sound:
            raise ValueError(
                "The network's gradients are not finite. If dnn cannot take missing values, fill "
                "them or leave their columns out; otherwise lower its learning rate."
            )
        plan.scorecard(spec).update(logits.numpy(), items)
        return float(total)


class NetworkTrainer(StreamTrainer):
    """Its sources hold raw examples, which the network has not yet been run on."""

    _learner: Any

    def __init__(self, model: Any, source: Source, *arguments: Any) -> None:
        super().__init__(model._store, model._network_learner(), source, *arguments)
        self._model = model

    def _progress(self) -> int:
        return int(self._model.global_step.numpy())

    def start(self) -> None:
        if self._store.state.metadata is None:
            self._learner.settle(self._preview(), self._class_weight)
        if self._validation is not None and self._validation.arrays is not None:
            spec = self._store.state.known.labels
            self._plan.task.head.encode(
                self._validation.arrays.labels, spec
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
