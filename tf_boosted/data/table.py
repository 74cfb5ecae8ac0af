"""Named columns of equal length."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_boosted._util.checks import preview, suggest
from tf_boosted.data import columns, nests
from tf_boosted.data.columns import Categories, Column, Numbers, Rows, Sets, SparseNumbers
from tf_boosted.data.readers import library_of, read_column

# The key of an input that is one matrix with no names. No column can be given this name.
BARE = "\0"


def describe(name: str) -> str:
    return "x" if name == BARE else f"Column {name!r}"


def check_present(names: Iterable[str], found: Iterable[str], purpose: str) -> None:
    found = set(found)
    if absent := [name for name in dict.fromkeys(names) if name not in found]:
        hint = " Pass a table or a dict of named columns." if BARE in found else ""
        raise ValueError(
            f"x lacks {preview(absent)}, needed {purpose}.{hint or suggest(absent[0], found)}"
        )


@dataclasses.dataclass(frozen=True)
class Table:
    columns: Mapping[str, Column]
    num_rows: int
    index: frozenset[str] = frozenset()  # Columns that pandas made of its index.
    # Only on the way to the trees: a schema's `plain` columns, which `columns` then lacks.
    plain: np.ndarray | None = None

    @property
    def is_bare(self) -> bool:
        return BARE in self.columns

    def take(self, rows: Rows) -> "Table":
        count = len(range(self.num_rows)[rows]) if isinstance(rows, slice) else len(rows)
        taken = {name: column.take(rows) for name, column in self.columns.items()}
        return Table(taken, count, self.index, None if self.plain is None else self.plain[rows])

    def without(self, names: Iterable[str]) -> "Table":
        names = set(names)
        if not names:
            return self
        kept = {k: v for k, v in self.columns.items() if k not in names}
        return Table(kept, self.num_rows, self.index)

    def beside(self, other: "Table") -> "Table":
        """With the other's columns too, in place of any of the same name."""
        return Table({**self.columns, **other.columns}, self.num_rows, self.index)

    def declared_like(self, other: "Table") -> "Table":
        """Restores what tensors forget: which columns were declared categorical, or an index."""
        found = dict(self.columns)
        for name, old in other.columns.items():
            if isinstance(old, Categories) and isinstance(new := found.get(name), Categories):
                found[name] = dataclasses.replace(new, declared=old.declared)
        return Table(found, self.num_rows, other.index)

    def numbers(self, name: str, argument: str) -> np.ndarray:
        """A column that has a job besides being a feature, as float64."""
        check_present([name], self.columns, f"for {argument}")
        return real_values(f"{argument} column {name!r}", self.columns[name])

    def to_tensors(self) -> Any:
        """A dict of tensors, or one tensor if the input had no names."""
        tensors = {name: column_tensor(name, column) for name, column in self.columns.items()}
        if not self.is_bare:
            return tensors
        return tensors[BARE][:, None] if tensors[BARE].shape.rank == 1 else tensors[BARE]

    @classmethod
    def concatenate(cls, tables: "Sequence[Table]") -> "Table":
        names = tables[0].columns.keys()
        for table in tables:
            if table.columns.keys() != names:
                odd = sorted(names ^ table.columns.keys())
                raise ValueError(
                    f"Every batch must have the same columns; some lack {preview(odd)}."
                )
        joined = {
            n: columns.concatenate(describe(n), [t.columns[n] for t in tables]) for n in names
        }
        return cls(joined, sum(table.num_rows for table in tables), tables[0].index)


def real_values(name: str, column: Column) -> np.ndarray:
    """float64 [rows] or [rows, width], with NaN for missing."""
    if isinstance(column, columns.Arrays):
        raise column.refusal(name)
    if isinstance(column, columns.Group):
        return np.column_stack([real_values(name, member) for member in column.members])
    numbers = columns.as_numbers(column) if isinstance(column, Categories) else column
    if not isinstance(numbers, Numbers):
        found = "sparse or ragged values. Make it dense"
        if isinstance(column, Categories):
            found = preview(columns.not_numbers(column), 3)
        raise TypeError(f"{name} must hold numbers; received {found}.")
    return np.asarray(numbers.with_nan(), np.float64)


def _frame_columns(frame: Any) -> list[tuple[Any, Any]]:
    """For a few rows of a wide frame, making a Series of each column would be most of the work."""
    if frame.shape[1] < 64 or len(frame) > 1024:
        return list(frame.items())
    places = collections.defaultdict(list)
    for place, dtype in enumerate(frame.dtypes.tolist()):
        places[dtype if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else None].append(
            place
        )
    found: dict[int, Any] = {}
    for dtype, some in places.items():
        part = frame.take(some, axis=1)
        values = [series for _, series in part.items()] if dtype is None else part.to_numpy().T
        found.update(zip(some, values, strict=True))
    return [(name, found[place]) for place, name in enumerate(frame.columns.tolist())]


def index_names(x: Any, names: Iterable[str]) -> frozenset[str]:
    """Arrow's metadata lists them. An unnamed index is known by its column's name anywhere."""
    written = x.schema.pandas_metadata or {} if library_of(x) == "pyarrow" else {}
    listed = written.get("index_columns", ())
    return frozenset(name for name in names if name in listed or name.startswith("__index_level_"))


def as_nest(x: Any) -> Any:
    """With a dict in place of a table, or of each table among several inputs."""
    if isinstance(x, nests.Several):
        return nests.Several(map(as_nest, x))
    return x if isinstance(x, Mapping) or (named := named_columns(x)) is None else dict(named)


def inputs_of(x: Any) -> dict[str, Any]:
    """Each column by name, as it was given."""
    return {str(name): values for name, values in named_columns(x) or [(BARE, x)]}


def named_columns(x: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(x, np.ndarray):
        return [(name, x[name]) for name in x.dtype.names] if x.dtype.names else None
    if isinstance(x, nests.Several):
        return list(nests.leaves(as_nest(x)))
    if isinstance(x, Mapping):
        return list(nests.leaves(x))
    library = library_of(x)
    if library == "pandas" and hasattr(x, "columns"):
        return _frame_columns(x)
    if library == "polars" and hasattr(x, "get_columns"):
        return [(series.name, series) for series in x.get_columns()]
    if library == "pyarrow" and hasattr(x, "column_names"):
        return list(zip(x.column_names, x.columns, strict=True))
    return None


def read_table(x: Any, wanted: Iterable[str] | None = None) -> Table:
    """With `wanted`, other columns are left unread, so they may hold anything."""
    pairs = named_columns(x)
    if pairs is None:
        matrix = read_column("x", x, bare=True)
        return Table({BARE: matrix}, len(matrix))
    if not pairs:
        raise ValueError("x has no columns.")
    pairs = [(str(name), values) for name, values in pairs]
    if wanted is not None:
        wanted = set(wanted)
        pairs = [pair for pair in pairs if pair[0] in wanted] or pairs
    read = {name: read_column(describe(name), values) for name, values in pairs}
    if len(read) < len(pairs) or BARE in read:
        counts = collections.Counter([BARE, *(name for name, _ in pairs)])
        repeated = [name for name, count in counts.items() if count > 1]
        raise ValueError(f"Column names must be distinct, but x repeats {preview(repeated)}.")
    count = common_length({name: len(column) for name, column in read.items()})
    return Table(read, count, index_names(x, read))


def common_length(lengths: Mapping[str, int]) -> int:
    examples = {length: name for name, length in lengths.items()}
    if len(examples) > 1:
        sizes = ", ".join(f"{name!r} has {length}" for length, name in examples.items())
        raise ValueError(f"All columns must have the same number of rows, but {sizes}.")
    return next(iter(examples))


def column_tensor(name: str, column: Column) -> Any:
    column = columns.with_arrays(column, np.asarray)
    if isinstance(column, Numbers) and column.form:
        rows = np.arange(len(column)) if column.missing is None else np.flatnonzero(~column.missing)
        held = tf.SparseTensor(np.c_[rows, rows * 0], column.values[rows], [len(column), 1])
        return held if column.form == "sparse" else tf.RaggedTensor.from_sparse(held)
    if isinstance(column, Numbers):
        return tf.constant(column.values if column.is_date else column.with_nan())
    if isinstance(column, Categories):
        texts = [text.encode("utf-8", "surrogateescape") for text in column.texts()]
        return tf.constant(np.array([*texts, b""], object)[column.codes], tf.string)
    if isinstance(column, SparseNumbers):
        indices = np.column_stack([columns.rows_of(column.splits), column.indices])
        values = column.values.astype(np.result_type(column.values, np.float32))
        return tf.SparseTensor(indices, values, [len(column), column.width])
    if isinstance(column, columns.Arrays):
        return tf.constant(column.values)
    if isinstance(column, Sets):
        return tf.RaggedTensor.from_row_splits(column_tensor(name, column.items), column.splits)
    members = [column_tensor(name, member) for member in column.members]
    if len({member.dtype for member in members}) > 1:
        raise TypeError(f"{describe(name)} mixes types, so it is no tensor. Pass named columns.")
    return tf.stack(members, axis=1)
