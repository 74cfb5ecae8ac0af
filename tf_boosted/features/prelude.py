"""What a model runs around its trees: layers, functions, a network and special columns."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tf_boosted._util import callables
from tf_boosted.data import nests, slips
from tf_boosted.data.columns import Arrays, Column, Numbers
from tf_boosted.data.examples import Examples, check_weights, read_labels, read_weights
from tf_boosted.data.grouping import Grouping
from tf_boosted.data.lists import Lists
from tf_boosted.data.table import BARE, Table, read_table
from tf_boosted.data.wide_frames import read_wide_frame
from tf_boosted.features.input_rules import InputRules
from tf_boosted.features.layout import Layout
from tf_boosted.features.preprocessing import Preprocessing
from tf_boosted.features.runtimes.tensors import named_tensors
from tf_boosted.features.schema import OPTIONAL, Schema

# The columns that a network adds to a table.
NETWORK_LOGITS, NETWORK_OFFSETS, NETWORK_FEATURES = "<network logits>", "<offsets>", "dnn"
_LISTED = ("set", "sparse")  # Kinds of column that hold a list in each row.


class NetworkStage(Protocol):
    """A network before the trees. Its logits are their offsets, and its features their columns."""

    @property
    def layer(self) -> keras.layers.Layer: ...

    def columns_for(self, table: Table) -> Mapping[str, np.ndarray]: ...

    def tensors_for(self, tensors: Mapping[str, tf.Tensor]) -> Mapping[str, tf.Tensor]: ...

    def inputs(self) -> Mapping[str, tf.TensorSpec] | tuple[Schema, set[int]]:
        """What it reads: tensors, or a schema's columns and the features that need float64."""

    def attribute(
        self, table: Table, player_of: Callable[[Schema], np.ndarray], out: np.ndarray
    ) -> np.ndarray:
        """If it is blended with the trees: adds each feature's part of its logits to that player's
        in `out`, and returns the rest. `player_of` gives the players of its own features."""


@dataclasses.dataclass(frozen=True)
class Prelude:
    preprocessing: Preprocessing | None = None
    feature_engineering_fn: Callable[..., Any] | None = None
    network: NetworkStage | None = None
    weight_column: str | None = None
    offset_column: str | None = None
    grouping: Grouping = dataclasses.field(default_factory=Grouping)
    logits_modifier_function: Callable[..., Any] | None = None  # The one part that runs last.
    offset_reach: tuple[float, ...] = ()  # 1 for the outputs that a lone offset moves, if not all.

    @property
    def reserved_columns(self) -> list[str]:
        """Those that are no features."""
        named = self.weight_column, self.offset_column, *self.grouping.column_names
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

    @property
    def makes_features(self) -> bool:
        """Whether the trees' columns are made from the user's."""
        return self.preprocessing is not None or self.feature_engineering_fn is not None

    @property
    def layout(self) -> Layout | None:
        return None if self.preprocessing is None else self.preprocessing.layout

    def follow(self, layout: Layout | None) -> None:
        if self.preprocessing is not None:
            self.preprocessing.follow(layout)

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
        if self.makes_features or self.network or self.logits_modifier_function:
            return None
        return read_wide_frame(x, schema.plain, [*schema.without_plain.widths, *filter(None, also)])

    def marked(self, x: Any, schema: Schema | None, count: int | None = None) -> Any:
        """Tells a list of inputs from a list of rows, by what the model was trained on."""
        if not isinstance(x, (list, tuple)):
            return x
        expected = None
        if self.layout is not None:
            expected = nests.has_parts(self.layout.specs)
        elif schema is not None and not self.engineers:
            expected = nests.has_parts(schema.widths) or (None if self.network else False)
        return nests.marked(x, count, expected)

    def _features(self, x: Any, labels: Column | None) -> tuple[Table, Column | None]:
        """Through `preprocessing` and `feature_engineering_fn`. Only training has labels."""
        passed = None
        if self.preprocessing is None:
            table = read_table(x)
        elif labels is None:
            table, passed = self.preprocessing.tables_for(x)
        else:
            table, passed = self.grouping.by_item(x, self.preprocessing.tables_for)
        if self.feature_engineering_fn is not None:
            given = None if labels is None else Table({"y": labels}, len(labels)).to_tensors()["y"]
            features, changed = self.engineer(table.to_tensors(), given)
            labels = labels if changed is given or given is None else read_labels(changed)
            table = read_table(features).declared_like(table)
        return table if passed is None else table.beside(passed), labels

    def read(
        self, x: Any, y: Any, sample_weight: Any, schema: Schema | None = None, batch: int = 0
    ) -> Examples:
        """With a schema, the table may serve only to run its trees. `batch` numbers a stream's."""
        slips.check_alignment(x, y, sample_weight)
        x = self.marked(x, schema, nests.num_rows(y))
        (x, y, sample_weight), queries = self.grouping.as_rows((x, y, sample_weight), batch)
        labels: Any = read_labels(y)
        table = None if schema is None else self.read_wide(x, schema, self.reserved_columns)
        table, labels = (table, labels) if table else self._features(x, labels)
        table = table if queries is None else table.beside(queries)
        examples, name = Examples(table, labels, read_weights(sample_weight)), self.weight_column
        if name is not None:
            weights = examples.table.numbers(name, "weight_column_name")
            examples = examples.reweighted(check_weights(f"Column {name!r}", weights))
        return self.extend(examples)

    def lists_of(self, x: Any, schema: Schema) -> Lists | None:
        """If `x` is a ranker's listwise batch."""
        if not self.grouping.spans_examples:
            return None
        ranks: dict[str, int] = {}
        if self.layout is not None:
            specs = self.layout.specs.items()
            ranks = {k: 1 if spec.shape[1:] == [1] else spec.shape.rank for k, spec in specs}
        elif not self.engineers:
            ranks = {
                s.source: 1 + (s.index is not None or s.kind in _LISTED) for s in schema.columns
            }
            ranks |= {s.source: 2 for s in schema.dense if s.stored in OPTIONAL}
        return Lists.of_features(self.marked(x, schema), ranks)

    def read_features(self, x: Any, schema: Schema, whole: bool = False) -> Table:
        """Unless it is to be `whole`, columns that nothing reads may be left out."""
        x, lists = self.marked(x, schema), self.lists_of(x, schema)
        x = x if lists is None else lists.features_of(x)
        reads_any = self.makes_features or self.network or self.logits_modifier_function
        if reads_any or whole or BARE in schema.widths:
            return self.extend_table(self._features(x, None)[0])
        return read_table(x, wanted=[*schema.widths, *self.reserved_columns])

    def made_tensors(self, x: Any, y: Any, schema: Schema) -> tuple[Mapping[str, tf.Tensor], Any]:
        """In a graph, what `_features` does."""
        tensors, passed = named_tensors(self.marked(x, schema)), dict[str, tf.Tensor]()
        if self.preprocessing is not None:
            tensors, passed = self.preprocessing.tensors_for(tensors)
        if self.feature_engineering_fn is not None:
            features, y = self.engineer(tensors.get(BARE, tensors), y)
            tensors = named_tensors(features)
        return tensors | passed, y

    def read_tensors(self, x: Any, schema: Schema) -> Mapping[str, tf.Tensor]:
        tensors = self.made_tensors(x, None, schema)[0]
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
        offsets = self.reaching(offsets, offsets.shape[1])
        return np.broadcast_to(offsets, (len(offsets), num_outputs))

    def reaching(self, offsets: Any, width: int | None) -> Any:
        """A matrix of offsets in any runtime, ready to be added to the logits."""
        return offsets * list(self.offset_reach) if self.offset_reach and width == 1 else offsets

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
