"""What only the first worker of a team does, and how the others follow it."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from tf_boosted.callbacks import FeatureImportanceSummarySaver, StopAfterNTrees
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.trees import Ensemble

_WRITERS = (
    keras.callbacks.BackupAndRestore,
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.TensorBoard,
    FeatureImportanceSummarySaver,
)


def own_callbacks(team: Team, callbacks: Any) -> list[keras.callbacks.Callback]:
    """A flat list, in which only the chief has those that write files."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks
    given = [callback for callback in keras.tree.flatten(callbacks) if callback is not None]
    return [callback for callback in given if team.rank == 0 or not isinstance(callback, _WRITERS)]


def never_stops_alone(callback: keras.callbacks.Callback) -> bool:
    return type(callback) in (*_WRITERS, keras.callbacks.History, StopAfterNTrees)


def _checksum(arrays: Iterable[np.ndarray]) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(array).tobytes()) for array in arrays]


def follow(
    team: Team,
    model: keras.Model,
    optimizers: Sequence[keras.optimizers.Optimizer],
    was_assigned: bool = False,
) -> None:
    """Gives every worker the chief's weights and optimizer state, which a backup may have set.

    Assigning weights makes a trainer bin its rows again, which all must do, or none.
    """
    if team.size == 1:
        return

    variables = [variable for optimizer in optimizers for variable in optimizer.variables]
    weights, extras = model.get_weights(), [v.numpy() for v in variables]
    reports = team.gather((_checksum([*weights, *extras]), was_assigned))
    if all(report == (reports[0][0], False) for report in reports):
        return
    weights, extras = team.gather((weights, extras) if team.rank == 0 else ([], []))[0]
    model.set_weights(weights)
    for variable, value in zip(variables, extras, strict=True):
        variable.assign(value)


def check_same_trees(team: Team, ensemble: Ensemble) -> None:
    if team.size == 1:
        return
    checksums = team.gather(_checksum(ensemble.arrays.values()))
    if any(checksum != checksums[0] for checksum in checksums):
        raise RuntimeError(
            "The workers have grown different trees. A callback that changes the learning rate or "
            "the weights must do the same on every worker."
        )
