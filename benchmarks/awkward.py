"""Test loss on grouped, drifting, rare and scant data, with every library at its defaults.

None is told of time or groups. The peers get text as categories, and dates as numbers.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from awkward_tasks import CONTROLS, TASKS, Task
from measuring import loss_of, print_table

_POWER = 1.5


def loss(task: Task, predictions: Any) -> float:
    """Log loss, mean squared error or Tweedie deviance."""
    y, mean = task.test[1], np.ravel(predictions)
    if task.loss == "tweedie":
        return float(np.mean(4 * (np.sqrt(y) - np.sqrt(mean)) ** 2 / np.sqrt(mean)))
    return loss_of(y, mean, 2) if task.loss == "log" else loss_of(y, mean, 0) ** 2


def ours(task: Task, seed: int) -> tuple[Any, int]:
    import tf_boosted as tfbt

    model: Any = {
        "log": tfbt.GradientBoostedDecisionTreeClassifier,
        "squared": tfbt.GradientBoostedDecisionTreeRegressor,
        "tweedie": lambda seed: tfbt.GradientBoostedDecisionTreeEstimator(
            head=tfbt.heads.TweedieHead(_POWER), seed=seed
        ),
    }[task.loss](seed=seed)
    model.fit(*task.train, verbose=0)
    return model.predict(task.test[0]), model.num_rounds


def _for_peers(x: Any) -> Any:
    dates, texts = x.select_dtypes("datetime"), x.select_dtypes(exclude=["number", "datetime"])
    return x.astype(dict.fromkeys(dates, "int64") | dict.fromkeys(texts, "category"))


def lightgbm(task: Task, seed: int) -> Any:
    import lightgbm as lgb

    objective = {"log": "binary", "squared": "regression", "tweedie": "tweedie"}[task.loss]
    data = lgb.Dataset(_for_peers(task.train[0]), task.train[1])
    booster = lgb.train({"objective": objective, "seed": seed, "verbose": -1}, data)
    return booster.predict(_for_peers(task.test[0]))


def catboost(task: Task, seed: int) -> Any:
    import catboost as cb

    x, test = _for_peers(task.train[0]), _for_peers(task.test[0])
    settings = {"cat_features": list(x.select_dtypes("category")), "random_seed": seed}
    settings |= {"verbose": False, "allow_writing_files": False}
    if task.loss == "log":
        return cb.CatBoostClassifier(**settings).fit(x, task.train[1]).predict_proba(test)[:, 1]
    name = f"Tweedie:variance_power={_POWER}" if task.loss == "tweedie" else "RMSE"
    return cb.CatBoostRegressor(loss_function=name, **settings).fit(x, task.train[1]).predict(test)


def constant(task: Task, seed: int) -> Any:
    return np.full(len(task.test[1]), task.train[1].mean())


PEERS = {"LightGBM": lightgbm, "CatBoost": catboost, "A constant": constant}


def compare(make: Any, folder: Path, seeds: list[int]) -> tuple[list[str], float]:
    """A row of means over the seeds, and our loss over the best other."""
    found = []
    for seed in seeds:
        task = make(np.random.default_rng(seed), folder)
        predictions, rounds = ours(task, seed)
        theirs = [loss(task, peer(task, seed)) for peer in PEERS.values()]
        found.append([rounds, loss(task, predictions), *theirs])
    rounds, own, *theirs = np.mean(found, axis=0)
    losses, ratio = (f"{value:.4g}" for value in (own, *theirs)), own / min(theirs)
    return [f"{rounds:.0f}", *losses, f"{ratio:.3f}"], ratio


def main() -> None:
    parser, everything = argparse.ArgumentParser(description=__doc__), TASKS | CONTROLS
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--tasks", nargs="+", choices=everything, default=list(everything))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    found = {name: compare(everything[name], args.data, args.seeds) for name in args.tasks}
    awkward = [name for name in found if name in TASKS]
    rows = [[name, *cells] for name, (cells, _) in found.items()]
    if awkward:
        mean = np.exp(np.mean([np.log(found[name][1]) for name in awkward]))
        rows.insert(len(awkward), ["geometric mean", *[""] * (len(PEERS) + 2), f"{mean:.3f}"])
    print_table(["Task", "Our trees", "Ours", *PEERS, "Ours over the best"], rows)


if __name__ == "__main__":
    main()
