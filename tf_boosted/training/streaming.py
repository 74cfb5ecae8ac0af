"""Training on a stream: batches add to sums, and every so many examples the newest tree grows.

All that lasts from batch to batch is in the model's state, so it can be saved at any step.
In a team, each worker keeps its own sums until the layer or the epoch ends, and only then are they
pooled and committed: the model is at all times the same on every worker.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tf_boosted.data.encoding import EncodedTable
from tf_boosted.data.examples import Examples
from tf_boosted.ensemble.state import Accumulators, State
from tf_boosted.ensemble.store import Store
from tf_boosted.ops.booster import BinnedDataset, Booster, RoundUpdate
from tf_boosted.ops.sketch import Sketches
from tf_boosted.training import binning, centring, learning
from tf_boosted.training.evaluation import ensemble_logits
from tf_boosted.training.order import OrderWatch
from tf_boosted.training.plan import Plan
from tf_boosted.training.preparation import prepare
from tf_boosted.training.row_keys import keyed
from tf_boosted.training.task import Items
from tf_boosted.training.team import Team


def _with_stream(state: State, **changes: Any) -> State:
    return dataclasses.replace(state, stream=dataclasses.replace(state.stream, **changes))


def _sums_at(stream: Accumulators, offsets: np.ndarray) -> np.ndarray:
    """The sums so far, moved to where the bins are now that vocabularies have grown."""
    old = stream.offsets
    if np.array_equal(old, offsets):
        return stream.sums
    sizes = np.minimum(np.diff(old, prepend=0), np.diff(offsets, prepend=0)[: len(old)])
    within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    source, target = (
        np.repeat(np.r_[0, at[: len(old) - 1]], sizes) + within for at in (old, offsets)
    )
    moved = np.zeros((len(stream.sums), offsets[-1], stream.sums.shape[2]))
    moved[:, target] = stream.sums[:, source]
    return moved


class StreamLearner:
    def __init__(self, store: Store, plan: Plan, learning_rate: Callable[[], float]) -> None:
        self.plan = plan
        self._store, self._learning_rate = store, learning_rate
        self._state: State | None = None  # The last that this object committed.
        self._own: State | None = None  # That state, with this worker's sums since.
        self._has_new_sums = False
        self._learner: Booster | None = None
        self._order = OrderWatch()

    def close(self) -> None:
        if self._learner is not None:
            self._learner.close()
            self._learner.maps.close()
        self._learner = None

    def _take_state(self) -> State:
        """Until the next commit the learner counts as stale, so a failed step cannot poison it."""
        state, known, self._state = self._store.state, self._state, None
        own, self._own = self._own, None
        if state is not known:
            self.close()
        elif own is not None:
            return own
        self._has_new_sums = False
        return state

    def _commit(self, state: State) -> None:
        self._store.commit(state)
        self._state = state

    def _pooled(self, state: State) -> State:
        team, stream = self.plan.team, state.stream
        if team.size == 1 or not self._has_new_sums:
            return state
        self._has_new_sums = False
        sketches = binning.merged_sketches(stream.sketches, self.plan.config, team)
        return _with_stream(state, sums=team.sum(stream.sums), sketches=sketches)

    def publish(self) -> None:
        """Puts what the team has gathered towards the next layer into the model."""
        if self._own is not None:
            self._commit(self._pooled(self._take_state()))

    def _learner_for(self, state: State) -> Booster:
        schema = state.known.schema
        capacity, known = binning.category_capacity(schema), self._learner
        if known is None or capacity.tobytes() != known.maps.binning.num_categories.tobytes():
            self.close()
            bins = binning.bin_inputs(schema, state.stream.cuts)._replace(num_categories=capacity)
            known = self._learner = learning.start_learner(
                state, self.plan, bins, streaming=True, allow_narrow=False
            )
        return known

    def _is_warming_up(self, state: State) -> bool:
        specs = state.known.schema.columns
        return not state.stream.has_cuts and any(
            s.kind in ("number", "date", "sparse") for s in specs
        )

    def step(self, examples: Examples, class_weight: Any) -> float:
        """Takes in one batch, and returns its total loss before any change that it leads to."""
        plan = self.plan
        state, _, items = prepare(
            self._take_state(), plan, examples, class_weight, whole_data=False
        )
        total_loss = 0.0
        num_items, num_examples = plan.team.sum([items.table.num_rows, len(examples)]).tolist()
        if num_items:
            if plan.team.rank > 0 and not self._has_new_sums:  # The chief holds the earlier ones.
                state = _with_stream(state, sums=Accumulators().sums, sketches=Sketches())
            state, total_loss = self._accumulate(state, items)
            self._has_new_sums = True
            self._order.add(items.labels)
        self._advance(state, int(num_examples))
        return total_loss * items.weight_unit

    def _advance(self, state: State, num_examples: int) -> None:
        state = _with_stream(state, num_examples=state.stream.num_examples + num_examples)
        if state.stream.num_examples >= self.plan.layer_size(state.trees.unfinished_layers):
            self._commit(self._flush(self._pooled(state)))
            self._order.end_layer()
        elif self.plan.team.size == 1:
            self._commit(state)
        else:
            self._state, self._own = self._store.state, state

    def is_growing(self) -> bool:
        """Whether the next sums go to a tree, and not to centring or the warm-up."""
        state = self._store.state
        return not (centring.is_centring(state, self.plan) or self._is_warming_up(state))

    def examples_wanted(self) -> int:
        state = self._store.state
        return self.plan.layer_size(state.trees.unfinished_layers) - state.stream.num_examples

    def observe(self, examples: Examples, class_weight: Any) -> None:
        """Learns a batch's categories and values, and scores it, but leaves the sums to others."""
        plan = self.plan
        state, _, items = prepare(self._take_state(), plan, examples, class_weight, False)
        table = EncodedTable(state.known.schema, items.table, warns=False)
        if scorecard := plan.scorecard(state.known.labels):
            scorecard.update(ensemble_logits(state, plan, items.table), items)
        self._commit(_with_stream(state, sketches=self._sketched(state, table, items)))

    def native_inputs(self) -> Mapping[str, Any]:
        """What another process needs to make a learner that sums for the present layer."""
        self.close()
        learner = self._learner_for(self._store.state)
        return learner.maps.binning._asdict() | learner.inputs

    def absorb(self, sums: np.ndarray, num_examples: int) -> bool:
        """Takes in such a learner's sums. Returns whether they complete the layer."""
        completes, state = num_examples >= self.examples_wanted(), self._take_state()
        offsets = self._learner_for(state).maps.offsets
        self._advance(self._with_sums(state, sums, offsets), num_examples)
        return completes

    def _sketched(self, state: State, table: EncodedTable, items: Items) -> Sketches:
        plan, stream = self.plan, state.stream
        return binning.sketch_rows(
            stream.sketches,
            table,
            state.known.schema,
            items.weights,
            plan.config,
            plan.team,
            refining=stream.has_cuts,
        )

    def _with_sums(self, state: State, sums: np.ndarray, offsets: np.ndarray) -> State:
        if state.stream.sums.size:
            sums = sums + _sums_at(state.stream, offsets)
        return _with_stream(state, sums=sums, offsets=offsets)

    def _accumulate(self, state: State, items: Items) -> tuple[State, float]:
        plan, metadata, stream = self.plan, state.known, state.stream
        table = EncodedTable(metadata.schema, items.table, warns=False)
        state = _with_stream(state, sketches=self._sketched(state, table, items))
        scorecard, objective = plan.scorecard(metadata.labels), plan.objective(metadata.labels)
        if centring.is_centring(state, plan):
            logits = centring.constant_logits(state.bias, items)
            derivatives = objective.derive(logits, items)
            sums = centring.bias_sums(derivatives, items, Team())[None] + (
                stream.sums if stream.sums.size else 0
            )
            scorecard.update(logits, items)
            return _with_stream(state, sums=sums), derivatives.total_loss

        # While warming up there are no cuts, and so nothing but totals to sum.
        learner = self._learner_for(state)
        parts = table.batch, items.labels, items.weights, items.offsets
        data = BinnedDataset.of(learner.maps, *parts)
        if learner.options.subsample < 1:
            data = keyed(data, plan, items, stream.num_examples)
        supplied_loss = learning.supply_derivatives(learner, data, objective, items, False)
        if scorecard:
            scorecard.update(learner.logits(data), items)
        sums, native_loss = learner.accumulate(data, close=True)
        state = self._with_sums(state, sums, learner.maps.offsets)
        return state, native_loss if supplied_loss is None else supplied_loss

    def _flush(self, state: State) -> State:
        if not state.stream.sums.size:  # Every row had zero weight.
            return self._cleared(state, new_cuts=False)
        if centring.is_centring(state, self.plan):
            return self._cleared(centring.centre_on_stream(state, self.plan), new_cuts=True)
        if self._is_warming_up(state):
            state = dataclasses.replace(state, num_attempts=state.num_attempts + 1)
            return self._cleared(state, new_cuts=True)
        learner = self._learner_for(state)
        sums = _sums_at(state.stream, learner.maps.offsets)
        return self._grown(state, learner.grow(sums, self._learning_rate()))

    def _grown(self, state: State, update: RoundUpdate) -> State:
        return self._cleared(learning.with_update(state, update), new_cuts=update.finished)

    def _cleared(self, state: State, new_cuts: bool) -> State:
        empty = Accumulators()
        state = _with_stream(state, num_examples=0, sums=empty.sums, offsets=empty.offsets)
        if not new_cuts:
            return state
        self.close()
        cuts = binning.refreshed_cuts(state.stream.cuts, state.stream.sketches, self.plan.config)
        return _with_stream(state, cuts=cuts, has_cuts=True)

    def finish_round(self) -> None:
        """Prunes an unfinished tree and keeps what is left of it."""
        if self._store.state.trees.has_unfinished:
            state = self._pooled(self._take_state())
            self._commit(self._grown(state, self._learner_for(state).finish(self._learning_rate())))
