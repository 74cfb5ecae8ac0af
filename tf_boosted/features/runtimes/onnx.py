"""ONNX: builds a graph, node by node."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tf_boosted._util.checks import import_extra
from tf_boosted.features.transforms.base import Matrix, Operations

ML_DOMAIN = "ai.onnx.ml"


def _operator(op: str, result: DTypeLike | None = None) -> "Callable[[Value, Matrix], Value]":
    return lambda self, other: self.graph(op, self, self.like(other), dtype=result)


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    graph: "OnnxGraph"
    name: str
    dtype: np.dtype

    def like(self, other: Matrix) -> "Value | np.ndarray":
        return other if isinstance(other, Value) else np.asarray(other, self.dtype)

    __add__, __sub__, __mul__, __mod__ = map(_operator, ("Add", "Sub", "Mul", "Mod"))
    __floordiv__ = _operator("Div")  # It rounds towards zero, so it is for exact quotients.
    __lt__, __gt__, __and__ = (_operator(op, bool) for op in ("Less", "Greater", "And"))
    __le__, __ge__ = (_operator(op, bool) for op in ("LessOrEqual", "GreaterOrEqual"))


class OnnxGraph(Operations):
    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx", "format='onnx'")
        self.nodes, self.constants = list[object](), list[object]()

    def element_type(self, dtype: DTypeLike) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def tensor(self, array: ArrayLike, name: str | None = None) -> object:
        return self.onnx.numpy_helper.from_array(np.asarray(array), name)

    def _value(self, given: Matrix) -> Value:
        if isinstance(given, Value):
            return given
        name = f"_constant_{len(self.constants)}"  # Inner names begin as no input's can.
        self.constants.append(self.tensor(given, name))
        return Value(self, name, np.asarray(given).dtype)

    def __call__(
        self,
        op: str,
        *inputs: Matrix,
        dtype: DTypeLike | None = None,
        outputs: Sequence[str] = (),
        **fields: object,
    ) -> Value:
        """Adds a node, and returns its first output, by default of the first input's type."""
        values, outputs = [*map(self._value, inputs)], outputs or [f"_{op}_{len(self.nodes)}"]
        node = self.onnx.helper.make_node(op, [v.name for v in values], outputs, **fields)
        self.nodes.append(node)
        return Value(self, outputs[0], values[0].dtype if dtype is None else np.dtype(dtype))

    def cast(self, values: Matrix, dtype: DTypeLike) -> Matrix:
        return self("Cast", values, to=self.element_type(dtype), dtype=dtype)

    def floor(self, values: Matrix) -> Matrix:
        return self("Floor", values)

    def is_nan(self, values: Matrix) -> Matrix:
        return self("IsNaN", values, dtype=bool)

    def where(self, condition: Matrix, chosen: Matrix, other: Matrix) -> Matrix:
        typed = chosen if isinstance(chosen, Value) else other
        return self("Where", condition, typed.like(chosen), typed.like(other), dtype=typed.dtype)

    def take(self, values: Matrix, columns: Sequence[int]) -> Matrix:
        return self("Gather", values, np.array(columns, np.int64), axis=1)

    def join(self, parts: Sequence[Matrix]) -> Matrix:
        return self("Concat", *parts, axis=1)

    def gather(self, table: np.ndarray, rows: Matrix, width: int | None = None) -> Matrix:
        found = self("Gather", table, rows)
        return found if width is None else self("Reshape", found, [-1, width])

    def matmul(self, values: Matrix, weights: np.ndarray) -> Matrix:
        return self("MatMul", values, weights)

    def argmax(self, values: Matrix) -> Matrix:
        return self("ArgMax", values, axis=1, keepdims=0, dtype=np.int64)

    def find(self, keys: np.ndarray, targets: np.ndarray, values: Matrix) -> Matrix:
        if not len(keys):
            keys = np.array([b"" if keys.dtype == object else 0], keys.dtype)
            targets = np.array([-1])
        fields: dict[str, Any] = {"values_int64s": targets.tolist(), "default_int64": -1}
        if keys.dtype == np.float64:
            fields["keys_tensor"] = self.tensor(keys)
        else:
            fields["keys_strings" if keys.dtype == object else "keys_int64s"] = keys.tolist()
        values = values if keys.dtype == object else self.cast(values, keys.dtype)
        return self("LabelEncoder", values, domain=ML_DOMAIN, dtype=np.int64, **fields)

    def count_below(self, cuts: np.ndarray, column: Matrix, feature: int) -> Matrix:
        above = self.cast(column > np.append(cuts, np.inf), np.float64)
        return self.cast(self("ReduceSum", above, [1]), np.int64)

    def holds(self, ids: Matrix, wanted: Sequence[int]) -> Matrix:
        """For each wanted id, 1 in the rows that have it, and otherwise 0."""
        ids = self("Pad", ids, [0, 0, 0, 1], -1.0)  # A batch may have no members.
        matches = self("Equal", self("Unsqueeze", ids, [2]), np.array(wanted, np.float64))
        return self("ReduceMax", self.cast(matches, np.float64), [1], keepdims=0)
