"""The trees that are blended with the network. They learn the task alone, on the same folds."""

import functools
from collections.abc import Callable

from tf_boosted.ensemble.state import State
from tf_boosted.network.part import NetworkPart
from tf_boosted.training.blend.phase import MemberTrainer
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.dataset.training_rows import TrainingRows
from tf_boosted.training.fit.loop import FitLoop, Trainer, TreePhase
from tf_boosted.training.holdout.held_rows import HeldRows, Logits
from tf_boosted.training.holdout.round_choice import Budget, Trial
from tf_boosted.training.run import Run


class Behind:
    """The data as the trees see it. It is first used once the network is frozen."""

    def __init__(self, run: Run, part: NetworkPart, trial: Trial, data: FitData) -> None:
        self._run, self._network, self._trial, self._data = run, part.blended, trial, data

    @functools.cached_property
    def data(self) -> FitData:
        return self._data.through(self._run.settings.prelude)

    def trial(self) -> Trial:
        given = self.data.source.whole(), self.data.class_weight, self.data.cache
        return self._trial._replace(rows=TrainingRows.read(self._run, State(), *given))

    def held_logits(self) -> Logits:
        """Each fold's network, on the rows that it has not seen."""
        assert self._network is not None
        table, folds = self._trial.rows.examples.table, enumerate(self._trial.folds)
        return [self._network.run_fold(at, table.take(fold.held)) for at, fold in folds]

    def member_trainer(self, budget: Budget) -> MemberTrainer:
        return MemberTrainer(self._run, self.trial(), self.data, budget, self.held_logits())


class BlendedTreePhase(TreePhase):
    """Chooses the network's share, and then trains one ordinary model of trees."""

    def __init__(self, behind: Behind, make_trainer: Callable[[], Trainer]) -> None:
        super().__init__(make_trainer)
        self._behind = behind

    def _choose(self, loop: FitLoop) -> None:
        run, verbose, trial = loop.run, loop.verbose, self._behind.trial()
        if verbose:
            print(f"Weighing the network against trees on {trial.held_out}.")
        found, rounds = trial.shown_race(run, loop.budget, verbose)
        held = HeldRows(run, trial)
        share = held.network_share(held.logits(found.states), self._behind.held_logits())
        if verbose:
            print(f"The network gets {share:.0%} of the logits. Training trees on all rows.")
        chosen = {"num_rounds": rounds} if loop.is_left_to_choose else {}
        state = run.store.state.with_choices(network_share=share, held_out=trial.held_out, **chosen)
        run.store.commit(state)

    def train(self, loop: FitLoop, epoch: int) -> None:
        if not loop.num_rounds():  # Or else a backup has been restored.
            loop.progress.close()
            self._choose(loop)
        loop.heed_chosen_rounds()
        loop.progress.begin(min(limit.n for limit in loop.limits), "tree", loop.num_rounds)
        super().train(loop, epoch)
