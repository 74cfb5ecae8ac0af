"""The part of a tree model that writes itself out for serving."""

from __future__ import annotations

import functools
import os
from typing import Any

import tensorflow as tf

from tf_boosted._checks import check_choice, check_flag
from tf_boosted.export import files
from tf_boosted.export.dump import dump_bytes
from tf_boosted.export.inputs import Input, infer_inputs, with_keys, with_signature
from tf_boosted.export.litert import litert_bytes, litert_inputs
from tf_boosted.export.onnx import onnx_bytes
from tf_boosted.export.outputs import OUTPUT_NAMES
from tf_boosted.export.rules import engineers
from tf_boosted.export.saved_model import SavedModelWriter
from tf_boosted.models.inspecting import TreeInspectionModel
from tf_boosted.models.prediction import traced_logits

_SAVED_MODEL = "tf_saved_model"
_FILE_FORMATS = {"litert": litert_bytes, "onnx": onnx_bytes, "json": dump_bytes}


class TreeExportModel(TreeInspectionModel):
    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = _SAVED_MODEL,
        verbose: bool | None = None,
        input_signature: Any = None,
        *,
        native_op: bool = False,
    ) -> None:
        """Writes the model for serving, raw columns in. `docs/export.md` describes the formats.

        Args:
            filepath: A folder for a SavedModel, and otherwise a file. An earlier export there is
                replaced only once the new one is whole.
            format: "tf_saved_model", "litert", "onnx" or "json".
            verbose: Whether to list the inputs. By default, yes.
            input_signature: A `tf.TensorSpec` for the matrix, or a dict of them by column, in
                place of the types that the model would choose.
            native_op: Whether a SavedModel runs the trees with the package's own op. That is
                faster, but whatever loads it must load the op library first.
        """
        check_choice("format", format, (_SAVED_MODEL, *_FILE_FORMATS))
        if check_flag("native_op", native_op) and format != _SAVED_MODEL:
            raise ValueError(f"native_op is only for a SavedModel; format is {format!r}.")
        path, state, plan = os.fspath(filepath), self._store.state, self._plan
        inputs = infer_inputs(state, plan, codes_as_text=format == _SAVED_MODEL)
        if input_signature is not None:
            is_whole = engineers(plan.task)
            inputs = with_signature(inputs, input_signature, is_whole)
        with tf.device("/CPU:0"), files.replacing(path, format == _SAVED_MODEL) as draft:
            if format == _SAVED_MODEL:
                forward = functools.partial(traced_logits, state, plan)
                writer = SavedModelWriter(state, plan, forward, self.output_leaf_index, native_op)
                inputs = with_keys(writer.settle(inputs) if input_signature is None else inputs)
                importances = {kind: self.feature_importances(kind) for kind in ("gain", "count")}
                writer.write(draft, inputs, importances)
            else:
                inputs = litert_inputs(inputs) if format == "litert" else inputs
                # In ONNX, inputs and outputs share one set of names.
                inputs = with_keys(inputs, OUTPUT_NAMES if format == "onnx" else ())
                files.write(
                    draft, _FILE_FORMATS[format](state, plan, inputs, self.output_leaf_index)
                )
        if verbose is None or verbose:
            print("\n".join([f"Saved artifact at '{path}'. Its inputs:", *map(_line, inputs)]))


def _line(item: Input) -> str:
    origin = "" if item.key == item.column else f", for column {item.column!r}"
    return f"  {item.key}: {item.spec.dtype.name} {item.spec.shape}{origin}"
