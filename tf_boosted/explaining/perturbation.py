"""What happens when one column takes its values from other rows.

Columns are changed before they are encoded, so all that is derived from them changes too.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_boosted._native.batch import blocks
from tf_boosted._util.checks import muting_warnings
from tf_boosted.data import columns
from tf_boosted.data.columns import Categories, Column, Group, Numbers, SparseNumbers
from tf_boosted.data.table import BARE, Table
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.summary import check_column, ranked, split_importances
from tf_boosted.features.attribution import user_columns
from tf_boosted.features.matching import match_inputs
from tf_boosted.features.schema import ColumnSpec

_MOST_ROWS_AVERAGED = {1: 5000, 2: 1000}  # By the number of columns.


class NoGrid(TypeError, ValueError):
    """A column has no values to try."""


class Place(NamedTuple):
    source: str
    member: int | None  # Of a matrix; None for the whole input.
    is_category: bool = False
    is_read: bool = True  # False if nothing can depend on it.


class Subject(NamedTuple):
    """A table, and where each of the model's columns is in it."""

    table: Table
    places: Mapping[str, Place]

    @classmethod
    def of(cls, model: TrainedModel, table: Table) -> "Subject":
        if model.prelude.network is not None:
            return cls._of_all_inputs(table, model.prelude.without_network().reserved_columns)
        schema = model.schema
        holds_text = isinstance(table.columns.get(BARE), (Group, Categories))
        table = table.without(table.index - schema.widths.keys())
        inputs = match_inputs(
            schema, table.columns, columns.width_of, columns.member_of, Group, holds_text
        )
        counts = split_importances(model, by_gain=False)
        places = {
            name: Place(spec.source, member, spec.kind == "category", counts[name] > 0)
            for name, spec, member, _ in user_columns(schema)
        }
        return cls(Table(inputs, table.num_rows), places)

    @classmethod
    def read(cls, model: TrainedModel, batches: Sequence[Any]) -> "Subject":
        prelude, whole = model.prelude.without_network(), model.prelude.network is not None
        parts = [prelude.read_features(batch, model.schema, whole) for batch in batches]
        return cls.of(model, parts[0] if len(parts) == 1 else Table.concatenate(parts))

    def names_in(self, column: Any) -> list[str]:
        """One name, which may be a tuple, or two."""
        is_list = isinstance(column, (list, tuple)) and str(column) not in self.places
        names = list(map(str, column if is_list else [column]))
        if not 1 <= len(names) <= 2 or len(set(names)) < len(names):
            raise ValueError(f"column must be one column, or two that differ; got {column!r}.")
        return [check_column(name, self.places) for name in names]

    @classmethod
    def _of_all_inputs(cls, table: Table, reserved: list[str]) -> "Subject":
        """For a model whose network may read any of them."""
        places = {}
        for source, column in table.without([*reserved, *table.index]).columns.items():
            width = columns.width_of(column)
            is_matrix = width > 1 or (source == BARE and not isinstance(column, columns.Arrays))
            for member in range(width) if is_matrix else [None]:
                places[ColumnSpec(source, member, "").name] = Place(source, member)
        return cls(table, places)


def _member(column: Column, member: int | None) -> Column:
    if member is None or not isinstance(column, SparseNumbers):
        return column if member is None else columns.member_of(column, member)
    held = column.indices == member
    splits = columns.splits_of(columns.rows_of(column.splits)[held], len(column))
    return SparseNumbers(splits, column.indices[held], column.values[held], column.width)


def _with_member(column: Any, member: int | None, new: Any) -> Column:
    """`new` is some rows of what `_member` gave."""
    if member is None or columns.width_of(column) == 1:
        return new
    if isinstance(column, Group):
        return Group([new if i == member else old for i, old in enumerate(column.members)])
    if isinstance(column, Numbers):
        values, missing = column.values.copy(), column.missing
        values[:, member] = new.values
        if missing is not None:
            missing = missing.copy()
            missing[:, member] = new.missing
        return Numbers(values, missing, column.is_date)
    kept = column.indices != member
    rows = np.concatenate([columns.rows_of(column.splits)[kept], columns.rows_of(new.splits)])
    indices = np.concatenate([column.indices[kept], new.indices])
    values = np.concatenate([column.values[kept], new.values])
    order = np.lexsort((indices, rows))
    splits = columns.splits_of(rows, len(column))
    return SparseNumbers(splits, indices[order], values[order], column.width)


def _changed(table: Table, place: Place, new: Column) -> Table:
    column = _with_member(table.columns[place.source], place.member, new)
    return dataclasses.replace(table, columns={**table.columns, place.source: column})


def permutation_importances(
    model: TrainedModel, table: Table, loss_of: Callable[[Table], float], repeats: int, seed: int
) -> dict[str, float]:
    """By column: how far the loss rises, on average, when its values are shuffled."""
    subject = Subject.of(model, table)
    table, rng = subject.table, np.random.default_rng(seed)
    unshuffled, rises = loss_of(table), np.zeros(len(subject.places))
    for _ in range(repeats):
        order = rng.permutation(table.num_rows)
        for index, place in enumerate(subject.places.values()):
            if place.is_read:
                shuffled = _member(table.columns[place.source], place.member).take(order)
                rises[index] += loss_of(_changed(table, place, shuffled)) - unshuffled
    return ranked(subject.places, rises / repeats)


def _category_grid(column: Categories, count: int) -> tuple[np.ndarray, np.ndarray]:
    counts = column.counts()
    texts = sorted(counts, key=lambda text: (-counts[text], text))[:count]
    codes, first_rows = np.unique(column.codes, return_index=True)
    known = [*column.texts(), ""]
    row_of = {known[code]: row for code, row in zip(codes, first_rows, strict=True)}
    return np.array(texts, object), np.array([row_of[text] for text in texts], np.int64)


def _number_grid(column: Numbers, count: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.flatnonzero(np.isfinite(column.with_nan()))
    values, first, counts = np.unique(column.values[rows], return_index=True, return_counts=True)
    if len(values) > count:
        # The middles of equal shares of the rows, which leaves out the far tails.
        ranks = (np.arange(count) + 0.5) / count * len(rows)
        chosen = np.unique(np.searchsorted(np.cumsum(counts), ranks))
        # Where one value fills many shares, as 0 often does, the points go to the rest.
        spare = count - len(chosen)
        spread = (np.arange(spare) + 0.5) / max(spare, 1) * len(values)
        chosen = np.union1d(chosen, spread.astype(int))
        values, first = values[chosen], first[chosen]
    return values.astype("datetime64[ns]") if column.is_date else values, rows[first]


def _grid(
    model: TrainedModel, subject: Subject, name: str, count: int
) -> tuple[np.ndarray, Column]:
    """Up to `count` of the column's values: as the user would write them, and as they are read."""
    table, place = subject.table, subject.places[name]
    column = plain = _member(table.columns[place.source], place.member)
    if isinstance(column, SparseNumbers):
        narrow = dataclasses.replace(column, indices=np.zeros_like(column.indices), width=1)
        plain = Numbers(narrow.to_dense(model.schema.absent)[:, 0])
    if not isinstance(plain, (Numbers, Categories)):
        raise NoGrid(
            f"Partial dependence needs one number, date or category in each row, but {name!r} "
            "holds lists or arrays. Use explain."
        )
    if isinstance(plain, Categories) and not place.is_category:
        plain = columns.as_calendar(plain) or plain
    if isinstance(plain, Categories) or place.is_category:
        grid, donors = _category_grid(columns.as_categories(plain), count)
    else:
        grid, donors = _number_grid(plain, count)
    if not len(grid):
        raise NoGrid(f"Column {name!r} has no values in x. Pass rows in which it has some.")
    return grid, column.take(donors)


def partial_dependence(
    model: TrainedModel, subject: Subject, names: Sequence[str], count: int
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Each column's grid, and the mean prediction with each point of the grids in every row."""
    grids, values = zip(*(_grid(model, subject, name, count) for name in names), strict=True)
    table, most = subject.table, _MOST_ROWS_AVERAGED[len(names)]
    if table.num_rows > most:
        table = table.take(np.sort(np.random.default_rng(0).choice(table.num_rows, most, False)))
    size, means = table.num_rows, []
    model.predictions(model.prelude.extend_table(table))  # Warns of any slip in the user's rows.
    # A table holds several points, as each prediction has a cost of its own.
    points = np.indices([len(grid) for grid in grids]).reshape(len(grids), -1)
    for some in blocks(points.shape[1], max(_MOST_ROWS_AVERAGED[1] // size, 1)):
        own = points[:, some]
        changed = table.take(np.tile(np.arange(size), own.shape[1]))
        for name, column, places in zip(names, values, own, strict=True):
            changed = _changed(changed, subject.places[name], column.take(np.repeat(places, size)))
        with muting_warnings():
            predictions = model.predictions(model.prelude.extend_table(changed))
        means.append(predictions.reshape(own.shape[1], size, -1).mean(axis=1, dtype=np.float64))
    return grids, np.concatenate(means).reshape(*map(len, grids), -1)
