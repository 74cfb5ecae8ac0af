"""Several models of the same columns as one, whose logits are a weighted mean of theirs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.ensemble.trees import Ensemble
from tf_boosted.features.schema import Schema


def _moved(model: TrainedModel, share: float, first_table: int, merged: Schema) -> Ensemble:
    """Its trees, with the features as the merged model numbers them."""
    trees, own = model.ensemble, model.schema
    firsts = np.array([own.num_dense, own.first_sum, own.num_primary])
    moves = np.array([merged.num_dense, merged.first_sum, first_table]) - firsts
    features = trees.features + np.select([trees.features >= first for first in firsts], moves)
    return dataclasses.replace(
        trees,
        nodes=np.column_stack([features, trees.nodes[:, 1:]]).astype(np.int32),
        weights=(model.tree_weights() * share).astype(np.float32),
    )


def mean_of(
    models: Sequence[TrainedModel], shares: Sequence[float], metadata: Metadata, centred: bool
) -> State:
    """Each round holds that round of all. Each model brings its own tables, and any share sums."""
    # Copies, as a table belongs to one lookup.
    tables = tuple(dataclasses.replace(table) for model in models for table in model.schema.derived)
    sums = next((model.schema.sums for model in models if model.schema.sums), None)
    schema = metadata.schema.with_features(derived=tables, sums=sums)
    first, parts = schema.num_primary, []
    for model, share in zip(models, shares, strict=True):
        parts.append(_moved(model, share, first, schema))
        first += model.schema.first_sum - schema.num_primary
    ensemble = Ensemble.side_by_side(parts)
    bias = np.average([model.bias for model in models], axis=0, weights=shares)
    metadata = dataclasses.replace(metadata, schema=schema)
    return State(metadata, bias, centred, ensemble.num_rounds + centred, ensemble)
