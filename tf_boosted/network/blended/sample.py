"""The rows that the blended network learns from, which are the same on every worker."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted.data.columns import splits_of
from tf_boosted.distribute.team import Team
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import Schema
from tf_boosted.training.dataset.copies import content_columns, is_drawn, row_hashes, separated
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.holdout.folds import Fold

# Its steps could not visit more rows often enough to gain from them.
_MOST_ROWS, _MOST_VALUES = 1 << 17, 1 << 24
TRAINING, HELD = 1, 2


class Sample(NamedTuple):
    dense: np.ndarray  # float64
    labels: np.ndarray
    weights: np.ndarray  # Their mean is 1.
    roles: np.ndarray  # [rows, folds]: TRAINING, HELD or 0.
    row_splits: np.ndarray
    sparse_features: np.ndarray
    sparse_values: np.ndarray


def draw(rows: TrainingRows, folds: Sequence[Fold], schema: Schema, team: Team) -> Sample:
    """In an order that follows from their content."""
    table, encoded = EncodedTable(schema, rows.encoded.table, warns=False), rows.encoded
    weights = np.ones(table.num_rows) if encoded.weights is None else encoded.weights
    labels, roles = np.asarray(encoded.labels), np.zeros((table.num_rows, len(folds)), np.int8)
    for index, fold in enumerate(folds):
        roles[fold.training, index], roles[fold.held, index] = TRAINING, HELD
    hashes = row_hashes(content_columns(table), np.zeros(table.num_rows, np.uint64))
    hashes = separated(hashes, [*labels.T, weights, *roles.T], team)
    most = min(_MOST_ROWS, _MOST_VALUES // max(schema.num_dense, 1))
    some = np.flatnonzero(is_drawn(hashes, 1, most / team.count(table.num_rows)))
    batch = table.batch(some)
    sizes = np.diff(batch.row_splits) if len(batch.row_splits) else np.zeros(len(some), np.int64)
    own = hashes[some], sizes, *batch[2:], batch.dense, labels[some], weights[some], roles[some]
    hashes, sizes, features, values, *by_row = map(
        np.concatenate, zip(*team.gather(own), strict=True)
    )
    order = np.argsort(hashes)
    dense, labels, weights, roles = (array[order] for array in by_row)
    owners = np.repeat(np.argsort(order), sizes)
    entries = np.argsort(owners, kind="stable")
    sparse = splits_of(owners[entries], len(order)), features[entries], values[entries]
    return Sample(dense.astype(np.float64), labels, weights / weights.mean(), roles, *sparse)
