"""Times tf_boosted beside XGBoost, LightGBM and CatBoost on the same work. Linux only.

Every run is the first call in a new process, from raw input to result, imports excluded. The
libraries take turns, and ratios are of medians. A peer is stopped and dropped once it has taken
a fifth longer than the fastest peer, as it can no longer be the one to beat.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import multiprocessing
import os
import threading
import time
from pathlib import Path
from typing import Any

import boosters
import numpy as np
from measuring import as_categories, loss_of, print_table, watch_memory
from works import WORKS, Work

OURS, _SLACK = "ours", 1.2


def _library(work: Work, name: str) -> boosters.Fit:
    if name in boosters.PEERS:
        return boosters.PEERS[name](work.settings)
    options = dict(work.options) if name == OURS else {}
    threads = options.pop("threads", 1 if "one thread" in name else work.settings.threads)
    return boosters.tf_boosted(dataclasses.replace(work.settings, threads=threads), **options)


def _seconds(function: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _run(key: str, name: str, folder: Path, limit: float, goals: list[float], pipe: Any) -> None:
    """Sends the seconds, the megabytes added and the test loss."""
    import pandas as pd

    work = WORKS[key]
    fit, splits = _library(work, name), work.data(folder)
    added_memory, start = watch_memory(), time.perf_counter()

    def give_up() -> None:
        pipe.send({"seconds": math.inf, "megabytes": added_memory(), "loss": math.nan})
        os._exit(0)

    if work.timed == "fit" and limit < math.inf:
        timer = threading.Timer(limit, give_up)
        timer.daemon = True
        timer.start()
    used = ["train", "valid"][: 1 + work.validates]
    if name in boosters.PEERS:  # They take no text, so turning it into categories is their work.
        splits |= as_categories({split: splits[split] for split in used})
    fitted = fit(splits["train"], splits["valid"] if work.validates else None)
    result = {"seconds": time.perf_counter() - start, "megabytes": added_memory()}
    if work.timed == "fit" and limit < math.inf:
        timer.cancel()
    x, y = splits["test"]
    if name in boosters.PEERS:
        x = as_categories({"train": splits["train"], "test": (x, y)})["test"][0]
    if work.timed == "predict":
        result["seconds"] = _seconds(fitted.predict, x)
    elif work.timed.endswith("row"):
        rows = x if work.timed == "row" else pd.DataFrame(x)
        result["seconds"] = np.median(
            [_seconds(fitted.predict, rows[i : i + 1]) for i in range(300)]
        )
    elif work.timed == "reach" and name == OURS:
        result["reached"] = [_time_to(goal, fitted, x, y, work) - start for goal in goals]
    pipe.send({**result, "loss": loss_of(y, fitted.predict(x), work.settings.classes)})


def _time_to(goal: float, fitted: boosters.Fitted, x: Any, y: np.ndarray, work: Work) -> float:
    low, high = 1, len(fitted.round_ends) + 1
    while low < high:
        middle = (low + high) // 2
        reached = loss_of(y, fitted.predict(x, num_trees=middle), work.settings.classes) <= goal
        low, high = (low, middle) if reached else (middle + 1, high)
    return [*fitted.round_ends, math.inf][low - 1]


def run(*arguments: Any) -> dict[str, Any]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(*arguments, theirs))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result


def compare(key: str, folder: Path | None, repeats: int) -> dict[str, Any]:
    work, peers = WORKS[key], list(WORKS[key].peers)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in (OURS, *peers)}
    for _ in range(repeats):
        fastest = math.inf
        for name in peers:
            runs[name].append(run(key, name, folder, _SLACK * fastest, []))
            fastest = min(fastest, runs[name][-1]["seconds"])
        runs[OURS].append(run(key, OURS, folder, math.inf, [runs[p][-1]["loss"] for p in peers]))
        own, ratios = runs[OURS][-1], {}
        for name, seconds in zip(peers, own.get("reached", [own["seconds"]] * 9), strict=False):
            runs[name][-1]["ours"] = seconds
            ratios[name] = runs[name][-1]["seconds"] / seconds
        peers = [name for name in peers if ratios[name] <= _SLACK * min(ratios.values())]

    def median(name: str, field: str) -> float:
        return float(np.median([result[field] for result in runs[name]]))

    peer = min(peers, key=lambda name: median(name, "seconds") / median(name, "ours"))
    return {
        "title": work.title,
        "peer": peer,
        "ours": median(peer, "ours"),
        "theirs": median(peer, "seconds"),
        "target": work.target,
        "loss": 1.0 if work.timed == "reach" else median(OURS, "loss") / median(peer, "loss"),
        "megabytes": {name: round(median(name, "megabytes")) for name in runs},
    }


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.01 else f"{seconds * 1e6:,.0f} µs"


def report(rows: list[dict[str, Any]], chart: Path | None) -> None:
    ratios = [row["theirs"] / row["ours"] for row in rows]
    print_table(
        ["Work", "Ours", "Fastest peer", "Its time", "Faster by", "Aim", "Loss ratio"],
        [
            [
                *(row["title"], _duration(row["ours"]), row["peer"], _duration(row["theirs"])),
                *(f"{ratio:.2f}", f"{row['target']:.2g}" if row["target"] else ""),
                f"{row['loss']:.3f}",
            ]
            for row, ratio in zip(rows, ratios, strict=True)
        ],
    )
    if chart is None:
        return
    import matplotlib.pyplot as plt

    shown = [(r, ratio) for r, ratio in zip(rows, ratios, strict=True) if (r["target"] or 0) >= 1]
    figure, axis = plt.subplots(figsize=(8.5, 0.3 * len(shown) + 1), layout="constrained")
    titles = [row["title"] for row, _ in shown]
    colours = ["C0" if ratio >= row["target"] else "C1" for row, ratio in shown]
    axis.barh(titles, [ratio for _, ratio in shown], color=colours)
    for place, (row, ratio) in enumerate(shown):
        axis.text(max(ratio, row["target"]), place, f"  {ratio:.1f}", va="center")
    axis.plot([row["target"] for row, _ in shown], titles, "k|", markersize=14, label="Aim")
    axis.set(xlabel="Times as fast as the fastest peer (orange: short of the aim)")
    axis.margins(x=0.1, y=0.02)
    axis.invert_yaxis()
    axis.legend()
    figure.savefig(chart, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tables")
    parser.add_argument("--works", nargs="*", choices=WORKS, default=list(WORKS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, help="a JSON file to add the rows to")
    parser.add_argument("--chart", type=Path, help="an image to write")
    args = parser.parse_args()
    rows = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    for key in args.works:
        rows[key] = compare(key, args.data, args.repeats)
        print(rows[key], flush=True)
        if args.results:
            args.results.write_text(json.dumps(rows))
    report([rows[key] for key in WORKS if key in rows], args.chart)


if __name__ == "__main__":
    main()
