"""Times tf_boosted beside XGBoost, LightGBM and CatBoost on the same work. Linux only.

Unless its title says otherwise, a run is the first call in a new process, from raw input to result,
imports excluded. The libraries take turns, and ratios are of medians. A peer is stopped and dropped
once it has taken a fifth longer than the fastest peer, as it can no longer be the one to beat.
"""

from __future__ import annotations

import argparse
import bisect
import dataclasses
import functools
import json
import math
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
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
    settings = dataclasses.replace(work.settings, threads=threads, clocked=work.timed == "reach")
    return boosters.tf_boosted(settings, **options)


def _seconds(function: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _run(key: str, name: str, folder: Path, limit: float, goals: list[float], pipe: Any) -> None:
    """Sends the seconds, the megabytes added and the test loss."""
    import pandas as pd

    work = WORKS[key]
    fit, raw = _library(work, name), work.data(folder)
    if work.warm:
        fit(raw["train"], None)
    added_memory, start = watch_memory(), time.perf_counter()

    def give_up() -> None:
        pipe.send({"seconds": math.inf, "megabytes": added_memory(), "loss": math.nan})
        os._exit(0)

    if work.timed == "fit" and limit < math.inf:
        timer = threading.Timer(limit, give_up)
        timer.daemon = True
        timer.start()
    splits, used = raw, ["train", "valid"][: 1 + work.validates]
    if name in boosters.PEERS:  # They take no text, so turning it into categories is their work.
        splits = as_categories({split: raw[split] for split in used})
    fitted = fit(splits["train"], splits["valid"] if work.validates else None)
    result = {"seconds": time.perf_counter() - start, "megabytes": added_memory()}
    if work.timed == "fit" and limit < math.inf:
        timer.cancel()
    if name in boosters.PEERS:
        splits = as_categories(raw)
    x = splits["test"][0]

    def loss(split: str, **rounds: int) -> float:
        x, y = splits[split]
        return loss_of(y, fitted.predict(x, **rounds), work.settings.classes)

    if work.timed == "predict":
        result["seconds"] = _seconds(fitted.predict, x)
    elif work.timed.endswith("row"):
        rows = x if work.timed == "row" else pd.DataFrame(x)
        result["seconds"] = np.median(
            [_seconds(fitted.predict, rows[i : i + 1]) for i in range(300)]
        )
    elif work.timed == "reach" and name != OURS:
        result["goal"] = loss("valid")
    elif work.timed == "reach":
        ends = [*fitted.round_ends, math.inf]
        rounds = [_first_round(goal, functools.partial(loss, "valid"), len(ends)) for goal in goals]
        result["reached"] = [
            {"seconds": ends[n - 1] - start, "loss": loss("test", num_trees=min(n, len(ends) - 1))}
            for n in rounds
        ]
    pipe.send({**result, "loss": loss("test")})


def _first_round(goal: float, loss: Callable[..., float], never: int) -> int:
    return bisect.bisect_left(range(never), True, 1, key=lambda n: loss(num_trees=n) <= goal)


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
        goals = [runs[name][-1].get("goal") for name in peers]
        runs[OURS].append(own := run(key, OURS, folder, math.inf, goals))
        ratios = {}
        for name, ours in zip(peers, own.get("reached", [own] * len(peers)), strict=True):
            runs[name][-1] |= {"ours": ours["seconds"], "our loss": ours["loss"]}
            ratios[name] = runs[name][-1]["seconds"] / ours["seconds"]
        peers = [name for name in peers if ratios[name] <= _SLACK * min(ratios.values())]

    def median(name: str, field: str) -> float:
        return float(np.median([result[field] for result in runs[name]]))

    peer = min(peers, key=lambda name: median(name, "seconds") / median(name, "ours"))
    return {
        "title": work.title,
        "peer": peer,
        "ours": median(peer, "ours"),
        "theirs": median(peer, "seconds"),
        "loss": median(peer, "our loss") / median(peer, "loss"),
        "megabytes": {name: round(median(name, "megabytes")) for name in runs},
    }


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.01 else f"{seconds * 1e6:,.0f} µs"


def report(rows: list[dict[str, Any]], chart: Path | None) -> None:
    ratios = [row["theirs"] / row["ours"] for row in rows]
    print_table(
        ["Work", "Ours", "Fastest peer", "Its time", "Faster by", "Loss ratio"],
        [
            [
                *(row["title"], _duration(row["ours"]), row["peer"], _duration(row["theirs"])),
                *(f"{ratio:.2f}", f"{row['loss']:.3f}"),
            ]
            for row, ratio in zip(rows, ratios, strict=True)
        ],
    )
    if chart is None:
        return
    import matplotlib.pyplot as plt

    shown = {
        row["title"]: ratio
        for row, ratio in zip(rows, ratios, strict=True)
        if not row["peer"].startswith("tf_boosted")
    }
    figure, axis = plt.subplots(figsize=(8.5, 0.3 * len(shown) + 1), layout="constrained")
    axis.bar_label(axis.barh(list(shown), list(shown.values())), fmt=" %.2g")
    axis.axvline(1, color="black", linewidth=1)
    axis.set(xlabel="Times as fast as the fastest peer")
    axis.margins(x=0.1, y=0.02)
    axis.invert_yaxis()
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
