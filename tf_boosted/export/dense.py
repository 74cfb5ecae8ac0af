"""From inputs to a dense matrix of features, for formats that have operators of their own."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_boosted._util.checks import preview
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export.signature import Input, infer_inputs
from tf_boosted.features.runtimes.litert import LiteOperations
from tf_boosted.features.runtimes.onnx import OnnxGraph
from tf_boosted.features.transforms.base import Matrix
from tf_boosted.features.transforms.columns import Shift, Vocabulary


def check_expressible(format: str, model: TrainedModel, inputs: Sequence[Input]) -> None:
    if parts := model.tensorflow_parts:
        raise ValueError(
            f"format={format!r} holds only trees, but this model has {preview(parts)}. Export a "
            "SavedModel."
        )
    if texts := [spec.name for spec in model.schema.sparse if spec.kind == "text"]:
        raise ValueError(
            f"format={format!r} cannot tokenise this model's text_features ({preview(texts)}). "
            "Export a SavedModel."
        )
    usual = {item.column: item for item in infer_inputs(model)}
    for item in inputs:
        like = usual.pop(item.column, None)
        if like is None or not isinstance(item.spec, tf.TensorSpec):
            raise ValueError(
                f"For format={format!r}, input_signature may only give a dense type to the model's "
                f"own inputs; {item.column!r} is {item.spec}."
            )
        shape, own = item.spec.shape, like.spec.shape
        widths = {s[1:].num_elements() for s in (shape, own)}
        if shape.rank not in (1, 2) or (len(widths) > 1 and item.kind not in ("set", "offset")):
            raise ValueError(f"{item.column!r} has shape {own}; input_signature gives {shape}.")
        dtypes = {tf.float32, tf.float64, like.spec.dtype}
        if model.prelude.feature_engineering_fn is None:
            dtypes |= {tf.int32, tf.int64}
        if item.spec.dtype not in dtypes:
            names = preview(sorted(dtype.name for dtype in dtypes))
            raise TypeError(
                f"{item.column!r} must be one of {names}; found {item.spec.dtype.name}."
            )
    if usual:
        raise ValueError(f"input_signature lacks {preview(usual)}.")


def feature_matrix(
    model: TrainedModel,
    inputs: Sequence[Input],
    raw: Mapping[str, Matrix],
    ops: OnnxGraph | LiteOperations,
) -> tuple[Matrix, np.ndarray]:
    """The matrix, and each feature's column in it. Of sparse features it has those in use."""
    schema, by_place = model.schema, {(item.source, item.index): item for item in inputs}
    feature_of: dict[str, list[int | None]] = {}  # For each input's columns.
    for feature, spec in enumerate(schema.dense):
        item = by_place.get((spec.source, spec.index)) or by_place[spec.source, None]
        width, at = (schema.widths[spec.source], spec.index or 0) if item.index is None else (1, 0)
        if item.column not in feature_of:
            feature_of[item.column] = [None] * width
        feature_of[item.column][at] = feature
    dense = [(raw[column], features) for column, features in feature_of.items()]
    blocks = [model.pipeline.dense(ops, dense)] if dense else []
    order, used = list(range(schema.num_dense)), set(model.ensemble.features.tolist())
    for spec in schema.sparse:
        # At least one, so that every input is read.
        kept = [at for at, feature in enumerate(spec.features) if feature in used] or [0]
        features = [spec.features[at] for at in kept if spec.features]
        values = raw[by_place[spec.source, None].column]
        if spec.kind == "set":
            blocks.append(ops.holds(ops.apply(Vocabulary([spec], features), values), kept))
        else:
            values = ops.take(values, [(spec.keys or (0,))[at] for at in kept])
            blocks.append(ops.apply(Shift([spec], features), values))
        order += features or [schema.num_features]
    places = np.zeros(schema.num_features + 1, np.int64)
    places[order] = np.arange(len(order))
    return ops.join(blocks), places
