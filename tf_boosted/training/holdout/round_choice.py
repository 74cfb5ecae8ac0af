"""How many rounds a `fit` should grow when it has not been told."""

import math
from typing import NamedTuple

import keras
import numpy as np

from tf_boosted._util.checks import warn
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import Choices, State
from tf_boosted.training.dataset.derivation import Prepared, prepare_features
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.holdout.fold_models import (
    Race,
    Watch,
    inseparable,
    is_in_time_order,
    race,
    strata_of,
)
from tf_boosted.training.holdout.folds import Fold, dealt, folds_of, later_folds, usable
from tf_boosted.training.holdout.keys import id_feature, value_units, with_whole_keys
from tf_boosted.training.run import Run
from tf_boosted.training.start import centring
from tf_boosted.training.start.defaults import telling_rows

MOST_ROUNDS, PATIENCE = 2000, 50
_FEWEST_ROWS = 20  # With fewer, a hold-out says nothing.
_FOLDS, ENOUGH_HELD_ROWS = 5, 1000
_PERIODS = (
    np.array([5, 6, 7]) / 8
)  # Each begins at this share of the rows. They differ, so take all.
# The trial takes steps this much longer, up to a rate that still behaves as a small one does.
_HASTE, _MOST_HASTY_RATE = 2, 0.1


def counted(count: int, noun: str) -> str:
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


def trial_folds(
    run: Run, rows: TrainingRows, prepared: Prepared, enough: int = ENOUGH_HELD_ROWS
) -> tuple[list[Fold], str]:
    """As many as hold `enough` rows between them, and what to call them. There may be none."""
    team = run.team
    if team.count(len(rows.examples)) < _FEWEST_ROWS:
        return [], ""
    if is_in_time_order(run, rows):
        folds = usable(later_folds(rows.structure, _PERIODS, run.settings.seed, team), team)
        return folds, f"the latest {counted(len(folds), 'period')}"
    units, kind = _units(run, rows, prepared)
    folds = usable(folds_of(dealt(units, strata_of(run, rows), _FOLDS, team), _FOLDS), team)
    # The rows of a group tell less than as many others would.
    num_units = _count(units, enough * _FOLDS, team)
    count = min(telling_rows(run, rows.state.known.labels, rows.encoded), 2 * num_units)
    folds = folds[: math.ceil(enough * _FOLDS / count)]
    return folds, f"{counted(len(folds), 'held-out fifth')} of the {kind}"


def _count(units: np.ndarray, most: int, team: Team) -> int:
    """Of the distinct ones, exactly as far as it matters."""
    own = np.unique(units)[:most]
    return len(np.unique(np.concatenate(team.gather(own))))


class Budget(NamedTuple):
    """What the user has said about the number of rounds."""

    most_rounds: int = MOST_ROUNDS
    is_exact: bool = False


class Trial(NamedTuple):
    """Training rows with their folds, on which models are tried."""

    rows: TrainingRows
    folds: list[Fold]
    held_out: str

    @classmethod
    def read(cls, run: Run, data: FitData, enough: int = ENOUGH_HELD_ROWS) -> "Trial":
        """For a new model, whatever the present one is."""
        rows = TrainingRows.read(run, State(), data.source.whole(), data.class_weight, data.cache)
        state = centring.centred(rows.state, run, rows.encoded)
        return cls(rows, *trial_folds(run, rows, prepare_features(state, run, rows), enough))

    def race(self, run: Run, budget: Budget, watch: Watch) -> tuple[Race, int]:
        """Also gives the number of rounds for a model of all the rows."""
        rows, folds, rate, most = self.rows, self.folds, run.learning_rate(), budget.most_rounds
        if budget.is_exact:
            return race(run, rows, folds, rate, most, None, watch), most
        is_hasty = rate > 0 and not run.config.dropout_probability
        haste = min(max(_MOST_HASTY_RATE / rate, 1), _HASTE) if is_hasty else 1
        limits = max(round(most / haste), 1), round(PATIENCE / haste)
        found = race(run, rows, folds, rate * haste, *limits, watch)
        # More rows bear more rounds.
        trained, whole = sum(len(fold.training) for fold in folds), len(folds) * len(rows.examples)
        factor = min(run.team.count(whole) / run.team.count(trained), 1.5)
        rounds = round(found.best_round * haste * factor)
        return found, rounds if budget == Budget() else min(rounds, most)

    def shown_race(self, run: Run, budget: Budget, verbose: int) -> tuple[Race, int]:
        bar = keras.utils.Progbar(
            None,
            verbose=verbose,
            interval=0.2,
            stateful_metrics=["held_out_loss"],
            unit_name="tree",
        )
        found, rounds = self.race(
            run, budget, lambda count, loss, _: bar.update(count, [("held_out_loss", loss)])
        )
        bar.target = len(found.losses)
        bar.update(bar.target, [("held_out_loss", float(found.losses[found.best_round - 1]))])
        return found, rounds


def choose_rounds(
    run: Run, rows: TrainingRows, prepared: Prepared, verbose: int
) -> tuple[Choices, np.ndarray, float] | None:
    """With the held-out losses, and the rounds that each stands for. None if there are no folds."""
    trial = Trial(rows, *trial_folds(run, rows, prepared))
    if not trial.folds:
        return None
    if verbose:
        print(f"Choosing the number of trees on {trial.held_out}.")
    found, rounds = trial.shown_race(run, Budget(), verbose)
    if verbose:
        print(f"Training {counted(rounds, 'tree')} on all rows.")
    choices = Choices(rows.structure.time_column, rounds, trial.held_out)
    return choices, found.losses, rounds / found.best_round
