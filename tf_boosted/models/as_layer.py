"""A model's outputs inside a graph: a traced function's, or a parent model's."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_boosted._compat.keras_names import export_arguments, is_building
from tf_boosted.data.table import read_table
from tf_boosted.ensemble.stock.predictor import StockTrees
from tf_boosted.ensemble.stock.walk_tables import live_tables
from tf_boosted.ensemble.store import StateStore
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export.formats import Options
from tf_boosted.export.native import native_arrays, native_logits
from tf_boosted.features.runtimes.tensors import TensorRows

_NOT_TRAINED = (
    "This model has not been trained, and a parent model's fit does not grow trees. Train it "
    "first. To put Keras layers in front of the trees, pass them as its preprocessing argument."
)


@dataclasses.dataclass(frozen=True)
class OutputWidths:
    """Of the predictions and the leaf index; None where unknown."""

    output_width: int | None = None
    leaf_width: int | None = None

    def get_config(self) -> dict[str, int | None]:
        return {"output_width": self.output_width} if self.leaf_width is None else vars(self)

    def specs(self, x: Any, dtype: str, with_leaves: bool) -> Any:
        if self.output_width is None:
            raise ValueError(f"The width of this model's output is not known yet. {_NOT_TRAINED}")
        rows = keras.tree.flatten(x)[0].shape[0]
        predictions = keras.KerasTensor((rows, self.output_width), dtype)
        leaves = keras.KerasTensor((rows, self.leaf_width), "int32")
        return {"predictions": predictions, "leaf_index": leaves} if with_leaves else predictions

    def stand_ins(self, x: Any, dtype: str, with_leaves: bool) -> Any:
        """Outputs of the right shape, which fail if they are ever computed.

        Keras traces a saved parent model to build its layers, before it loads any weights.
        """
        if self.output_width is None:
            raise ValueError(_NOT_TRAINED)
        with tf.control_dependencies([tf.debugging.Assert(tf.constant(False), [_NOT_TRAINED])]):
            num_rows = tf.identity(tf.shape(tf.nest.flatten(x)[0])[0])
        predictions = tf.zeros([num_rows, self.output_width], dtype)
        leaves = tf.zeros([num_rows, self.leaf_width or 0], tf.int32)
        return {"predictions": predictions, "leaf_index": leaves} if with_leaves else predictions


def _digest(arrays: Mapping[str, Any]) -> tf.Tensor:
    rows = (tf.reshape(array, [1, tf.size(array)]) for array in arrays.values())
    return tf.concat([tf.fingerprint(row) for row in rows], 0)


def _following(
    store: StateStore, model: TrainedModel, compute: Callable[[StockTrees], tf.Tensor]
) -> tf.Tensor:
    """On tables made now, until the weights change; from then on, slowly, on the weights."""
    variables, now = store.variables_for_graph(), {**model.ensemble.arrays, "bias": model.bias}
    # The columns and vocabularies are constants of the graph, and cannot follow.
    same_columns = tf.debugging.Assert(
        tf.equal(variables["header"][1], store.state.known.fingerprint),
        ["The model's columns, categories or classes have changed: trace the function again."],
    )
    with tf.control_dependencies([same_columns]):
        weights = {name: tf.identity(variables[name]) for name in now}

    def live() -> tf.Tensor:
        return compute(StockTrees(live_tables(weights, model)))

    if is_building():
        return live()
    with tf.init_scope():
        prepared, digest = StockTrees.of(model), _digest(now).numpy()
    constants = prepared.map_arrays(tf.constant)
    is_same = tf.reduce_all(_digest(weights) == digest)
    return tf.stop_gradient(tf.cond(is_same, lambda: compute(constants), live))


def _wants_native_op(exporting: Mapping[str, Any]) -> bool:
    for name in ("like", "warmup_data", "coverage"):
        if exporting.get(name) is not None:
            raise ValueError(
                f"{name} is only for a tree model's own export, not for its parent's. Layers in "
                "front of the trees can be passed as the tree model's preprocessing."
            )
    options = Options(exporting.get("native_op", False), None, None)
    options.check(exporting["format"])
    return options.native_op


def traced_outputs(store: StateStore, model: TrainedModel, x: Any, with_leaves: bool) -> Any:
    if not any(tf.is_tensor(part) for part in tf.nest.flatten(x)):
        x = read_table(model.prelude.marked(x, model.schema)).to_tensors()
    exporting = export_arguments()

    def run_trees(rows: TensorRows) -> tf.Tensor:
        if exporting is not None and _wants_native_op(exporting):
            return native_logits(native_arrays(model), rows)
        return _following(store, model, lambda trees: trees.logits(rows))

    with tf.device("/CPU:0"):
        logits, rows = model.traced_logits(x, run_trees)
        if not with_leaves:
            return model.link(logits)
        leaves = _following(store, model, lambda trees: trees.leaves(rows, model.has_bias_tree))
        if exporting is not None or is_building():  # Any other graph follows the trees' number.
            leaves = tf.ensure_shape(leaves, [None, store.state.num_leaf_columns])
        return {"predictions": model.link(logits), "leaf_index": leaves}
