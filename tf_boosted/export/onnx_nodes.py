"""A tree as the nodes of ONNX's tree operator, with `BRANCH_LEQ` as the only test.

ONNX Runtime rewrites chains of `BRANCH_EQ`, wrongly where subtrees look alike, and in some releases
very slowly. It leaves `BRANCH_LEQ` alone, so a set of categories becomes a search among its ids.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# So few ranges are tried in turn, as each halving costs two more nodes.
_MOST_CHAINED = 4


class NodeRow(NamedTuple):
    """The fields are the operator's attributes, less the prefix `nodes_`."""

    treeids: int
    nodeids: int
    modes: str = "LEAF"
    featureids: int = 0
    values: float = 0.0
    missing_value_tracks_true: int = 0
    truenodeids: int = 0
    falsenodeids: int = 0


def _range_ends(node: Mapping[str, Any]) -> list[float]:
    """The last value of each range. They go left and right in turn, and all beyond goes right."""
    if "threshold" in node:
        return [node["threshold"]]
    members = {-1, *node["categories"]}  # No id is -1, but so the first range always goes left.
    return sorted(members ^ {member - 1 for member in members})[1:]


def node_rows(tree: int, nodes: Sequence[Mapping[str, Any]], places: np.ndarray) -> list[NodeRow]:
    """From a tree of the dump. Its nodes keep their numbers, and those of searches follow.

    ONNX Runtime stores a false child straight after its parent, so a node may be the false child
    only of the parent that reaches it first, by false branches. Other paths join by true ones.
    """
    rows = [NodeRow(tree, index) for index in range(len(nodes))]

    def new_leaf() -> int:
        rows.append(NodeRow(tree, len(rows)))
        return len(rows) - 1

    def search(at: int, node: Mapping[str, Any], ends: list[float], low: int, high: int) -> int:
        """Makes node `at` choose among the ranges from `low` to `high`, and returns it."""
        middle = low if high - low < _MOST_CHAINED else (low + high) // 2
        if middle == low:
            passed = node["right" if low % 2 else "left"]
        else:
            passed = search(new_leaf(), node, ends, low, middle)
        if middle + 1 == len(ends) == high:
            failed = node["right"]
        elif middle == high:
            failed = new_leaf()  # No row comes here.
        else:
            failed = search(new_leaf(), node, ends, middle + 1, high)
        # A missing value passes every test, to the first range, or fails all, to the last.
        test = int(places[node["feature"]]), ends[middle], int(node["missing_left"])
        rows[at] = NodeRow(tree, at, "BRANCH_LEQ", *test, passed, failed)
        return at

    for index, node in enumerate(nodes):
        if "values" not in node:
            ends = _range_ends(node)
            search(index, node, ends, 0, len(ends))
    return rows
