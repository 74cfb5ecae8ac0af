"""Trains and scores a model on each of several folds."""

from typing import Any, NamedTuple

import numpy as np

from tf_boosted._util.checks import check_integer
from tf_boosted.data.examples import Examples
from tf_boosted.ensemble.merging import mean_of
from tf_boosted.ensemble.state import State
from tf_boosted.training.calibration.survival_curves import SeenRows
from tf_boosted.training.dataset.structure import group_hashes
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.evaluation import evaluate
from tf_boosted.training.holdout.fold_models import inseparable, is_in_time_order, race, strata_of
from tf_boosted.training.holdout.folds import Fold, dealt, folds_of, later_folds, usable
from tf_boosted.training.holdout.round_choice import MOST_ROUNDS, PATIENCE
from tf_boosted.training.run import Run


class Validated(NamedTuple):
    predictions: np.ndarray
    scores: dict[str, np.ndarray]
    best_round: int
    state: State


def _own_folds(run: Run, rows: TrainingRows, count: int) -> list[Fold]:
    structure, team = rows.structure, run.team
    if is_in_time_order(run, rows):
        shares = np.arange(1, count + 1) / (count + 1)
        folds, kind = later_folds(structure, shares, run.settings.seed, team), "dates"
    else:
        folds = folds_of(dealt(inseparable(run, rows), strata_of(run, rows), count, team), count)
        kind = "queries" if run.settings.grouping.spans_examples else "different rows"
    if len(found := usable(folds, team)) < count:
        if structure.groups is not None:
            kind = "groups or dates" if kind == "dates" else "groups"
        raise ValueError(f"x has too few {kind} for folds={count}: they make only {len(found)}.")
    return found


def _splitters_folds(splitter: Any, run: Run, given: Examples, x: Any, y: Any) -> list[Fold]:
    """Of all the given rows. The splitter gets any groups, or queries."""
    settings = run.settings
    name = settings.group_column or next(iter(settings.grouping.column_names), None)
    groups = None if name is None else group_hashes(given.table, name, "group_column")
    x = x if hasattr(x, "shape") else np.empty((len(given), 1))
    everything = np.arange(len(given))
    folds = [Fold(everything[a], everything[b]) for a, b in splitter.split(x, y, groups)]
    if any(np.isin(fold.held, fold.training).any() for fold in folds):
        raise ValueError("folds gives a row both to train on and to hold out.")
    return folds


def validate(
    run: Run, given: Examples, folds: Any, num_trees: int | None, raw: tuple[Any, Any]
) -> Validated:
    """`raw` is the user's x and y, for a splitter."""
    rows = TrainingRows.read(run, State(), given)
    kept = np.arange(len(given)) if given.weights is None else np.flatnonzero(given.weights)
    if hasattr(folds, "get_n_splits"):
        asked = _splitters_folds(folds, run, given, *raw)
        chosen = [Fold(*(np.flatnonzero(np.isin(kept, side)) for side in fold)) for fold in asked]
        if not chosen or len(usable(chosen, run.team)) < len(chosen):
            raise ValueError("Every one of the folds needs rows of some weight on both sides.")
    else:
        chosen = _own_folds(run, rows, check_integer("folds", folds, 2))
    patience = PATIENCE if num_trees is None else None
    found = race(run, rows, chosen, run.learning_rate(), num_trees or MOST_ROUNDS, patience)
    models = [run.trained(state) for state in found.states]
    held = [rows.examples.take(fold.held) for fold in chosen]
    logs = [evaluate(state, run, [part]) for state, part in zip(found.states, held, strict=True)]
    state = mean_of(
        models, [1 / len(models)] * len(models), rows.state.known, found.states[0].centred
    )
    state = SeenRows(rows.examples).with_curve(run, state)

    weightless = np.setdiff1d(np.arange(len(given)), kept)  # No fold has seen these.
    predictions = run.trained(state).predictions(given.table.take(weightless))
    totals = np.zeros((len(given), predictions.shape[1]), predictions.dtype)
    counts = np.zeros((len(given), 1), predictions.dtype)
    totals[weightless], counts[weightless] = predictions, 1
    for model, fold, part in zip(models, chosen, held, strict=True):
        totals[kept[fold.held]] += model.predictions(part.table)
        counts[kept[fold.held]] += 1
    scores = {name: np.array([each[name] for each in logs]) for name in logs[0]}
    return Validated(totals / np.where(counts, counts, np.nan), scores, found.best_round, state)
