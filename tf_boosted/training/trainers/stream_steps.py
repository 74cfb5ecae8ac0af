"""Training on a stream: batches add to sums, and every so many examples the newest tree grows.

All that lasts from batch to batch is in the model's state, so it can be saved at any step.
In a team, each worker keeps its own sums until the layer or the epoch ends, and only then are they
pooled and committed: the model is at all times the same on every worker.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted._native.booster import Booster, RoundUpdate
from tf_boosted._native.sketch import Sketches
from tf_boosted.data.examples import EncodedRows, Examples
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import Accumulators, State
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import Schema
from tf_boosted.training.dataset import binning
from tf_boosted.training.dataset.preparation import prepare
from tf_boosted.training.run import Run
from tf_boosted.training.start import centring
from tf_boosted.training.trainers import boosting
from tf_boosted.training.trainers.stream_order import OrderWatch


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


def _with_sums(state: State, sums: np.ndarray, offsets: np.ndarray) -> State:
    if state.stream.sums.size:
        sums = sums + _sums_at(state.stream, offsets)
    return _with_stream(state, sums=sums, offsets=offsets)


class StreamLearner:
    def __init__(self, run: Run) -> None:
        self.run, self._store = run, run.store
        self._state: State | None = None  # The last that this object committed.
        self._own: State | None = None  # That state, with this worker's sums since.
        self._has_new_sums = False
        self._booster: Booster | None = None
        self._schema: Schema | None = None  # The last that the booster was found to fit.
        self._order = OrderWatch()

    def close(self) -> None:
        if self._booster is not None:
            self._booster.close()
            self._booster.maps.close()
        self._booster = None

    def _take_state(self) -> State:
        """Until the next commit the booster counts as stale, so a failed step cannot poison it."""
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
        team, stream = self.run.team, state.stream
        if team.size == 1 or not self._has_new_sums:
            return state
        self._has_new_sums = False
        sketches = binning.merged_sketches(stream.sketches, self.run.config, team)
        return _with_stream(state, sums=team.sum(stream.sums), sketches=sketches)

    def publish(self) -> None:
        """Puts what the team has gathered towards the next layer into the model."""
        if self._own is not None:
            self._commit(self._pooled(self._take_state()))

    def _booster_for(self, state: State) -> Booster:
        schema, known = state.known.schema, self._booster
        if known is not None and schema is self._schema:
            return known
        capacity, self._schema = binning.category_capacity(schema), schema
        if known is None or capacity.tobytes() != known.maps.binning.num_categories.tobytes():
            self.close()
            bins = binning.bin_inputs(schema, state.stream.cuts)._replace(num_categories=capacity)
            known = self._booster = boosting.start_booster(state, self.run, bins, in_memory=None)
        return known

    def _is_warming_up(self, state: State) -> bool:
        specs = state.known.schema.columns
        return not state.stream.has_cuts and any(
            s.kind in ("number", "date", "sparse") for s in specs
        )

    def step(self, examples: Examples, class_weight: Any) -> float:
        """Takes in one batch, and returns its total loss before any change that it leads to."""
        run = self.run
        state, _, encoded = prepare(
            self._take_state(), run, examples, class_weight, whole_data=False
        )
        total_loss = 0.0
        num_items, num_examples = run.team.sum([encoded.table.num_rows, len(examples)]).tolist()
        if num_items:
            if run.team.rank > 0 and not self._has_new_sums:  # The chief holds the earlier ones.
                state = _with_stream(state, sums=Accumulators().sums, sketches=Sketches())
            state, total_loss = self._accumulate(state, encoded)
            self._has_new_sums = True
            self._order.add(encoded.labels)
        self._advance(state, int(num_examples))
        return total_loss * encoded.weight_unit

    def _advance(self, state: State, num_examples: int) -> None:
        state = _with_stream(state, num_examples=state.stream.num_examples + num_examples)
        if self.examples_wanted(state) <= 0:
            self._commit(self._flush(self._pooled(state)))
            self._order.end_layer()
        elif self.run.team.size == 1:
            self._commit(state)
        else:
            self._state, self._own = self._store.state, state

    def is_growing(self) -> bool:
        """Whether the next sums go to a tree, and not to centring or the warm-up."""
        state = self._store.state
        return not (centring.is_centring(state, self.run) or self._is_warming_up(state))

    def examples_wanted(self, state: State) -> int:
        size = self.run.settings.layer_size(state.ensemble.unfinished_layers)
        return size - state.stream.num_examples

    def observe(self, examples: Examples, class_weight: Any) -> dict[str, np.ndarray] | None:
        """Learns a batch's categories and values, and scores it, but leaves the sums to others.

        Returns what the objective settles for them, or None if no row has any weight.
        """
        run = self.run
        state, _, encoded = prepare(self._take_state(), run, examples, class_weight, False)
        table, settled = EncodedTable(state.known.schema, encoded.table, warns=False), {}
        metrics, objective = run.metrics(state.known.labels), run.objective(state.known.labels)
        if table.num_rows and (metrics or objective.native is None):
            logits = run.trained(state).summed_logits(encoded.table)
            metrics.update(logits, encoded)
            settled = objective.settle(logits, encoded)
        self._commit(_with_stream(state, sketches=self._sketched(state, table, encoded)))
        return settled if table.num_rows or objective.native else None

    def native_inputs(self) -> Mapping[str, Any]:
        """What another process needs to make a booster that sums for the present layer."""
        self.close()
        booster = self._booster_for(self._store.state)
        return booster.maps.binning._asdict() | booster.inputs

    def absorb(self, sums: np.ndarray, num_examples: int) -> bool:
        """Takes in such a booster's sums. Returns whether they complete the layer."""
        completes = num_examples >= self.examples_wanted(self._store.state)
        state = self._take_state()
        self._advance(_with_sums(state, sums, self._booster_for(state).maps.offsets), num_examples)
        return completes

    def _sketched(self, state: State, table: EncodedTable, encoded: EncodedRows) -> Sketches:
        run, stream = self.run, state.stream
        parts = table, encoded.weights, run.config, run.team
        return binning.sketch_rows(
            stream.sketches, *parts, state.stream_place if stream.has_cuts else None
        )

    def _accumulate(self, state: State, encoded: EncodedRows) -> tuple[State, float]:
        run, metadata, stream = self.run, state.known, state.stream
        table = EncodedTable(metadata.schema, encoded.table, warns=False)
        sketches = self._sketched(state, table, encoded)
        metrics, objective = run.metrics(metadata.labels), run.objective(metadata.labels)
        if centring.is_centring(state, run):
            logits = centring.constant_logits(state.bias, encoded)
            derivatives = objective.derive(logits, encoded)
            earlier = stream.sums if stream.sums.size else 0
            sums = centring.bias_sums(derivatives, encoded, Team())[None] + earlier
            metrics.update(logits, encoded)
            return _with_stream(state, sums=sums, sketches=sketches), derivatives.total_loss

        # While warming up there are no cuts, and so nothing but totals to sum.
        booster = self._booster_for(state)
        data = boosting.binned(booster, run, table, encoded, stream.num_examples)
        supplied_loss = boosting.supply_derivatives(booster, objective, encoded, data, whole=False)
        if metrics:
            metrics.update(booster.logits(data), encoded)
        offsets = booster.maps.offsets
        so_far = _sums_at(stream, offsets) if stream.sums.size else None
        sums, native_loss = booster.accumulate(data, so_far, close=True)
        state = _with_stream(state, sums=sums, offsets=offsets, sketches=sketches)
        return state, native_loss if supplied_loss is None else supplied_loss

    def _flush(self, state: State) -> State:
        if not state.stream.sums.size:  # Every row had zero weight.
            return self._cleared(state, new_cuts=False)
        if centring.is_centring(state, self.run):
            return self._cleared(centring.centre_on_stream(state, self.run), new_cuts=True)
        if self._is_warming_up(state):
            state = dataclasses.replace(state, num_attempts=state.num_attempts + 1)
            return self._cleared(state, new_cuts=True)
        booster = self._booster_for(state)
        sums = _sums_at(state.stream, booster.maps.offsets)
        return self._grown(state, booster.grow(sums, self.run.learning_rate()))

    def _grown(self, state: State, update: RoundUpdate) -> State:
        return self._cleared(boosting.with_update(state, update), new_cuts=update.finished)

    def _cleared(self, state: State, new_cuts: bool) -> State:
        empty = Accumulators()
        state = _with_stream(state, num_examples=0, sums=empty.sums, offsets=empty.offsets)
        if not new_cuts:
            return state
        self.close()
        cuts = binning.refreshed_cuts(state.stream.cuts, state.stream.sketches, self.run.config)
        return _with_stream(state, cuts=cuts, has_cuts=True)

    def finish_round(self) -> None:
        """Prunes an unfinished tree and keeps what is left of it."""
        if self._store.state.ensemble.has_unfinished:
            state = self._pooled(self._take_state())
            update = self._booster_for(state).finish(self.run.learning_rate())
            self._commit(self._grown(state, update))
