"""Learns a schema from data: the kind of each column, and then its categories."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tf_boosted._native.batch import blocks
from tf_boosted._util.checks import preview, suggest, warn
from tf_boosted.data import columns, slips, stored
from tf_boosted.data.columns import Categories, Column, Numbers, Sets, SparseNumbers
from tf_boosted.data.table import BARE, Table, describe
from tf_boosted.features.matching import as_text, conformed, sources_of
from tf_boosted.features.schema import MAX_CATEGORIES, SPARSE_KINDS, ColumnSpec, Schema

# In a column of more categories than this, those seen only once say nothing about any other row.
MANY_LISTED_CATEGORIES = 1024
# The same for a stream, where once means once in its batch.
_MANY_STREAMED_CATEGORIES = 8192
# A text keeps its commonest tokens, of those that are in enough rows.
MOST_TOKENS, _FEWEST_ROWS_OF_TOKEN = 10_000, 3


def _members(table: Table) -> Iterator[tuple[str, int | None, Column]]:
    for source, column in table.columns.items():
        width = columns.width_of(column)
        is_matrix = width != 1 or source == BARE or getattr(column, "form", "") == "sparse"
        if isinstance(column, (SparseNumbers, Sets)) or not is_matrix:
            yield source, None, column
        else:
            for index in range(width):
                yield source, index, columns.member_of(column, index)


def distinct_sample(column: Numbers) -> np.ndarray:
    """Of its 64-bit integers. The sample of several parts' samples is that of the whole."""
    values = column.values if column.missing is None else column.values[~column.missing]
    distinct = np.unique(values)
    draws = distinct.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    draws = (draws ^ draws >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return (
        distinct if len(draws) <= 4096 else distinct[np.sort(np.argpartition(draws, 4096)[:4096])]
    )


def origin_of(column: Numbers) -> int:
    values = column.values if column.missing is None else column.values[~column.missing]
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not len(values):
        return 0
    if max(int(values.max()), -int(values.min())) <= 2**53:
        return 0
    # The middle of the distinct values, which a sentinel cannot drag away from the rest.
    distinct = distinct_sample(column)
    middle = int(distinct[len(distinct) // 2])
    return middle if abs(middle) > 2**53 else 0


def _is_whole(column: Column) -> bool:
    """By the values and not their type, so that all containers give one model."""
    if not isinstance(column, Numbers) or column.is_date:
        return False
    values = column.values
    if values.dtype.kind != "f":
        return True
    parts = (values[rows] for rows in (slice(8), *blocks(len(values))))
    return not any((np.floor(part) < part).any() for part in parts)


def _spec_of(
    source: str, index: int | None, column: Column, categorical: bool, absent_is_zero: bool
) -> ColumnSpec:
    spec = _kind_of(source, index, column, categorical)
    if spec.kind == "empty" and isinstance(column, Categories):
        return dataclasses.replace(spec, stored="text")
    if not isinstance(column, Numbers) or not column.form:
        return spec
    # A sparse column's dense form has 0 for what is absent, unless that is one of its values.
    is_zero = absent_is_zero and (spec.kind, column.form) == ("number", "sparse")
    is_zero = is_zero and bool(column.values.all())
    return dataclasses.replace(spec, stored=column.form, zero_is_missing=is_zero)


def _with_integers(
    specs: Iterable[ColumnSpec], found: Mapping[str, Column]
) -> Iterator[ColumnSpec]:
    is_whole = functools.cache(lambda source: _is_whole(found[source]))
    for spec in specs:
        is_marked = spec.kind == "number" and not spec.stored and is_whole(spec.source)
        yield dataclasses.replace(spec, stored="integers") if is_marked else spec


def _kind_of(source: str, index: int | None, column: Column, categorical: bool) -> ColumnSpec:
    spec = ColumnSpec(source, index, "category")
    if isinstance(column, columns.Arrays):
        raise column.refusal(describe(source))
    if isinstance(column, Sets):
        if index is not None:
            raise TypeError(f"Column {spec.name!r} holds lists. Pass it as a named column.")
        return dataclasses.replace(spec, kind="set")
    if isinstance(column, SparseNumbers):
        if categorical:
            raise ValueError(f"categorical_features names {spec.name!r}, a sparse matrix.")
        return dataclasses.replace(spec, kind="sparse")
    if (
        index is None
        and not categorical
        and isinstance(column, (Numbers, Categories))
        and not getattr(column, "form", "")
        and columns.is_all_missing(column)
    ):
        return dataclasses.replace(spec, kind="empty")
    if isinstance(column, Categories) and not (categorical or column.declared):
        ordered = columns.as_calendar(column)
        if ordered is None:
            slips.check_text(spec.name, column)
        column = column if ordered is None else ordered
    if isinstance(column, Numbers) and not categorical:
        kind = "date" if column.is_date else "number"
        return dataclasses.replace(spec, kind=kind, origin=origin_of(column))
    return spec


def _text_spec(source: str, index: int | None, column: Column) -> ColumnSpec:
    spec = ColumnSpec(source, index, "text")
    if index is not None:
        raise TypeError(f"text_features names {spec.name!r}. Pass text as a named column.")
    as_text(spec, column)
    return spec


def infer_schema(
    table: Table,
    selected: Sequence[str] | None,
    categorical: Sequence[str] | None,
    absent_is_zero: bool,
    selector: str = "feature_columns",
    texts: Sequence[str] = (),
) -> Schema:
    """A schema that has seen no categories or sparse dimensions yet."""
    table = table.without(table.index - {*(selected or ()), *(categorical or ()), *texts})
    members = [(ColumnSpec(s, i, "").name, s, i, column) for s, i, column in _members(table)]
    known = {name for member in members for name in member[:2]} - {BARE}
    arguments = {selector: selected, "categorical_features": categorical, "text_features": texts}
    for argument, names in arguments.items():
        if unknown := [name for name in names or () if name not in known]:
            raise ValueError(
                f"{argument} names {preview(unknown)}, but x has no such column."
                f"{suggest(unknown[0], known)} Its columns are {preview(m[0] for m in members)}."
            )
    chosen, as_category = set(known if selected is None else selected), set(categorical or ())
    specs = tuple(
        _text_spec(source, index, column)
        if name in texts or source in texts
        else _spec_of(source, index, column, bool({name, source} & as_category), absent_is_zero)
        for name, source, index, column in members
        if {name, source} & chosen
    )
    if not specs:
        raise ValueError(f"No column of x is left to use as a feature. Check {selector}.")
    specs = tuple(_with_integers(specs, table.columns))
    widths = {spec.source: columns.width_of(table.columns[spec.source]) for spec in specs}
    return Schema(specs, widths, absent_is_zero, complete=len(widths) == len(table.columns))


def _new_categories(spec: ColumnSpec, counts: Mapping[str, int], whole_data: bool) -> list[str]:
    most = MANY_LISTED_CATEGORIES if whole_data else _MANY_STREAMED_CATEGORIES
    many = len(counts if whole_data else spec.keys) > most
    fewest = 2 if many else 1
    new = sorted(k for k, count in counts.items() if count >= fewest and k not in spec.positions)
    is_useless = whole_data and many and 100 * sum(counts[k] for k in new) < len(counts)
    if spec.kind == "category" and not spec.keys and slips.is_prose(counts):
        warn(
            f"Column {spec.name!r} looks like free text, such as {next(iter(counts))[:40]!r}, but "
            "each whole text is read as one category. To use its words, list it in text_features."
        )
    elif is_useless and not spec.keys:
        warn(
            f"Column {spec.name!r} is of no use, as {'hardly any' if new else 'none'} of its "
            f"values, such as {next(iter(counts))[:40]!r}, occurs twice. Drop it, or replace it "
            "with numbers or coarser categories."
        )
    room = MAX_CATEGORIES - len(spec.keys)
    if len(new) > room:
        if room:
            warn(
                f"Column {spec.name!r} has over {MAX_CATEGORIES:,} categories. "
                "The rest count as missing."
            )
        new = sorted(sorted(new, key=lambda key: -counts[key])[:room])
    return new


def _new_tokens(spec: ColumnSpec, counts: Mapping[str, int]) -> list[str]:
    new = (k for k, n in counts.items() if n >= _FEWEST_ROWS_OF_TOKEN and k not in spec.positions)
    commonest = sorted(new, key=lambda token: (-counts[token], token))
    return sorted(commonest[: MOST_TOKENS - len(spec.keys)])


def settle_kinds(schema: Schema, sources: Mapping[str, Column]) -> Schema:
    """Gives a kind to each empty column that now holds values."""

    def settled(spec: ColumnSpec) -> ColumnSpec:
        found = _spec_of(spec.source, None, sources[spec.source], False, schema.absent_is_zero)
        return spec if found.kind == "empty" else next(_with_integers([found], sources))

    specs = tuple(settled(spec) if spec.kind == "empty" else spec for spec in schema.columns)
    for old, new in zip(schema.columns, specs, strict=True):
        if old.kind == "empty" and new.kind in SPARSE_KINDS:
            raise TypeError(
                f"Column {old.name!r} began with only missing values, so it cannot hold lists."
            )
    return schema if specs == schema.columns else dataclasses.replace(schema, columns=specs)


def _dimensions(indices: np.ndarray, width: int) -> np.ndarray:
    # Where there are many, counting is quicker than sorting.
    return np.flatnonzero(np.bincount(indices)) if width <= len(indices) else np.unique(indices)


def tally_keys(schema: Schema, found: Sequence[Column]) -> list[Mapping[Any, int]]:
    """The counts of each column's categories, or its new sparse dimensions."""
    tallies: list[Mapping[Any, int]] = []
    for spec, column in zip(schema.columns, found, strict=True):
        if isinstance(column, (Categories, Sets)):
            tallies.append((column.items if isinstance(column, Sets) else column).counts())
        elif isinstance(column, SparseNumbers):
            parts = [_dimensions(part, column.width) for part in stored.pieces(column.indices)]
            new = np.setdiff1d(np.concatenate(parts), spec.sorted_features[0])
            tallies.append(dict.fromkeys(new.tolist(), 1))
        else:
            tallies.append({})
    return tallies


def with_keys(schema: Schema, tallies: Sequence[Mapping[Any, int]], whole_data: bool) -> Schema:
    specs, next_feature, changed = [], schema.num_features, False
    for spec, tally in zip(schema.columns, tallies, strict=True):
        if spec.kind == "text":
            new = _new_tokens(spec, tally)
        else:
            is_sparse = spec.kind == "sparse"
            new = sorted(tally) if is_sparse else _new_categories(spec, tally, whole_data)
        if new:
            count = len(new) if spec.kind in SPARSE_KINDS else 0
            features = (*spec.features, *range(next_feature, next_feature + count))
            spec = dataclasses.replace(spec, keys=(*spec.keys, *new), features=features)
            next_feature, changed = next_feature + count, True
        specs.append(spec)
    return dataclasses.replace(schema, columns=tuple(specs)) if changed else schema


def _is_known(spec: ColumnSpec, column: Column) -> bool:
    """Whether it is plain, without counting, that a batch's column brings nothing new."""
    if spec.kind != "category" or not isinstance(column, Categories):
        return spec.kind in ("number", "date")
    is_short = len(column.values) <= len(column)
    return is_short and all(text in spec.positions or not text for text in column.texts())


def extend_schema(schema: Schema, table: Table, whole_data: bool) -> Schema:
    """The schema after seeing a training table: all of the data, or one batch of it."""
    if schema.is_plain_matrix:
        return schema
    sources = sources_of(schema, table)
    if not whole_data and all(_is_known(spec, sources[spec.source]) for spec in schema.columns):
        return schema
    schema = settle_kinds(schema, sources)
    return with_keys(schema, tally_keys(schema, conformed(schema, sources)), whole_data)
