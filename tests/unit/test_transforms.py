"""Each transform, written once, against a plain loop and in each runtime."""

import bisect

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from tf_boosted.data.times import NOT_A_TIME
from tf_boosted.features.derived import Derived, Member
from tf_boosted.features.runtimes.arrays import ArrayOperations
from tf_boosted.features.runtimes.onnx import ML_DOMAIN, OnnxGraph, Value
from tf_boosted.features.runtimes.tensors import TensorOperations
from tf_boosted.features.schema import ColumnSpec
from tf_boosted.features.transforms.columns import Rule, Shift
from tf_boosted.features.transforms.tables import TableLookup


def in_onnx(compute, values):
    graph = OnnxGraph()
    helper, result = graph.onnx.helper, compute(graph, Value(graph, "x", values.dtype))
    ends = [
        [helper.make_tensor_value_info(name, graph.element_type(dtype), None)]
        for name, dtype in (("x", values.dtype), (result.name, result.dtype))
    ]
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid(ML_DOMAIN, 4)]
    body = helper.make_graph(graph.nodes, "test", *ends, graph.constants)
    model = helper.make_model(body, opset_imports=opsets, ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})[0]


RUNTIMES = {
    "numpy": lambda compute, values: compute(ArrayOperations(), values),
    "tensorflow": lambda compute, values: compute(TensorOperations(), tf.constant(values)).numpy(),
    "onnx": in_onnx,
}
every_runtime = pytest.mark.parametrize("run", RUNTIMES.values(), ids=RUNTIMES)


@every_runtime
def test_a_shift_is_exact_and_never_overflows(run):
    origins = [2**62 + 12345, -(2**60) - 7]
    values = np.array([origins, np.add(origins, 1), [-(2**63) + 1, 2**63 - 1], [NOT_A_TIME, 0]])
    shift = Shift([ColumnSpec("x", i, "date", origin) for i, origin in enumerate(origins)], [0, 1])
    expected = [
        [
            np.nan if value == NOT_A_TIME else float(value - o)
            for value, o in zip(row, origins, strict=True)
        ]
        for row in values.tolist()
    ]
    np.testing.assert_array_equal(run(shift.apply, values), expected)


@every_runtime
def test_a_rule_marks_missing_values_and_unknown_codes(run):
    values = np.array([[-0.5], [-0.0], [1.5], [2.0], [3.9], [4.0], [np.inf], [np.nan]])
    found = run(lambda ops, raw: Rule((2.0, 2.0), 3).apply(ops, raw, raw, -1.0), values)
    np.testing.assert_array_equal(found[:, 0], [-1, 0, 1.5, np.nan, 3.9, -1, -1, np.nan])


@pytest.mark.parametrize("run", [*RUNTIMES.values(), None], ids=[*RUNTIMES, "native"])
def test_tables_of_any_number_of_members(run):
    rng = np.random.default_rng(0)
    number, small, large = Member(0, 4, (-0.5, 0.5)), Member(1, 3), Member(2, 9)
    tables = []
    for members in ((large,), (small, number, large), (number, small)):
        size = np.prod([member.size for member in members])
        keys = np.flatnonzero(rng.random(size) < 0.7)
        tables.append(Derived(members, keys, rng.random((len(keys) + 1, 2), np.float32)))
    values = np.c_[np.round(rng.normal(size=300), 1), rng.integers(0, [4, 10], (300, 2))]
    values[rng.random(values.shape) < 0.1] = np.nan

    def looked_up(table, row):
        key = 0
        for feature, size, cuts in table.members:
            code = 1 + (bisect.bisect_left(cuts, row[feature]) if cuts else row[feature])
            key = key * size + (0 if np.isnan(row[feature]) or code >= size else int(code))
        return table.values[table.keys.tolist().index(key) if key in table.keys else -1]

    lookup = TableLookup(tables)
    found = run(lookup.apply, values) if run else ArrayOperations().apply(lookup, values)
    expected = [np.concatenate([looked_up(table, row) for table in tables]) for row in values]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.uint64, np.int32, np.longdouble])
def test_only_int64_dates_have_a_missing_value(dtype):
    shift = Shift([ColumnSpec("x", None, "date", 3)], [0])
    for name in ("numpy", "tensorflow")[: 1 + (dtype != np.longdouble)]:
        assert RUNTIMES[name](shift.apply, np.array([[0], [10]], dtype)).tolist() == [[-3], [7]]
