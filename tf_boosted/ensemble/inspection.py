"""Facts about a trained ensemble, in terms of the user's columns."""

from __future__ import annotations

import numpy as np

from tf_boosted._checks import check_choice
from tf_boosted.data.schema import ColumnSpec
from tf_boosted.ensemble.state import State
from tf_boosted.ensemble.trees import FEATURE, GAIN

_MOST_COLUMNS_SHOWN = 40


def feature_importances(state: State, kind: str) -> dict[str, float]:
    check_choice("kind", kind, ("gain", "count"))
    arrays, names = state.trees.arrays, state.known.schema.names
    is_split = arrays["nodes"][:, FEATURE] >= 0
    amounts = None
    if kind == "gain":
        weights = arrays["weights"][state.trees.tree_of_nodes()]
        amounts = (arrays["node_stats"][:, GAIN] * weights)[is_split]
    totals = np.bincount(arrays["nodes"][is_split, FEATURE], amounts, minlength=len(names))
    by_name: dict[str, float] = {}
    for name, total in zip(names, totals.tolist(), strict=True):
        by_name[name] = by_name.get(name, 0.0) + total
    return dict(sorted(by_name.items(), key=lambda item: -item[1]))


def _reading(spec: ColumnSpec) -> str:
    return {
        "category": f"category ({len(spec.keys):,} known)",
        "set": f"set of categories ({len(spec.keys):,} known)",
        "sparse": f"sparse numbers ({len(spec.keys):,} dimensions seen)",
    }.get(spec.kind, spec.kind)


def summary_lines(state: State) -> list[str]:
    if state.metadata is None:
        return ["Not trained yet."]
    specs, labels = state.metadata.schema.columns, state.metadata.labels
    shown = specs[:_MOST_COLUMNS_SHOWN]
    width = max(len("Column"), *(len(spec.name) for spec in shown))
    lines = [f"{'Column':<{width}}  Read as", *(f"{s.name:<{width}}  {_reading(s)}" for s in shown)]
    if len(specs) > len(shown):
        lines.append(f"... and {len(specs) - len(shown):,} more columns")
    num_leaves = int((state.trees.arrays["nodes"][:, FEATURE] < 0).sum())
    size = sum(array.nbytes for array in state.to_arrays().values())
    outputs = f"{len(labels.classes):,} classes" if labels.classes else f"{labels.num_outputs:,}"
    return [
        *lines,
        "",
        f"Outputs: {outputs}",
        f"Trees: {len(state.trees):,} in {state.trees.num_rounds:,} rounds",
        f"Leaves: {num_leaves:,}",
        f"Size: {size / 1024:,.1f} KiB",
    ]
