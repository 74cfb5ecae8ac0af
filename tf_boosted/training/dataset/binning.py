"""Decides what the sketches see, and turns them into every feature's bins."""

import functools
import random
from typing import NamedTuple

import numpy as np

from tf_boosted._native.batch import BLOCK_ROWS, Batch, Kind, blocks
from tf_boosted._native.booster import Binning
from tf_boosted._native.sketch import Cuts, Sketches
from tf_boosted.config import LearnerConfig
from tf_boosted.distribute.team import Team
from tf_boosted.features.runtimes.arrays import EncodedTable
from tf_boosted.features.schema import MAX_CATEGORIES, Schema

# Sampling so many rows moves a cut by about a third of a bin, at 255 bins.
SAMPLE_ROWS = 1 << 17
# A row counts for at most this many of the lightest, so that light rows get cuts too.
_MOST_COPIES = 16
_SKETCHED_BATCHES = 32  # No batch of a stream stands for more than one part in so many.
_MOST_EXACT_ENTRIES = 1 << 22  # That a team sends, at 32 bytes each.


def num_bins(config: LearnerConfig) -> int:
    # One code of a byte is kept for missing values; a 256th bin would double the memory.
    return 255 if config.num_quantiles == 256 else config.num_quantiles


def spread_sample(num_rows: int, size: int, key: int) -> np.ndarray:
    """One row at random from each of `size` equal stretches."""
    edges = np.linspace(0, num_rows, size + 1).astype(np.int64)
    return edges[:-1] + np.random.default_rng(key).integers(np.diff(edges))


class _Sample(NamedTuple):
    """One worker's part of a sample, which is the same wherever the rows are cut into shards."""

    table: EncodedTable
    rows: np.ndarray | None  # None for all of them.
    copies: np.ndarray  # How many rows each stands for.
    edges: np.ndarray  # Where each worker's part begins in the sample, and the last one's ends.

    def batch(self, part: slice) -> Batch:
        return self.table.batch(part if self.rows is None else self.rows[part])


def _draw_sample(
    table: EncodedTable, weights: np.ndarray | None, most_rows: int, key: int, team: Team
) -> _Sample:
    own_lightest = 1.0 if weights is None else float(weights.min(initial=np.inf))
    counts, lightests, keys = zip(*team.gather((table.num_rows, own_lightest, key)), strict=True)
    edges, rows, stride = np.cumsum([0, *counts]), None, 1
    if edges[-1] > most_rows:
        drawn, first = spread_sample(edges[-1], most_rows, keys[0]), edges[team.rank]
        edges, stride = np.searchsorted(drawn, edges), round(edges[-1] / most_rows)
        rows = drawn[edges[team.rank] : edges[team.rank + 1]] - first
    lightest = min((w for w, count in zip(lightests, counts, strict=True) if count), default=1.0)
    chosen = np.ones(edges[team.rank + 1] - edges[team.rank])
    if weights is not None:
        chosen = weights if rows is None else weights[rows]
    ratios = chosen.astype(float) / max(lightest, float(np.finfo(np.float32).tiny))
    # Rounded, so that weights of any overall scale give the same cuts.
    copies = np.round(np.clip(ratios, 1, _MOST_COPIES) * 256) / 256 * stride
    return _Sample(table, rows, copies, edges)


def _care(config: LearnerConfig, refining: bool) -> tuple[int, float]:
    """The most rows to sample, and the sketches' epsilon."""
    most_rows = max(0 if refining else SAMPLE_ROWS, 4 * num_bins(config), 1024)
    return most_rows, 1 / ((2 if refining else 4) * num_bins(config))


def _with_exact(sketches: Sketches, others: Sketches) -> Sketches:
    return sketches.merge(others, 0) if len(others.entries) else sketches


def _with_rare_values(
    sketches: Sketches, table: EncodedTable, config: LearnerConfig, team: Team
) -> Sketches:
    """Adds what a sample has missed, to the features that have a bin to spare for each value."""
    schema, most_values = table.schema, num_bins(config) - 1
    is_watched = (np.diff(sketches.splits) <= most_values) & (schema.kinds != Kind.CATEGORY)
    is_watched[schema.num_primary : schema.num_dense] = False
    if not (is_watched & ~schema.is_indicator).any():
        return sketches
    rare, has_missing = Sketches(splits=np.zeros_like(sketches.splits)), np.zeros_like(is_watched)
    for rows in blocks(table.num_rows):
        values, gaps = sketches.missed(table.batch(rows), schema.kinds, most_values)
        rare, has_missing = _with_exact(rare, values), has_missing | gaps
    for values, gaps in team.gather((rare, has_missing)):
        sketches, has_missing = _with_exact(sketches, values), has_missing | gaps
    return sketches.with_missing(has_missing)


def _chance_of_batch(sketches: Sketches, table: EncodedTable) -> float:
    """A long stream's sketches see a sample of its batches, each standing for those left out."""
    if len(sketches.splits) <= table.schema.num_features:
        return 1.0  # It brings new features.
    return min(1.0, _SKETCHED_BATCHES * max(table.num_rows, 1024) / (sketches.total_weight + 1))


def sketch_rows(
    sketches: Sketches,
    table: EncodedTable,
    weights: np.ndarray | None,
    config: LearnerConfig,
    team: Team,
    place: tuple[int, ...] | None = None,
) -> Sketches:
    """Adds the rows or, if there are many, a sample that stands for them, in fixed blocks.

    Each worker adds its part of the sample to sketches of its own.
    A stream pays for each batch, so it takes less care once it has cuts or has seen many rows. With
    cuts it passes its `place`, which is another for each batch.
    """
    chance = 1.0 if place is None or team.size > 1 else _chance_of_batch(sketches, table)
    if chance < 1 and random.Random(str(place)).random() >= chance:
        return _with_rare_values(sketches, table, config, team)
    most_rows, epsilon = _care(config, place is not None or sketches.total_weight >= SAMPLE_ROWS)
    sample = _draw_sample(table, weights, most_rows, int(sketches.total_weight), team)
    for part in blocks(len(sample.copies)):
        copies = sample.copies[part] / chance
        sketches = sketches.add(sample.batch(part), table.schema.kinds, copies, epsilon)
    if sample.rows is None or not len(sample.rows):
        return sketches
    return _with_rare_values(sketches, table, config, Team())


def sketch_whole(
    table: EncodedTable, weights: np.ndarray | None, config: LearnerConfig, team: Team
) -> Sketches:
    """What `sketch_rows` makes of all the workers' rows, end to end.

    Adding a block is merging its sketch of half the epsilon. A block that lies on several workers
    is put together from exact sketches first, unless those would be too large.
    """
    if team.size == 1:
        return sketch_rows(Sketches(), table, weights, config, team)
    most_rows, epsilon = _care(config, refining=False)
    sample = _draw_sample(table, weights, most_rows, 0, team)
    (first, end), size = sample.edges[team.rank : team.rank + 2], sample.edges[-1]
    divided = {edge // BLOCK_ROWS for edge in sample.edges if edge % BLOCK_ROWS and edge < size}
    if min(len(divided) * BLOCK_ROWS, size) * table.schema.num_features > _MOST_EXACT_ENTRIES:
        divided = set()
    nothing = Sketches(splits=np.zeros(table.schema.num_features + 1, np.int64))
    own = {}
    for index, block in enumerate(blocks(size)):
        part = slice(max(block.start, first) - first, min(block.stop, end) - first)
        if part.start < part.stop:
            exact = nothing.add(sample.batch(part), table.schema.kinds, sample.copies[part], 0)
            own[index] = exact if index in divided else exact.merge(nothing, epsilon / 2)
    everyones, sketches = team.gather(own), nothing
    for index in range(-(-size // BLOCK_ROWS)):
        parts = [found[index] for found in everyones if index in found]
        whole = functools.reduce(lambda one, other: one.merge(other, 0), parts)
        if index in divided:
            whole = whole.merge(nothing, epsilon / 2)
        sketches = sketches.merge(whole, epsilon)
    if sample.rows is None:
        return sketches
    return _with_rare_values(sketches, table, config, team)


def merged_sketches(own: Sketches, config: LearnerConfig, team: Team) -> Sketches:
    """Those of all workers, merged in pairs, as each merge adds to the error."""
    parts = team.gather(own)
    parts = [part for part in parts if part.total_weight] or parts[:1]
    while len(parts) > 1:
        parts = [*parts[2:], parts[0].merge(parts[1], 1 / (8 * num_bins(config)))]
    return parts[0]


def refreshed_cuts(old: Cuts, sketches: Sketches, config: LearnerConfig) -> Cuts:
    """New cuts for a stream, but a feature that has a full set keeps it until its values drift.

    Trees that share thresholds are much faster to run.
    """
    new = sketches.cuts(num_bins(config))
    slack = num_bins(config) // 32
    full = np.flatnonzero(np.diff(old.cut_splits) >= num_bins(config) - 1 - slack)
    if not slack or not len(full):
        return new
    lists = new.by_feature()
    for feature in full:
        before, now = old.cuts[slice(*old.cut_splits[feature : feature + 2])], lists[feature]
        drift = np.abs(np.searchsorted(before, now) - np.arange(len(now)))
        if abs(len(now) - len(before)) <= slack and drift.max() <= slack:
            lists[feature] = before
    return Cuts.joined(lists)


def bin_inputs(schema: Schema, cuts: Cuts) -> Binning:
    """The ops' description of the bins. Features newer than `cuts` get none, unless indicators."""
    known = len(cuts.cut_splits) - 1
    counts = np.pad(np.diff(cuts.cut_splits), (0, schema.num_features - known))
    owners = np.repeat(np.arange(schema.num_features), counts)
    numeric, indicators = ~schema.is_indicator[owners], np.flatnonzero(schema.is_indicator)
    owners = np.concatenate([owners[numeric], indicators])
    values = np.concatenate([cuts.cuts[numeric], np.full(len(indicators), 0.5)])
    counts = np.bincount(owners, minlength=schema.num_features)
    splits = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    values = values[np.argsort(owners, kind="stable")]
    return Binning(schema.kinds, values, splits, schema.num_categories)


def category_capacity(schema: Schema) -> np.ndarray:
    """Room for a stream's vocabularies to grow, so that the bins are seldom laid out anew."""
    capacity = 2 ** np.ceil(np.log2(schema.num_categories + 2.0)) - 1
    capacity = np.minimum(capacity, MAX_CATEGORIES + 1)
    return np.where(schema.kinds == Kind.CATEGORY, capacity, 0).astype(np.int32)


def coarsened(cuts: np.ndarray, num_bins: int) -> np.ndarray:
    """One feature's finite cuts, or as many as make these bins, evenly spread among them."""
    cuts = cuts[np.isfinite(cuts)]
    return cuts if len(cuts) < num_bins else cuts[np.arange(1, num_bins) * len(cuts) // num_bins]


def without_derived(bins: Binning, schema: Schema) -> Binning:
    """Bins on which new trees cannot test the derived features."""
    begin, end = bins.cut_splits[schema.num_primary], bins.cut_splits[schema.num_dense]
    splits = bins.cut_splits - np.clip(bins.cut_splits - begin, 0, end - begin)
    return bins._replace(cuts=np.delete(bins.cuts, slice(begin, end)), cut_splits=splits)
