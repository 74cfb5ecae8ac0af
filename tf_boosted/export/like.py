"""Holds a SavedModel to the signature of an earlier one, or says what differs."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_boosted._util.checks import preview, warn
from tf_boosted.data.columns import category_text
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export.signature import MATRIX, SPARSE_RECORD, UNUSED, Input
from tf_boosted.features.transforms.base import typed_keys


def _read(folder: str, *names: str) -> bytes:
    with tf.io.gfile.GFile(os.path.join(folder, *names), "rb") as file:
        return file.read()


def _input_of(described: Mapping[str, Any], names: Any) -> Input:
    column, key, kind = described["column"], described["input"], described["kind"]
    form = tf.RaggedTensorSpec if f"{key}_row_splits" in names else tf.SparseTensorSpec
    spec = (tf.TensorSpec if key in names else form)(described["shape"], described["dtype"])
    records = frozenset(described.get("records", [SPARSE_RECORD] * (kind == "sparse")))
    return Input(BARE if column == MATRIX else column, kind, spec, key=key, records=records)


def _text(spec: Any) -> str:
    return f"{spec.dtype.name} {spec.shape}"


def _holds_categories(model: TrainedModel, item: Input, dtype: tf.DType) -> bool:
    """Whether numbers of this type can name each of the column's categories."""
    own = [s for s in model.schema.columns if (s.source, s.index) == (item.source, item.index)]
    if not own or model.prelude.preprocessing or model.prelude.network:
        return False
    return all(s.kind != "text" and len({*typed_keys(s, dtype)[1]}) == len(s.keys) for s in own)


def _fits(model: TrainedModel, new: Input, old: Input) -> bool:
    shapes = [[1] if item.spec.shape.rank == 1 else item.spec.shape[1:] for item in (new, old)]
    if not tf.TensorShape(shapes[0]).is_compatible_with(shapes[1]):
        return False
    if new.kind == "empty":
        return True
    if old.kind not in ("empty", UNUSED) and (new.kind == "date") != (old.kind == "date"):
        return False
    if new.spec.dtype == tf.string and old.spec.dtype != tf.string:
        return _holds_categories(model, new, old.spec.dtype)
    if new.kind == "date":
        return old.spec.dtype == tf.int64
    return (new.spec.dtype == tf.string) == (old.spec.dtype == tf.string)


class EarlierExport:
    def __init__(self, path: Any) -> None:
        self._path = path = os.fspath(path)
        if not tf.io.gfile.exists(os.path.join(path, "assets.extra", "columns.json")):
            raise ValueError(
                f"like must be the folder of a SavedModel that this package exported, but {path!r} "
                "has no assets.extra/columns.json."
            )
        graph = SavedModel.FromString(_read(path, "saved_model.pb")).meta_graphs[0]
        signature = graph.signature_def["serving_default"]
        columns = json.loads(_read(path, "assets.extra", "columns.json"))
        self._inputs = [_input_of(described, signature.inputs) for described in columns]
        self._outputs = {
            name: tf.TensorSpec(tf.TensorShape(info.tensor_shape), info.dtype)
            for name, info in signature.outputs.items()
        }
        has_classes = tf.io.gfile.exists(os.path.join(path, "assets.extra", "classes.json"))
        self._classes = has_classes and json.loads(_read(path, "assets.extra", "classes.json"))

    def _refuse(self, differences: Iterator[str]) -> None:
        if found := list(differences):
            more = [f"{len(found) - 10} more things differ."] * (len(found) > 10)
            heading = f"This model cannot be exported like {self._path!r}:"
            raise ValueError("\n  ".join([heading, *found[:10], *more]))

    def _input_differences(self, model: TrainedModel, needed: Sequence[Input]) -> Iterator[str]:
        known = {item.column: item for item in self._inputs}
        for new in needed:
            if (old := known.get(new.column)) is None:
                yield f"It reads {new.column!r}, which was no input."
            elif not _fits(model, new, old):
                yield (
                    f"Input {new.column!r} was {old.kind} {_text(old.spec)}, and is now "
                    f"{new.kind} {_text(new.spec)}."
                )

    def inputs_for(self, model: TrainedModel, needed: Sequence[Input]) -> list[Input]:
        """The earlier ones, of which the model ignores any that it does not need."""
        if model.prelude.engineers and model.prelude.preprocessing is None:
            return self._inputs  # Nothing records what the function reads.
        self._refuse(self._input_differences(model, needed))
        own, kept, rounded = {item.column: item for item in needed}, [], []
        for old in self._inputs:
            if (new := own.get(old.column)) is None:  # A function of the logits may read it.
                is_read = model.prelude.logits_modifier_function is not None
                kept.append(old if is_read else dataclasses.replace(old, kind=UNUSED))
                continue
            if old.spec.dtype == tf.float32 and new.spec.dtype in (tf.float64, tf.int64):
                rounded.append(new.column)
            records, kind = old.records | new.records, old.kind if new.kind == "empty" else new.kind
            kept.append(
                dataclasses.replace(new, kind=kind, spec=old.spec, key=old.key, records=records)
            )
        if rounded:
            warn(
                f"As in the earlier export, {preview(rounded)} will be float32, though this model "
                "tells values apart that float32 cannot."
            )
        return kept

    def _output_differences(self, model: TrainedModel, found: Mapping[str, Any]) -> Iterator[str]:
        for name in sorted({*self._outputs, *found}):
            old, new = (_text(s[name]) if name in s else "absent" for s in (self._outputs, found))
            if old != new and (name, old) != ("interval", "absent"):  # No client misses that.
                yield f"Output {name!r} was {old}, and is now {new}."
        if self._classes and self._classes != (classes := [*map(category_text, model.classes)]):
            yield f"The classes were {preview(self._classes)}, and are now {preview(classes)}."

    def check_outputs(self, model: TrainedModel, outputs: Mapping[str, tf.Tensor]) -> None:
        self._refuse(self._output_differences(model, outputs))
