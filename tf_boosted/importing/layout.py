"""Lays another library's columns out as a schema, and its trees as an ensemble."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from tf_boosted._util.checks import preview
from tf_boosted.data.columns import category_text
from tf_boosted.data.table import BARE
from tf_boosted.ensemble.trees import Ensemble, Tree
from tf_boosted.features.input_rules import InputRules
from tf_boosted.features.schema import MAX_CATEGORIES, ColumnSpec, Schema
from tf_boosted.features.transforms.columns import OTHER_CODE
from tf_boosted.importing.fields import MAX_INDEX
from tf_boosted.importing.foreign import ForeignModel, ForeignTree

# A wider matrix is read as sparse: a dense block of its rows would take too much memory.
_MOST_DENSE_COLUMNS = 1024
MAX_COLUMNS = 1 << 24
_MAX_LISTED_COLUMNS = 1 << 17
_MAX_CODES = 1 << 20


def _category_codes(foreign: ForeignModel) -> dict[int, np.ndarray]:
    """For each categorical column, the codes of its vocabulary, ascending."""
    tested = {column: [np.empty(0, np.int64)] for column in foreign.categories}
    for tree in foreign.trees:
        for node, codes in tree.codes.items():
            tested[int(tree.features[node])].append(codes)
    found, total = {}, 0
    for column, values in foreign.categories.items():
        codes = np.unique(np.concatenate(tested[column]))
        last, count = int(codes.max(initial=0)), len(codes)
        if values is not None:
            first, count = 0, len(values)
            if len(codes) and last >= count:
                raise ValueError(f"column {column} has {count} categories, but code {last} too.")
        elif foreign.keeps_other_codes:
            first, count = OTHER_CODE, last + 1 - OTHER_CODE
        total += count
        if count > MAX_CATEGORIES or total > _MAX_CODES:
            raise ValueError(
                f"column {column} has {count:,} categories; the limits are {MAX_CATEGORIES:,} in "
                f"a column and {_MAX_CODES:,} in all."
            )
        is_range = values is not None or foreign.keeps_other_codes
        found[column] = first + np.arange(count) if is_range else codes
    return found


def _check_distinct(what: str, texts: Sequence[str], reserved: str) -> None:
    counts = collections.Counter([reserved, *texts])
    if repeated := [text for text, count in counts.items() if count > 1]:
        raise ValueError(
            f"{what} must be distinct as text and other than {reserved!r}; found "
            f"{preview(repeated)}. Rename them and train again."
        )


def _make_schema(
    foreign: ForeignModel, names: Sequence[str], codes: Mapping[int, np.ndarray]
) -> tuple[Schema, np.ndarray]:
    """The schema, and the input column of each of its features, ascending."""
    width, absent_is_zero = foreign.num_columns, foreign.absent_is_zero
    if width > _MOST_DENSE_COLUMNS and not names and not codes:
        tested = [tree.features[tree.children[:, 0] >= 0] for tree in foreign.trees]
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
        values = foreign.categories[column]
        texts = tuple(map(category_text, codes[column].tolist() if values is None else values))
        specs.append(ColumnSpec(source, index, "category", keys=texts))
        _check_distinct(f"the categories of column {specs[-1].name!r}", texts, "")
    widths = dict.fromkeys(names, 1) if names else {BARE: width}
    return Schema(tuple(specs), widths, absent_is_zero, complete=True), np.arange(width)


def _levels(tree: ForeignTree, index: int) -> list[np.ndarray]:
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


def _covers_and_values(
    tree: ForeignTree, levels: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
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


def _laid_out(
    tree: ForeignTree, index: int, columns: np.ndarray, codes: Mapping[int, np.ndarray]
) -> Tree:
    levels = _levels(tree, index)
    order = np.concatenate(levels)
    covers, values = _covers_and_values(tree, levels)
    is_split = tree.children[order, 0] >= 0
    by_set = is_split & np.isin(order, list(tree.codes))
    categories = {
        at: np.searchsorted(codes[int(tree.features[order[at]])], np.unique(tree.codes[order[at]]))
        for at in np.flatnonzero(by_set).tolist()
    }
    return Tree(
        features=np.where(is_split, np.searchsorted(columns, tree.features[order]), -1),
        thresholds=np.where(by_set, 0, tree.thresholds[order]),
        missing_left=tree.missing_left[order],
        categories=categories,
        values=values[order],
        gains=tree.gains[order],
        covers=covers[order],
        weight=tree.weight,
        output=tree.output,
        round=tree.round,
        num_layers=len(levels) - 1,
    )


def _input_rules(foreign: ForeignModel, codes: dict[int, np.ndarray]) -> InputRules | None:
    coded = [column for column, values in foreign.categories.items() if values is None]
    last_codes = [
        (column, int(codes[column][-1]) if foreign.keeps_other_codes else MAX_INDEX)
        for column in coded
        if foreign.keeps_other_codes or foreign.may_lack_categories
    ]
    if not last_codes and foreign.missing_range is None:
        return None
    missing = foreign.missing_range, foreign.missing_columns
    return InputRules(foreign.num_columns, foreign.names, last_codes, *missing)


def lay_out(foreign: ForeignModel) -> tuple[Schema, Ensemble, InputRules | None]:
    codes = _category_codes(foreign)
    schema, columns = _make_schema(foreign, foreign.names, codes)
    trees = (_laid_out(tree, index, columns, codes) for index, tree in enumerate(foreign.trees))
    return schema, Ensemble.of(trees), _input_rules(foreign, codes)
