"""Which transforms make a schema's dense features, in any runtime."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tf_boosted.features.schema import Schema
from tf_boosted.features.transforms.base import Matrix, Operations
from tf_boosted.features.transforms.calendar import CalendarParts
from tf_boosted.features.transforms.columns import (
    COLUMN_TRANSFORMS,
    NO_RULE,
    OTHER_CODE,
    ColumnTransform,
    Rule,
)
from tf_boosted.features.transforms.sums import SumsOfLevels
from tf_boosted.features.transforms.tables import TableLookup


@dataclasses.dataclass(frozen=True)
class FeaturePipeline:
    """A transform for each dense column and calendar, then those that read their features."""

    schema: Schema
    rules: Sequence[Rule] = ()  # By dense column, where the prelude has not applied them.

    def rule_of(self, feature: int) -> Rule:
        if self.rules:
            return self.rules[feature]
        return Rule((0.0, 0.0)) if self.schema.dense[feature].zero_is_missing else NO_RULE

    def transform_of(self, features: Sequence[int]) -> ColumnTransform:
        specs = [self.schema.dense[feature] for feature in features]
        return COLUMN_TRANSFORMS[specs[0].kind](specs, features, self.rule_of(features[0]))

    def _likeness(self, feature: int) -> tuple[object, ...]:
        spec = self.schema.dense[feature]
        return spec.kind, bool(spec.origin), self.rule_of(feature)

    def column_features(self, ops: Operations, features: Sequence[int], raw: Matrix) -> Matrix:
        """From the raw columns of features that are alike."""
        transform = self.transform_of(features)
        encoded = ops.apply(transform, raw)
        if transform.rule == NO_RULE:
            return encoded
        other = [spec.positions.get(str(OTHER_CODE), np.nan) for spec in transform.specs]
        return transform.rule.apply(ops, encoded, raw, np.array(other, np.float64))

    def calendar_features(self, ops: Operations, dates: Mapping[int, Matrix]) -> list[Matrix]:
        """Each calendar's parts, from the raw column of its feature."""
        return [ops.apply(CalendarParts(c), dates[c.feature]) for c in self.schema.calendars]

    def with_derived(self, ops: Operations, columns: Matrix, has_tables: bool = False) -> Matrix:
        """`has_tables` if `columns` ends with the tables' features already."""
        tables, sums = self.schema.derived, self.schema.sums
        parts = [ops.apply(TableLookup(tables), columns)] if tables and not has_tables else []
        parts += [ops.apply(SumsOfLevels(sums), columns)] if sums else []
        return ops.join([columns, *parts]) if parts else columns

    def dense(
        self, ops: Operations, inputs: Iterable[tuple[Matrix, Sequence[int | None]]]
    ) -> Matrix:
        """All dense features. An input is a matrix, and the feature of each column that has one.

        Like columns go through the same ops, because each op is slow to trace, save and load.
        """
        blocks, order = [], list[int]()
        dated, dates = {calendar.feature for calendar in self.schema.calendars}, {}
        for matrix, feature_of in inputs:
            alike = collections.defaultdict(list)
            for column, feature in enumerate(feature_of):
                if feature is not None:
                    alike[self._likeness(feature)].append((column, feature))
                    if feature in dated:
                        dates[feature] = ops.take(matrix, [column])
            for group in alike.values():
                columns, features = zip(*group, strict=True)
                raw = matrix if len(columns) == len(feature_of) else ops.take(matrix, columns)
                blocks.append(self.column_features(ops, features, raw))
                order += features
        joined = ops.join(blocks)
        joined = joined if order == sorted(order) else ops.take(joined, np.argsort(order).tolist())
        joined = ops.join([joined, *self.calendar_features(ops, dates)]) if dates else joined
        return self.with_derived(ops, joined)
