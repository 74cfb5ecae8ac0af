"""Limits so low that small data takes the paths of large data."""

import os
from pathlib import Path

import pandas as pd

from tf_boosted._native import booster
from tf_boosted.data import stored
from tf_boosted.data.batches import spooling


def lower_limits(monkeypatch):
    monkeypatch.setattr(stored, "FEW_ROWS", 100)
    monkeypatch.setattr(stored, "_PIECE_BYTES", 5000)
    monkeypatch.setattr(stored, "_GAP_BYTES", 200)
    monkeypatch.setattr(spooling, "PIECE_BYTES", 3000)
    monkeypatch.setattr(booster, "WINDOW_BYTES", 1)


def in_batches(x, y, *others, size=170):
    def part(values, rows):
        if isinstance(values, dict):
            return {name: part(column, rows) for name, column in values.items()}
        return values.iloc[rows] if isinstance(values, (pd.DataFrame, pd.Series)) else values[rows]

    for first in range(0, len(y), size):
        yield tuple(part(values, slice(first, first + size)) for values in (x, y, *others))


def open_in(folder):
    """The files there, with or without names, that this process has open or mapped."""
    links = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    found = [*links, *Path("/proc/self/maps").read_text().splitlines()]
    return [name for name in found if str(folder) in name]
