"""Writes an ONNX model whose trees are one `ai.onnx.ml` operator."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tf_boosted.ensemble.links import Link
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.export.dense import check_expressible, feature_matrix
from tf_boosted.export.dump import listed_trees
from tf_boosted.export.onnx_nodes import NodeRow, node_rows
from tf_boosted.export.signature import Input, class_labels, describe_inputs
from tf_boosted.features.runtimes.onnx import ML_DOMAIN, OnnxGraph, Value

# Version 5's TreeEnsemble has no vector leaves, and fewer runtimes know it.
_OPSETS, _IR_VERSION = {"": 19, ML_DOMAIN: 4}, 9


def _summed(
    graph: OnnxGraph,
    matrix: Value,
    nodes: Sequence[NodeRow],
    targets: Sequence[tuple[int, int, int, float]],
    width: int,
) -> Value:
    """float32. A target is a tree, a leaf, an output and a value."""
    columns = zip(NodeRow._fields, zip(*nodes, strict=True), strict=True)
    fields: dict[str, Any] = {f"nodes_{name}": list(column) for name, column in columns}
    trees, leaves, outputs, values = map(list, zip(*targets, strict=True))
    return graph(
        "TreeEnsembleRegressor",
        matrix,
        domain=ML_DOMAIN,
        n_targets=width,
        nodes_values_as_tensor=graph.tensor(np.array(fields.pop("nodes_values"), np.float64)),
        target_treeids=trees,
        target_nodeids=leaves,
        target_ids=outputs,
        target_weights_as_tensor=graph.tensor(np.array(values, np.float64)),
        **fields,
    )


def _predictions(graph: OnnxGraph, logits: Value, link: Link) -> Value:
    if link.order is not None:
        names = ["_sorted", "_order"]
        ascending = graph("TopK", logits, [len(link.order)], outputs=names, axis=1, largest=0)
        return graph.take(ascending, link.order)
    if link.name == "sigmoid":  # Runtimes approximate their Sigmoid, badly for small probabilities.
        return graph("Reciprocal", graph("Exp", logits * -1) + 1)
    if link.name == "normal":
        return graph.join([graph.take(logits, [0]), graph("Exp", graph.take(logits, [1]))])
    return graph(link.name.capitalize(), logits)


def onnx_bytes(model: TrainedModel, inputs: Sequence[Input], with_leaves: bool) -> bytes:
    check_expressible("onnx", model, inputs)
    graph, width, raw = OnnxGraph(), len(model.bias), {}
    for item in inputs:
        value = Value(graph, item.key, np.dtype(item.spec.dtype.as_numpy_dtype))
        raw[item.column] = graph("Unsqueeze", value, [1]) if item.spec.shape.rank == 1 else value
    matrix, places = feature_matrix(model, inputs, raw, graph)
    # A leaf of zero comes first: the operator needs a tree, and the bias has a leaf index.
    trees = [{"output": 0, "weight": 0, "nodes": [{"values": [0]}]}, *listed_trees(model)]
    nodes, targets, numbered = list[NodeRow](), [], []
    for number, tree in enumerate(trees):
        nodes += node_rows(number, tree["nodes"], places)
        for index, node in enumerate(tree["nodes"]):
            values = enumerate(node.get("values", ()), tree["output"])
            targets += [(number, index, output, value * tree["weight"]) for output, value in values]
            numbered += [(number, index, number, index)] * ("values" in node)
    logits = graph.cast(_summed(graph, matrix, nodes, targets, width), np.float64) + model.bias
    if model.prelude.offset_column is not None:
        spec = next(item.spec for item in inputs if item.column == model.prelude.offset_column)
        offsets = graph.cast(raw[model.prelude.offset_column], np.float64)
        logits += model.prelude.reaching(offsets, 1 if spec.shape.rank == 1 else spec.shape[1])
    logits = model.rescaled(logits)
    narrow = graph.cast(logits, model.dtype)
    predictions = graph.cast(_predictions(graph, logits, model.link), model.dtype)
    results: dict[str, tuple[Value, DTypeLike, list[int]]] = {
        "predictions": (predictions, model.dtype, [width]),
        "logits": (narrow, model.dtype, [width]),
    }
    if (labels := class_labels(model)) is not None:
        results["classes"] = (model.likeliest(graph, narrow, labels), labels.dtype, [])
    if with_leaves:
        leaves = graph.cast(_summed(graph, matrix, nodes, numbered, len(trees)), np.int32)
        kept = range(int(not model.has_bias_tree), len(trees))
        results["leaf_index"] = (graph.take(leaves, kept), np.int32, [len(kept)])

    helper = graph.onnx.helper
    for name, (tensor, _, _) in results.items():
        graph("Identity", tensor, outputs=[name])

    def declared(name: str, dtype: DTypeLike, shape: Sequence[int | None]) -> object:
        return helper.make_tensor_value_info(name, graph.element_type(dtype), ["rows", *shape])

    body = helper.make_graph(
        graph.nodes,
        "tf_boosted",
        [declared(i.key, i.spec.dtype.as_numpy_dtype, i.spec.shape[1:].as_list()) for i in inputs],
        [declared(name, dtype, shape) for name, (_, dtype, shape) in results.items()],
        graph.constants,
    )
    opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
    written = helper.make_model(
        body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tf_boosted"
    )
    helper.set_model_props(written, {"columns": json.dumps(describe_inputs(inputs))})
    return written.SerializeToString()
