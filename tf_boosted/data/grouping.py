"""Which rows belong together: none, the two items of a pair, or those that answer one query."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import blocks
from tf_boosted._util.checks import preview, warn
from tf_boosted.data import columns
from tf_boosted.data.columns import Categories, Column, Numbers, Rows
from tf_boosted.data.examples import Examples
from tf_boosted.data.labels import LabelSpec, real_labels
from tf_boosted.data.lists import Lists
from tf_boosted.data.table import Table, check_present, inputs_of

Logits = TypeVar("Logits", np.ndarray, tf.Tensor)
T = TypeVar("T")
Data = tuple[Any, Any, Any]
_MOST_WATCHED_QUERIES = 1 << 14


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Every row stands alone. Subclasses keep rows together in batches, shards and hold-outs."""

    rows_per_example: ClassVar[int] = 1
    is_relative: ClassVar[bool] = False  # Whether a row's score counts only beside other rows'.
    spans_examples: ClassVar[bool] = False  # Whether only `share` can divide them among workers.

    @property
    def column_names(self) -> tuple[str, ...]:
        """Those that say which rows belong together, and so are no features."""
        return ()

    def as_rows(self, data: Data, batch: int) -> tuple[Data, Table | None]:
        """Features, labels and weights with a row for each example, and any columns to add."""
        return data, None

    def by_item(self, x: Any, make: Callable[[Any], tuple[Table, Table]]) -> tuple[Table, Table]:
        """Applies to training's columns what was written for those of one item."""
        return make(x)

    def arrange(self, examples: Examples, spec: LabelSpec) -> tuple[Examples, np.ndarray | None]:
        """The rows that the trees score, and where any groups begin among them."""
        return examples, None

    def regroup(self, batches: Iterator[Examples]) -> Iterator[Examples]:
        """A stream's batches, redrawn where rows have to stay together."""
        return batches

    def share(self, examples: Examples, rank: int, size: int) -> Examples:
        """One worker's part of rows that all have."""
        count = len(examples)
        return examples.take(slice(rank * count // size, (rank + 1) * count // size))

    def hold_out(self, examples: Examples, num_kept: int) -> tuple[Rows, Rows]:
        """About so many rows to train on, and the rest."""
        return slice(num_kept), slice(num_kept, None)

    def example_logits(self, item_logits: Logits) -> Logits:
        """What the head sees."""
        return item_logits

    def batches(
        self, examples: Examples, size: int, rng: np.random.Generator | None
    ) -> Iterator[Rows]:
        """Divides the rows into batches, in a random order if there is a generator."""
        if rng is None or size >= len(examples):
            return blocks(len(examples), size)
        order = rng.permutation(len(examples))
        return (np.sort(order[rows]) for rows in blocks(len(examples), size))


@dataclasses.dataclass(frozen=True)
class Pairs(Grouping):
    """Columns `<key>.<name>` describe a pair; other columns are shared by both of its items."""

    keys: tuple[str, ...] = ()

    rows_per_example: ClassVar[int] = 2
    is_relative: ClassVar[bool] = True

    def _sides(self, found: Mapping[str, T]) -> list[dict[str, T]]:
        prefixes = tuple(f"{key}." for key in self.keys)
        shared = {k: v for k, v in found.items() if not k.startswith(prefixes)}
        sides = [
            {k.removeprefix(prefix): v for k, v in found.items() if k.startswith(prefix)}
            for prefix in prefixes
        ]
        if not sides[0] or sides[0].keys() != sides[1].keys():
            raise ValueError(
                f"With ranking_model_pair_keys={self.keys}, x needs the same columns named "
                f"'{prefixes[0]}<name>' and '{prefixes[1]}<name>'; it has {preview(found)}."
            )
        return [shared | side for side in sides]

    def by_item(self, x: Any, make: Callable[[Any], tuple[Table, Table]]) -> tuple[Table, Table]:
        found = inputs_of(x)
        made, passed = dict[str, Column](), dict[str, Column]()
        for key, side in zip(self.keys, self._sides(found), strict=True):
            outputs, kept = make(side)
            made |= {f"{key}.{name}": column for name, column in outputs.columns.items()}
            passed |= {n if n in found else f"{key}.{n}": c for n, c in kept.columns.items()}
        return Table(made, outputs.num_rows), Table(passed, outputs.num_rows)

    def arrange(self, examples: Examples, spec: LabelSpec) -> tuple[Examples, np.ndarray | None]:
        if spec.num_outputs != 1:
            raise ValueError(f"A ranker has one logit, but these labels need {spec.num_outputs}.")
        table = examples.table
        tables = (Table(side, table.num_rows, table.index) for side in self._sides(table.columns))
        sides = [dataclasses.replace(examples, table=side) for side in tables]
        alternating = np.arange(2 * len(examples)).reshape(2, -1).T.ravel()
        return Examples.concatenate(sides).take(alternating), 2 * np.arange(len(examples) + 1)

    def example_logits(self, item_logits: Logits) -> Logits:
        return item_logits[0::2] - item_logits[1::2]


@dataclasses.dataclass(frozen=True)
class Queries(Grouping):
    query_column: str = ""

    is_relative: ClassVar[bool] = True
    spans_examples: ClassVar[bool] = True

    @property
    def column_names(self) -> tuple[str, ...]:
        return (self.query_column,)

    def as_rows(self, data: Data, batch: int) -> tuple[Data, Table | None]:
        """Each list of a listwise batch is a query of its own, whatever ids it comes with."""
        x, y, weights = data
        if (lists := Lists.of_labels(x, y, self.query_column)) is None:
            return data, None
        weights = None if weights is None else lists.rows_of("sample_weight", weights)
        ids = Table({self.query_column: Numbers(lists.queries + (batch << 32))}, len(lists.items))
        return (lists.features_of(x), lists.rows_of("y", y), weights), ids

    def _ids(self, table: Table) -> Categories:
        check_present([self.query_column], table.columns, "for query_column")
        column = table.columns[self.query_column]
        if not isinstance(column, (Numbers, Categories)) or columns.width_of(column) != 1:
            raise TypeError(f"query_column {self.query_column!r} must hold one id in each row.")
        found = columns.as_categories(column)
        if np.array([*map(columns.is_missing, found.values), True])[found.codes].any():
            raise ValueError(f"query_column {self.query_column!r} has missing values.")
        return found

    def _queries(self, table: Table) -> np.ndarray:
        """A number for each row's query, in the order in which the queries first appear."""
        _, first_rows, queries = np.unique(
            self._ids(table).codes, return_index=True, return_inverse=True
        )
        return np.argsort(np.argsort(first_rows))[queries]

    def arrange(self, examples: Examples, spec: LabelSpec) -> tuple[Examples, np.ndarray | None]:
        queries = self._queries(examples.table)
        if (np.diff(queries) < 0).any():
            examples = examples.take(np.argsort(queries, kind="stable"))
        return examples, columns.splits_of(queries, 0)

    def share(self, examples: Examples, rank: int, size: int) -> Examples:
        """By the query's id, so that its rows meet on one worker whatever batches they are in."""
        ids = self._ids(examples.table)
        hashes = [zlib.crc32(text.encode("utf-8", "surrogateescape")) for text in ids.texts()]
        return examples.take(np.flatnonzero(np.array(hashes, np.int64)[ids.codes] % size == rank))

    def hold_out(self, examples: Examples, num_kept: int) -> tuple[Rows, Rows]:
        """The last queries, whole. If their rows are mixed, those whose ids sort last."""
        queries = self._queries(examples.table)
        if (np.diff(queries) < 0).any():  # Those that appear last would be the smallest.
            ids = self._ids(examples.table)
            queries = np.unique(np.array(ids.texts(), object), return_inverse=True)[1][ids.codes]
        queries = np.unique(queries, return_inverse=True)[1]
        ends = np.cumsum(np.bincount(queries))[:-1]
        if not len(ends):
            raise ValueError("validation_split holds out whole queries, so it needs at least two.")
        is_kept = queries <= np.argmin(np.abs(ends - num_kept))
        return np.flatnonzero(is_kept), np.flatnonzero(~is_kept)

    def _watch(self, batch: Examples, seen: dict[str, tuple[int, float]]) -> bool:
        """Whether to go on watching. A query may come again, but as a repeat of the same rows."""
        ids = self._ids(batch.table)
        sizes = np.bincount(ids.codes)
        grades = np.bincount(ids.codes, real_labels(batch.labels)[:, 0])
        for code in np.flatnonzero(sizes).tolist():
            name = columns.category_text(ids.values[code])
            rows = (sizes[code], round(grades[code], 6))
            if seen.setdefault(name, rows) != rows:
                warn(
                    f"The rows of query {name!r} are not adjacent in the dataset, so its parts "
                    f"are ranked as separate lists. Sort the dataset by {self.query_column!r}, and "
                    "shuffle only whole queries."
                )
                return False
        return len(seen) < _MOST_WATCHED_QUERIES

    def regroup(self, batches: Iterator[Examples]) -> Iterator[Examples]:
        """Holds back each batch's last query, which the next batch may continue."""
        held: list[Examples] = []
        seen: dict[str, tuple[int, float]] = {}
        watching = True
        for batch in filter(len, batches):
            batch = Examples.concatenate([*held, batch])
            queries = self._queries(batch.table)
            is_last = queries == queries[-1]
            held = [batch.take(np.flatnonzero(is_last))]
            if not is_last.all():
                ended = batch.take(np.flatnonzero(~is_last))
                watching = watching and self._watch(ended, seen)
                yield ended
        yield from held

    def batches(
        self, examples: Examples, size: int, rng: np.random.Generator | None
    ) -> Iterator[Rows]:
        """Whole queries: each batch ends with the query that brings it to `size` rows."""
        queries = self._queries(examples.table)
        if rng is not None:
            queries = rng.permutation(queries.max(initial=0) + 1)[queries]
        order, ends, first = np.argsort(queries, kind="stable"), np.cumsum(np.bincount(queries)), 0
        while first < len(order):
            end = ends[np.searchsorted(ends, min(first + size, len(order)))]
            yield order[first:end]
            first = end
