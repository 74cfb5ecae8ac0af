"""Decides what the sketches see, and turns them into every feature's bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf_boosted.config import LearnerConfig
from tf_boosted.data.batch import Kind, blocks
from tf_boosted.data.encoding import EncodedTable
from tf_boosted.data.schema import Schema
from tf_boosted.ops.sketch import Cuts, Sketches

# Sampling so many rows moves a cut by about a third of a bin, at 255 bins.
SAMPLE_ROWS = 1 << 17
# A row counts for at most this many of the lightest, so that light rows get cuts too.
_MOST_COPIES = 16


def num_bins(config: LearnerConfig) -> int:
    # One code of a byte is kept for missing values; a 256th bin would double the memory.
    return 255 if config.num_quantiles == 256 else config.num_quantiles


def spread_sample(num_rows: int, size: int, key: int) -> np.ndarray:
    """One row at random from each of `size` equal stretches."""
    edges = np.linspace(0, num_rows, size + 1).astype(np.int64)
    return edges[:-1] + np.random.default_rng(key).integers(np.diff(edges))


def sketch_rows(
    sketches: Sketches,
    table: EncodedTable,
    schema: Schema,
    weights: np.ndarray | None,
    config: LearnerConfig,
    refining: bool = False,
) -> Sketches:
    """Adds the rows or, if there are many, a sample that stands for them, in fixed blocks.

    `refining` is for a stream that has cuts already, and pays for each batch: it takes less care.
    """
    most_rows = max(0 if refining else SAMPLE_ROWS, 4 * num_bins(config), 1024)
    size, key = min(table.num_rows, most_rows), int(sketches.total_weight)
    sample = spread_sample(table.num_rows, size, key) if size < table.num_rows else None
    epsilon = 1 / ((2 if refining else 4) * num_bins(config))
    copies = np.ones(size)
    if weights is not None and size:
        lightest = max(float(weights.min()), float(np.finfo(np.float32).tiny))
        chosen = weights if sample is None else weights[sample]
        # Rounded, so that weights of any overall scale give the same cuts.
        copies = np.round(np.clip(chosen.astype(float) / lightest, 1, _MOST_COPIES) * 256) / 256
    copies *= round(table.num_rows / max(size, 1))
    for rows in blocks(size):
        batch = table.batch(rows if sample is None else sample[rows])
        sketches = sketches.add(batch, schema.kinds, copies[rows], epsilon)
    return sketches


def refreshed_cuts(old: Cuts, sketches: Sketches, config: LearnerConfig) -> Cuts:
    """New cuts for a stream, but a feature that has a full set keeps it until its values drift.

    Trees that share thresholds are much faster to run.
    """
    new = sketches.cuts(num_bins(config))
    slack = num_bins(config) // 32
    full = np.flatnonzero(np.diff(old.cut_splits) >= num_bins(config) - 1 - slack)
    if not slack or not len(full):
        return new
    lists = np.split(new.cuts, new.cut_splits[1:-1])
    for feature in full:
        before, now = old.cuts[slice(*old.cut_splits[feature : feature + 2])], lists[feature]
        drift = np.abs(np.searchsorted(before, now) - np.arange(len(now)))
        if abs(len(now) - len(before)) <= slack and drift.max() <= slack:
            lists[feature] = before
    return Cuts(np.concatenate(lists), np.cumsum([0, *map(len, lists)], dtype=np.int64))


def bin_inputs(schema: Schema, cuts: Cuts) -> dict[str, Any]:
    """The ops' description of the bins. Features newer than `cuts` get none, unless indicators."""
    known = len(cuts.cut_splits) - 1
    counts = np.pad(np.diff(cuts.cut_splits), (0, schema.num_features - known))
    owners = np.repeat(np.arange(schema.num_features), counts)
    numeric, indicators = ~schema.is_indicator[owners], np.flatnonzero(schema.is_indicator)
    owners = np.concatenate([owners[numeric], indicators])
    values = np.concatenate([cuts.cuts[numeric], np.full(len(indicators), 0.5)])
    counts = np.bincount(owners, minlength=schema.num_features)
    return {
        "kinds": schema.kinds,
        "cuts": values[np.argsort(owners, kind="stable")],
        "cut_splits": np.concatenate([[0], np.cumsum(counts)]).astype(np.int64),
        "num_categories": schema.num_categories,
    }


def category_capacity(schema: Schema) -> np.ndarray:
    """Room for a stream's vocabularies to grow, so that the bins are seldom laid out anew."""
    capacity = 2 ** np.ceil(np.log2(schema.num_categories + 2.0)) - 1
    return np.where(schema.kinds == Kind.CATEGORY, capacity, 0).astype(np.int32)
