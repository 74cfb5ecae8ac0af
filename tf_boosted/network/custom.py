"""The user's own Keras model as the network."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._util.checks import preview, suggest
from tf_boosted.data import nests
from tf_boosted.data.examples import EncodedRows
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.table import BARE, Table, check_present
from tf_boosted.distribute.team import Team
from tf_boosted.network.interface import Inputs, Network
from tf_boosted.training.settings import Settings


def _flat(tensor: tf.Tensor) -> tf.Tensor:
    width = tensor.shape[1:].num_elements()
    return tf.reshape(tf.cast(tensor, tf.float32), [-1, width])


class CustomNetwork(Network):
    """`to_trees` is a layer's name, or True for those inputs that are not table columns.

    An encoder gives the trees its output in place of those, and its logits are a constant.
    """

    def __init__(
        self, model: Any, feature_columns: Sequence[str] | None, to_trees: bool | str, team: Team
    ) -> None:
        super().__init__(team)
        if not isinstance(model, keras.Model):
            raise TypeError(f"dnn must be a keras.Model; received {model!r}.")
        self.layer = model
        self._columns, self._to_trees = feature_columns, to_trees
        self._declared = nests.declared_inputs(model)
        in_order = isinstance(model, (keras.Function, keras.Sequential))
        last = model.layers[-1] if in_order and model.layers else None
        squashes = (keras.activations.sigmoid, keras.activations.softmax)
        if isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) in squashes:
            raise ValueError("dnn must output logits, but ends in a sigmoid or softmax. Remove it.")
        self._tapped = self._tap(to_trees) if isinstance(to_trees, str) else None

    def _tap(self, name: str) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]:
        """A function that gives the output and the named layer's, in one pass."""
        model = self.layer
        if name not in (names := [layer.name for layer in model.layers]):
            raise ValueError(
                f"dnn has no layer {name!r}.{suggest(name, names)} It has {preview(names)}."
            )
        if self._declared is not None:
            return keras.Model(self._declared, [model.output, model.get_layer(name).output])
        if not isinstance(model, keras.Sequential):
            raise ValueError("Trees can read a named layer only of a Functional or Sequential dnn.")

        def run(outputs: Inputs, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
            tapped = None
            for layer in model.layers:
                outputs = layer(outputs, training=training)
                tapped = outputs if layer.name == name else tapped
            return outputs, tapped

        return run

    def _by_name(self, found: Collection[str]) -> dict[str, keras.KerasTensor]:
        """The declared inputs, by their columns."""
        if self._declared is None:
            return {}
        parts = keras.tree.flatten(self._declared)
        by_name = dict(zip(nests.names_for(self._declared, found), parts, strict=True))
        is_flat = isinstance(self._declared, dict) and self._declared.keys() == by_name.keys()
        return dict(self._declared) if is_flat else by_name

    def describe(
        self, rows: EncodedRows, settings: Settings, spec: LabelSpec, is_frozen: bool
    ) -> dict[str, Any]:
        table = rows.table.without(settings.prelude.reserved_columns)
        named = list(self._by_name(table.columns)) if isinstance(self._declared, dict) else None
        if isinstance(self._declared, keras.KerasTensor) and self._declared.name in table.columns:
            named = [self._declared.name]
        names = list(self._columns or named or table.columns)
        check_present(names, table.columns, "for dnn")
        tensors = self._tensors(table.take(slice(2)), names)
        output = self.layer(self._arrange(tensors), training=False)
        shape = tuple(output.shape[1:]) if tf.is_tensor(output) else "a structure"
        dense = {name: t for name, t in tensors.items() if isinstance(t, tf.Tensor)}
        specs = {name: [t.dtype.name, t.shape[1:].as_list()] for name, t in dense.items()}
        if shape == (spec.num_outputs,):
            return {"columns": names, "specs": specs}
        if not (tf.is_tensor(output) and self._to_trees and is_frozen):
            raise ValueError(
                f"dnn must output {spec.num_outputs} logits for each row, to fit the labels (two "
                f"classes take one), but outputs {shape}. An encoder, whose output is for the "
                "trees to read, needs dnn_steps_to_train=0, or can be a tree model's preprocessing."
            )
        start = settings.head.best_constant(rows, spec, self._team).tolist()
        return {"columns": names, "specs": specs, "start": start}

    def configure(self, description: Mapping[str, Any]) -> None:
        """Builds a model that was declared without its inputs, so that it can take weights."""
        super().configure(description)
        if self.layer.built:
            return
        specs = description["specs"]
        if len(specs) < len(self._names()):
            raise ValueError("dnn takes sparse or ragged inputs: build it before loading weights.")
        blanks = {name: tf.zeros([1, *shape], dtype) for name, (dtype, shape) in specs.items()}
        self.layer(self._arrange(blanks), training=False)

    @staticmethod
    def _tensors(table: Table, names: Sequence[str]) -> dict[str, Any]:
        check_present(names, table.columns, "for dnn")
        tensors = Table({name: table.columns[name] for name in names}, table.num_rows).to_tensors()
        return tensors if isinstance(tensors, dict) else {BARE: tensors}

    def _arrange(self, tensors: dict[str, tf.Tensor]) -> Inputs:
        """Named columns stay a dict, unless the model takes one tensor."""
        if keras.tree.is_nested(self._declared):
            names = nests.names_for(self._declared, tensors)
            if not isinstance(self._declared, dict) or self._declared.keys() != {*names}:
                check_present(names, tensors, "for dnn")
                return keras.tree.pack_sequence_as(self._declared, [tensors[n] for n in names])
        takes_one = isinstance(self._declared, keras.KerasTensor)
        takes_one |= isinstance(self.layer, keras.Sequential)
        if not takes_one and BARE not in tensors:
            is_sequence = list(tensors) == [nests.part_name(at) for at in range(len(tensors))]
            return list(tensors.values()) if is_sequence else tensors
        parts = [part[:, None] if part.shape.rank == 1 else part for part in tensors.values()]
        if len(parts) == 1:
            return parts[0]
        if odd := [
            n for n, part in tensors.items() if part.dtype == tf.string or part.shape.rank > 2
        ]:
            raise TypeError(
                f"dnn takes one tensor, which cannot mix the text, categories or images in "
                f"{preview(odd)} with other columns. Choose its inputs with dnn_feature_columns."
            )
        return tf.concat([tf.cast(part, self.layer.input_dtype) for part in parts], axis=1)

    def _names(self) -> list[str]:
        return list((self.description or {})["columns"])

    def inputs(self) -> dict[str, tf.TensorSpec]:
        """How an export takes the dense columns. Sparse and ragged ones were not recorded."""
        declared = keras.tree.flatten(self._declared) if self._declared is not None else []
        by_name = self._by_name(self._names())
        floats = "float64" if self.layer.compute_dtype == "float64" else "float32"
        specs = {}
        for name, (dtype, shape) in (self.description or {})["specs"].items():
            if dtype != "string" and declared:
                dtype = by_name.get(name, declared[0]).dtype
            elif dtype != "string" and (
                dtype.startswith("float") or isinstance(self.layer, keras.Sequential)
            ):
                dtype = floats
            specs[name] = tf.TensorSpec([None, *shape], dtype)
        return specs

    def inputs_of(self, table: Table) -> Inputs:
        return self._arrange(self._tensors(table, self._names()))

    def traced_inputs_of(self, tensors: Mapping[str, tf.Tensor]) -> Inputs:
        check_present(self._names(), tensors, "for dnn")
        return self._arrange({name: tensors[name] for name in self._names()})

    def forward(self, inputs: Inputs, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        start = (self.description or {}).get("start")
        if self._tapped is not None:
            output, tapped = self._tapped(inputs, training=training)
            features = [tapped]
        else:
            output = self.layer(inputs, training=training)
            arrays = [t for t in tf.nest.flatten(inputs) if self._to_trees and t.shape.rank > 2]
            features = arrays if start is None else [output]
        nothing = tf.zeros([tf.shape(output)[0], 0])
        if start is not None:
            output = tf.zeros([tf.shape(output)[0], len(start)], tf.float64) + np.array(start)
        return output, tf.concat([nothing, *map(_flat, features)], axis=1)
