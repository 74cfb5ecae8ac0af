"""Trains a model on each fold, side by side, and finds the round at which they do best."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_boosted.ensemble.state import State
from tf_boosted.training.dataset.copies import (
    content_columns,
    find_repeats,
    mixed,
    row_hashes,
    separated,
)
from tf_boosted.training.dataset.structure import group_hashes
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.holdout.folds import Fold
from tf_boosted.training.run import Run
from tf_boosted.training.trainers.memory import HeldOut, MemoryTrainer


def is_in_time_order(run: Run, rows: TrainingRows) -> bool:
    """Queries are kept whole before a date that the user has not declared is heeded."""
    is_heeded = run.settings.time_column is not None or not run.settings.grouping.spans_examples
    return rows.structure.times is not None and is_heeded


def inseparable(run: Run, rows: TrainingRows) -> np.ndarray:
    """For each example a uint64, which is the same for those of one group or query, or copies."""
    grouping, seed, team = run.settings.grouping, run.settings.seed, run.team
    if rows.structure.groups is not None:
        return mixed(rows.structure.groups, seed)
    for name in grouping.column_names:
        return mixed(group_hashes(rows.examples.table, name, "query_column"), seed)
    columns, encoded = content_columns(rows.table), rows.encoded
    hashes = row_hashes(columns, np.full(rows.table.num_rows, seed, np.uint64))
    sizes = rows.table.schema.num_categories[: len(rows.table.dense_columns)]
    if find_repeats(columns, np.r_[sizes, 0], encoded.labels, team).originals is None:
        weights = np.ones(len(hashes)) if encoded.weights is None else encoded.weights
        hashes = separated(hashes, [*encoded.labels.T, weights], team)
    return mixed(hashes.reshape(-1, grouping.rows_per_example).sum(axis=1), 4)


def strata_of(run: Run, rows: TrainingRows) -> np.ndarray:
    """For each example, a number by which folds should be alike: its class, or its label."""
    if run.settings.grouping.is_relative:
        return np.zeros(len(rows.examples))
    return run.head.outcomes(rows.encoded.labels)[:, 0]


Watch = Callable[[int, float, list[State]], None]  # The rounds, the loss, and `Race.states` so far.


class Race(NamedTuple):
    losses: np.ndarray  # After each round, that of all the held-out rows.
    best_round: int  # Counted from 1.
    states: list[State]  # Each fold's, at the best round or, if all rounds were wanted, the last.


@contextlib.contextmanager
def _trainers(runs: Sequence[Run], parts: Sequence[HeldOut]) -> Iterator[list[MemoryTrainer]]:
    with contextlib.ExitStack() as stack:
        made = (MemoryTrainer(run, part) for run, part in zip(runs, parts, strict=True))
        yield [stack.enter_context(contextlib.closing(trainer)) for trainer in made]


def race(
    run: Run,
    rows: TrainingRows,
    folds: Sequence[Fold],
    rate: float,
    most_rounds: int,
    patience: int | None,
    watch: Watch = lambda rounds, loss, states: None,
) -> Race:
    """Without `patience` it grows all the rounds. A long race gains slowly, and so gets more."""
    parts = [HeldOut(rows.part(run, f.training), rows.examples.take(f.held)) for f in folds]
    runs = [run.apart(part.training.state, rate, most_rounds) for part in parts]
    shares = run.team.sum([len(fold.held) for fold in folds])
    shares, losses, best, states = (shares / shares.sum()).tolist(), list[float](), 0, []
    with _trainers(runs, parts) as trainers:
        while len(losses) < most_rounds and len(losses) - best <= max(
            patience or most_rounds, 0.3 * best
        ):
            loss = 0.0
            for trainer, share in zip(trainers, shares, strict=True):
                trainer.step()
                loss += share * (trainer.validate() or {})["loss"]
            # Workers add up a loss in another order, which must not move the best round.
            if not losses or loss < losses[best] - 1e-9 * abs(losses[best]):
                best = len(losses)
            if patience is None or best == len(losses):
                states = [each.store.state for each in runs]
            losses.append(loss)
            watch(len(losses), loss, states)
    return Race(np.array(losses), best + 1, states)


def on_all_rows(run: Run, rows: TrainingRows, rounds: int, watch: Callable[[], None]) -> State:
    part = rows.part(run, slice(None))
    own = run.apart(part.state, run.learning_rate(), rounds)
    with _trainers([own], [HeldOut(part, None)]) as (trainer,):
        for _ in range(rounds):
            trainer.step()
            watch()
    return own.store.state
