"""Records models, and their predictions, from releases that the tests cannot run.

    python tests/parity/recording.py xgboost-3.4.1

Run it where that release is installed. It also runs on the Python 3.6 that LightGBM 2 needs.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

RECORDED = Path(__file__).parent / "recorded"
NAMES = ["CORP\\users", "sales\\u2024", 'a "b"\t\x01\\']
FOREST = {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1, "feature_fraction": 0.7}
# For each file, the kinds of its columns and labels, and its parameters.
CASES = {
    "xgboost-3.4.1": {
        "quantiles.ubj": (
            "numbers",
            "amounts",
            {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]},
        ),
        "categories.json": ("odd", "amounts", {}),
        "categories.ubj": ("odd", "amounts", {}),
        "dart.ubj": ("numbers", "amounts", {"rate_drop": 0.5, "one_drop": 1}),
    },
    "lightgbm-2.0.4": {
        "regression.txt": ("numbers", "amounts", {"objective": "regression"}),
    },
    "lightgbm-2.0.6": {
        "poisson.txt": ("numbers", "amounts", {"objective": "poisson"}),
        "absent_class.txt": ("numbers", "flags", {"objective": "multiclass", "num_class": 3}),
    },
    "lightgbm-2.0.11": {
        "poisson.txt": ("text", "amounts", {"objective": "poisson"}),
        "zeros.txt": ("numbers", "flags", {"objective": "xentropy", "zero_as_missing": True}),
    },
    "lightgbm-2.1.2": {
        "binary.txt": ("text", "flags", {"objective": "binary"}),
        "forest.txt": ("numbers", "flags", {"objective": "binary", **FOREST}),
    },
}


def table(columns, labels="amounts", seed=0, rows=400):
    rng = np.random.RandomState(seed)  # Its numbers are the same in every NumPy.
    x, codes = rng.randn(rows, 3), rng.randint(0, 3, (4, rows))
    x[rng.rand(rows, 3) < 0.2] = 0
    x[rng.rand(rows, 3) < 0.1] = 1e-25
    target = x.sum(axis=1) + 2 * (abs(x[:, 1]) < 1e-20) - 0.5
    x[rng.rand(rows) < 0.2, 0] = np.nan
    frame = pd.DataFrame(x, columns=NAMES if columns == "odd" else list("abc"))
    kinds = [] if columns == "numbers" else [["Bé", "Oslo", "東京"]]
    if columns == "odd":
        kinds += [
            np.array([1, 2, 2**bits - 1], np.min_scalar_type(2**bits - 1)) for bits in (16, 32, 63)
        ]
    for at, categories in enumerate(kinds):
        frame[f"kind_{at}"] = pd.Categorical.from_codes(codes[at], categories)
        target += 4 * (codes[at] == 2) - 1
    return frame, {"amounts": np.logaddexp(target, 0), "flags": (target > 0) * 1.0}[labels]


def new_rows(columns):
    return table(columns, seed=1, rows=40)[0]


def record(library, path, columns, labels, parameters):
    x, y = table(columns, labels)
    if library.__name__ == "xgboost":
        data = library.DMatrix(x, y, enable_categorical=True)
        booster = library.train({"max_depth": 3, "nthread": 1, **parameters}, data, 4)
        predict = booster.inplace_predict
    else:
        small = {"num_leaves": 6, "learning_rate": 0.5, "num_threads": 1, "verbose": -1}
        booster = library.train({**small, **parameters}, library.Dataset(x, y), 2)
        predict = booster.predict
    booster.save_model(str(path))
    return np.float64(predict(new_rows(columns))).round(7).tolist()


def main():
    release = sys.argv[1]
    library = importlib.import_module(release.partition("-")[0])
    folder, cases = RECORDED / release, CASES[release]
    folder.mkdir(parents=True, exist_ok=True)
    predictions = {name: record(library, folder / name, *case) for name, case in cases.items()}
    (folder / "predictions.json").write_text(json.dumps(predictions) + "\n")


if __name__ == "__main__":
    main()
