"""The blended network's epochs, as `fit` sees them. Each is one step of the loop."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from tf_boosted._util.checks import preview
from tf_boosted.distribute.team import Team
from tf_boosted.features.schema import Schema
from tf_boosted.network.blended.descent import Descent
from tf_boosted.network.blended.network import describe_columns
from tf_boosted.network.blended.sample import Sample, draw
from tf_boosted.network.columns import label_spread
from tf_boosted.network.learner import NetworkLearner
from tf_boosted.network.part import NetworkPart
from tf_boosted.training.dataset.dates import with_calendars
from tf_boosted.training.dataset.sources import FitData
from tf_boosted.training.evaluation import SampledLogs
from tf_boosted.training.holdout.round_choice import Trial
from tf_boosted.training.losses.autodiff import AutodiffObjective
from tf_boosted.training.run import Logs


class FoldTrainer:
    steps_per_epoch: int | None = 1

    def __init__(
        self,
        learner: NetworkLearner,
        part: NetworkPart,
        trial: Trial,
        data: FitData,
        follow_chief: Callable[[], None],
    ) -> None:
        assert part.blended is not None
        self._learner, self._run, self._part, self._network = (
            learner,
            learner.run,
            part,
            part.blended,
        )
        self._trial, self._data, self._follow_chief = trial, data, follow_chief
        self._settings = self._run.settings.without_network()
        self._logs = SampledLogs(self._run, trial.rows.examples, data.validation)
        self._descent: Descent | None = None

    def _schema(self) -> Schema:
        if self._network.description is not None:
            return self._network.schema
        rows = self._trial.rows
        schema = self._network.schema_for(rows.encoded, self._settings)
        known = {(spec.source, spec.index) for spec in rows.table.schema.columns}
        if others := [s.name for s in schema.columns if (s.source, s.index) not in known]:
            raise ValueError(
                f"The network reads {preview(others)}, but the trees do not. With a preset, "
                "dnn_feature_columns must be among tree_feature_columns."
            )
        return with_calendars(schema, rows.encoded.table, self._run)

    def _description(self, schema: Schema, sample: Sample) -> dict[str, Any]:
        run, rows = self._run, self._trial.rows
        spec = rows.state.known.labels
        return describe_columns(schema, sample) | {
            "start": run.head.best_constant(rows.encoded, spec, run.team).tolist(),
            "spread": label_spread(sample.labels, run.settings, spec, Team()),
        }

    def start(self) -> None:
        run, data, schema = self._run, self._data, self._schema()
        self._sample = draw(self._trial.rows, self._trial.folds, schema, run.team)
        if run.store.state.metadata is None:
            description = self._description(schema, self._sample)
            columns = self._trial.rows.table.schema
            self._learner.settle(data.source.whole(), data.class_weight, description, columns)
        self._logs.validation()  # To fail now, if at all.

    @property
    def is_done(self) -> bool:
        """The chief decides, as another worker's sums may differ in their last bits."""
        own = self._descent is not None and self._descent.is_done
        return self._part.is_done(self._run.steps.weight) or self._run.team.gather(own)[0]

    def epoch(self) -> Iterator[None]:
        yield None

    def step(self, batch: None) -> Logs:
        run, limit = self._run, self._part.steps_to_train
        if self._descent is None:  # Only now, as a backup may have been restored.
            eager = dataclasses.replace(self._settings, run_eagerly=True)
            objective = AutodiffObjective(eager, run.store.state.known.labels, run.team)
            given = self._part.optimizer, objective, self._sample, self._settings
            self._descent = Descent(self._network, *given, self._data.batch_size)
        done, count = int(run.steps.read()), self._descent.epoch_steps
        count = count if limit is None else min(count, limit - done)
        self._descent.run_epoch(count)
        run.steps.assign(done + count - 1)  # The loop adds the last.
        self._follow_chief()
        return self._logs.training()

    def end_epoch(self) -> None:
        """The network has its best weights already."""

    def validate(self) -> Logs | None:
        return self._logs.validation()

    def close(self) -> None:
        """There is nothing native to free."""
