"""Matches the inputs that a model is given to its schema, and each to its kind in training."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from tf_boosted._util.checks import preview, warn
from tf_boosted.data import columns, stored, times
from tf_boosted.data.columns import Categories, Column, Numbers, Sets, SparseNumbers
from tf_boosted.data.table import BARE, Table, check_present, describe
from tf_boosted.features.schema import OPTIONAL, ColumnSpec, Schema
from tf_boosted.features.tokens import tokens_of

T = TypeVar("T")


def match_inputs(
    schema: Schema,
    inputs: Mapping[str, T],
    width: Callable[[T], int | None],
    member: Callable[[T, int], T],
    group: Callable[[list[T]], T],
    holds_text: bool,
) -> Mapping[str, T]:
    """The schema's inputs, by name or, where that is unambiguous, by position.

    Arrays and traced tensors share these rules, each with its own way to take a matrix apart.
    """
    if BARE in schema.widths and BARE not in inputs:
        added = {name: inputs[name] for name in inputs if name in schema.widths}  # By a network.
        order = list(itertools.takewhile(inputs.__contains__, map(str, itertools.count())))
        if len(order) not in (schema.widths[BARE], len(inputs) - len(added)):
            order = [name for name in inputs if name not in added]
            warn("This model was fitted without column names, so the columns are taken in order.")
        inputs = {**added, BARE: group([inputs[name] for name in order])}
    elif BARE not in schema.widths and list(inputs) == [BARE]:
        names = list(schema.widths)
        simple = all(s.index is None and s.kind != "sparse" for s in schema.columns)
        coded = not holds_text and any(s.kind not in ("number", "empty") for s in schema.columns)
        if not (schema.complete and simple) or coded:
            raise ValueError(
                f"This model was fitted on named columns ({preview(names)}), which a bare array "
                "cannot be matched to. Pass a table or a dict with those names."
            )
        _check_width(BARE, width(inputs[BARE]), len(names))
        inputs = {name: member(inputs[BARE], index) for index, name in enumerate(names)}
    check_present(schema.widths, inputs, "as in training")
    sets = {spec.source for spec in schema.sparse if spec.kind == "set"}
    for name, expected in schema.widths.items():
        if name not in sets:
            _check_width(name, width(inputs[name]), expected)
    return inputs


def _check_width(name: str, found: int | None, expected: int) -> None:
    if found is not None and found != expected:
        one_row = f" One row has shape [1, {expected}], as frame.iloc[[i]] gives; batch a dataset."
        hint = one_row if found == 1 else ""
        raise ValueError(
            f"{describe(name)} has {found} columns; this model expects {expected}. "
            f"Pass the training columns.{hint}"
        )


def _as_sets(column: Column) -> Column:
    """A plain column is a set of one category, and a matrix a set of as many as it is wide."""
    if isinstance(column, (Sets, SparseNumbers)):
        return column
    width, count = columns.width_of(column), len(column)
    members = [columns.member_of(column, index) for index in range(width)]
    items: Any = columns.concatenate("A set-valued column", members)
    by_row = np.arange(width * count).reshape(width, count).T.ravel()
    return Sets(np.arange(count + 1) * width, columns.as_categories(items).take(by_row))


def _as_measure(spec: ColumnSpec, column: Numbers | Categories) -> Numbers:
    """The column as the numbers, or the dates, that it held in training."""
    found = columns.as_numbers(column) if isinstance(column, Categories) else column
    if found is None and isinstance(column, Categories):
        found = columns.as_calendar(column)
    if found is None:
        assert isinstance(column, Categories)
        held = preview(columns.not_numbers(column), 3)
    elif found.is_date == (spec.kind == "date") or columns.is_all_missing(found):
        return found
    elif found.is_date or found.values.dtype != np.int64:
        held = "dates" if found.is_date else f"{found.values.dtype} numbers"
    else:
        # Tensors have no type for dates, so they carry them as nanoseconds.
        gaps = False if found.missing is None else found.missing
        dates = Numbers.of_times(np.where(gaps, times.NOT_A_TIME, found.values))
        known = dates.values[dates.values != times.NOT_A_TIME]
        if not times.seem_coarser(known, spec.origin):
            return dates
        held = f"integers such as {known.max()}, too small to be nanoseconds"
    raise TypeError(
        f"Column {spec.name!r} held {spec.kind}s in training, but now holds {held}. "
        f"Convert it to {spec.kind}s."
    )


def _as_matrix(column: Column, width: int) -> Column:
    """Mends lists that did not show that they are rows of numbers: all integers, or all missing."""
    if isinstance(column, Sets) and np.isin(np.diff(column.splits), (0, width)).all():
        codes = np.full((len(column), width), -1)
        codes[np.diff(column.splits) > 0] = column.items.codes.reshape(-1, width)
        return columns.Group([Categories(member, column.items.values) for member in codes.T])
    is_plain = isinstance(column, (Numbers, Categories)) and columns.width_of(column) == 1
    if is_plain and columns.is_all_missing(column):  # type: ignore[arg-type]
        return Numbers(np.full((len(column), width), np.nan, np.float32))
    return column


def as_text(spec: ColumnSpec, column: Column) -> Categories:
    if isinstance(column, Categories):
        return column
    if isinstance(column, Numbers) and columns.is_all_missing(column):
        return Categories(np.full(len(column), -1), [])
    held = "numbers or dates" if isinstance(column, Numbers) else "lists or arrays"
    raise TypeError(f"Column {spec.name!r} is among the text_features, but holds {held}.")


def _conform(spec: ColumnSpec, source: Column, absent: float) -> Column:
    """The column as the kind that it had in training."""
    if isinstance(source, Numbers) and source.form == "sparse" and spec.stored not in OPTIONAL:
        gaps = False if source.missing is None else source.missing
        source = Numbers(np.where(gaps, absent, source.values))
    column = source
    if spec.kind == "empty":
        return Numbers(np.full(len(source), np.nan, np.float32))
    if spec.kind == "set":
        column = _as_sets(source)
    elif spec.kind == "text":
        return tokens_of(as_text(spec, columns.member_of(source, spec.index or 0)))
    elif spec.kind == "sparse":
        if not isinstance(source, (SparseNumbers, Sets)):
            members = [columns.member_of(source, i) for i in range(columns.width_of(source))]
            number = ColumnSpec(spec.source, None, "number")
            typed: list[Any] = [_conform(number, member, absent) for member in members]
            dense = np.column_stack([numbers.with_nan() for numbers in typed])
            column = SparseNumbers.from_dense(dense, absent)
    else:
        column = columns.member_of(source, spec.index or 0)
        if spec.kind == "category" and isinstance(column, Numbers):
            column = columns.as_categories(column)
        elif spec.kind != "category" and isinstance(column, (Numbers, Categories)):
            column = _as_measure(spec, column)
    kinds = {"category": Categories, "set": Sets, "sparse": SparseNumbers}
    if not isinstance(column, kinds.get(spec.kind, Numbers)):
        raise TypeError(
            f"Column {spec.name!r} was a {spec.kind} column in training, but now holds "
            f"{'lists' if isinstance(column, Sets) else 'sparse numbers'}."
        )
    return column


def _no_rows(schema: Schema, name: str) -> Column:
    if any(spec.source == name and spec.kind == "sparse" for spec in schema.sparse):
        return SparseNumbers(
            np.zeros(1, np.int64), np.empty(0, int), np.empty(0), schema.widths[name]
        )
    return Numbers(np.empty((0, schema.widths[name]), np.float32))


def sources_of(schema: Schema, table: Table) -> Mapping[str, Column]:
    holds_text = isinstance(table.columns.get(BARE), (columns.Group, Categories))
    inputs = dict(table.without(table.index - schema.widths.keys()).columns)
    for name in inputs.keys() & schema.widths.keys():
        if isinstance(arrays := inputs[name], columns.Arrays):
            raise arrays.refusal(describe(name))
    matrix = inputs.get(BARE)
    if matrix is not None and not table.num_rows and columns.width_of(matrix) == 1:
        return {name: _no_rows(schema, name) for name in schema.widths}  # [] has no width.
    if isinstance(matrix, SparseNumbers) and matrix.width == len(schema.widths):
        inputs[BARE] = matrix if BARE in schema.widths else Numbers(matrix.to_dense(schema.absent))
    for name in {spec.source for spec in schema.dense if spec.index} & inputs.keys() - {BARE}:
        inputs[name] = _as_matrix(inputs[name], schema.widths[name])
    return match_inputs(
        schema, inputs, columns.width_of, columns.member_of, columns.Group, holds_text
    )


def conformed(schema: Schema, sources: Mapping[str, Column]) -> list[Column]:
    sources, keep = dict(sources), columns.keeper_for(sources.values())
    for spec in schema.dense:
        if isinstance(source := sources[spec.source], SparseNumbers):
            sources[spec.source] = Numbers(source.to_dense(schema.absent))
    found = (_conform(spec, sources[spec.source], schema.absent) for spec in schema.columns)
    return list(found) if keep is stored.as_it_is else [columns.with_arrays(c, keep) for c in found]
