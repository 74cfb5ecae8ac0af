"""The phase of `fit` that a preset has in place of the trees'. An epoch is one member."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence

from tf_boosted.ensemble.merging import mean_of
from tf_boosted.ensemble.state import State
from tf_boosted.training.blend.members import PLAIN, Member, Members
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.evaluation import SampledLogs
from tf_boosted.training.fit.loop import FitLoop
from tf_boosted.training.holdout.held_rows import Logits, blend
from tf_boosted.training.holdout.round_choice import Budget, Trial, counted
from tf_boosted.training.run import Logs, Run
from tf_boosted.training.start import centring


class MemberTrainer:
    """After each step the model is the best blend of the members so far, and of any network."""

    steps_per_epoch: int | None = 1

    def __init__(
        self, run: Run, trial: Trial, data: FitData, budget: Budget, network: Logits | None = None
    ) -> None:
        self._run, self.trial, self._network = run, trial, network
        self.members = Members(run, trial, budget)
        self._logs = SampledLogs(run, trial.rows.examples, data.validation)

    def start(self) -> None:
        """A network is a model already. Otherwise there is a constant, until the first member."""
        if self._network is None:
            state = centring.centred(self.trial.rows.state, self._run, self.trial.rows.encoded)
            self._logs.validation(state)  # To fail now, if at all.
            self._run.store.commit(state)

    def epoch(self) -> Iterator[None]:
        yield None

    def _blend(self, members: Sequence[Member]) -> tuple[State, float]:
        """With its loss on the held-out rows."""
        held, logits = self.members.held, [member.held for member in members]
        shares = held.best_shares(logits, [m.name == PLAIN.name for m in members]).tolist()
        kept = [(member, own) for member, own in zip(members, shares, strict=True) if own]
        state = self._merged([(s, own * part) for member, own in kept for s, part in member.models])
        blended, share = blend(logits, shares), 0.0
        if self._network is not None:
            share = held.network_share(blended, self._network)
            blended = blend([blended, self._network], [1 - share, share])
        by_kind = collections.defaultdict[str, float](float)
        for member, own in kept:
            by_kind[member.name] += own
        chosen = state.with_choices(
            num_rounds=members[0].rounds,
            held_out=self.trial.held_out,
            members=tuple(by_kind.items()),
            network_share=share,
        )
        return chosen, float(held.losses([blended]).sum())

    def _merged(self, models: Sequence[tuple[State, float]]) -> State:
        states, shares = zip(*models, strict=True)
        trained = [self._run.settings.trained(state) for state in states]
        return mean_of(trained, shares, self.trial.rows.state.known, states[0].centred)

    def step(self, batch: None) -> Logs:
        try:
            self.members.train_next()
        except KeyboardInterrupt:
            unfinished = self.members.unfinished
            if unfinished and not self.members.trained and self._network is None:
                self._run.store.commit(self._merged([(s, 1 / len(unfinished)) for s in unfinished]))
            raise
        state, loss = self._blend(self.members.trained)
        self._run.store.commit(state)
        self.members.show({"held_out_loss": loss})
        return self._logs.training()

    def end_epoch(self) -> None:
        """The blend is in the model already."""

    def validate(self) -> Logs | None:
        return self._logs.validation()

    def close(self) -> None:
        """Each member has freed its own rows."""


@dataclasses.dataclass
class MemberPhase:
    make_trainer: Callable[[], MemberTrainer]  # It has to wait until any network is frozen.
    _trainer: MemberTrainer | None = None

    def start(self) -> MemberTrainer:
        if self._trainer is None:
            self._trainer = self.make_trainer()
            self._trainer.start()
        return self._trainer

    def train(self, loop: FitLoop, epoch: int) -> None:
        trainer = self.start()
        members, count = trainer.members, len(trainer.members)
        # The members have heeded the limits, which the first of them would meet.
        loop.listeners.callbacks = [c for c in loop.listeners.callbacks if c not in loop.limits]
        loop.progress.begin(count, "member", lambda: len(members.trained))
        if loop.run.settings.prelude.network is None:
            loop.recorder.note(unit="Member")
        members.show = loop.progress.show
        if loop.verbose:
            print(f"Blending {counted(count, 'member')} on {trainer.trial.held_out}.")
        while len(members.trained) < count and not loop.is_stopping():
            loop.run_epoch(epoch, trainer)
            epoch += 1
        for limit in loop.limits:
            loop.model.stop_growing(limit.override_global_step_value)

    def close(self) -> None:
        """There is nothing native to free."""
