"""The shapes of data that speed is measured on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from boosters import PEERS, Data, Settings
from measuring import generated, read_encoded

Splits = dict[str, Data]
TEST_ROWS = 256_000
_DEFAULT = Settings()


def dense(rows: int, columns: int, folder: Path | None, regression: bool = False) -> Splits:
    held_out = min(TEST_ROWS, 10_000_000 // columns)
    sizes = {"train": rows, "test": held_out, "valid": held_out}
    splits = {name: generated(n, columns, seed) for seed, (name, n) in enumerate(sizes.items())}
    if regression:
        return {name: (x, y + x[:, 3] * np.abs(x[:, 4])) for name, (x, y) in splits.items()}
    return splits


def sparse(folder: Path | None, columns: int = 50_000, stored: int = 50) -> Splits:
    """Columns are drawn as words are: a few often, most seldom."""
    import scipy.sparse

    rng = np.random.default_rng(0)
    slopes, odds = rng.standard_normal(columns), 1 / (np.arange(columns) + 100)
    splits = {}
    for name, rows in (("train", 200_000), ("test", 50_000)):
        indices = rng.choice(columns, rows * stored, p=odds / odds.sum()).astype(np.int32)
        values = rng.random(rows * stored, np.float32)
        starts = np.arange(rows + 1, dtype=np.int32) * stored
        x = scipy.sparse.csr_matrix((values, indices, starts), (rows, columns))
        x.sum_duplicates()
        splits[name] = x, (x @ slopes + rng.logistic(size=rows) > 0).astype(np.int32)
    return splits


def table(name: str, folder: Path) -> Splits:
    return read_encoded(folder, name)[1]


@dataclasses.dataclass(frozen=True)
class Work:
    title: str
    data: Callable[[Any], Splits]
    settings: Settings = _DEFAULT
    # "fit"; "reach", our time to a peer's final validation loss; "predict"; "row"; or "frame row".
    timed: str = "fit"
    validates: bool = False
    warm: bool = False  # Whether each library has done the same fit once before in its process.
    peers: tuple[str, ...] = ("lightgbm-quantised", "lightgbm", "xgboost", "catboost")
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Ours.

    def __post_init__(self) -> None:
        assert set(self.peers) <= {*PEERS, "tf_boosted", "tf_boosted, one thread"}


_million = functools.partial(dense, 1_000_000, 28)
_small = functools.partial(dense, 30_000, 28)
_leaves = Settings(depth=None, leaves=255, classes=0)
_xgboost, _quantised = ("xgboost",), ("lightgbm-quantised",)

WORKS = {
    "dense": Work("1M x 28, binary", _million),
    "sampled": Work(
        "1M x 28, with our default row sampling", _million, Settings(own_defaults=True)
    ),
    "dense-again": Work(
        "1M x 28, a second fit in the process", _million, warm=True, peers=_quantised
    ),
    "sampled-again": Work(
        "1M x 28, sampled, a second fit in the process",
        _million,
        Settings(own_defaults=True),
        warm=True,
        peers=_quantised,
    ),
    "large": Work(
        "10M x 28",
        functools.partial(dense, 10_000_000, 28),
        peers=("lightgbm-quantised", "lightgbm"),
    ),
    "leaves": Work(
        "1M x 28, regression, 255 leaves", functools.partial(_million, regression=True), _leaves
    ),
    "wide": Work(
        "50k x 1,000",
        functools.partial(dense, 50_000, 1000),
        peers=("catboost", "lightgbm-quantised", "lightgbm", "xgboost"),
    ),
    "sparse": Work(
        "200k x 50,000, 0.1% stored",
        sparse,
        peers=("xgboost", "catboost", "lightgbm-quantised"),
    ),
    "flights": Work("flights, from strings", functools.partial(table, "flights")),
    "flights-defaults": Work(
        "flights, with our default statistics",
        functools.partial(table, "flights"),
        Settings(own_defaults=True),
    ),
    "adult": Work(
        "adult, 500 trees, with validation",
        functools.partial(table, "adult"),
        Settings(trees=500),
        validates=True,
    ),
    **{
        name: Work(
            f"{name}, to the peer's loss",
            functools.partial(table, name),
            Settings(classes=classes),
            "reach",
            options={"num_trees": 400, "learning_rate": 0.3},
        )
        for name, classes in (("letter", 26), ("covertype", 7))
    },
    "sooner": Work(
        "1M x 28, to the peer's loss, any options",
        _million,
        timed="reach",
        options={"num_trees": 50, "learning_rate": 0.5},
    ),
    "predict": Work("Predict, 100 trees", _small, timed="predict", peers=_xgboost),
    "predict-1000": Work(
        "Predict, 1,000 trees", _small, Settings(trees=1000), "predict", peers=_xgboost
    ),
    **{
        f"oblivious-{trees}": Work(
            f"Predict, {trees:,} oblivious trees",
            _small,
            Settings(trees=trees, oblivious=True),
            "predict",
            peers=("catboost",),
        )
        for trees in (100, 1000)
    },
    "predict-leaves": Work(
        "Predict, 255 leaves",
        functools.partial(_small, regression=True),
        _leaves,
        "predict",
        peers=("xgboost", "lightgbm"),
    ),
    "row": Work("Predict one row, array", _small, timed="row", peers=_xgboost),
    "frame-row": Work("Predict one row, DataFrame", _small, timed="frame row", peers=_xgboost),
    "threads": Work("1M x 28, two threads", _million, peers=("tf_boosted, one thread",)),
    "crowded": Work(
        "1M x 28, 16 threads on the same cores",
        _million,
        peers=("tf_boosted",),
        options={"threads": 16},
    ),
    "autodiff": Work(
        "1M x 28, loss by autodiff",
        _million,
        peers=("tf_boosted",),
        options={"autodiff": True},
    ),
    "streaming": Work(
        "100k x 28, streaming",
        functools.partial(dense, 100_000, 28),
        peers=_xgboost,
        options={"streaming": True},
    ),
}
