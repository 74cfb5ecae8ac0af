"""What a model runs around its trees: the user's functions, a network, and special columns."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._util import callables
from tf_boosted.data import slips
from tf_boosted.data.columns import Arrays, Numbers
from tf_boosted.data.examples import Examples, check_weights, read_labels, read_weights
from tf_boosted.data.table import BARE, Table, read_table
from tf_boosted.data.wide_frames import read_wide_frame
from tf_boosted.features.input_rules import InputRules
from tf_boosted.features.runtimes.tensors import named_tensors
from tf_boosted.features.schema import Schema

# The columns that a network adds to a table.
NETWORK_LOGITS, NETWORK_OFFSETS, NETWORK_FEATURES = "<network logits>", "<offsets>", "dnn"


class NetworkStage(Protocol):
    """A network before the trees. Its logits are their offsets, and its features their columns."""

    @property
    def layer(self) -> keras.layers.Layer: ...

    def columns_for(self, table: Table) -> Mapping[str, np.ndarray]: ...

    def tensors_for(self, tensors: Mapping[str, tf.Tensor]) -> Mapping[str, tf.Tensor]: ...

    def inputs(self) -> Mapping[str, tf.TensorSpec] | tuple[Schema, set[int]]:
        """What it reads: tensors, or a schema's columns and the features that need float64."""


@dataclasses.dataclass(frozen=True)
class Prelude:
    feature_engineering_fn: Callable[..., Any] | None = None
    network: NetworkStage | None = None
    weight_column: str | None = None
    offset_column: str | None = None
    grouping_columns: tuple[str, ...] = ()
    logits_modifier_function: Callable[..., Any] | None = None  # The one part that runs last.

    @property
    def reserved_columns(self) -> list[str]:
        """Those that are no features."""
        named = self.weight_column, self.offset_column, *self.grouping_columns
        return [name for name in named if name is not None] + [NETWORK_LOGITS] * bool(self.network)

    @property
    def rules(self) -> InputRules | None:
        """An imported model's. They are saved as its function, but every format can hold them."""
        function = self.feature_engineering_fn
        return function if isinstance(function, InputRules) else None

    @property
    def engineers(self) -> bool:
        """Whether the features are made by a function of the user's, of which nothing is known."""
        return self.feature_engineering_fn is not None and self.rules is None

    def without_network(self) -> "Prelude":
        return dataclasses.replace(self, network=None, offset_column=None) if self.network else self

    def engineer(self, features: Any, labels: Any) -> tuple[Any, Any]:
        """Applies `feature_engineering_fn` to tensors. Outside training, `labels` is None."""
        function = self.feature_engineering_fn
        if function is None:
            return features, labels
        arguments = (features, labels)[: callables.arity(function, 2)]
        result = function(*arguments)
        is_blind = len(arguments) == 1 and callables.layer_behind(function) is not None
        if is_blind and isinstance(result, (list, tuple)):  # A layer's several outputs.
            result = {f"output_{index}": part for index, part in enumerate(result)}
        return result if isinstance(result, tuple) else (result, labels)

    def read_wide(self, x: Any, schema: Schema, also: Iterable[str | None]) -> Table | None:
        """A wide frame in one piece, if only the trees will see its features."""
        if self.feature_engineering_fn or self.network or self.logits_modifier_function:
            return None
        return read_wide_frame(x, schema.plain, [*schema.without_plain.widths, *filter(None, also)])

    def read(self, x: Any, y: Any, sample_weight: Any, schema: Schema | None = None) -> Examples:
        """With a schema, the table may serve only to run its trees."""
        slips.check_alignment(x, y, sample_weight)
        wide = None if schema is None else self.read_wide(x, schema, self.reserved_columns)
        examples = Examples(wide or read_table(x), read_labels(y), read_weights(sample_weight))
        if self.feature_engineering_fn is not None:
            given = Table({"y": examples.labels}, len(examples)).to_tensors()["y"]
            features, labels = self.engineer(examples.table.to_tensors(), given)
            changed = examples.labels if labels is given else read_labels(labels)
            table = read_table(features).declared_like(examples.table)
            examples = Examples(table, changed, examples.weights)
        name = self.weight_column
        if name is not None:
            weights = examples.table.numbers(name, "weight_column_name")
            examples = examples.reweighted(check_weights(f"Column {name!r}", weights))
        return self.extend(examples)

    def read_features(self, x: Any, schema: Schema | None) -> Table:
        """With a schema, columns that nothing reads may be left out."""
        if self.feature_engineering_fn is not None:
            return self.extend_table(read_table(self.engineer(read_table(x).to_tensors(), None)[0]))
        reads_any = self.network or self.logits_modifier_function is not None
        if reads_any or schema is None or BARE in schema.widths:
            return self.extend_table(read_table(x))
        return read_table(x, wanted=[*schema.widths, *self.reserved_columns])

    def read_tensors(self, x: Any) -> Mapping[str, tf.Tensor]:
        tensors = named_tensors(x)
        tensors = named_tensors(self.engineer(tensors.get(BARE, tensors), None)[0])
        return {**tensors, **self.network.tensors_for(tensors)} if self.network else tensors

    def extend_table(self, table: Table) -> Table:
        """With the columns that any network adds, and without the arrays that only it can read."""
        if self.network is None:
            return table
        added = {name: Numbers(values) for name, values in self.network.columns_for(table).items()}
        kept = {name: c for name, c in table.columns.items() if not isinstance(c, Arrays)}
        return Table(kept | added, table.num_rows, table.index)

    def extend(self, examples: Examples) -> Examples:
        return dataclasses.replace(examples, table=self.extend_table(examples.table))

    def offsets(self, table: Table, num_outputs: int) -> np.ndarray | None:
        name = self.offset_column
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

    def modify(self, logits: tf.Tensor, features: Any, mode: str) -> tf.Tensor:
        """Applies `logits_modifier_function`, which sees all floats in the type of the logits."""
        function = self.logits_modifier_function
        if function is None:
            return logits

        def cast(tensor: tf.Tensor) -> tf.Tensor:
            return tf.cast(tensor, logits.dtype) if tensor.dtype.is_floating else tensor

        named = isinstance(features, Mapping)
        features = {k: cast(v) for k, v in features.items()} if named else cast(features)
        modified = function(*(logits, features, mode)[: callables.arity(function, 3)])
        if not modified.shape.is_compatible_with(logits.shape):
            raise ValueError(
                f"logits_modifier_function must keep the logits' shape, {logits.shape}; "
                f"it returned {modified.shape}."
            )
        return tf.reshape(modified, tf.shape(logits))
