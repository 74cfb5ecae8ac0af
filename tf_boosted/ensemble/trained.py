"""A trained model: all that prediction, explanation and export see."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import blocks
from tf_boosted._native.predictor import Predictor
from tf_boosted.data.labels import LabelSpec
from tf_boosted.data.table import BARE, Table, check_present
from tf_boosted.ensemble.calibration import Calibration, Rescaling
from tf_boosted.ensemble.links import PORTABLE, Link
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.attribution import Attribution
from tf_boosted.features.pipeline import FeaturePipeline
from tf_boosted.features.prelude import NETWORK_LOGITS, Prelude
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.runtimes.tensors import TensorRows, encode_tensors
from tf_boosted.features.schema import Schema
from tf_boosted.features.transforms.base import Matrix, Operations


class Averaging(NamedTuple):
    """Of the last rounds, as a change of the trees' weights outside training."""

    last_rounds: int | None = None
    last_share: float | None = None

    def weights(self, ensemble: Ensemble, count: int | None, has_bias: bool) -> tf.Tensor:
        """For the first trees: those that give the mean of the ensembles after the last rounds."""
        position = tf.cast(ensemble.rounds[:count], tf.float64) + float(has_bias)
        total = tf.reduce_max(tf.pad(position, [[0, 1]])) + 1
        if self.last_rounds:
            start = tf.maximum(total - self.last_rounds, 0)
        else:
            # The allowance keeps 10 * (1 - 0.9) from rounding down to 0.
            start = tf.floor(total * (1 - (self.last_share or 0)) + 1e-9)
        share = tf.minimum((total - position) / tf.maximum(total - start, 1), 1)
        return tf.cast(tf.cast(ensemble.weights[:count], tf.float64) * share, tf.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedModel:
    prelude: Prelude
    schema: Schema
    ensemble: Ensemble
    bias: np.ndarray
    has_bias_tree: bool  # Whether the bias counts as a first tree, of one leaf.
    averaging: Averaging | None
    link: Link
    labels: LabelSpec
    classes: tuple[Any, ...]  # Those that a prediction chooses among, if any.
    dtype: str
    network_share: float = 0.0  # As in `Choices`.
    network_offset: float = 0.0
    calibration: Calibration | None = None
    names_tokens: bool = False  # Whether explanations credit the tokens of a text, one by one.

    @functools.cached_property
    def pipeline(self) -> FeaturePipeline:
        """With the prelude's rules, for a runtime that cannot run the prelude."""
        rules = self.prelude.rules
        return FeaturePipeline(self.schema, rules.of_columns(self.schema) if rules else ())

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.ensemble.arrays, self.schema.kinds, self.bias)

    @property
    def tensorflow_parts(self) -> list[str]:
        """Those that are TensorFlow code, which only a SavedModel can hold."""
        parts = {
            "preprocessing": self.prelude.preprocessing is not None,
            "dnn": self.prelude.network is not None,
            "feature_engineering_fn": self.prelude.engineers,
            "logits_modifier_function": self.prelude.logits_modifier_function is not None,
            "link_fn": self.link.name not in PORTABLE,
        }
        return [name for name, present in parts.items() if present]

    def tree_weights(self, num_rounds: int | None = None) -> np.ndarray:
        """What prediction multiplies each tree by: those of the first rounds, or all."""
        count = self.ensemble.count_in(num_rounds)
        if self.averaging is None:
            return self.ensemble.weights[:count]
        with tf.device("/CPU:0"):
            return self.averaging.weights(self.ensemble, count, self.has_bias_tree).numpy()

    def read(self, x: Any) -> Table:
        return self.prelude.read_features(x, self.schema)

    def read_for_trees(self, x: Any) -> Table:
        """Quicker for a wide frame, but the result serves only to run the trees."""
        return self.prelude.read_wide(x, self.schema, [self.prelude.offset_column]) or self.read(x)

    @functools.cached_property
    def attribution(self) -> Attribution:
        return Attribution(
            self.schema, set(self.ensemble.features.tolist()) if self.names_tokens else None
        )

    def by_token(self) -> "TrainedModel":
        return dataclasses.replace(self, names_tokens=True)

    def tree_logits(self, table: Table, num_rounds: int | None = None) -> np.ndarray:
        """float64 [rows, outputs]: the bias and the trees."""
        encoded, weights = EncodedTable(self.schema, table), self.tree_weights(num_rounds)
        logits = np.empty((table.num_rows, len(self.bias)))
        for rows in blocks(table.num_rows):
            logits[rows] = self._predictor.logits(encoded.batch(rows), weights)
        return logits

    def summed_logits(self, table: Table, num_rounds: int | None = None) -> np.ndarray:
        """With any offsets, network's share and calibration."""
        logits = self.tree_logits(table, num_rounds)
        offsets = self.prelude.offsets(table, len(self.bias))
        return self.rescaled(self.blended(logits if offsets is None else logits + offsets, table))

    def rescaled(self, logits: Matrix) -> Matrix:
        return self.calibration(logits) if isinstance(self.calibration, Rescaling) else logits

    def blended(self, logits: np.ndarray, table: Table) -> np.ndarray:
        if not (share := self.network_share):
            return logits
        return (1 - share) * logits + share * table.numbers(NETWORK_LOGITS, "A network's")

    def logits(self, table: Table, num_rounds: int | None = None) -> np.ndarray:
        """After any `logits_modifier_function`."""
        logits = self.summed_logits(table, num_rounds)
        if self.prelude.logits_modifier_function is None:
            return logits
        given = tf.constant(logits.astype(self.dtype))
        return self.prelude.modify(given, table.to_tensors(), "infer").numpy()

    def predictions(self, table: Table, num_rounds: int | None = None) -> np.ndarray:
        return self.link(self.logits(table, num_rounds).astype(self.dtype, copy=False))

    def leaves(self, table: Table, num_rounds: int | None = None) -> np.ndarray:
        """int32 [rows, trees]. The bias, if centred, comes first."""
        encoded, first = EncodedTable(self.schema, table), int(self.has_bias_tree)
        count = self.ensemble.count_in(num_rounds)
        leaves = np.zeros((table.num_rows, first + count), np.int32)
        for rows in blocks(table.num_rows):
            leaves[rows, first:] = self._predictor.leaves(encoded.batch(rows), count)
        return leaves

    def likeliest(self, ops: Operations, logits: Matrix, names: np.ndarray) -> Matrix:
        """Each row's class, by one of `names`, which has a value for each of `classes`."""
        scores = logits if len(self.bias) > 1 else ops.join([logits * -1, logits])
        return ops.gather(np.resize(names, max(len(names), 2)), ops.argmax(scores))

    def traced_logits(
        self, x: Any, run_trees: Callable[[TensorRows], tf.Tensor]
    ) -> tuple[tf.Tensor, TensorRows]:
        """All that lies between raw tensors and logits, and the features that the trees saw."""
        inputs, shape = self.prelude.read_tensors(x, self.schema), [None, len(self.bias)]
        rows = encode_tensors(self.schema, inputs)
        logits = tf.ensure_shape(run_trees(rows), shape)
        name = self.prelude.offset_column  # AutoGraph cannot read `:=`.
        if name is not None:
            check_present([name], inputs, "for offset_column_name")
            offsets = tf.cast(inputs[name], tf.float64)
            offsets = offsets[:, None] if offsets.shape.rank == 1 else offsets
            logits += self.prelude.reaching(offsets, offsets.shape[1])
        if self.network_share:
            logits = (1 - self.network_share) * logits + self.network_share * inputs[NETWORK_LOGITS]
        logits = tf.cast(self.rescaled(logits), self.dtype)
        logits = self.prelude.modify(logits, inputs.get(BARE, inputs), "infer")
        return tf.ensure_shape(logits, shape), rows
