"""The data that `fit` and `evaluate` were given, as this worker's examples."""

import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._compat.strategies import is_split_by_strategy, local_dataset
from tf_boosted._util.checks import check_number, check_optional_integer
from tf_boosted.data import slips
from tf_boosted.data.batches import spooling, streams
from tf_boosted.data.batches.tables import (
    LabelledTables,
    are_names,
    is_arrow_dataset,
    is_arrow_stream,
)
from tf_boosted.data.columns import Rows
from tf_boosted.data.examples import Examples
from tf_boosted.data.stored import Spool
from tf_boosted.distribute import shards
from tf_boosted.distribute.team import Team
from tf_boosted.features.prelude import Prelude
from tf_boosted.features.schema import Schema
from tf_boosted.training.dataset.cache import BinCache
from tf_boosted.training.dataset.structure import read_structure
from tf_boosted.training.holdout.folds import later_folds, usable
from tf_boosted.training.settings import Settings


def _is_labelled_set(data: Any) -> bool:
    """As an item of other boosters' `eval_set` is."""
    return isinstance(data, tuple) and len(data) in (2, 3) and hasattr(data[0], "__len__")


class Reading(NamedTuple):
    """How a stream is read whole."""

    spool: Spool | None = None  # Without one its rows stay in memory.
    has_cache: bool = False
    verbose: int = 0

    @property
    def kept(self) -> str:
        return "rows" if self.spool is None else "state" if self.has_cache else "bins"


def _shown(batches: Iterator[Examples], verbose: int) -> Iterator[Examples]:
    print("Reading the dataset.")
    bar, count = keras.utils.Progbar(None, verbose=verbose, interval=0.2, unit_name="row"), 0
    for batch in batches:
        bar.update(count := count + len(batch), finalize=False)
        yield batch
    bar.target = count or None
    bar.update(count, finalize=True)


def _with_labels(x: Any, y: Any, weights: Any) -> Any:
    """A stream whose batches hold all three."""
    if y is None and is_arrow_stream(x):
        raise ValueError("Name the column of labels as y, as in fit(dataset, 'label').")
    if y is None and weights is None:
        return x
    if isinstance(x, tf.data.Dataset) or local_dataset(x) is not None:
        raise ValueError(
            "A dataset must hold its own labels and weights: y and sample_weight must be None."
        )
    if not are_names(y) or not isinstance(weights, str | None):
        raise ValueError(
            "A dataset must hold its own labels and weights: y and sample_weight must be None, "
            "or name columns of its tables."
        )
    return LabelledTables(x, y, weights)


def _apart(table: Any, label: str, weights: Any) -> tuple[Any, ...]:
    """The features, labels and weights of one table that holds its own labels."""
    if isinstance(table, (str, os.PathLike)):
        raise TypeError(
            "x must be the data, and not its path. Pass pandas.read_csv(path, chunksize=100_000), "
            "or for Parquet files pyarrow.dataset.dataset(path)."
        )
    column = weights if isinstance(weights, str) else None
    x, y, own = LabelledTables(table, label, column).split(table)
    return x, y, weights if column is None else own


class ExampleSource:
    """Arrays, which are read at once, or a stream, of which `steps` batches make a pass."""

    def __init__(
        self,
        settings: Settings,
        team: Team,
        x: Any,
        y: Any,
        weights: Any,
        steps: int | None = None,
        steps_name: str = "steps",
        schema: Schema | None = None,  # If arrays will only be run through this one's trees.
        reading: Reading | None = None,
    ) -> None:
        self.steps = check_optional_integer(steps_name, steps, 1)
        self._prelude, self._grouping = settings.prelude, settings.grouping
        self._settings, self._team, self._steps_name = settings, team, steps_name
        self._reading = reading or Reading()
        self.stream: Any = None
        self.arrays: Examples | None = None
        self.watch: Callable[[Examples], None] | None = None  # Is shown each of `batches`.
        self._is_common = False  # Whether all workers have these rows, and have yet to share them.
        self._num_rows: int | None = None  # Of a stream that all workers have, where it is known.
        self._replicas = 1  # So many of the stream's batches make a step.
        distributed = local_dataset(x)
        is_stream = distributed is not None or streams.is_stream(x)
        x = _with_labels(x, y, weights) if is_stream else x
        self._names: tuple[Any, Any] | None = None  # Of the columns of labels and of weights.
        if isinstance(x, LabelledTables):
            self._names = x.labels, x.weights
        elif isinstance(y, str):
            self._names = y, weights if isinstance(weights, str) else None
            x, y, weights = _apart(x, y, weights)
        if not is_stream:
            self.arrays = self._prelude.read(x, y, weights, schema)
            self._is_common = shards.are_common(team, self.arrays)
        elif distributed is not None:
            if self._grouping.spans_examples and team.size > 1 and is_split_by_strategy(x):
                raise ValueError(
                    "experimental_distribute_dataset would divide queries among the workers. Pass "
                    "the dataset itself, or use distribute_datasets_from_function."
                )
            self.stream, self._replicas = distributed
        elif not isinstance(x, tf.data.Dataset):
            self.stream = x
            self._is_common = team.size > 1 and self._is_common_dataset()
        elif self._grouping.spans_examples:
            self.stream, self._is_common = x, team.size > 1
        else:
            self.stream, self._replicas = team.shard(x)
        # Sharding can hide that a dataset has no end.
        self._is_endless = streams.is_endless(x) or streams.is_endless(self.stream)

    def _is_common_dataset(self) -> bool:
        """Whether all workers have the same Arrow dataset."""
        tables: Any = getattr(self.stream, "tables", None)
        counts = self._team.gather(tables.count_rows() if is_arrow_dataset(tables) else 0)
        if not counts[0] or len(set(counts)) > 1:
            return False
        self._num_rows = counts[0]
        read = (self._prelude.read(*batch) for batch in streams.batches_of(self.stream))
        return shards.are_common(self._team, next(filter(len, read)))

    @property
    def is_common_array(self) -> bool:
        return self._is_common and self.arrays is not None

    def for_validation(self, data: Any, steps: int | None) -> "ExampleSource":
        if isinstance(data, list) and data and all(map(_is_labelled_set, data)):
            if len(data) > 1:
                raise ValueError(
                    f"validation_data is one pair (x, y), but this is a list of {len(data)}. Pass "
                    "one, and give the others to evaluate."
                )
            (data,) = data
        parts = streams.unpack(tuple(data) if isinstance(data, list) else data, "validation_data")
        if self._names and (isinstance(data, Iterator) or is_arrow_stream(data)):
            parts = LabelledTables(data, *self._names, is_inherited=True), None, None
        elif self._names and (hasattr(data, "columns") or isinstance(data, Mapping)):
            parts = cast(Any, LabelledTables(data, *self._names).split(data))
        given = *parts, steps, "validation_steps", None, self._reading
        return ExampleSource(self._settings, self._team, *given)

    def split_off(self, fraction: float) -> "ExampleSource":
        """Gives up its last rows, as Keras's `validation_split` does, or its latest, or groups."""
        check_number("validation_split", fraction, "(0, 1)")
        if self.arrays is None and self._settings.examples_per_layer is not None:
            raise ValueError(
                "validation_split needs arrays, or a dataset that is read whole. With "
                "examples_per_layer, pass validation_data."
            )
        self.arrays = self.whole() if self.arrays is None else self.arrays
        kept = int(len(self.arrays) * (1 - fraction))
        if not self._team.sum([kept, len(self.arrays) - kept]).all():
            raise ValueError(
                f"validation_split={fraction} of {len(self.arrays)} rows leaves one side empty."
            )
        tail, sides = copy.copy(self), self._hold_out(self.arrays, kept, fraction)
        tail.steps, (self.arrays, tail.arrays) = None, map(self.arrays.take, sides)
        if self._settings.head.has_classes and (self._team.size == 1 or self._is_common):
            slips.check_held_out(self.arrays.labels, tail.arrays.labels)
        return tail

    def _hold_out(self, examples: Examples, num_kept: int, fraction: float) -> tuple[Rows, Rows]:
        team, settings = Team() if self._is_common else self._team, self._settings
        structure = read_structure(settings, examples.table, team)
        is_declared = settings.time_column is not None or structure.groups is not None
        if not is_declared and (structure.times is None or self._grouping.spans_examples):
            return self._grouping.hold_out(examples, num_kept)
        folds = usable(later_folds(structure, np.array([1 - fraction]), settings.seed, team), team)
        if not folds:
            raise ValueError(
                f"validation_split={fraction} finds no groups to hold out that go on later than "
                "the others begin. Pass validation_data, or leave out time_column or group_column."
            )
        return folds[0]

    def through(self, prelude: Prelude) -> "ExampleSource":
        """The same data, with the columns that a prelude's network adds to it."""
        other = copy.copy(self)
        other._prelude = prelude
        other.arrays = None if self.arrays is None else prelude.extend(self.arrays)
        return other

    def _own(self, examples: Examples) -> Examples:
        if not self._is_common:
            return examples
        return self._grouping.share(examples, self._team.rank, self._team.size)

    def _read(self, batches: Iterator[tuple[Any, Any, Any]]) -> Iterator[Examples]:
        read = (self._prelude.read(*batch, batch=index) for index, batch in enumerate(batches))
        while parts := list(itertools.islice(read, self._replicas)):
            yield Examples.concatenate(parts)

    def _own_of(self, batches: Iterator[Examples]) -> Iterator[Examples]:
        """Consecutive rows if it can, as those give the bytes of one process."""
        count, team = self._num_rows, self._team
        if not self._is_common or count is None or self.steps or self._grouping.spans_examples:
            yield from map(self._own, batches)
            return
        first, end = (rank * count // team.size for rank in (team.rank, team.rank + 1))
        for batch in batches:
            if first < len(batch):
                yield batch.take(slice(max(first, 0), end))
            first, end = first - len(batch), end - len(batch)
            if end <= 0:
                return

    def check_ends(self) -> None:
        if self.steps is None and self._is_endless:
            raise ValueError(
                f"The dataset never ends. Pass {self._steps_name}, or remove its repeat()."
            )

    def _finite(self, kept: str) -> Iterator[Examples]:
        self.check_ends()
        steps = self.steps and self.steps * self._replicas
        batches = self._own_of(self._read(itertools.islice(streams.batches_of(self.stream), steps)))
        if steps is None and not streams.has_length(self.stream):
            return streams.bounded(batches, self._steps_name, kept)
        return batches

    def one_pass(self) -> Iterator[Examples]:
        """Each worker goes at its own pace."""
        if self.arrays is not None:
            return iter([self._own(self.arrays)])
        return self._grouping.regroup(self._finite("nothing"))

    def count(self) -> int:
        """The rows of all workers' arrays."""
        assert self.arrays is not None
        return len(self.arrays) if self._is_common else self._team.count(len(self.arrays))

    def own_arrays(self) -> Examples:
        assert self.arrays is not None
        own = shards.or_empty(self._team, self._own(self.arrays))
        assert own is not None
        return own

    def whole(self) -> Examples:
        """Reads a stream the first time only."""
        if self.arrays is None:
            batches, (spool, _, verbose) = self._finite(self._reading.kept), self._reading
            if not isinstance(self.stream, tf.data.Dataset):  # It may fill the same arrays again.
                batches = map(Examples.copy, batches)
            own = spooling.read_whole(_shown(batches, verbose) if verbose else batches, spool)
        else:
            own = self._own(self.arrays)
        self.arrays, self._is_common = shards.or_empty(self._team, own), False
        if self.arrays is None:
            raise ValueError("The dataset has no rows. An iterator can be read only once.")
        return self.arrays

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[Examples]:
        """One pass for streaming, however long. A stream keeps its own batches and order.

        `size` counts the rows of all workers, who get the same number of batches.
        """
        if self.arrays is None:
            read = self._read(streams.batches_of(self.stream))
            batches = self._grouping.regroup(map(self._own, read))
        else:
            size = size if self._is_common else -(-size // self._team.size)
            parts = map(self.arrays.take, self._grouping.batches(self.arrays, size, rng))
            batches = map(self._own, parts)
        while (batch := shards.or_empty(self._team, next(batches, None))) is not None:
            if self.watch is not None:
                self.watch(batch)
            yield batch


@dataclasses.dataclass(frozen=True)
class FitData:
    """All that `fit` was told about its data."""

    source: ExampleSource
    validation: ExampleSource | None = None
    class_weight: Any = None
    batch_size: int | None = None
    shuffle: bool = False
    validates_always: bool = True  # After every epoch, if there is validation data.
    cache: BinCache | None = None

    @classmethod
    def of_batch(cls, source: ExampleSource, team: Team, class_weight: Any) -> "FitData":
        """For one step on all of the source."""
        longest = int(team.max(len(source.whole())))
        return cls(source, None, class_weight, max(longest * team.size, 1))

    def through(self, prelude: Prelude) -> "FitData":
        validation = self.validation and self.validation.through(prelude)
        return dataclasses.replace(self, source=self.source.through(prelude), validation=validation)
