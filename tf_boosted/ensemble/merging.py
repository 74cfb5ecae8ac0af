"""Several models of the same columns as one, whose logits are the mean of theirs."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from tf_boosted.ensemble.state import Metadata, State
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.ensemble.trees import Ensemble


def _features(model: TrainedModel, first_derived: int, first_sparse: int) -> np.ndarray:
    """Its nodes' features, with its derived and its sparse ones moved to begin at these."""
    features, schema = model.ensemble.features, model.schema
    moves = [first_sparse - schema.num_dense, first_derived - schema.num_primary]
    return features + np.select(
        [features >= schema.num_dense, features >= schema.num_primary], moves
    )


def _rounds(model: TrainedModel, features: np.ndarray, share: float) -> Iterator[Ensemble]:
    """Each as an ensemble of its own."""
    whole = model.ensemble
    whole = dataclasses.replace(
        whole,
        nodes=np.column_stack([features, whole.nodes[:, 1:]]).astype(np.int32),
        weights=(model.tree_weights() * share).astype(np.float32),
    )
    return map(whole.one_round, range(whole.num_rounds))


def mean_of(models: Sequence[TrainedModel], metadata: Metadata, centred: bool) -> State:
    """The models take turns, round by round. Each brings its own derived features."""
    # Copies, as a table belongs to one lookup.
    tables = tuple(dataclasses.replace(table) for model in models for table in model.schema.derived)
    schema = metadata.schema.with_features(derived=tables)
    first, numbered = schema.num_primary, list[tuple[int, Ensemble]]()
    for model in models:
        features = _features(model, first, schema.num_dense)
        numbered += enumerate(_rounds(model, features, 1 / len(models)))
        first += model.schema.num_dense - schema.num_primary
    ensemble = Ensemble.joined([each for _, each in sorted(numbered, key=lambda pair: pair[0])])
    bias = np.mean([model.bias for model in models], axis=0)
    metadata = dataclasses.replace(metadata, schema=schema)
    return State(metadata, bias, centred, ensemble.num_rounds + centred, ensemble)
