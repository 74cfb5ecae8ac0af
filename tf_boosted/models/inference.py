"""The part of a tree model that predicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._checks import check_optional_integer
from tf_boosted._keras_internals import accept_raw_inputs
from tf_boosted._shutdown import delays_exit
from tf_boosted.data.examples import finite_batches, is_stream
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.table import Table
from tf_boosted.ensemble.state import State
from tf_boosted.models import prediction
from tf_boosted.models.weights import TreeWeightsModel
from tf_boosted.training.plan import Plan


def _is_symbolic(x: Any) -> bool:
    parts = x.values() if isinstance(x, dict) else x[:1] if isinstance(x, (list, tuple)) else [x]
    return any(isinstance(part, keras.KerasTensor) for part in parts)


class TreeInferenceModel(TreeWeightsModel):
    _plan: Plan
    output_leaf_index: bool

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        accept_raw_inputs(self)
        # A saved parent model wires its layers up before it loads their weights.
        self._saved_width: int | None = None

    @property
    def num_rounds(self) -> int:
        """The number of finished boosting rounds: of trees, unless there is one for each class."""
        return self._store.state.trees.num_rounds

    @property
    def num_finalized_trees(self) -> int:
        """`num_rounds`, and one more once the bias has been centred."""
        return self.num_rounds + self._store.state.centred

    @property
    def num_attempted_trees(self) -> int:
        """Rounds begun, with the bias, a stream's warm-up, and rounds that found no split."""
        return self._store.state.num_attempts

    def _label_spec(self) -> LabelSpec | None:
        metadata = self._store.state.metadata
        return self._plan.task.head.declared() if metadata is None else metadata.labels

    def _check_state(self, state: State) -> None:
        if state.metadata is None:
            return
        head, found = self._plan.task.head, state.metadata.labels
        width = (head.declared() or found).num_outputs
        if found.num_outputs != width or bool(found.classes) != hasattr(head, "label_keys"):
            kind = (
                f"{len(found.classes)} classes" if found.classes else f"{found.num_outputs} outputs"
            )
            raise ValueError(f"These weights are of a model with {kind}, which this one is not.")

    def _heeded(self, callbacks: list[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
        """Those that still have something to do."""
        return callbacks

    @delays_exit
    def _each_batch(
        self,
        x: Any,
        steps: int | None,
        compute: Callable[[State, Table], Any],
        callbacks: Any = None,
    ) -> Any:
        state = self._store.state
        schema = state.known.schema
        if not is_stream(x) and not callbacks:
            return compute(state, self._plan.task.read_features(x, schema))
        steps = check_optional_integer("steps", steps, 1)
        batches = finite_batches(x, steps, "steps") if is_stream(x) else iter([(x, None, None)])
        listeners = keras.callbacks.CallbackList(
            self._heeded(keras.tree.flatten(callbacks or [])),
            model=self,
            verbose=0,
            epochs=1,
            steps=steps,
        )
        listeners.on_predict_begin()
        results = []
        for index, (features, _, _) in enumerate(batches):
            listeners.on_predict_batch_begin(index)
            results.append(compute(state, self._plan.task.read_features(features, schema)))
            listeners.on_predict_batch_end(index, {"outputs": results[-1]})
        listeners.on_predict_end()
        if not results:
            if self._plan.task.feature_engineering_fn or self._plan.task.offset_column_name:
                raise ValueError("The dataset has no batches, so there is nothing to predict.")
            return compute(state, self._plan.task.read_features([], schema))
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
        *,
        num_trees: int | None = None,
    ) -> Any:
        """Probabilities, `[rows, 1]` for two classes and `[rows, classes]` for more, or values.

        With `output_leaf_index`, a dict of "predictions" and "leaf_index". `num_trees` uses only
        the first rounds. `batch_size` and `verbose` have no effect.
        """
        rounds = check_optional_integer("num_trees", num_trees, 0)

        def compute(state: State, table: Table) -> Any:
            values = prediction.predictions_of(state, self._plan, table, rounds)
            if not self.output_leaf_index:
                return values
            return {"predictions": values, "leaf_index": prediction.leaves_of(state, table, rounds)}

        return self._each_batch(x, steps, compute, callbacks)

    def predict_on_batch(self, x: Any) -> Any:
        return self.predict(x)

    def predict_logits(
        self, x: Any, *, num_trees: int | None = None, steps: int | None = None
    ) -> np.ndarray:
        """What the link is applied to, `[rows, outputs]`."""
        rounds, plan = check_optional_integer("num_trees", num_trees, 0), self._plan
        return self._each_batch(
            x,
            steps,
            lambda state, table: prediction.logits_of(state, plan, table, rounds).astype(
                plan.dtype
            ),
        )

    def predict_classes(
        self, x: Any, *, num_trees: int | None = None, steps: int | None = None
    ) -> np.ndarray:
        """The likeliest class of each row, as the label that it had in training, `[rows]`."""
        logits = self.predict_logits(x, num_trees=num_trees, steps=steps)
        return prediction.classes_of(self._store.state, self._plan, logits)

    def predict_leaf_index(
        self, x: Any, *, num_trees: int | None = None, steps: int | None = None
    ) -> np.ndarray:
        """Each row's leaf in each tree, `[rows, trees]`. A centred bias is a first column of 0."""
        rounds = check_optional_integer("num_trees", num_trees, 0)
        return self._each_batch(
            x, steps, lambda state, table: prediction.leaves_of(state, table, rounds)
        )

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
        if self._store.state.metadata is None and self._saved_width is not None:
            return prediction.untrained_outputs(
                inputs, self._saved_width, self._plan, self.output_leaf_index
            )
        return prediction.traced_outputs(self._store, self._plan, inputs, self.output_leaf_index)

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        width = self._output_width()
        if width is None:
            raise ValueError("The width of this model's output is not known yet. Train it first.")
        rows = keras.tree.flatten(inputs)[0].shape[0]
        predictions = keras.KerasTensor((rows, width), self._plan.dtype)
        if not self.output_leaf_index:
            return predictions
        return {"predictions": predictions, "leaf_index": keras.KerasTensor((rows, None), "int32")}

    def _output_width(self) -> int | None:
        spec = self._label_spec()
        return self._saved_width if spec is None else spec.num_outputs
