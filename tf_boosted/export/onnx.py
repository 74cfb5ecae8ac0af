"""Writes an ONNX model whose trees are one `ai.onnx.ml` operator."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._extras import import_extra
from tf_boosted.data.columns import NOT_A_TIME
from tf_boosted.data.derived import Derived
from tf_boosted.data.keys import typed_keys
from tf_boosted.data.schema import ColumnSpec
from tf_boosted.ensemble.state import State
from tf_boosted.export.dump import listed_trees
from tf_boosted.export.features import check_expressible, feature_matrix
from tf_boosted.export.inputs import Input, describe_inputs
from tf_boosted.export.onnx_nodes import NodeRow, node_rows
from tf_boosted.export.outputs import class_labels, link_name, sort_order
from tf_boosted.training.plan import Plan

# Version 5's TreeEnsemble has no vector leaves, and fewer runtimes know it.
_OPSETS, _IR_VERSION = {"": 19, "ai.onnx.ml": 4}, 9
_ML = "ai.onnx.ml"


class _Graph:
    """Collects nodes. Tensors go by their names, and anything else becomes a constant."""

    def __init__(self) -> None:
        onnx = import_extra("onnx", "onnx", "format='onnx'")
        self.onnx, self.nodes, self.constants = onnx, list[Any](), list[Any]()

    def type_of(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def tensor(self, array: Any, name: str | None = None) -> Any:
        return self.onnx.numpy_helper.from_array(np.asarray(array), name)

    def __call__(self, op: str, *inputs: Any, outputs: Sequence[str] = (), **fields: Any) -> str:
        """Adds a node, and returns its first output. Inner names begin as no input's can."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(self.tensor(value, f"_constant_{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        outputs = outputs or [f"_{op}_{len(self.nodes)}"]
        self.nodes.append(self.onnx.helper.make_node(op, names, outputs, **fields))
        return outputs[0]

    def cast(self, tensor: str, dtype: Any) -> str:
        return self("Cast", tensor, to=self.type_of(dtype))

    def look_up(self, tensor: str, keys: np.ndarray, values: np.ndarray, default: int) -> str:
        """int64 values, for keys of bytes, int64 or float64."""
        if not len(keys):
            keys = np.array([b"" if keys.dtype == object else 0], keys.dtype)
            values = np.array([default])
        if keys.dtype == np.float64:
            fields = {"keys_tensor": self.tensor(keys)}
        else:
            fields = {"keys_strings" if keys.dtype == object else "keys_int64s": keys.tolist()}
        fields |= {"values_int64s": list(map(int, values)), "default_int64": default}
        return self("LabelEncoder", tensor, domain=_ML, **fields)

    def take(self, matrix: Any, indices: Sequence[int]) -> Any:
        return self("Gather", matrix, np.array(indices, np.int64), axis=1)

    def join(self, matrices: Sequence[Any]) -> Any:
        return self("Concat", *matrices, axis=1)

    def numbers(self, raw: Any, item: Input, spec: ColumnSpec, features: Sequence[int]) -> Any:
        if item.spec.dtype != tf.int64 or not (spec.origin or spec.kind == "date"):
            values = self.cast(raw, np.float64)
            return self("Sub", values, float(spec.origin)) if spec.origin else values
        # In halves, so that the subtraction neither overflows nor rounds.
        low = self("Mod", raw, 2**32)
        high = self("Sub", self("Div", self("Sub", raw, low), 2**32), spec.origin >> 32)
        low = self.cast(self("Sub", low, spec.origin & 0xFFFFFFFF), np.float64)
        values = self("Add", self("Mul", self.cast(high, np.float64), 2.0**32), low)
        if spec.kind != "date":
            return values
        return self("Where", self("Equal", raw, NOT_A_TIME), np.nan, values)

    def ids(self, raw: Any, item: Input, spec: ColumnSpec, floor: bool = False) -> Any:
        keys, positions = typed_keys(spec, item.spec.dtype)
        raw = self("Floor", raw) if floor else raw
        found = self.look_up(
            raw if keys.dtype == object else self.cast(raw, keys.dtype), keys, positions, -1
        )
        return self("Where", self("Less", found, 0), np.nan, self.cast(found, np.float64))

    def fill(self, encoded: Any, raw: Any, low: float, high: float, value: float) -> Any:
        raw = self.cast(raw, np.float64)
        inside = self(
            "And", self("GreaterOrEqual", raw, float(low)), self("LessOrEqual", raw, high)
        )
        return self("Where", inside, float(value), encoded)

    def holds(self, ids: Any, wanted: Sequence[int]) -> Any:
        ids = self("Pad", ids, [0, 0, 0, 1], -1.0)  # A batch may have no members.
        matches = self("Equal", self("Unsqueeze", ids, [2]), np.array(wanted, np.float64))
        return self("ReduceMax", self.cast(matches, np.float64), [1], keepdims=0)

    def derived(self, dense: Any, table: Derived) -> Any:
        keys: Any = 0
        for feature, size, cuts in table.members:
            values = self.take(dense, [feature])
            if cuts:
                above = self.cast(self("Greater", values, np.array(cuts)), np.float64)
                below = self("ReduceSum", above, [1])
                codes = self("Where", self("IsNaN", values), -1.0, below)
            else:
                codes = self("Where", self("Less", values, size - 1.0), values, -1.0)
            codes = self.cast(self("Add", codes, 1.0), np.int64)
            keys = self("Add", self("Mul", keys, size), codes)
        count = len(table.keys)
        found = self.look_up(self("Squeeze", keys, [1]), table.keys, np.arange(count), count)
        return self.cast(self("Gather", table.values, found), np.float64)

    def trees(self, matrix: str, nodes: Sequence[Any], targets: Sequence[Any], width: int) -> str:
        """float32 sums. A target is a tree, a leaf, an output and a value."""
        fields = {
            f"nodes_{k}": list(v)
            for k, v in zip(NodeRow._fields, zip(*nodes, strict=True), strict=True)
        }
        trees, leaves, outputs, values = map(list, zip(*targets, strict=True))
        thresholds = fields.pop("nodes_values")
        return self(
            "TreeEnsembleRegressor",
            matrix,
            domain=_ML,
            n_targets=width,
            nodes_values_as_tensor=self.tensor(np.array(thresholds, np.float64)),
            target_treeids=trees,
            target_nodeids=leaves,
            target_ids=outputs,
            target_weights_as_tensor=self.tensor(np.array(values, np.float64)),
            **fields,
        )


def _predictions(graph: _Graph, logits: str, state: State, plan: Plan) -> str:
    link = link_name(state.known.labels, plan)
    if link == "sort":
        names = ["_sorted", "_order"]
        ascending = graph("TopK", logits, [len(state.bias)], outputs=names, axis=1, largest=0)
        return graph.take(ascending, sort_order(plan))
    if link == "sigmoid":  # Runtimes approximate their Sigmoid, badly for small probabilities.
        return graph("Reciprocal", graph("Add", graph("Exp", graph("Neg", logits)), 1.0))
    return graph(link.capitalize(), logits)


def onnx_bytes(state: State, plan: Plan, inputs: Sequence[Input], with_leaves: bool) -> bytes:
    check_expressible("onnx", state, plan, inputs)
    graph, width = _Graph(), len(state.bias)
    raw = {
        item.column: graph("Unsqueeze", item.key, [1]) if item.spec.shape.rank == 1 else item.key
        for item in inputs
    }
    matrix, places = feature_matrix(state, plan, inputs, raw, graph)
    # A leaf of zero comes first: the operator needs a tree, and the bias has a leaf index.
    trees = [{"output": 0, "weight": 0, "nodes": [{"values": [0]}]}, *listed_trees(state, plan)]
    nodes, targets, numbered = list[Any](), [], []
    for number, tree in enumerate(trees):
        nodes += node_rows(number, tree["nodes"], places)
        for index, node in enumerate(tree["nodes"]):
            values = enumerate(node.get("values", ()), tree["output"])
            targets += [(number, index, output, value * tree["weight"]) for output, value in values]
            numbered += [(number, index, number, index)] * ("values" in node)
    logits = graph("Add", graph.cast(graph.trees(matrix, nodes, targets, width), "f8"), state.bias)
    if plan.task.offset_column_name is not None:
        logits = graph("Add", logits, graph.cast(raw[plan.task.offset_column_name], np.float64))
    narrow = graph.cast(logits, plan.dtype)
    predictions = graph.cast(_predictions(graph, logits, state, plan), plan.dtype)
    results: dict[str, tuple[str, Any, list[int]]] = {
        "predictions": (predictions, plan.dtype, [width]),
        "logits": (narrow, plan.dtype, [width]),
    }
    if (labels := class_labels(state.known.labels, plan)) is not None:
        scores = narrow if width > 1 else graph.join([graph("Neg", narrow), narrow])
        chosen = graph("ArgMax", scores, axis=1, keepdims=0)
        results["classes"] = (graph("Gather", labels, chosen), labels.dtype, [])
    if with_leaves:
        leaves = graph.cast(graph.trees(matrix, nodes, numbered, len(trees)), np.int32)
        kept = range(int(not state.has_bias_tree), len(trees))
        results["leaf_index"] = (graph.take(leaves, kept), np.int32, [len(kept)])

    helper = graph.onnx.helper
    for name, (tensor, _, _) in results.items():
        graph("Identity", tensor, outputs=[name])

    def declared(name: str, dtype: Any, shape: Sequence[Any]) -> Any:
        return helper.make_tensor_value_info(name, graph.type_of(dtype), ["rows", *shape])

    body = helper.make_graph(
        graph.nodes,
        "tf_boosted",
        [declared(i.key, i.spec.dtype.as_numpy_dtype, i.spec.shape[1:].as_list()) for i in inputs],
        [declared(name, dtype, shape) for name, (_, dtype, shape) in results.items()],
        graph.constants,
    )
    opsets = [helper.make_opsetid(*pair) for pair in _OPSETS.items()]
    model = helper.make_model(
        body, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tf_boosted"
    )
    helper.set_model_props(model, {"columns": json.dumps(describe_inputs(inputs))})
    return model.SerializeToString()
