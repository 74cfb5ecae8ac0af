"""The rows that some folds hold out, and which blend of several models does best on them."""

from collections.abc import Sequence

import numpy as np

from tf_boosted.ensemble.state import State
from tf_boosted.training.holdout.fold_models import is_in_time_order
from tf_boosted.training.holdout.round_choice import Trial
from tf_boosted.training.run import Run

Logits = Sequence[np.ndarray]  # For each fold, on its held-out rows.
_STEPS = 10  # Finer shares would fit noise.
_CLEAR_HARM = 0.003  # As a share of the loss.


def blend(models: Sequence[Logits], shares: Sequence[float] | np.ndarray) -> Logits:
    return [sum(map(np.multiply, shares, own)) for own in zip(*models, strict=True)]


def _best(losses: np.ndarray) -> int:
    """Workers add up a loss in another order, which must not change the choice."""
    least = np.fmin.reduce(losses)
    return int(np.argmax(losses <= least + 1e-9 * abs(least)))


class HeldRows:
    def __init__(self, run: Run, trial: Trial) -> None:
        (rows, folds, _), metadata = trial, trial.rows.state.known
        self._run, self._are_periods = run, is_in_time_order(run, rows)
        self.schema, self.objective = metadata.schema, run.objective(metadata.labels)
        self.encoded = [
            run.settings.encode(rows.examples.take(f.held), metadata.labels, metadata.weight_unit)
            for f in folds
        ]
        self.count = run.team.count(sum(len(fold.held) for fold in folds))

    def logits(self, states: Sequence[State]) -> Logits:
        """Of each fold's model."""
        pairs = zip(states, self.encoded, strict=True)
        return [self._run.trained(state).summed_logits(rows.table) for state, rows in pairs]

    def losses(self, candidates: Sequence[Logits]) -> np.ndarray:
        """[candidates, folds]. A candidate's add up to its mean loss."""
        totals = [
            [
                self.objective.total_loss(own, rows) * rows.weight_unit
                for own, rows in zip(logits, self.encoded, strict=True)
            ]
            for logits in candidates
        ]
        return self._run.team.sum(totals) / self.count

    def _picked(self, models: Sequence[Logits], counts: np.ndarray) -> tuple[np.ndarray, float]:
        """Adds to the counts one by one, each time for the model that helps most."""
        for _ in range(_STEPS):
            tried = counts + np.eye(len(models))
            losses = self.losses([blend(models, each / each.sum()) for each in tried]).sum(axis=1)
            counts = tried[_best(losses)]
        return counts / counts.sum(), losses[_best(losses)]

    def _trust(self, usual: Logits, other: Logits) -> float:
        """The best share of `other`. In time order, that is the least that any period gives it."""
        shares = np.arange(_STEPS + 1) / _STEPS
        losses = self.losses([blend([usual, other], [1 - share, share]) for share in shares])
        curves = losses.T if self._are_periods else [losses.sum(axis=1)]
        return float(shares[min(map(_best, curves))])

    def best_shares(self, models: Sequence[Logits], are_usual: Sequence[bool]) -> np.ndarray:
        """Every model gets some, unless that does clear harm.

        In time order a lead is often one period's luck, so the usual ones yield only as all agree.
        """
        if len(models) == 1:
            return np.ones(1)
        (free, loss), (even, other) = (
            self._picked(models, np.full(len(models), n)) for n in (0, 1)
        )
        shares = even if other <= loss + _CLEAR_HARM * abs(loss) else free
        if not self._are_periods:
            return shares
        usual = np.divide(are_usual, sum(are_usual))
        trust = self._trust(blend(models, usual), blend(models, shares))
        return trust * shares + (1 - trust) * usual

    def network_share(self, trees: Logits, network: Logits) -> float:
        """Half the odds of the best, since only the trees go on to learn from all the rows."""
        best = self._trust(trees, network)
        return best / (2 - best)
