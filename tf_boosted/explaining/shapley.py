"""Shapley values in terms of the user's columns."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted._native.batch import BLOCK_ROWS, Batch, blocks
from tf_boosted._native.library import rows_per_call
from tf_boosted._native.predictor import shapley_values
from tf_boosted._util.checks import import_extra
from tf_boosted.data.columns import rows_of
from tf_boosted.data.table import Table
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.summary import output_names, value_text
from tf_boosted.features.attribution import Attribution
from tf_boosted.features.prelude import NETWORK_LOGITS
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import ColumnSpec, Schema

_VALUES_PER_BLOCK = 1 << 22


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `explain` returns. `values.sum(axis=1) + base_values` is `predict_logits`.

    Attributes:
        values: float64 `[rows, columns, outputs]`: each column's part of each logit.
        base_values: float64 `[rows, outputs]`: the expected logits, and each row's offsets.
        feature_names: The names of the columns.
    """

    values: np.ndarray
    base_values: np.ndarray
    feature_names: list[str]
    _data: np.ndarray  # [rows, columns], as the trees see them. A set is its size.
    _specs: Sequence[ColumnSpec]
    _output_names: list[str]

    def __repr__(self) -> str:
        return "Explanation(rows={}, columns={}, outputs={})".format(*self.values.shape)

    def to_shap(self) -> Any:
        """A `shap.Explanation` for `shap.plots`. A single output loses its axis, as they expect."""
        shap = import_extra("shap", "shap", "to_shap")
        data = self._data + [float(spec.origin) for spec in self._specs]
        shown = None
        if worded := [i for i, s in enumerate(self._specs) if s.kind in ("category", "date")]:
            shown = data.astype(object)
            for index in worded:
                distinct, codes = np.unique(self._data[:, index], return_inverse=True)
                texts = [value_text(self._specs[index], value) for value in distinct.tolist()]
                shown[:, index] = np.array(texts, object)[codes]
        single = self.values.shape[2] == 1
        return shap.Explanation(
            self.values[:, :, 0] if single else self.values,
            base_values=self.base_values[:, 0] if single else self.base_values,
            data=data,
            display_data=shown,
            feature_names=list(self.feature_names),
            output_names=None if single else self._output_names,
        )


def _column_values(schema: Schema, attribution: Attribution, batch: Batch) -> np.ndarray:
    values = np.tile(np.where(attribution.is_sparse, schema.absent, 0.0), (len(batch.dense), 1))
    values[:, attribution.players[: len(schema.dense)]] = batch.dense[:, : len(schema.dense)]
    if len(batch.sparse_features):
        places = rows_of(batch.row_splits), attribution.players[batch.sparse_features]
        values[places] = 0
        np.add.at(values, places, batch.sparse_values)
    return values


def explanation(
    model: TrainedModel, values: np.ndarray, base: np.ndarray, data: np.ndarray
) -> Explanation:
    names, specs = list(model.attribution.names), model.attribution.specs
    return Explanation(values, base, names, data, specs, output_names(model.labels))


def explain_rows(
    model: TrainedModel, table: Table, num_rounds: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, base values and data of an `explanation`."""
    schema, trees, num_outputs = model.schema, model.ensemble, len(model.bias)
    attribution, tree_weights = model.attribution, model.tree_weights(num_rounds)
    encoded, tested = EncodedTable(schema, table), trees.features
    # The op's work and output follow its players, and a wide table leaves most of them unused.
    used = np.unique(attribution.players[tested[tested >= 0]])
    players = np.zeros(schema.num_features, np.int32)
    is_used = np.isin(attribution.players, used)
    players[is_used] = np.searchsorted(used, attribution.players[is_used])

    values = np.zeros((table.num_rows, len(attribution.columns), num_outputs))
    base_values, data = np.empty((table.num_rows, num_outputs)), np.empty(values.shape[:2])
    size = min(max(_VALUES_PER_BLOCK // max(len(used) * num_outputs, 1), 256), BLOCK_ROWS)
    steps = len(tested) * (3 + trees.width) / 4
    for rows in blocks(table.num_rows, min(size, rows_per_call(steps))):
        batch = encoded.batch(rows)
        by_player, base_values[rows] = shapley_values(
            trees.arrays, schema.kinds, model.bias, tree_weights, players, batch
        )
        attribution.share(used, by_player, values[rows])
        data[rows] = _column_values(schema, attribution, batch)
    if model.prelude.logits_modifier_function is not None:
        base_values = model.logits(table, num_rounds) - values.sum(axis=1)
    elif (offsets := model.prelude.offsets(table, num_outputs)) is not None:
        base_values += offsets
    if share := model.network_share + model.network_offset:  # One of them is 0.
        assert model.prelude.network is not None
        parts = np.zeros_like(values)
        rest = model.prelude.network.attribute(table, attribution.players_of, parts)
        base_values -= model.network_offset * table.numbers(NETWORK_LOGITS, "A network's")
        values = (1 - model.network_share) * values + share * parts
        base_values = (1 - model.network_share) * base_values + share * rest
    return values, base_values, data
