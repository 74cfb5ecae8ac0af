"""Each library behind one interface, at the same settings and through its fastest public route."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

PATIENCE = 50
_EQUAL_WORK = {"subsample": 1.0, "split_noise": 0.0, "category_statistics": False}


@dataclasses.dataclass(frozen=True)
class Settings:
    """None leaves a setting to each library."""

    trees: int | None = 100
    depth: int | None = 6
    leaves: int | None = None  # For leaf-wise growth.
    bins: int | None = 255
    learning_rate: float | None = 0.1
    classes: int = 2  # 0 for regression.
    oblivious: bool = False  # Ours; CatBoost's always are, unless it grows leaf-wise.
    stops_early: bool = False  # Otherwise any validation data is only watched.
    own_defaults: bool = False  # Whether ours may sample rows, and add noise and statistics.
    metric: bool = False  # Whether to log AUC, or for regression the MAE, beside the loss.
    clocked: bool = False  # Whether ours and LightGBM note when each round ends.
    threads: int = 2

    @property
    def patience(self) -> int:
        return PATIENCE if self.stops_early else self.trees or PATIENCE

    def logged(self, for_classes: Any, for_values: Any) -> Any:
        return (for_classes if self.classes else for_values) if self.metric else None


class Fitted(NamedTuple):
    predict: Callable[..., np.ndarray]
    num_rounds: int
    round_ends: Sequence[float] = ()  # The clock after each round, if `clocked`.


Data = tuple[Any, np.ndarray]
# Each function below does its imports, and returns what is to be timed: (train, valid) to Fitted.
Fit = Callable[[Data, Data | None], Fitted]


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def tf_boosted(s: Settings, streaming: bool = False, autodiff: bool = False, **options: Any) -> Fit:
    import keras
    import tensorflow as tf

    with contextlib.suppress(RuntimeError):  # Too late in a process that has trained before.
        tf.config.threading.set_intra_op_parallelism_threads(s.threads)
    import tf_boosted as tfbt

    def fit(train: Data, valid: Data | None) -> Fitted:
        model = (
            tfbt.GradientBoostedDecisionTreeClassifier
            if s.classes
            else tfbt.GradientBoostedDecisionTreeRegressor
        )(
            examples_per_layer=len(train[1]) if streaming else None,
            weak_learner_type="oblivious" if s.oblivious else "normal",
            **_given(
                num_trees=s.trees,
                max_tree_depth=s.depth,
                max_leaves=s.leaves,
                num_quantiles=s.bins,
                learning_rate=s.learning_rate,
            )
            | ({} if s.own_defaults else _EQUAL_WORK)
            | options,
        )
        if autodiff:  # Wrapped, or the model would know it for its own.
            model.compile(loss=lambda y, p: keras.losses.binary_crossentropy(y, p))
        if s.metric:
            model.compile(metrics=[keras.metrics.AUC() if s.classes else "mae"])
        stop = keras.callbacks.EarlyStopping(patience=s.patience, restore_best_weights=True)
        ends: list[float] = []
        clock = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: ends.append(time.perf_counter())
        )
        callbacks = [clock] * s.clocked + [stop] * bool(valid)
        model.fit(*train, len(train[1]), validation_data=valid, callbacks=callbacks, verbose=0)
        return Fitted(model.predict, model.num_rounds, ends)

    return fit


def xgboost(s: Settings) -> Fit:
    import xgboost as xgb

    def fit(train: Data, valid: Data | None) -> Fitted:
        parameters = _given(
            objective={0: "reg:squarederror", 2: "binary:logistic"}.get(
                s.classes, "multi:softprob"
            ),
            num_class=s.classes if s.classes > 2 else None,
            tree_method="hist",
            max_depth=0 if s.leaves else s.depth,
            max_leaves=s.leaves,
            grow_policy="lossguide" if s.leaves else None,
            max_bin=s.bins,
            eta=s.learning_rate,
            nthread=s.threads,
            eval_metric=s.logged(["auc", "logloss"], ["mae", "rmse"]),
        )
        matrix = functools.partial(
            xgb.QuantileDMatrix, max_bin=s.bins, nthread=s.threads, enable_categorical=True
        )
        data = matrix(*train)
        booster = xgb.train(
            parameters,
            data,
            s.trees or 100,
            evals=[(matrix(*valid, ref=data), "valid")] if valid else (),
            early_stopping_rounds=s.patience if valid else None,
            verbose_eval=False,
        )
        booster = booster[: booster.best_iteration + 1] if valid else booster
        return Fitted(booster.inplace_predict, booster.num_boosted_rounds())

    return fit


def lightgbm(s: Settings, quantised: bool = False, **more: Any) -> Fit:
    import lightgbm as lgb

    def fit(train: Data, valid: Data | None) -> Fitted:
        parameters = _given(
            objective={0: "regression", 2: "binary"}.get(s.classes, "multiclass"),
            num_class=s.classes if s.classes > 2 else None,
            max_depth=s.depth,
            num_leaves=s.leaves or (s.depth and 2**s.depth),
            max_bin=s.bins,
            learning_rate=s.learning_rate,
            num_threads=s.threads,
            use_quantized_grad=quantised,
            metric=s.logged(["binary_logloss", "auc"], ["l2", "l1"]),
            verbose=-1,
            **more,
        )
        ends: list[float] = []
        clock = [lambda _: ends.append(time.perf_counter())]
        stop = lgb.early_stopping(s.patience, first_metric_only=True, verbose=False)
        booster = lgb.train(
            parameters,
            lgb.Dataset(*train),
            s.trees or 100,
            valid_sets=[lgb.Dataset(*valid)] if valid else None,
            callbacks=clock * s.clocked + [stop] * bool(valid),
        )
        predict = functools.partial(booster.predict, num_threads=s.threads)
        return Fitted(predict, booster.best_iteration or booster.current_iteration(), ends)

    return fit


def catboost(s: Settings) -> Fit:
    import catboost as cb

    def fit(train: Data, valid: Data | None) -> Fitted:
        types = getattr(train[0], "dtypes", {})
        model = (cb.CatBoostClassifier if s.classes else cb.CatBoostRegressor)(
            iterations=s.trees,
            depth=16 if s.leaves else s.depth,
            max_leaves=s.leaves,
            grow_policy="Lossguide" if s.leaves else None,
            border_count=s.bins and s.bins - 1,
            learning_rate=s.learning_rate,
            cat_features=[name for name, dtype in types.items() if dtype == "category"] or None,
            early_stopping_rounds=s.patience if valid else None,
            thread_count=s.threads,
            verbose=False,
            allow_writing_files=False,
        ).fit(*train, eval_set=valid)
        predict = model.predict_proba if s.classes else model.predict
        return Fitted(functools.partial(predict, thread_count=s.threads), model.tree_count_)

    return fit


PEERS: dict[str, Callable[[Settings], Fit]] = {
    "xgboost": xgboost,
    "lightgbm": lightgbm,
    "lightgbm-quantised": functools.partial(lightgbm, quantised=True),
    "catboost": catboost,
}
