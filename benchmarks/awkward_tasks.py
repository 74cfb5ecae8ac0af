"""Tasks whose test rows are no random sample of the training rows, or whose labels say little."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from measuring import read_encoded

Data = tuple[Any, np.ndarray]


class Task(NamedTuple):
    loss: str  # "log", "squared" or "tweedie".
    train: Data
    test: Data


def _coin(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    return (logits + rng.logistic(size=len(logits)) > 0).astype(int)


def _frame(values: np.ndarray, **others: Any) -> pd.DataFrame:
    return pd.DataFrame(values).add_prefix("x").assign(**others)


def _names(prefix: str, ids: np.ndarray) -> list[str]:
    return [f"{prefix}{i}" for i in ids]


def _cut(loss: str, x: pd.DataFrame, y: np.ndarray, is_train: np.ndarray) -> Task:
    return Task(loss, (x[is_train], y[is_train]), (x[~is_train], y[~is_train]))


def patients(rng: np.random.Generator, folder: Path, are_new: bool = True) -> Task:
    """Eight visits each, which share a diagnosis."""
    traits, who = rng.normal(size=(1500, 3)), np.repeat(np.arange(1500), 8)
    y = _coin(rng, 1.5 * traits[:, 0] - traits[:, 1])[who]
    x = _frame(traits[who] + rng.normal(size=(len(who), 3)) / 2, patient=_names("p", who))
    return _cut("log", x, y, who < 500 if are_new else rng.random(len(who)) < 0.75)


def schools(rng: np.random.Generator, folder: Path, are_new: bool = True) -> Task:
    """Each school has an effect of its own, and two facts that tell it from all others."""
    facts, where = rng.normal(size=(600, 2)), np.repeat(np.arange(600), 40)
    own = rng.normal(size=(len(where), 4))
    effects = rng.normal(size=600) + facts[:, 0] / 2
    y = effects[where] + own[:, 0] + np.abs(own[:, 1]) + rng.normal(size=len(where))
    x = _frame(np.c_[own, facts[where]], school=_names("s", where))
    return _cut("squared", x, y, where < 150 if are_new else rng.random(len(where)) < 0.3)


def stores(rng: np.random.Generator, folder: Path) -> Task:
    """Each has many rows, a level and a slope of its own, and little noise."""
    which, x = rng.integers(300, size=40_000), rng.normal(size=(40_000, 5))
    levels, slopes = rng.normal([0, 1], [2, 0.3], (300, 2))[which].T
    y = levels + slopes * x[:, 0] + np.sin(x[:, 1]) + 0.3 * x[:, 4]
    return _cut(
        "squared", _frame(x[:, :4], store=_names("s", which)), y, np.arange(len(y)) < 20_000
    )


def panel(rng: np.random.Generator, folder: Path, is_dated: bool = False) -> Task:
    """A hundred shops, whose sales drift."""
    y = np.cumsum(rng.normal(size=(100, 120)) * 0.3, 1).ravel() + rng.normal(size=12000) / 2
    shop, day = np.divmod(np.arange(12000), 120)
    lags = {f"lag{k}": np.where(day >= k, np.roll(y, k), np.nan) for k in (1, 2)}
    when = np.datetime64("2024-01-01") + day.astype("timedelta64[D]") if is_dated else day
    x = pd.DataFrame({"shop": _names("k", shop), "day": when, **lags})
    order = np.argsort(day, kind="stable") if is_dated else np.arange(len(y))
    return _cut("squared", x.iloc[order], y[order], day[order] < 90)


def _risks(rng: np.random.Generator, size: int, base: float) -> Data:
    x, region = rng.normal(size=(size, 10)), rng.integers(200, size=size)
    signal = x[:, 0] + 0.7 * x[:, 1] * x[:, 2] - 0.5 * np.abs(x[:, 3])
    y = _coin(rng, base + signal + 0.4 * rng.normal(size=200)[region])
    return _frame(x, region=_names("r", region)), y


def oversampled(rng: np.random.Generator, folder: Path) -> Task:
    """Each positive stands four times. So it does in the test rows, which are others."""
    x, y = _risks(rng, 30_000, -3)
    rows = rng.permutation(np.repeat(np.arange(len(y)), 1 + 3 * y))
    return _cut("log", x.iloc[rows], y[rows], rows < 6000)


def rare(rng: np.random.Generator, folder: Path) -> Task:
    return _cut("log", *_risks(rng, 120_000, -5.8), np.arange(120_000) < 20_000)


def claims(rng: np.random.Generator, folder: Path) -> Task:
    x = rng.normal(size=(120_000, 6))
    counts = rng.poisson(np.exp(-3.1 + x[:, 0] / 2 + 0.3 * (x[:, 1] > 1)))
    y = rng.gamma(np.maximum(counts, 1e-9), 2000) * (counts > 0)
    return _cut("tweedie", _frame(x), y, np.arange(len(y)) < 20_000)


def few(rng: np.random.Generator, folder: Path, loss: str = "log") -> Task:
    x = rng.normal(size=(10_300, 12))
    signal = 0.6 * x[:, 0] - 0.4 * x[:, 1] + 0.3 * x[:, 2] ** 2 - 0.3
    y = _coin(rng, signal) if loss == "log" else signal + 2 * rng.normal(size=len(x))
    return _cut(loss, _frame(x), y, np.arange(len(y)) < 300)


def by_time(name: str, clock: list[str], rng: np.random.Generator, folder: Path) -> Task:
    """The first 70 to 80% of a real table, in at most 60,000 of its rows."""
    classes, splits = read_encoded(folder, name)
    x = pd.concat([x for x, _ in splits.values()])
    y = np.concatenate([y for _, y in splits.values()])
    keys = [x.index, *(x[column] for column in reversed(clock))]
    order = np.lexsort(keys)[rng.random(len(y)) < 60_000 / len(y)]
    is_train = np.arange(len(order)) < rng.uniform(0.7, 0.8) * len(order)
    return _cut("log" if classes else "squared", x.iloc[order], y[order], is_train)


TASKS: dict[str, Callable[[np.random.Generator, Path], Task]] = {
    "new patients": patients,
    "new schools": schools,
    "drifting panel": panel,
    "dated panel": functools.partial(panel, is_dated=True),
    "oversampled": oversampled,
    "0.5% positives": rare,
    "95% zeros": claims,
    "300 rows, classes": few,
    "300 rows, values": functools.partial(few, loss="squared"),
    "flights by time": functools.partial(by_time, "flights", ["month", "day"]),
    "bike_sharing by time": functools.partial(by_time, "bike_sharing", []),
}
# The same keys come again. These show what it costs to be ready for new ones.
CONTROLS: dict[str, Callable[[np.random.Generator, Path], Task]] = {
    "known patients": functools.partial(patients, are_new=False),
    "known schools": functools.partial(schools, are_new=False),
    "known stores": stores,
}
