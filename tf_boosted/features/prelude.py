"""How a model turns what the user passes into the rows that its trees score."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tf_boosted import _callables
from tf_boosted._head import Head
from tf_boosted._links import Link
from tf_boosted.data import examples as reading
from tf_boosted.data import slips
from tf_boosted.data.columns import Rows
from tf_boosted.data.examples import Examples
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.schema import Schema
from tf_boosted.data.table import BARE, Table, read_table
from tf_boosted.ops.batch import blocks


@dataclasses.dataclass(frozen=True, eq=False)
class Items:
    """One row for each thing that the trees score. An example is one item, or a pair of them."""

    table: Table
    labels: np.ndarray  # float64 [items, width]
    weights: np.ndarray | None  # float32 [items], in units of weight_unit
    weight_unit: float
    offsets: np.ndarray | None  # float64 [items, outputs]
    query_splits: np.ndarray | None = None

    @functools.cached_property
    def tensors(self) -> Any:
        return self.table.to_tensors()


@dataclasses.dataclass(frozen=True)
class Task:
    head: Head
    feature_columns: tuple[str, ...] | None = None
    categorical_features: tuple[str, ...] | None = None
    sparse_absent: str = "zero"
    weight_column_name: str | None = None
    offset_column_name: str | None = None
    feature_engineering_fn: Callable[..., Any] | None = None
    logits_modifier_function: Callable[..., Any] | None = None

    items_per_example: ClassVar[int] = 1
    groups_rows: ClassVar[bool] = False  # Whether only `share` can divide rows among workers.

    @property
    def reserved_columns(self) -> list[str]:
        """Those that are no features."""
        return [c for c in (self.weight_column_name, self.offset_column_name) if c is not None]

    @property
    def added_columns(self) -> list[str]:
        """The features that `extend` makes, which are not the user's."""
        return []

    def with_classes(self, spec: LabelSpec) -> LabelSpec:
        """As the head's. One item of a pair has a score, but no class."""
        is_whole = self.items_per_example == 1
        return self.head.with_classes(spec) if is_whole else dataclasses.replace(spec, classes=())

    def engineer(self, features: Any, labels: Any) -> tuple[Any, Any]:
        """Applies `feature_engineering_fn` to tensors. Outside training, `labels` is None."""
        function = self.feature_engineering_fn
        if function is None:
            return features, labels
        arguments = (features, labels)[: _callables.arity(function, 2)]
        result = function(*arguments)
        is_blind = len(arguments) == 1 and _callables.layer_behind(function) is not None
        if is_blind and isinstance(result, (list, tuple)):  # A layer's several outputs.
            result = {f"output_{index}": part for index, part in enumerate(result)}
        return result if isinstance(result, tuple) else (result, labels)

    def read(self, x: Any, y: Any, sample_weight: Any) -> Examples:
        slips.check_alignment(x, y, sample_weight)
        examples = Examples(
            read_table(x), reading.read_labels(y), reading.read_weights(sample_weight)
        )
        if self.feature_engineering_fn is not None:
            given = Table({"y": examples.labels}, len(examples)).to_tensors()["y"]
            features, labels = self.engineer(examples.table.to_tensors(), given)
            changed = examples.labels if labels is given else reading.read_labels(labels)
            examples = Examples(
                read_table(features).declared_like(examples.table), changed, examples.weights
            )
        name = self.weight_column_name
        if name is not None:
            weights = examples.table.numbers(name, "weight_column_name")
            examples = examples.reweighted(reading.check_weights(f"Column {name!r}", weights))
        return examples

    def read_features(self, x: Any, schema: Schema) -> Table:
        if self.feature_engineering_fn is not None:
            return read_table(self.engineer(read_table(x).to_tensors(), None)[0])
        if self.logits_modifier_function is not None or BARE in schema.widths:
            return read_table(x)
        return read_table(x, wanted=[*schema.widths, *self.reserved_columns])

    def offsets(self, table: Table, num_outputs: int) -> np.ndarray | None:
        name = self.offset_column_name
        if name is None:
            return None
        offsets = table.numbers(name, "offset_column_name")
        offsets = offsets[:, None] if offsets.ndim == 1 else offsets
        if offsets.shape[1] not in (1, num_outputs) or not np.isfinite(offsets).all():
            raise ValueError(
                f"The offset column {name!r} must be finite, with one value in each row or one "
                f"for each of the {num_outputs} outputs."
            )
        return np.broadcast_to(offsets, (len(offsets), num_outputs))

    def items(self, examples: Examples, spec: LabelSpec, weight_unit: float | None = None) -> Items:
        """Training uses the model's unit of weight. By default the unit is the largest weight."""
        weights = examples.weights
        if weight_unit is None:
            weight_unit = 1.0 if weights is None else float(weights.max(initial=0)) or 1.0
        elif weights is None and weight_unit != 1:
            weights = np.ones(len(examples))
        return Items(
            examples.table,
            self.head.encode(spec.in_order(examples.labels), spec),
            None if weights is None else (weights / weight_unit).astype(np.float32),
            weight_unit,
            self.offsets(examples.table, spec.num_outputs),
        )

    def modify(self, logits: tf.Tensor, features: Any, mode: str) -> tf.Tensor:
        """Applies `logits_modifier_function`, which sees all floats in the type of the logits."""
        function = self.logits_modifier_function
        if function is None:
            return logits

        def cast(tensor: Any) -> Any:
            return tf.cast(tensor, logits.dtype) if tensor.dtype.is_floating else tensor

        named = isinstance(features, Mapping)
        features = {k: cast(v) for k, v in features.items()} if named else cast(features)
        modified = function(*(logits, features, mode)[: _callables.arity(function, 3)])
        if not modified.shape.is_compatible_with(logits.shape):
            raise ValueError(
                f"logits_modifier_function must keep the logits' shape, {logits.shape}; "
                f"it returned {modified.shape}."
            )
        return tf.reshape(modified, tf.shape(logits))

    @property
    def has_extra_loss(self) -> bool:
        return False

    def loss_inputs(self, items: Items) -> Any:
        """The tensors that `modify` or `extra_losses` needs."""
        return items.tensors if self.logits_modifier_function else None

    def extra_losses(self, logits: tf.Tensor, loss_inputs: Any, spec: LabelSpec) -> tf.Tensor:
        """What training adds to each row's loss, if `has_extra_loss`."""
        return tf.zeros_like(logits[:, 0])

    def select(self, table: Table) -> Sequence[str] | None:
        """The names of the columns that the trees may use."""
        return self.feature_columns

    def extend(self, examples: Examples) -> Examples:
        """Adds any columns that `read` would, to examples that another task has read."""
        return examples

    def extend_tensors(self, tensors: Mapping[str, Any]) -> Mapping[str, Any]:
        return tensors

    def link(self, spec: LabelSpec) -> Link:
        """From an item's logits to its prediction."""
        return self.head.link(spec)

    def regroup(self, batches: Iterator[Examples]) -> Iterator[Examples]:
        """A stream's batches, redrawn where rows have to stay together."""
        return batches

    def share(self, examples: Examples, rank: int, size: int) -> Examples:
        """One worker's part of rows that all have."""
        return examples.take(
            slice(rank * len(examples) // size, (rank + 1) * len(examples) // size)
        )

    def hold_out(self, examples: Examples, num_kept: int) -> tuple[Rows, Rows]:
        """About so many rows to train on, and the rest."""
        return slice(num_kept), slice(num_kept, None)

    def example_logits(self, item_logits: Any) -> Any:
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
