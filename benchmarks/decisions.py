"""Predictive distributions, survival, intervals and additive models, beside a peer for each."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measuring import as_categories, fit_with_early_stopping, print_table, read_encoded
from peers import joined

import tf_boosted as tfbt

REGRESSION = ["california_housing", "diamonds", "bike_sharing", "abalone", "wine_quality"]
LARGER = REGRESSION[:3]
ADDITIVE = ["credit_default", "adult", "bank_marketing", "magic"]
SEEDS, MOST_TREES, PATIENCE = (0, 1, 2), 5000, 50
Rows = Iterator[list[str]]


def _stopped(head: Any, splits: dict[str, Any], seed: int) -> Any:
    model = tfbt.GradientBoostedDecisionTreeEstimator(head=head, num_trees=MOST_TREES, seed=seed)
    fit_with_early_stopping(model, splits)
    return model


def _means(*measures: Callable[[int], float]) -> list[str]:
    """Each one's mean over the seeds, and then each one's median seconds."""
    found = np.zeros((2, len(measures), len(SEEDS)))
    for column, seed in enumerate(SEEDS):
        for row, measure in enumerate(measures):
            start = time.perf_counter()
            found[:, row, column] = measure(seed), time.perf_counter() - start
    return [*(f"{v:.4f}" for v in found[0].mean(1)), *(f"{v:.1f}" for v in np.median(found[1], 1))]


def _normal(splits: dict[str, Any]) -> list[str]:
    import catboost
    import scipy.stats

    (x, y), train = splits["test"], splits["train"]

    def ours(seed: int) -> float:
        means, deviations = _stopped(tfbt.heads.NormalHead(), splits, seed).predict(x).T
        return scipy.stats.norm.logpdf(y, means, deviations).mean()

    def theirs(seed: int) -> float:
        model = catboost.CatBoostRegressor(
            MOST_TREES,
            learning_rate=0.05,
            loss_function="RMSEWithUncertainty",
            cat_features=[name for name, dtype in x.dtypes.items() if dtype.kind == "O"],
            early_stopping_rounds=PATIENCE,
            random_seed=seed,
            verbose=False,
            allow_writing_files=False,
        )
        means, variances = model.fit(*train, eval_set=splits["valid"]).predict(x).T
        return scipy.stats.norm.logpdf(y, means, np.sqrt(variances)).mean()

    return _means(ours, theirs)


def normal(folder: Path) -> Rows:
    yield ["Test log-likelihood", "Ours", "CatBoost", "Ours, s", "CatBoost, s"]
    yield from ([name, *_normal(read_encoded(folder, name)[1])] for name in REGRESSION)


def _gamma(splits: dict[str, Any]) -> list[str]:
    import lightgbm
    from sklearn.metrics import mean_gamma_deviance

    (x, y), coded = splits["test"], as_categories(splits)

    def ours(seed: int) -> float:
        return 100 * mean_gamma_deviance(
            y, _stopped(tfbt.heads.GammaHead(), splits, seed).predict(x)
        )

    def theirs(seed: int) -> float:
        booster = lightgbm.train(
            {"objective": "gamma", "learning_rate": 0.05, "seed": seed, "verbose": -1},
            lightgbm.Dataset(*coded["train"]),
            MOST_TREES,
            [lightgbm.Dataset(*coded["valid"])],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        return 100 * mean_gamma_deviance(y, booster.predict(coded["test"][0]))

    return _means(ours, theirs)


def gamma(folder: Path) -> Rows:
    yield ["Test Gamma deviance x 100", "Ours", "LightGBM", "Ours, s", "LightGBM, s"]
    yield from ([name, *_gamma(read_encoded(folder, name)[1])] for name in REGRESSION)


def survival_tables() -> Iterator[tuple[str, Any, np.ndarray]]:
    from sksurv import datasets

    for name in ("flchain", "aids", "gbsg2", "whas500", "breast_cancer", "veterans_lung_cancer"):
        x, y = getattr(datasets, f"load_{name}")()
        x = x.drop(columns="chapter", errors="ignore")  # The cause of death.
        event, time_ = (y[field] for field in y.dtype.names)
        yield name, x[time_ > 0], np.c_[time_, event][time_ > 0]


def concordances(x: Any, y: np.ndarray, seed: int) -> list[float]:
    """On one random split: our two heads stopped early, our bare fit, and XGBoost's Cox."""
    import xgboost
    from sksurv.metrics import concordance_index_censored

    order = np.random.default_rng(seed).permutation(len(y))
    sides = np.split(order, [int(0.6 * len(y)), int(0.75 * len(y))])
    splits = {k: (x.iloc[r], y[r]) for k, r in zip(("train", "valid", "test"), sides, strict=True)}
    train, valid, test = (
        xgboost.DMatrix(rows, np.where(own[:, 1], own[:, 0], -own[:, 0]), enable_categorical=True)
        for rows, own in splits.values()
    )
    settings = {"objective": "survival:cox", "eta": 0.05}
    stop = xgboost.callback.EarlyStopping(rounds=PATIENCE, save_best=True)
    booster = xgboost.train(
        settings, train, MOST_TREES, evals=[(valid, "valid")], callbacks=[stop], verbose_eval=False
    )
    bare = tfbt.GradientBoostedDecisionTreeEstimator(head=tfbt.heads.CoxHead(), seed=seed)
    bare.fit(*joined(splits), verbose=0)
    x_test, y_test = splits["test"]
    risks = [
        _stopped(tfbt.heads.CoxHead(), splits, seed).predict(x_test)[:, 0],
        -_stopped(tfbt.heads.AFTHead(), splits, seed).predict(x_test)[:, 0],
        bare.predict(x_test)[:, 0],
        booster.predict(test),
    ]
    return [concordance_index_censored(y_test[:, 1] > 0, y_test[:, 0], r)[0] for r in risks]


def survival(folder: Path) -> Rows:
    yield ["Test concordance", "Rows", "CoxHead", "AFTHead", "CoxHead, bare", "XGBoost's Cox"]
    for name, x, y in survival_tables():
        means = np.mean([concordances(x, y, seed) for seed in range(10)], axis=0)
        yield [name, f"{len(y):,}", *(f"{mean:.3f}" for mean in means)]


def intervals(folder: Path) -> Rows:
    heads = {
        "Squared error": tfbt.heads.RegressionHead(),
        "Quantiles": tfbt.heads.QuantileHead([0.05, 0.95]),
        "Normal": tfbt.heads.NormalHead(),
        "Gamma": tfbt.heads.GammaHead(),
    }
    yield ["Covered, and mean width", *heads]
    for name in [*LARGER, "hotel_rates", "beijing_pm25"]:
        splits, cells = read_encoded(folder, name)[1], []
        x, y = splits["test"]
        for kind, head in heads.items():
            if kind == "Gamma" and min(labels.min() for _, labels in splits.values()) <= 0:
                cells.append("")
                continue
            model = tfbt.GradientBoostedDecisionTreeEstimator(head=head)
            model.fit(*splits["train"], verbose=0)
            model.calibrate(*splits["valid"])
            low, high = model.predict_interval(x, 0.9).T
            cells.append(f"{((low <= y) & (y <= high)).mean():.1%}, {(high - low).mean():,.0f}")
        yield [name, *cells]


def _additive(splits: dict[str, Any]) -> list[str]:
    from interpret.glassbox import ExplainableBoostingClassifier
    from sklearn.metrics import roc_auc_score

    def auc(model: Any, **arguments: Any) -> float:
        model.fit(*joined(splits), **arguments)
        return roc_auc_score(splits["test"][1], model.predict_proba(splits["test"][0])[:, 1])

    ours = tfbt.GradientBoostedDecisionTreeClassifier
    return _means(
        lambda seed: auc(ours(interaction_constraints=[], seed=seed), verbose=0),
        lambda seed: auc(
            ExplainableBoostingClassifier(interactions=0, n_jobs=2, random_state=seed)
        ),
    )


def additive(folder: Path) -> Rows:
    yield ["Test AUC", "Ours", "EBM", "Ours, s", "EBM, s"]
    yield from ([name, *_additive(read_encoded(folder, name)[1])] for name in ADDITIVE)


def main() -> None:
    parts = {part.__name__: part for part in (normal, gamma, survival, intervals, additive)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    for name in args.parts:
        header, *rows = parts[name](args.data)
        print_table(header, rows)
        print()


if __name__ == "__main__":
    main()
