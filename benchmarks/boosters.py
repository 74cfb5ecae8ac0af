"""Each library behind one interface, at the same settings and through its fastest public route."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

Predict = Callable[[Any], np.ndarray]
Fit = Callable[[Any, np.ndarray], Predict]


@dataclasses.dataclass(frozen=True)
class Settings:
    trees: int = 100
    depth: int = 6
    bins: int = 255
    learning_rate: float = 0.1
    threads: int = 2


# Each function does its imports, and returns what is to be timed.


def tf_boosted(settings: Settings, streaming: bool = False) -> Fit:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(settings.threads)
    import tf_boosted as tfbt

    def fit(x: Any, y: np.ndarray) -> Predict:
        model = tfbt.GradientBoostedDecisionTreeClassifier(
            examples_per_layer=len(y) if streaming else None,
            num_trees=settings.trees,
            max_tree_depth=settings.depth,
            num_quantiles=settings.bins,
            learning_rate=settings.learning_rate,
        )
        model.fit(x, y, batch_size=len(y), verbose=0)
        return model.predict

    return fit


def xgboost(settings: Settings) -> Fit:
    import xgboost as xgb

    def fit(x: Any, y: np.ndarray) -> Predict:
        parameters = {
            "objective": "binary:logistic",
            "tree_method": "hist",
            "max_depth": settings.depth,
            "max_bin": settings.bins,
            "eta": settings.learning_rate,
            "nthread": settings.threads,
        }
        data = xgb.QuantileDMatrix(x, y, max_bin=settings.bins, nthread=settings.threads)
        return xgb.train(parameters, data, settings.trees).inplace_predict

    return fit


def lightgbm(settings: Settings, quantised: bool = False) -> Fit:
    import lightgbm as lgb

    def fit(x: Any, y: np.ndarray) -> Predict:
        parameters = {
            "objective": "binary",
            "max_depth": settings.depth,
            "num_leaves": 2**settings.depth,
            "max_bin": settings.bins,
            "learning_rate": settings.learning_rate,
            "num_threads": settings.threads,
            "use_quantized_grad": quantised,
            "verbose": -1,
        }
        booster = lgb.train(parameters, lgb.Dataset(x, y), settings.trees)
        return lambda rows: booster.predict(rows, num_threads=settings.threads)

    return fit


def catboost(settings: Settings) -> Fit:
    import catboost as cb

    def fit(x: Any, y: np.ndarray) -> Predict:
        model = cb.CatBoostClassifier(
            iterations=settings.trees,
            depth=settings.depth,
            border_count=settings.bins - 1,
            learning_rate=settings.learning_rate,
            thread_count=settings.threads,
            verbose=False,
            allow_writing_files=False,
        ).fit(x, y)
        return lambda rows: model.predict_proba(rows, thread_count=settings.threads)[:, 1]

    return fit


BOOSTERS: dict[str, Callable[[Settings], Fit]] = {
    "tf_boosted": tf_boosted,
    "tf_boosted-streaming": lambda settings: tf_boosted(settings, streaming=True),
    "xgboost": xgboost,
    "lightgbm": lightgbm,
    "lightgbm-quantised": lambda settings: lightgbm(settings, quantised=True),
    "catboost": catboost,
}
