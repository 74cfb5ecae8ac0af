"""Runs the Keras layer that stands in front of the trees."""

from collections.abc import Collection, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_boosted._compat.tracing import Traced
from tf_boosted._native.batch import blocks
from tf_boosted.data import nests, tensors
from tf_boosted.data.table import (
    BARE,
    Table,
    check_present,
    common_length,
    inputs_of,
    read_table,
)
from tf_boosted.features.layout import Layout
from tf_boosted.features.runtimes.tensors import named_tensors

_BATCH_ROWS = 1024
_EAGER_BATCHES = 8  # Tracing pays only after some.


def _as_feature(output: Any, layout: Layout) -> Any:
    """Trees read vectors and matrices, in float32 or better."""
    # Sparse integers are a set of ids if a sparse input was looked up, and else an encoding.
    has_sparse = any(isinstance(spec, tf.SparseTensorSpec) for spec in layout.specs.values())
    if isinstance(output, tf.SparseTensor) and output.dtype.is_integer and not has_sparse:
        return tf.cast(output, tf.float32)
    if isinstance(output, tf.Tensor) and (output.shape.rank or 0) > 2:
        width = output.shape[1:].num_elements() or tf.reduce_prod(tf.shape(output)[1:])
        output = tf.reshape(output, [tf.shape(output)[0], width])
    output = tf.cast(output, tf.float32) if output.dtype in (tf.float16, tf.bfloat16) else output
    return tf.stop_gradient(output) if isinstance(output, tf.Tensor) else output


class Preprocessing:
    """`kept` columns go around the layer as they are, and the `hidden` ones are no input to it."""

    def __init__(self, layer: Any, hidden: Collection[str], kept: Collection[str]) -> None:
        if not isinstance(layer, keras.layers.Layer):
            raise TypeError(
                f"preprocessing must be a Keras layer, model or FeatureSpace; received {layer!r}. "
                "Pass a function as feature_engineering_fn."
            )
        self.layer, self._hidden, self._kept = layer, hidden, kept
        self.layout: Layout | None = None
        self._traced, self._num_batches = Traced(self._call, reduce_retracing=True), 0

    def follow(self, layout: Layout | None) -> None:
        """Takes that of the model's state. Without one, the next data settles it."""
        if layout is not self.layout:
            self.layout = layout
            self._traced, self._num_batches = Traced(self._call, reduce_retracing=True), 0

    def _call(self, inputs: Any) -> dict[str, Any]:
        assert self.layout is not None
        layer = self.layer
        if isinstance(layer, keras.utils.FeatureSpace):
            with tf.init_scope():  # One that has been loaded finishes building, but in no graph.
                layer.get_inputs()
            outputs = layer(inputs)
        else:
            outputs = layer(inputs, training=False)
        if isinstance(outputs, (list, tuple)):
            names = getattr(layer, "output_names", ())
            if len(set(names)) != len(outputs):
                names = [f"output_{index}" for index in range(len(outputs))]
            outputs = outputs[0] if len(outputs) == 1 else dict(zip(names, outputs, strict=True))
        return {
            name: _as_feature(part, self.layout) for name, part in named_tensors(outputs).items()
        }

    def tensors_for(self, raw: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The outputs, and the columns that go around."""
        assert self.layout is not None
        check_present(self.layout.specs, raw, "for preprocessing")
        outputs = self._call(self.layout.arrange(self.layer, raw))
        return outputs, {name: raw[name] for name in self.layout.passed if name in raw}

    def _run(self, given: Mapping[str, Any]) -> dict[str, Any]:
        assert self.layout is not None
        self._num_batches += 1
        call = self._call if self._num_batches <= _EAGER_BATCHES else self._traced
        return call(self.layout.arrange(self.layer, given))

    def tables_for(self, x: Any) -> tuple[Table, Table]:
        """The outputs, and the columns that go around."""
        if self.layout is None:
            self.layout = Layout.of(self.layer, x, self._hidden, self._kept)
        layout, found = self.layout, inputs_of(x)
        check_present(layout.specs, found, "for preprocessing")
        read = {n: tensors.read_as(n, found[n], spec.dtype) for n, spec in layout.specs.items()}
        count = common_length({name: tensors.length_of(part) for name, part in read.items()})
        if not count:  # Some layers fail on no rows, and yet the outputs' names are needed.
            read = {name: tensors.blank(spec, 1) for name, spec in layout.specs.items()}
        parts = []
        for rows in blocks(count or 1, _BATCH_ROWS):
            outputs = self._run({name: tensors.take(name, v, rows) for name, v in read.items()})
            if any(nests.num_rows(part) != rows.stop - rows.start for part in outputs.values()):
                shapes = [tuple(part.shape) for part in outputs.values()]
                raise ValueError(
                    f"preprocessing must give a row for each of the {rows.stop - rows.start} that "
                    f"it is given, but its outputs have the shapes {shapes}."
                )
            parts.append(read_table(outputs.get(BARE, outputs)))
        passed = {name: found[name] for name in self._kept if name in found}
        made = parts[0] if len(parts) == 1 else Table.concatenate(parts)
        return made.take(slice(count)), read_table(passed) if passed else Table({}, count)
