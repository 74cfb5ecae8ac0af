"""Gives all workers one view of the labels, the columns and the vocabularies of all their rows."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_boosted.data import columns
from tf_boosted.data.columns import Categories, Column, Numbers
from tf_boosted.data.labels import MAX_OUTPUTS, LabelSpec
from tf_boosted.data.table import Table
from tf_boosted.distribute.team import Team
from tf_boosted.features.inference import (
    distinct_sample,
    extend_schema,
    origin_of,
    settle_kinds,
    tally_keys,
    with_keys,
)
from tf_boosted.features.layout import Layout
from tf_boosted.features.matching import conformed, sources_of
from tf_boosted.features.prelude import Prelude
from tf_boosted.features.schema import ColumnSpec, Schema
from tf_boosted.heads.base import Head


def _one_of_each(labels: Numbers | Categories) -> Column:
    """Missing labels are left out, so that encoding reports them by their own row."""
    found = columns.as_categories(labels)
    codes, rows = (part[: 2 * MAX_OUTPUTS] for part in np.unique(found.codes, return_index=True))
    present = [code >= 0 and not columns.is_missing(found.values[code]) for code in codes]
    return labels.take(rows[np.array(present, bool)])


def label_spec(team: Team, head: Head, labels: Column) -> LabelSpec:
    if team.size == 1:
        return head.describe(labels)
    width = columns.width_of(labels)
    team.agree({"the columns of y": getattr(labels, "names", ()) or width})
    if head.has_classes and width == 1 and isinstance(labels, (Numbers, Categories)):
        labels = columns.concatenate("y", team.gather(_one_of_each(labels)))
    return head.describe(labels)


def _common_column(specs: Sequence[ColumnSpec]) -> ColumnSpec:
    known = [spec for spec in specs if spec.kind != "empty"] or specs
    if len(kinds := sorted({spec.kind for spec in known})) > 1:
        raise ValueError(
            f"The workers disagree on column {specs[0].name!r}: it is a {kinds[0]} column on one "
            f"and a {kinds[1]} column on another. Give it one type."
        )
    return dataclasses.replace(
        next((spec for spec in known if spec.origin), known[0]),
        stored=(max if kinds == ["empty"] else min)(spec.stored for spec in known),
        zero_is_missing=all(spec.zero_is_missing for spec in known),
    )


def common_schema(team: Team, schema: Schema) -> Schema:
    """The chief's order of columns, each of the kind that those who have its values found."""
    if team.size == 1:
        return schema
    team.agree({"the columns of x and their widths": sorted(schema.widths.items())})
    # Vocabularies are the same on all already, and too long to send for every batch.
    own = {(spec.source, spec.index): spec for spec in schema.columns}
    bare = {key: dataclasses.replace(spec, keys=(), features=()) for key, spec in own.items()}
    found = team.gather((bare, schema.widths))
    specs = []
    for key in found[0][0]:
        common = _common_column([versions[key] for versions, _ in found])
        specs.append(dataclasses.replace(common, keys=own[key].keys, features=own[key].features))
    return dataclasses.replace(schema, columns=tuple(specs), widths=found[0][1])


def common_layout(team: Team, prelude: Prelude) -> Layout | None:
    """Of any preprocessing: that of the first worker who has read some data."""
    if prelude.preprocessing is None:
        return None
    own = prelude.preprocessing.layout
    found = team.gather({} if own is None else own.to_json())
    return Layout.from_json(next(filter(None, found)))


def with_common_origins(team: Team, schema: Schema, table: Table) -> Schema:
    """Those that one worker would find in all the rows, so that sharding changes no feature."""
    if team.size == 1 or not any(spec.origin for spec in schema.dense):
        return schema
    specs = []
    for spec, column in zip(
        schema.columns, conformed(schema, sources_of(schema, table)), strict=True
    ):
        if spec.origin and isinstance(column, Numbers):
            samples = team.gather(distinct_sample(column))
            whole = [sample for sample in samples if len(sample) and sample.dtype.kind in "iu"]
            spec = dataclasses.replace(spec, origin=origin_of(Numbers(np.concatenate(whole))))
        specs.append(spec)
    return dataclasses.replace(schema, columns=tuple(specs))


def extended_schema(team: Team, schema: Schema, table: Table, whole_data: bool) -> Schema:
    """`extend_schema`, as if on the rows of all workers together."""
    if team.size == 1 or schema.is_plain_matrix:
        return extend_schema(schema, table, whole_data)
    sources = sources_of(schema, table)
    if any(spec.kind == "empty" for spec in schema.columns):
        settled = common_schema(team, settle_kinds(schema, sources))
        schema = schema if settled.columns == schema.columns else settled
    tallies: list[collections.Counter[Any]] = [collections.Counter() for _ in schema.columns]
    for found in team.gather(tally_keys(schema, conformed(schema, sources))):
        for tally, counts in zip(tallies, found, strict=True):
            tally.update(counts)
    return with_keys(schema, tallies, whole_data)
