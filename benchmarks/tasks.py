"""Quantiles, ranking, sparse input and the pace of a long fit, on real tables."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import boosters
import lightgbm as lgb
import numpy as np
import scipy.sparse
from measuring import fit_with_early_stopping, print_table, read_encoded, read_table

import tf_boosted as tfbt


def quantiles(folder: Path) -> None:
    _, splits = read_table(folder, "california_housing")
    levels = [0.1, 0.5, 0.9]
    model = tfbt.GradientBoostedDecisionTreeQuantileRegressor(quantiles=levels, num_trees=2000)
    fit_with_early_stopping(model, splits)
    x, y = splits["test"]
    covered = (y.to_numpy()[:, None] <= model.predict(x)).mean(axis=0)
    rows = [[str(level), f"{share:.3f}"] for level, share in zip(levels, covered, strict=True)]
    print_table(["Quantile", "Test labels at or below it"], rows)


def ranking(folder: Path) -> None:
    _, splits = read_table(folder, "ranking")
    model = tfbt.GradientBoostedDecisionTreeRanker(query_column="query", num_trees=2000)
    fit_with_early_stopping(model, splits, "val_ndcg")
    train, valid = (
        lgb.Dataset(x.drop(columns="query"), y, group=x.groupby("query", sort=False).size())
        for x, y in (splits["train"], splits["valid"])
    )
    parameters = {"objective": "lambdarank", "eval_at": 10, "verbose": -1}
    peer = lgb.train(
        parameters, train, 2000, [valid], callbacks=[lgb.early_stopping(50, verbose=False)]
    )
    (x, y), rows = splits["test"], []
    for name, scores in (
        ("tf_boosted", model.predict(x)),
        ("lightgbm", peer.predict(x.drop(columns="query"))),
    ):
        ndcg = tfbt.metrics.NDCG(10)(np.column_stack([y, x["query"]]), scores)
        rows.append([name, f"{float(ndcg):.4f}"])
    print_table(["Library", "Test NDCG@10"], rows)


def sparse(folder: Path) -> None:
    _, splits = read_table(folder, "newsgroups")
    (x, y), (x_test, y_test), rows, first = splits["train"], splits["test"], [], None
    for name, form in (("dense", np.asarray), ("CSR", scipy.sparse.csr_matrix)):
        model, start = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=30), time.perf_counter()
        model.fit(form(x.to_numpy(np.float32)), y, verbose=0)
        seconds, test = time.perf_counter() - start, form(x_test.to_numpy(np.float32))
        first = model.predict_logits(test) if first is None else first
        difference = np.abs(model.predict_logits(test) - first).max()
        accuracy = (model.predict_classes(test) == y_test).mean()
        rows.append([name, f"{seconds:.1f}", f"{accuracy:.4f}", f"{difference:g}"])
    print_table(["newsgroups as", "Fit, s", "Test accuracy", "Largest difference in logits"], rows)


def pace(folder: Path) -> None:
    splits = read_encoded(folder, "adult")[1]
    fit = boosters.tf_boosted(boosters.Settings(trees=3000, learning_rate=0.01, clocked=True))
    times = np.diff(fit(splits["train"], splits["valid"]).round_ends) * 1000
    # Rounds are grown many at a time, so a median would leave out the growing.
    rows = [[f"{at + 1} to {at + 500}", f"{times[at : at + 500].mean():.2f}"] for at in (0, 2499)]
    print_table(["Rounds on adult, with validation", "Mean ms a round"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    folder = parser.parse_args().data
    for task in (quantiles, ranking, sparse, pace):
        task(folder)
        print()


if __name__ == "__main__":
    main()
