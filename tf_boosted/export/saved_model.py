"""Writes a SavedModel."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._util import files
from tf_boosted._util.callables import layer_behind
from tf_boosted._util.checks import preview, warn
from tf_boosted._util.given_layers import lookup_tables
from tf_boosted.data.columns import category_text
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.calibration import Intervals, SurvivalCurve
from tf_boosted.ensemble.stock.predictor import StockTrees
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.summary import split_importances
from tf_boosted.export import examples, warmup
from tf_boosted.export.like import EarlierExport
from tf_boosted.export.native import native_arrays, native_logits
from tf_boosted.export.signature import (
    MATRIX,
    SPARSE_RECORD,
    UNUSED,
    Input,
    class_labels,
    component_names,
    describe_inputs,
    results_of,
)
from tf_boosted.features.runtimes.tensors import Members, TensorRows

_USUAL_COVERAGE = 0.9


def _read(inputs: Sequence[Input]) -> list[Input]:
    return [item for item in inputs if item.kind != UNUSED]


def _as_trained(item: Input, value: tf.Tensor, absent: float) -> tf.Tensor:
    """Sets and sparse numbers travel as padded matrices, but the model knows them as they were."""
    if not isinstance(value, tf.Tensor) or value.shape.rank != 2:
        return value
    if item.kind == "set" and value.dtype == tf.string:
        return tf.ragged.boolean_mask(value, tf.not_equal(value, ""))
    if item.kind == "sparse" and value.dtype.is_floating and value.shape[1] is not None:
        indices = tf.where(tf.not_equal(value, 0) if absent == 0 else ~tf.math.is_nan(value))
        shape = tf.stack([tf.shape(value, tf.int64)[0], value.shape[1]])
        return tf.SparseTensor(indices, tf.gather_nd(value, indices), shape)
    return value


def _component_specs(item: Input) -> list[tf.TensorSpec]:
    spec, listed = item.spec, ([None], item.spec.dtype)
    parts = [(spec.shape, spec.dtype)]
    if isinstance(spec, tf.SparseTensorSpec):
        parts = [([None, 2], tf.int64), listed, ([2], tf.int64)]
    elif isinstance(spec, tf.RaggedTensorSpec):
        parts = [listed, ([None], tf.int64)]
    names = (item.key + end for end in component_names(item))
    return [tf.TensorSpec(*part, name) for part, name in zip(parts, names, strict=True)]


def _from_components(item: Input, parts: Sequence[tf.Tensor]) -> tf.Tensor:
    if isinstance(item.spec, tf.SparseTensorSpec):
        indices, values, shape = parts
        if (width := item.spec.shape[1]) is not None:
            with tf.control_dependencies([tf.debugging.assert_equal(shape[1], np.int64(width))]):
                shape = tf.stack([shape[0], width])
        return tf.SparseTensor(indices, values, shape)
    if isinstance(item.spec, tf.RaggedTensorSpec):
        return tf.RaggedTensor.from_row_splits(*parts)
    return parts[0]


def _composite_spec(item: Input) -> tf.TypeSpec:
    if isinstance(item.spec, tf.TensorSpec) and item.spec.shape.rank == 2:
        if item.kind == "set":
            return tf.RaggedTensorSpec([None, None], item.spec.dtype, ragged_rank=1)
        if SPARSE_RECORD in item.records and item.spec.dtype.is_floating:
            return tf.SparseTensorSpec(item.spec.shape, item.spec.dtype)
    return item.spec


def _variable(array: np.ndarray) -> tf.Variable:
    """Not a constant, so that the graph stays small, and a model may exceed protobuf's 2 GB."""
    return tf.Variable(array, trainable=False)


def _held(trees: StockTrees, with_leaves: bool) -> StockTrees:
    """Each variable costs a call some microseconds, so there are no more than are needed."""
    held = trees._replace(nodes=trees.nodes if with_leaves else None).map_arrays(_variable)
    return held._replace(tables=held.tables._replace(bias=trees.tables.bias))


class SavedModelWriter:
    def __init__(
        self, model: TrainedModel, with_leaves: bool, native_op: bool, coverage: float | None
    ) -> None:
        self._model, self._coverage = model, coverage
        if isinstance(model.calibration, Intervals):
            self._coverage = _USUAL_COVERAGE if coverage is None else coverage
            model.calibration.place_of(self._coverage)
        elif coverage is not None:
            raise ValueError("coverage is for a model that has intervals. Call calibrate first.")
        self._with_leaves = with_leaves
        self._native = tf.nest.map_structure(_variable, native_arrays(model)) if native_op else None
        if with_leaves or not native_op:
            self._stock = _held(StockTrees.of(model), with_leaves)
        self._shared: tf.types.experimental.Callable = None

    def _results(
        self, inputs: Sequence[Input], columns: Mapping[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        absent = self._model.schema.absent
        values = [_as_trained(item, columns[item.column], absent) for item in _read(inputs)]
        return self._shared(values)

    def _function(self, inputs: Sequence[Input]) -> tf.types.experimental.Callable:
        def compute(values: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
            return self._compute(inputs, values)

        # AutoGraph is slow, and only the user's own code can need it.
        return tf.function(compute, autograph=bool(self._model.tensorflow_parts))

    def _trees(self) -> StockTrees:
        return self._stock.map_arrays(lambda variable: variable.read_value(), tf.Variable)

    def _compute(
        self, inputs: Sequence[Input], values: Sequence[tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        model, x = self._model, dict[str, tf.Tensor]()
        schema = model.schema
        for item, value in zip(inputs, values, strict=True):
            if item.index is None:
                x[item.source] = value
                continue
            # Columns that the model never reads are not asked for, and any other stands in.
            width = schema.widths.get(item.source, 0)
            members = x.setdefault(item.source, Members([value] * width))
            members += [value] * (item.index + 1 - len(members))
            members[item.index] = value

        def run_trees(rows: TensorRows) -> tf.Tensor:
            if self._native is None:
                return self._trees().logits(rows)
            return native_logits(self._native, rows)

        logits, rows = model.traced_logits(x.get(BARE, x), run_trees)
        results = results_of(model, logits, class_labels(model))
        if isinstance(model.calibration, Intervals) and self._coverage is not None:
            xp, predictions = tf.experimental.numpy, results["predictions"]
            ends = model.calibration.around(xp, predictions, self._coverage)
            results["interval"] = tf.cast(ends, model.dtype)
        if self._with_leaves:
            results["leaf_index"] = self._trees().leaves(rows, model.has_bias_tree)
        return results

    def _by_column(self, inputs: Sequence[Input]) -> tf.types.experimental.Callable:
        def serving_default(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            rest = iter(tensors)
            columns = {
                item.column: _from_components(item, [next(rest) for _ in component_names(item)])
                for item in inputs
            }
            return self._results(inputs, columns)

        specs = [spec for item in inputs for spec in _component_specs(item)]
        return tf.function(serving_default, autograph=False).get_concrete_function(*specs)

    def _by_example(self, inputs: Sequence[Input]) -> tf.types.experimental.Callable:
        def serving_examples(records: tf.Tensor) -> dict[str, tf.Tensor]:
            return self._results(inputs, examples.parse(_read(inputs), records))

        spec = tf.TensorSpec([None], tf.string, "examples")
        return tf.function(serving_examples, autograph=False).get_concrete_function(spec)

    def _endpoint(self, inputs: Sequence[Input]) -> tf.types.experimental.Callable:
        """Keras's `serve`, which takes and returns what a call of the model does."""
        is_matrix = inputs[0].source == BARE and inputs[0].index is None

        def serve(x: tf.Tensor) -> tf.Tensor:
            results = self._results(inputs, {MATRIX: x} if is_matrix else x)
            if not self._with_leaves:
                return results["predictions"]
            return {name: results[name] for name in ("predictions", "leaf_index")}

        function = tf.function(serve, autograph=False)
        for spec_of in (lambda item: item.spec, _composite_spec):
            specs = {item.column: spec_of(item) for item in inputs}
            function.get_concrete_function(specs[MATRIX] if is_matrix else specs)
        return function

    def settle(self, guessed: Sequence[Input]) -> list[Input]:
        """Without `input_signature`, the inputs of a model whose own functions read raw columns.

        Training keeps only what `feature_engineering_fn` returned. So it is offered those
        columns, and the ones that it makes itself are dropped.
        """
        prelude = self._model.prelude
        is_known = not prelude.engineers and prelude.logits_modifier_function is None
        if is_known or prelude.preprocessing is not None:
            return list(guessed)
        specs = [_composite_spec(item) for item in guessed]
        try:
            traced = self._function(guessed).get_concrete_function(specs)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise ValueError(
                "This model's feature_engineering_fn or logits_modifier_function cannot be run on "
                f"the columns that the model knows ({preview(i.column for i in guessed)}). Name "
                "the raw columns: input_signature={name: tf.TensorSpec([None], dtype), ...}."
            ) from error
        if not prelude.engineers:
            return list(guessed)
        tensors = iter(traced.inputs)
        parts = ([next(tensors) for _ in tf.nest.flatten(spec, True)] for spec in specs)
        used = [i for i, own in zip(guessed, parts, strict=True) if any(t.consumers() for t in own)]
        warn(
            "The raw columns before feature_engineering_fn are not recorded, so they are taken to "
            f"be {preview(f'{i.column}: {i.spec.dtype.name}' for i in used)}. Pass "
            "input_signature to state them."
        )
        return used

    def _resources(self) -> list[Any]:
        prelude = self._model.prelude
        functions = prelude.feature_engineering_fn, prelude.logits_modifier_function
        layers = [layer_behind(function) for function in (*functions, self._model.link.of_tensor)]
        layers += [part.layer for part in (prelude.preprocessing, prelude.network) if part]
        return [table for layer in layers if layer is not None for table in lookup_tables(layer)]

    def _extras(self, inputs: Sequence[Input]) -> dict[str, Any]:
        model = self._model
        importances = {kind: split_importances(model, kind == "gain") for kind in ("gain", "count")}
        extras = {"columns": describe_inputs(inputs), "feature_importances": importances}
        if isinstance(model.calibration, SurvivalCurve):
            extras["survival"] = model.calibration.to_json()
        return extras | ({"classes": [*map(category_text, model.classes)]} if model.classes else {})

    def write(
        self, path: str, inputs: Sequence[Input], like: EarlierExport | None, warmup_data: Any
    ) -> None:
        # One function for all signatures, so that vocabularies are stored once.
        self._shared = self._function(_read(inputs))
        signatures = {"serving_default": self._by_column(inputs)}
        if like is not None:
            like.check_outputs(self._model, signatures["serving_default"].structured_outputs)
        if all(map(examples.can_hold, inputs)):
            signatures["serving_examples"] = self._by_example(inputs)
        root = tf.Module()
        root.serve = self._endpoint(inputs)
        root.weights = list(signatures["serving_default"].variables)
        root.resources = self._resources()
        tf.saved_model.save(root, path, signatures)
        folder = os.path.join(path, "assets.extra")
        for name, content in self._extras(inputs).items():
            files.write(
                os.path.join(folder, f"{name}.json"), json.dumps(content, indent=1).encode()
            )
        if warmup_data is not None:
            requests = warmup.requests_for(self._model, inputs, warmup_data)
            warmup.write(os.path.join(folder, warmup.FILE_NAME), requests, signatures)
