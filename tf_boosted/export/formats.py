"""Chooses the inputs and the writer for a format."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_boosted._util import files
from tf_boosted._util.checks import check_choice, check_flag
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export.dump import dump_bytes
from tf_boosted.export.like import EarlierExport
from tf_boosted.export.litert import litert_bytes, litert_inputs
from tf_boosted.export.onnx import onnx_bytes
from tf_boosted.export.saved_model import SavedModelWriter
from tf_boosted.export.signature import OUTPUT_NAMES, Input, infer_inputs, with_keys, with_signature

SAVED_MODEL = "tf_saved_model"
_FILE_FORMATS = {"litert": litert_bytes, "onnx": onnx_bytes, "json": dump_bytes}


class Options(NamedTuple):
    """The arguments of `export` that are only for a SavedModel."""

    native_op: bool
    like: Any
    warmup_data: Any
    coverage: float | None = None

    def check(self, format: str) -> None:
        given = self._asdict() | {"native_op": check_flag("native_op", self.native_op) or None}
        for name, value in given.items():
            if value is not None and format != SAVED_MODEL:
                raise ValueError(f"{name} is only for a SavedModel; format is {format!r}.")


def export(
    model: TrainedModel,
    path: str,
    format: str,
    input_signature: Any,
    with_leaves: bool,
    options: Options,
) -> str:
    """Returns a message that lists the inputs."""
    options.check(check_choice("format", format, (SAVED_MODEL, *_FILE_FORMATS)))
    if options.like is not None and input_signature is not None:
        raise ValueError("like and input_signature cannot be combined: each gives the signature.")
    like = None if options.like is None else EarlierExport(options.like)
    inputs, prelude = infer_inputs(model, codes_as_text=format == SAVED_MODEL), model.prelude
    if input_signature is not None:
        is_whole = prelude.engineers and prelude.preprocessing is None
        inputs = with_signature(inputs, input_signature, is_whole)
    with tf.device("/CPU:0"), files.replacing(path, format == SAVED_MODEL) as draft:
        if format == SAVED_MODEL:
            writer = SavedModelWriter(model, with_leaves, options.native_op, options.coverage)
            if like is not None:
                inputs = like.inputs_for(model, inputs)
            else:
                inputs = with_keys(writer.settle(inputs) if input_signature is None else inputs)
            writer.write(draft, inputs, like, options.warmup_data)
        else:
            inputs = litert_inputs(inputs) if format == "litert" else inputs
            # In ONNX, inputs and outputs share one set of names.
            inputs = with_keys(inputs, OUTPUT_NAMES if format == "onnx" else ())
            files.write(draft, _FILE_FORMATS[format](model, inputs, with_leaves))
    return "\n".join([f"Saved artifact at '{path}'. Its inputs:", *map(_line, inputs)])


def _line(item: Input) -> str:
    unit = " in nanoseconds" if item.kind == "date" else ""
    origin = f", for column {item.column!r}, which is also its name in a record"
    line = f"  {item.key}: {item.spec.dtype.name} {item.spec.shape}{unit}"
    return line + origin * (item.key != item.column)
