"""Gradient steps of a combined model's network, and their epochs."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.tracing import graph_maker
from tf_boosted._util.checks import BoostedTreesWarning
from tf_boosted.data.examples import Examples
from tf_boosted.data.table import Table
from tf_boosted.ensemble.state import Choices, Metadata, State
from tf_boosted.features.prelude import NETWORK_OFFSETS
from tf_boosted.features.schema import ColumnSpec, Schema
from tf_boosted.network.interface import Inputs
from tf_boosted.network.part import NetworkPart
from tf_boosted.training import evaluation
from tf_boosted.training.dataset import agreement, preparation
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.losses.autodiff import AutodiffObjective
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.trainers.stream_epochs import StreamTrainer


def default_batch_size(num_rows: int) -> int:
    return int(np.clip(num_rows // 100, 32, 512))


class NetworkLearner:
    """Takes gradient steps, as StreamLearner takes boosting steps."""

    def __init__(self, run: Run, part: NetworkPart) -> None:
        self.run, self._part, self.optimizer = run, part, part.optimizer
        self._settings = dataclasses.replace(run.settings.without_network(), run_eagerly=True)
        wrap = graph_maker(run.settings.run_eagerly)
        self._descend_alone = wrap(self._descend)
        self._own_gradients, self._apply_pooled = wrap(self._gradients), wrap(self._apply)

    def close(self) -> None:
        """There is nothing native to free."""

    def publish(self) -> None:
        """Every step is in the weights already."""

    def settle(
        self,
        examples: Examples,
        class_weight: Any,
        description: dict[str, Any] | None = None,
        schema: Schema | None = None,
    ) -> None:
        """Sizes the network for the first data, and checks all it can before training.

        A blended network comes with its description, and the trees' schema to explain itself in.
        """
        part, run = self._part, self.run
        examples = preparation.weighted_rows(examples, run.team)
        spec = preparation.describe_labels(run, examples)
        run.objective(spec)
        examples = preparation.with_class_weights(examples, class_weight, spec)
        examples = preparation.weighted_rows(examples, run.team)
        encoded = self._settings.encode(examples, spec)
        # Before the network is sized, which cannot be undone.
        if run.settings.feature_columns:
            self._check_tree_columns(encoded.table.take(slice(2)))
        is_frozen = part.steps_to_train == 0 or not part.layer.trainable
        description = description or part.ready().describe(encoded, self._settings, spec, is_frozen)
        run.team.agree({"the network's inputs": description})
        part.describe(np.frombuffer(json.dumps(description).encode(), np.uint8))
        self._check_tree_columns(run.settings.prelude.extend(examples.take(slice(2))).table)
        # Until the trees have seen data, the model's state knows only its labels.
        offsets = ColumnSpec(NETWORK_OFFSETS, None, "empty")
        nothing = Schema((offsets,), {NETWORK_OFFSETS: spec.num_outputs}, True, False)
        # Adam is indifferent to the scale of gradients only while they are far from its epsilon.
        weight = len(examples) if examples.weights is None else examples.weights.sum()
        unit = float(run.team.sum(weight)) / run.team.count(len(examples))
        layout = agreement.common_layout(run.team, run.settings.prelude)
        choices = Choices(network_share=float(part.is_blended))
        metadata = Metadata(schema or nothing, spec, {}, unit, layout=layout, choices=choices)
        run.store.commit(State(metadata, np.zeros(spec.num_outputs)))

    def _check_tree_columns(self, table: Table) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BoostedTreesWarning)  # A few rows say little.
            self.run.settings.blank_schema(table, "tree_feature_columns")

    def _gradients(
        self, inputs: Inputs, labels: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        part, run = self._part, self.run
        network, spec = part.ready(), run.store.state.known.labels
        objective = AutodiffObjective(self._settings, spec, run.team)
        variables = network.layer.trainable_variables
        with tf.GradientTape() as tape:
            logits = tf.cast(network.forward(inputs, training=True)[0], run.settings.dtype)
            total = tf.reduce_sum(objective.losses(logits, labels, None, "train") * weights)
            loss = total / tf.cast(tf.size(weights), total.dtype)
            loss += sum(tf.cast(penalty, loss.dtype) for penalty in network.layer.losses)
            loss = part.optimizer.scale_loss(loss)
        return total, logits, tape.gradient(loss, variables)

    def _apply(self, gradients: list[tf.Tensor]) -> tf.Tensor:
        optimizer = self._part.optimizer
        # A ReLU can hide NaN from the output, while its gradient still ruins the weights.
        is_sound = tf.math.is_finite(tf.linalg.global_norm([g for g in gradients if g is not None]))
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            # It finds its scale by overflowing: it then skips the step, and halves the scale.
            is_sound |= optimizer.scale_loss(1.0) > 1
        if is_sound:
            optimizer.apply(gradients, self._part.layer.trainable_variables)
        return is_sound

    def _descend(self, *arguments: tf.Tensor) -> tuple[tf.Tensor, ...]:
        total, logits, gradients = self._gradients(*arguments)
        return total, logits, self._apply(gradients)

    def _descend_together(
        self, arguments: tuple[tf.Tensor, ...], share: float
    ) -> tuple[tf.Tensor, ...]:
        """Averages the gradients, and moving statistics too, by each worker's share of the rows."""
        layer = self._part.layer
        trained = layer.trainable_variables
        moving = [v for v in layer.non_trainable_variables if "float" in v.dtype]
        total, logits, gradients = 0.0, None, [None] * len(trained)
        if share:
            total, logits, gradients = self._own_gradients(*arguments)
        parts = [
            np.zeros(variable.shape) if found is None else tf.convert_to_tensor(found).numpy()
            for variable, found in zip([*trained, *moving], [*gradients, *moving], strict=True)
        ]
        pooled = self.run.team.sum(share * np.concatenate(parts, axis=None, dtype=np.float64))
        pieces = np.split(pooled, np.cumsum([part.size for part in parts])[:-1])
        values = [
            tf.constant(piece.reshape(variable.shape), variable.dtype)
            for variable, piece in zip([*trained, *moving], pieces, strict=True)
        ]
        for variable, value in zip(moving, values[len(trained) :], strict=True):
            variable.assign(value)
        return total, logits, self._apply_pooled(values[: len(trained)])

    def step(self, examples: Examples, class_weight: Any) -> float:
        part, run = self._part, self.run
        spec = run.store.state.known.labels
        examples = preparation.with_class_weights(
            examples.without_zero_weights(), class_weight, spec
        ).without_zero_weights()
        num_rows = run.team.count(len(examples))
        if not num_rows:
            return 0.0
        encoded = self._settings.encode(examples, spec, run.store.state.known.weight_unit)
        weights = np.ones(len(examples)) if encoded.weights is None else encoded.weights
        arguments = (
            part.ready().inputs_of(encoded.table),
            tf.constant(encoded.labels.astype(run.settings.dtype)),
            tf.constant(weights.astype(run.settings.dtype)),
        )
        if run.team.size == 1:
            total, logits, is_sound = self._descend_alone(*arguments)
        else:
            total, logits, is_sound = self._descend_together(arguments, len(examples) / num_rows)
        if not is_sound:
            raise ValueError(
                "The network's gradients are not finite. If dnn cannot take missing values, fill "
                "them or leave their columns out; otherwise lower its learning rate."
            )
        if len(examples):
            run.metrics(spec).update(logits.numpy(), encoded)
        return float(total) * encoded.weight_unit


class NetworkTrainer(StreamTrainer):
    """Its sources hold raw examples, which the network has not yet been run on."""

    _learner: NetworkLearner

    def __init__(
        self,
        learner: NetworkLearner,
        part: NetworkPart,
        data: FitData,
        follow_chief: Callable[[], None],
    ) -> None:
        is_counted = data.source.arrays is not None and not data.batch_size
        size = data.batch_size or default_batch_size(data.source.count() if is_counted else 0)
        super().__init__(learner, dataclasses.replace(data, batch_size=size))
        self._part, self._follow_chief = part, follow_chief

    @property
    def is_done(self) -> bool:
        return self._part.is_done(self._run.steps.weight)

    def _progress(self) -> tuple[int, ...]:
        return (int(self._run.steps.read()),)

    def start(self) -> None:
        if self._store.state.metadata is None:
            self._learner.settle(self._preview(), self._class_weight)
            self._follow_chief()
        if self._validation is not None and self._validation.arrays is not None:
            labels = self._validation.arrays.labelled().labels
            self._run.head.encode(labels, self._store.state.known.labels)  # To fail now, if at all.

    def epoch(self) -> Iterator[Examples]:
        for batch in super().epoch():
            yield batch
            if self.is_done:
                return

    def validate(self) -> Logs | None:
        if self._validation is None:
            return None
        batches = self._validation.through(self._run.settings.prelude).one_pass()
        return evaluation.evaluate(self._store.state, self._run, batches)
