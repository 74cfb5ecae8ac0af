"""Times tf_boosted beside XGBoost, LightGBM and CatBoost on the same work.

Every run is the first call in a new process, from raw array to trained model, imports excluded.
The libraries take turns, and the table gives each one's median.
"""

from __future__ import annotations

import argparse
import time

import numpy as np
from boosters import BOOSTERS, Settings
from measuring import generated, in_new_process, log_loss, print_table, watch_memory

TEST_ROWS = 256_000


def measure(name: str, settings: Settings, num_rows: int, num_columns: int) -> list[float]:
    fit = BOOSTERS[name](settings)
    train, (x_test, y_test) = (
        generated(num_rows, num_columns, 0),
        generated(TEST_ROWS, num_columns, 1),
    )
    added_memory, start = watch_memory(), time.perf_counter()
    predict = fit(*train)
    fit_seconds, memory = time.perf_counter() - start, added_memory()
    start = time.perf_counter()
    probabilities = predict(x_test)
    return [fit_seconds, time.perf_counter() - start, memory, log_loss(y_test, probabilities)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in BOOSTERS if "streaming" not in name]
    parser.add_argument("--libraries", nargs="+", choices=BOOSTERS, default=usual)
    for name, default in {
        "rows": 1_000_000,
        "columns": 28,
        "repeats": 3,
        **vars(Settings()),
    }.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    args = parser.parse_args()
    settings = Settings(**{name: getattr(args, name) for name in vars(Settings())})

    runs: dict[str, list[list[float]]] = {name: [] for name in args.libraries}
    for _ in range(args.repeats):
        for name, results in runs.items():
            results.append(in_new_process(measure, name, settings, args.rows, args.columns))
    medians = {name: np.median(results, axis=0) for name, results in runs.items()}
    first = medians[args.libraries[0]]
    print(f"{args.rows:,} x {args.columns}, {settings}; ratios are to {args.libraries[0]}.")
    print_table(
        [
            "Library",
            "Fit, s",
            "Ratio",
            "Predict 256k, s",
            "Ratio",
            "Peak MB added",
            "Test loss",
            "Ratio",
        ],
        [
            [
                name,
                *(f"{fit:.2f}", f"{fit / first[0]:.2f}"),
                *(f"{predict:.3f}", f"{predict / first[1]:.2f}"),
                f"{memory:.0f}",
                *(f"{loss:.4f}", f"{loss / first[3]:.4f}"),
            ]
            for name, (fit, predict, memory, loss) in medians.items()
        ],
    )


if __name__ == "__main__":
    main()
