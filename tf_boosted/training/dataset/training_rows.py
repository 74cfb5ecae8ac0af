"""The rows of an in-memory `fit`, with all that is learned from them before any tree."""

import dataclasses
from typing import Any

import numpy as np

from tf_boosted._native.sketch import Cuts
from tf_boosted.data.columns import Rows
from tf_boosted.data.examples import EncodedRows, Examples
from tf_boosted.distribute.team import Team
from tf_boosted.ensemble.state import Choices, State
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import Schema
from tf_boosted.features.sums import Sums
from tf_boosted.training.dataset import binning
from tf_boosted.training.dataset.cache import BinCache
from tf_boosted.training.dataset.preparation import prepare
from tf_boosted.training.dataset.structure import Structure, read_structure
from tf_boosted.training.run import Run


def _as_seen(table: EncodedTable, team: Team) -> Schema:
    """Its schema, in which no value matches a category that no row has. Ids stay as they are."""
    schema, changed = table.schema, {}
    for feature in np.flatnonzero(schema.num_categories).tolist():
        ids, spec = table.dense_columns[feature], schema.dense[feature]
        counts = team.sum(np.bincount(ids[ids == ids].astype(np.int64), minlength=len(spec.keys)))
        keys = tuple(key if count else None for key, count in zip(spec.keys, counts, strict=True))
        changed[spec.source, spec.index] = dataclasses.replace(spec, keys=keys)
    specs = tuple(changed.get((spec.source, spec.index), spec) for spec in schema.columns)
    return dataclasses.replace(schema, columns=specs)


@dataclasses.dataclass(frozen=True)
class TrainingRows:
    state: State
    is_new: bool  # Whether these are the first rows that the trees see.
    examples: Examples  # With their class weights, and without those that weigh nothing.
    encoded: EncodedRows
    table: EncodedTable
    structure: Structure  # Of the examples.
    cuts: Cuts
    cache: BinCache | None

    @classmethod
    def read(
        cls,
        run: Run,
        state: State,
        given: Examples,
        class_weight: Any = None,
        cache: BinCache | None = None,
    ) -> "TrainingRows":
        known, examples, encoded = prepare(state, run, given, class_weight, whole_data=True)
        structure = read_structure(run.settings, examples.table, run.team)
        if state.is_new:
            known = known.with_choices(time_column=structure.time_column)
        table = EncodedTable(known.known.schema, encoded.table)
        sketches = binning.sketch_whole(table, encoded.weights, run.config, run.team)
        cuts = sketches.cuts(binning.num_bins(run.config))
        if run.objective(known.known.labels).native:  # The booster will have its own labels.
            encoded = dataclasses.replace(encoded, labels=table.keep(encoded.labels))
        return cls(known, state.is_new, examples, encoded, table, structure, cuts, cache)

    def with_sums(self, sums: Sums, own_cuts: list[np.ndarray]) -> "TrainingRows":
        """Of a new model, which has none yet."""
        metadata, cuts = self.state.known, self.cuts.by_feature()
        cuts[metadata.schema.num_dense : metadata.schema.num_dense] = own_cuts
        metadata = dataclasses.replace(metadata, schema=metadata.schema.with_features(sums=sums))
        state = dataclasses.replace(self.state, metadata=metadata)
        table = EncodedTable(metadata.schema, self.encoded.table, warns=False)
        return dataclasses.replace(self, state=state, table=table, cuts=Cuts.joined(cuts))

    def part(self, run: Run, rows: Rows) -> "TrainingRows":
        """For a new model of some of the rows. It shares the columns, the settings and the cuts."""
        metadata, cuts = self.state.known, self.cuts.by_feature()
        del cuts[metadata.schema.num_primary : metadata.schema.first_sum]
        schema, spec = metadata.schema.with_features(derived=()), metadata.labels
        examples = self.examples.take(rows)
        encoded = run.settings.encode(examples, spec, metadata.weight_unit)
        table = EncodedTable(schema, encoded.table, warns=False)
        choices = Choices(metadata.choices.time_column)
        metadata = dataclasses.replace(metadata, schema=_as_seen(table, run.team), choices=choices)
        state, structure = State(metadata, np.zeros(spec.num_outputs)), self.structure.take(rows)
        shared = Cuts.joined(cuts), self.cache and self.cache.unnamed()
        return TrainingRows(state, True, examples, encoded, table, structure, *shared)
