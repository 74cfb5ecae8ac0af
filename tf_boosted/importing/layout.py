"""Lays another library's columns out as a schema, and its trees as the flat arrays."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from tf_boosted._checks import preview
from tf_boosted.data.columns import category_text
from tf_boosted.data.input_rules import OTHER_CODE
from tf_boosted.data.schema import MAX_CATEGORIES, ColumnSpec, Schema
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.trees import EMPTY_ARRAYS
from tf_boosted.importing.foreign import Ensemble, Tree

# A wider matrix is read as sparse: a dense block of its rows would take too much memory.
_MOST_DENSE_COLUMNS = 1024
MAX_COLUMNS = 1 << 24
_MAX_LISTED_COLUMNS = 1 << 17
_MAX_CODES = 1 << 20


def category_codes(ensemble: Ensemble) -> dict[int, np.ndarray]:
    """For each categorical column, the codes of its vocabulary, ascending."""
    tested = {column: [np.empty(0, np.int64)] for column in ensemble.categories}
    for tree in ensemble.trees:
        for node, codes in tree.codes.items():
            tested[int(tree.features[node])].append(codes)
    found, total = {}, 0
    for column, values in ensemble.categories.items():
        codes = np.unique(np.concatenate(tested[column]))
        last, count = int(codes.max(initial=0)), len(codes)
        if values is not None:
            first, count = 0, len(values)
            if len(codes) and last >= count:
                raise ValueError(f"column {column} has {count} categories, but code {last} too.")
        elif ensemble.keeps_other_codes:
            first, count = OTHER_CODE, last + 1 - OTHER_CODE
        total += count
        if count > MAX_CATEGORIES or total > _MAX_CODES:
            raise ValueError(
                f"column {column} has {count:,} categories; the limits are {MAX_CATEGORIES:,} in "
                f"a column and {_MAX_CODES:,} in all."
            )
        is_range = values is not None or ensemble.keeps_other_codes
        found[column] = first + np.arange(count) if is_range else codes
    return found


def _check_distinct(what: str, texts: Sequence[str], reserved: str) -> None:
    counts = collections.Counter([reserved, *texts])
    if repeated := [text for text, count in counts.items() if count > 1]:
        raise ValueError(
            f"{what} must be distinct as text and other than {reserved!r}; found "
            f"{preview(repeated)}. Rename them and train again."
        )


def make_schema(
    ensemble: Ensemble, names: Sequence[str], codes: Mapping[int, np.ndarray]
) -> tuple[Schema, np.ndarray]:
    """The schema, and the input column of each of its features, ascending."""
    width, absent_is_zero = ensemble.num_columns, ensemble.absent_is_zero
    if width > _MOST_DENSE_COLUMNS and not names and not codes:
        tested = [tree.features[tree.children[:, 0] >= 0] for tree in ensemble.trees]
        used = np.unique(np.concatenate([[0], *tested]))
        keys, features = tuple(used.tolist()), tuple(range(len(used)))
        spec = ColumnSpec(BARE, None, "sparse", keys=keys, features=features)
        return Schema((spec,), {BARE: width}, absent_is_zero, complete=True), used
    if width > _MAX_LISTED_COLUMNS:
        raise ValueError(
            f"it has {width:,} columns; with names or categories the limit is "
            f"{_MAX_LISTED_COLUMNS:,}."
        )
    _check_distinct("column names", names, BARE)
    specs = []
    for column in range(width):
        source, index = (names[column], None) if names else (BARE, column)
        if column not in codes:
            specs.append(ColumnSpec(source, index, "number"))
            continue
        values = ensemble.categories[column]
        texts = tuple(map(category_text, codes[column].tolist() if values is None else values))
        specs.append(ColumnSpec(source, index, "category", keys=texts))
        _check_distinct(f"the categories of column {specs[-1].name!r}", texts, "")
    widths = dict.fromkeys(names, 1) if names else {BARE: width}
    return Schema(tuple(specs), widths, absent_is_zero, complete=True), np.arange(width)


def _levels(tree: Tree, index: int) -> list[np.ndarray]:
    """The reachable nodes at each depth, siblings side by side."""
    levels, size = [np.zeros(1, np.int64)], len(tree.children)
    count = 1
    while (pairs := tree.children[levels[-1]])[:, 0].max() >= 0 and count <= size:
        levels.append(pairs[pairs[:, 0] >= 0].ravel())
        count += len(levels[-1])
        if not 0 <= levels[-1].min() <= levels[-1].max() < size:
            raise ValueError(f"tree {index} has a child that is not among its {size} nodes.")
    if len(np.unique(np.concatenate(levels))) < count:
        raise ValueError(f"tree {index} has a cycle, or a node with two parents.")
    return levels


def _covers_and_values(tree: Tree, levels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Fills in what the file lacks: leaves count alike, and a split holds its leaves' mean."""
    covers = np.ones(len(tree.children)) if tree.covers is None else np.maximum(tree.covers, 0)
    values = tree.values.copy()
    for level in [] if tree.has_inner_values else levels[-2::-1]:
        splits = level[tree.children[level, 0] >= 0]
        left, right = tree.children[splits].T
        total = covers[left] + covers[right]
        share = np.where(total > 0, covers[left] / total, 0.5)[:, None]
        values[splits] = share * values[left] + (1 - share) * values[right]
        if tree.covers is None:
            covers[splits] = total
    return covers, values


def tree_arrays(
    ensemble: Ensemble, columns: np.ndarray, codes: Mapping[int, np.ndarray]
) -> dict[str, np.ndarray]:
    """`columns` and `codes` are what `make_schema` and `category_codes` returned."""
    parts: dict[str, list] = {name: [] for name in EMPTY_ARRAYS}
    root = 0
    for index, tree in enumerate(ensemble.trees):
        levels = _levels(tree, index)
        order = np.concatenate(levels)
        covers, values = _covers_and_values(tree, levels)
        is_split = tree.children[order, 0] >= 0
        features = np.where(is_split, np.searchsorted(columns, tree.features[order]), -1)
        lefts = root + 2 * np.cumsum(is_split) - 1
        thresholds = np.where(is_split, tree.thresholds[order], 0)
        for at in np.flatnonzero(is_split & np.isin(order, list(tree.codes))).tolist():
            node = int(order[at])
            ids = np.searchsorted(codes[int(tree.features[node])], np.unique(tree.codes[node]))
            parts["categories"].append((root + at) << 32 | ids)
            thresholds[at] = 0
        parts["trees"].append([[root, tree.output, tree.round, len(levels) - 1, 1]])
        parts["weights"].append([tree.weight])
        parts["nodes"].append(
            np.column_stack([features, lefts * is_split, tree.missing_left[order] * is_split])
        )
        parts["thresholds"].append(thresholds)
        parts["node_stats"].append(np.column_stack([tree.gains[order] * is_split, covers[order]]))
        parts["values"].append(values[order])
        root += len(order)
    return {
        name: np.concatenate(parts[name]).astype(empty.dtype) if parts[name] else empty
        for name, empty in EMPTY_ARRAYS.items()
    }
