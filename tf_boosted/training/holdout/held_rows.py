"""The rows that some folds hold out, and which blend of several models does best on them."""

from collections.abc import Sequence

import numpy as np

from tf_boosted.ensemble.state import State
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.holdout.folds import Fold
from tf_boosted.training.run import Run

Logits = Sequence[np.ndarray]  # For each fold, on its held-out rows.
_PICKS = 10
_CLEAR_HARM = 0.003  # As a share of the loss.


class HeldRows:
    def __init__(self, run: Run, rows: TrainingRows, folds: Sequence[Fold]) -> None:
        self._run, metadata = run, rows.state.known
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

    def loss(self, logits: Logits) -> float:
        pairs = zip(logits, self.encoded, strict=True)
        own = sum(self.objective.total_loss(z, rows) * rows.weight_unit for z, rows in pairs)
        return float(self._run.team.sum(own)) / self.count

    def loss_of_blend(self, models: Sequence[Logits], shares: np.ndarray) -> float:
        by_fold = zip(*models, strict=True)
        return self.loss([sum(map(np.multiply, shares / shares.sum(), own)) for own in by_fold])

    def _picked(self, models: Sequence[Logits], counts: np.ndarray) -> tuple[np.ndarray, float]:
        """Adds to the counts one by one, each time for the model that helps most."""
        for _ in range(_PICKS):
            tried = counts + np.eye(len(models))
            losses = np.array([self.loss_of_blend(models, each) for each in tried])
            # Workers add up a loss in another order, which must not change the choice.
            least = np.fmin.reduce(losses)
            counts = tried[np.argmax(losses <= least + 1e-9 * abs(least))]
        return counts / counts.sum(), least

    def best_shares(self, models: Sequence[Logits], num_favoured: int = 0) -> np.ndarray:
        """Coarse ones, as finer ones would fit noise. For the same reason the first
        `num_favoured` models each get a share, unless that does clear harm."""
        if len(models) == 1:
            return np.ones(1)
        shares, loss = self._picked(models, np.zeros(len(models)))
        if num_favoured > 1:
            even, other = self._picked(models, 1.0 * (np.arange(len(models)) < num_favoured))
            return even if other <= loss + _CLEAR_HARM * abs(loss) else shares
        return shares
