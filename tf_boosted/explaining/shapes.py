"""What each column adds to the logits of an additive model.

That is the column's Shapley value, which there depends on no other column.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted._native.batch import Batch
from tf_boosted._util.checks import import_extra
from tf_boosted.data.table import Table
from tf_boosted.ensemble.calibration import Rescaling
from tf_boosted.ensemble.trained import TrainedModel
from tf_boosted.explaining.shapley import Explainer
from tf_boosted.explaining.summary import check_column, output_names, value_text
from tf_boosted.features.attribution import UserColumn
from tf_boosted.features.runtimes.arrays import ArrayOperations
from tf_boosted.features.schema import SET_KINDS, ColumnSpec


@dataclasses.dataclass(frozen=True)
class Shape:
    name: str
    spec: ColumnSpec
    points: np.ndarray  # As the trees see them, ascending, and last NaN.
    are_ends: bool  # Whether each is the upper end of a range that the one before it begins.
    effects: np.ndarray  # [points, outputs]
    outputs: Sequence[str]

    def values(self) -> np.ndarray:
        """The points, as the user would write them."""
        points, spec = self.points, self.spec
        if spec.kind == "category":
            return np.array([*(value_text(spec, point) for point in points[:-1]), None], object)
        if spec.kind != "date":
            return points + spec.origin
        moments = [spec.origin + int(p) if np.isfinite(p) else "NaT" for p in points.tolist()]
        return np.array([np.datetime64(moment, "ns") for moment in moments])

    def to_frame(self) -> Any:
        pandas, values = import_extra("pandas", "pandas", "column_shape"), self.values()
        found = {"value": values}
        if self.are_ends:
            before = dataclasses.replace(self, points=np.r_[-np.inf, self.points[:-2], np.nan])
            found = {"above": before.values(), "up_to": values}
        names = [f"effect on {name}" for name in self.outputs] if self.outputs[1:] else ["effect"]
        return pandas.DataFrame(found | dict(zip(names, self.effects.T, strict=True)))


def is_additive(model: TrainedModel) -> bool:
    """Whether no split is on another column than the split above it, or on several."""
    trees = model.ensemble
    splits = np.flatnonzero(trees.features >= 0)
    players = np.where(trees.features >= 0, model.attribution.players[trees.features], -1)
    below = players[trees.lefts[splits, None] + [0, 1]]
    is_alone = ((below < 0) | (below == players[splits, None])).all()
    is_plain = model.prelude.network is None and model.prelude.logits_modifier_function is None
    return bool(is_plain and is_alone and players.max(initial=0) < len(model.attribution.columns))


def needs_rows(model: TrainedModel, column: UserColumn) -> bool:
    """A date's effect comes round again with its calendar parts, so it has no list of ranges."""
    return any(calendar.feature in column.features for calendar in model.schema.calendars)


def _probes(model: TrainedModel, feature: int, points: np.ndarray) -> Batch:
    """Rows with these values of one feature."""
    schema, count = model.schema, len(points)
    dense = np.full((count, schema.num_primary), np.nan)
    if feature < schema.num_primary:
        dense[:, feature] = points
    dense = model.pipeline.with_derived(ArrayOperations(), dense)
    if feature < schema.num_primary:
        return Batch(dense, np.zeros(count + 1, np.int64)) if schema.sparse else Batch(dense)
    return Batch(dense, np.arange(count + 1), np.full(count, feature, np.int32), points)


def _own_points(model: TrainedModel, column: UserColumn) -> np.ndarray:
    if needs_rows(model, column):
        raise ValueError(
            f"The effect of {column.name!r} follows the calendar, so it has no ranges. Pass x, "
            "with the dates to show."
        )
    if column.spec.kind == "category":
        return np.flatnonzero([key is not None for key in column.spec.keys])
    trees = model.ensemble
    return np.unique(np.r_[trees.thresholds[trees.features == column.features[0]], np.inf])


def shape_of(model: TrainedModel, name: str, tables: Sequence[Table] | None) -> Shape:
    """At the values in `tables`, or else at all that the trees tell apart."""
    attribution = model.attribution
    index = attribution.names.index(check_column(name, attribution.names))
    column, explainer = attribution.columns[index], Explainer(model)
    if not is_additive(model):
        raise ValueError(
            "A column has one shape only in an additive model. Train trees alone with "
            "interaction_constraints=[], or use partial_dependence."
        )
    if column.spec.kind in SET_KINDS:
        raise TypeError(
            f"{name!r} holds several items in each row, so it has no shape. Use explain."
        )
    points = np.r_[_own_points(model, column) if tables is None else [], np.nan]
    values = np.zeros((len(points), len(attribution.columns), len(model.bias)))
    explainer.of_trees(_probes(model, column.features[0], points), values, None)
    effects = values[:, index]
    if isinstance(model.calibration, Rescaling):
        effects = effects * model.calibration.slopes
    if tables is not None:
        found = explainer.explain(tables[0] if len(tables) == 1 else Table.concatenate(tables))
        known = np.flatnonzero(~np.isnan(found.data[:, index]))
        distinct, first = np.unique(found.data[known, index], return_index=True)
        points, effects = np.r_[distinct, points], np.r_[found.values[known[first], index], effects]
    are_ends = tables is None and column.spec.kind != "category"
    return Shape(name, column.spec, points, are_ends, effects, output_names(model.labels))
