"""Shapley values in terms of the user's columns."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tf_boosted._native.batch import BLOCK_ROWS, Batch, blocks
from tf_boosted._native.library import rows_per_call
from tf_boosted._native.predictor import ShapleyGame
from tf_boosted.data.columns import rows_of
from tf_boosted.data.readers import library_of
from tf_boosted.data.table import Table
from tf_boosted.ensemble.calibration import Rescaling
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.explanation import Explanation
from tf_boosted.explaining.summary import output_names
from tf_boosted.features.attribution import Attribution
from tf_boosted.features.prelude import NETWORK_LOGITS
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import Schema

_VALUES_PER_BLOCK = 1 << 22
_BACKGROUND_ROWS = 4096  # In one call of the op.


class Explained(NamedTuple):
    """The arrays of an `Explanation`."""

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    pairs: np.ndarray  # Without columns, unless interactions are wanted.


def column_values(schema: Schema, attribution: Attribution, batch: Batch) -> np.ndarray:
    values = np.tile(np.where(attribution.is_sparse, schema.absent, 0.0), (len(batch.dense), 1))
    values[:, attribution.players[: len(schema.dense)]] = batch.dense[:, : len(schema.dense)]
    if len(batch.sparse_features):
        places = rows_of(batch.row_splits), attribution.players[batch.sparse_features]
        values[places] = 0
        np.add.at(values, places, batch.sparse_values)
    return values


class Explainer:
    def __init__(
        self,
        model: TrainedModel,
        num_rounds: int | None = None,
        in_pairs: bool = False,
        background: Iterable[Table] | None = None,
    ) -> None:
        self._model, self._num_rounds, self._in_pairs = model, num_rounds, in_pairs
        schema, trees, attribution = model.schema, model.ensemble, model.attribution
        # The op's work and output follow its players, and a wide table leaves most of them unused.
        self._used = used = np.unique(attribution.players[trees.features[trees.features >= 0]])
        players, is_used = (
            np.zeros(schema.num_features, np.int32),
            np.isin(attribution.players, used),
        )
        players[is_used] = np.searchsorted(used, attribution.players[is_used])
        weights = model.tree_weights(num_rounds)
        self._game = ShapleyGame(trees.arrays, schema.kinds, model.bias, weights, players, in_pairs)
        self._shape = len(attribution.columns), len(model.bias)
        # Blocks of the background, each with its share; and its mean logits and network's parts.
        self._against: list[tuple[Batch | None, float]] = [(None, 1.0)]
        self._mean_logits: np.ndarray | None = None
        self._mean_parts = np.zeros(self._shape)
        if background is not None:
            self._compare_with([table for table in background if table.num_rows])

    def _compare_with(self, tables: list[Table]) -> None:
        if not (count := sum(table.num_rows for table in tables)):
            raise ValueError("background has no rows.")
        model, self._against, self._mean_logits = self._model, [], np.zeros(self._shape[1])
        whole = tables[0] if len(tables) == 1 else Table.concatenate(tables)
        for table in map(whole.take, blocks(count, _BACKGROUND_ROWS)):
            batch = EncodedTable(model.schema, table).batch(slice(None))
            self._against.append((batch, table.num_rows / count))
            self._mean_logits += model.tree_logits(table, self._num_rounds).sum(axis=0) / count
            if model.network_share + model.network_offset:
                self._mean_parts += self._of_network(table)[0].sum(axis=0) / count

    def _of_network(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        network, parts = self._model.prelude.network, np.zeros((table.num_rows, *self._shape))
        assert network is not None
        return parts, network.attribute(table, self._model.attribution.players_of, parts)

    def of_trees(self, batch: Batch, values: np.ndarray, pairs: np.ndarray | None) -> np.ndarray:
        """Adds the trees' credits to the columns' `values` and `pairs`. Returns the base value."""
        attribution, used = self._model.attribution, self._used
        for background, share in self._against:
            by_player, by_pair, base = self._game.play(batch, background)
            attribution.share(used, by_player * share, values)
            if pairs is not None and len(used):
                by_pair, players = by_pair * share, np.arange(len(used))
                by_pair[:, players, players] = by_player * share - by_pair.sum(axis=2)
                halves = np.zeros((*values.shape[:2], *by_player.shape[1:]))
                attribution.share(used, by_pair, halves)
                attribution.share(used, halves.swapaxes(1, 2), pairs)
        return base if self._mean_logits is None else self._mean_logits

    def _block_rows(self) -> int:
        trees, width = self._model.ensemble, max(len(self._used), 1)
        per_row = width * self._shape[1] * (self._shape[0] if self._in_pairs else 1)
        size = min(max(_VALUES_PER_BLOCK // per_row, 1 if self._in_pairs else 256), BLOCK_ROWS)
        return min(size, rows_per_call(len(trees.features) * (3 + trees.width) / 4))

    def explain(self, table: Table) -> Explained:
        model, count, (num_columns, num_outputs) = self._model, table.num_rows, self._shape
        encoded, width = EncodedTable(model.schema, table), num_columns * self._in_pairs
        values, base = np.zeros((count, *self._shape)), np.empty((count, num_outputs))
        data, pairs = np.empty((count, num_columns)), np.zeros((count, width, width, num_outputs))
        for rows in blocks(count, self._block_rows()):
            batch = encoded.batch(rows)
            base[rows] = self.of_trees(batch, values[rows], pairs[rows] if width else None)
            data[rows] = column_values(model.schema, model.attribution, batch)
        if (offsets := model.prelude.offsets(table, num_outputs)) is not None:
            base += offsets
        if share := model.network_share + model.network_offset:  # One of them is 0.
            (parts, rest), own = self._of_network(table), 1 - model.network_share
            parts, rest = parts - self._mean_parts, rest + self._mean_parts.sum(axis=0)
            base -= model.network_offset * table.numbers(NETWORK_LOGITS, "A network's")
            values, base = own * values + share * parts, own * base + share * rest
            pairs *= own
            pairs[:, np.arange(width), np.arange(width)] += share * parts[:, :width]
        if isinstance(model.calibration, Rescaling):
            values *= model.calibration.slopes
            pairs *= model.calibration.slopes
        base = model.rescaled(base)
        if model.prelude.logits_modifier_function is not None:
            base = model.logits(table, self._num_rounds) - values.sum(axis=1)
        return Explained(values, base, data, pairs)

    def explanation(self, found: Explained, x: Any) -> Explanation:
        """`x` is what the user gave."""
        model, attribution = self._model, self._model.attribution
        index = getattr(x, "index", None) if library_of(x) == "pandas" else None
        return Explanation(
            found.values,
            found.base_values,
            list(attribution.names),
            found.data,
            attribution.specs,
            output_names(model.labels),
            found.pairs if self._in_pairs else None,
            index if index is not None and len(index) == len(found.values) else None,
            bool(model.classes),
        )
