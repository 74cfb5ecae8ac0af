"""How many rounds a `fit` should grow when it has not been told."""

import math

import keras
import numpy as np

from tf_boosted._util.checks import warn
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import Choices
from tf_boosted.training.dataset.derivation import Prepared
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.holdout.fold_models import inseparable, is_in_time_order, race, strata_of
from tf_boosted.training.holdout.folds import Fold, dealt, folds_of, later_folds, usable
from tf_boosted.training.holdout.keys import id_feature, value_units, with_whole_keys
from tf_boosted.training.run import Run
from tf_boosted.training.start.defaults import telling_rows

MOST_ROUNDS, PATIENCE = 2000, 50
_FEWEST_ROWS = 20  # With fewer, a hold-out says nothing.
_FOLDS, _ENOUGH_HELD_ROWS = 5, 1000
_PERIODS = (
    np.array([5, 6, 7]) / 8
)  # Each begins at this share of the rows. They differ, so take all.
# The trial takes steps this much longer, up to a rate that still behaves as a small one does.
_HASTE, _MOST_HASTY_RATE = 2, 0.1


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _units(run: Run, rows: TrainingRows, prepared: Prepared) -> tuple[np.ndarray, str]:
    """What is held out whole, and its name."""
    units = inseparable(run, rows)
    if rows.structure.groups is not None:
        return units, "groups"
    if run.settings.grouping.is_relative:
        return units, "queries" if run.settings.grouping.spans_examples else "pairs"
    feature = id_feature(rows, units, strata_of(run, rows), run.team)
    if feature is None:
        return with_whole_keys(units, prepared.tables), "rows"
    name, values = rows.table.schema.names[feature], rows.table.dense_columns[feature]
    warn(
        f"Rows with the same number in column {name!r} have the same label, as if it were an id, "
        "so the number of trees is chosen for new ids. Name the groups with group_column or, if "
        "the same ids will come again, list the column in categorical_features."
    )
    return np.where(values == values, value_units(values), units), f"values of {name!r}"


def _folds(run: Run, rows: TrainingRows, prepared: Prepared) -> tuple[list[Fold], str]:
    """As many as hold enough rows between them, and what to call them."""
    team = run.team
    if is_in_time_order(run, rows):
        folds = usable(later_folds(rows.structure, _PERIODS, run.settings.seed, team), team)
        return folds, f"the latest {_counted(len(folds), 'period')}"
    units, kind = _units(run, rows, prepared)
    folds = usable(folds_of(dealt(units, strata_of(run, rows), _FOLDS, team), _FOLDS), team)
    # The rows of a group tell less than as many others would.
    count = min(telling_rows(rows.state.known.labels, rows.encoded, team), 2 * _count(units, team))
    folds = folds[: math.ceil(_ENOUGH_HELD_ROWS * _FOLDS / count)]
    return folds, f"{_counted(len(folds), 'held-out fifth')} of the {kind}"


def _count(units: np.ndarray, team: Team) -> int:
    """Of the distinct ones, exactly as far as it matters."""
    own = np.unique(units)[: _ENOUGH_HELD_ROWS * _FOLDS]
    return len(np.unique(np.concatenate(team.gather(own))))


def choose_rounds(run: Run, rows: TrainingRows, prepared: Prepared, verbose: int) -> Choices | None:
    """None if too little can be held out."""
    num_rows = run.team.count(len(rows.examples))
    folds, held_out = _folds(run, rows, prepared) if num_rows >= _FEWEST_ROWS else ([], "")
    if not folds:
        return None
    rate = run.learning_rate()
    is_hasty = rate > 0 and not run.config.dropout_probability
    haste = min(max(_MOST_HASTY_RATE / rate, 1), _HASTE) if is_hasty else 1
    limits = round(MOST_ROUNDS / haste), round(PATIENCE / haste)
    if verbose:
        print(f"Choosing the number of trees on {held_out}.")
    bar = keras.utils.Progbar(
        None, verbose=verbose, interval=0.2, stateful_metrics=["held_out_loss"], unit_name="tree"
    )
    found = race(
        run,
        rows,
        folds,
        rate * haste,
        *limits,
        lambda count, loss: bar.update(count, [("held_out_loss", loss)]),
    )
    bar.target = len(found.losses)
    bar.update(bar.target, [("held_out_loss", float(found.losses[found.best_round - 1]))])
    # More rows bear more rounds.
    share = run.team.count(sum(len(fold.training) for fold in folds)) / (len(folds) * num_rows)
    rounds = round(found.best_round * haste * min(1 / share, 1.5))
    if verbose:
        print(f"Training {_counted(rounds, 'tree')} on all rows.")
    return Choices(rows.structure.time_column, rounds, held_out)
