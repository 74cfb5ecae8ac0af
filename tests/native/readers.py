"""Mutates XGBoost and LightGBM model files, imports them, and predicts with what is accepted.

    python tests/native/readers.py xgboost 600 [--seed 0] [--faults FOLDER]

A fault is any exception but the importer's ValueError, an input that takes over five seconds of
CPU, or one that needs over a gigabyte. Input number i depends only on the seed and i.
"""

import argparse
import collections
import faulthandler
import itertools
import json
import random
import re
import resource
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pandas as pd
import scipy.sparse
import xgboost as xgb

import tf_boosted as tfbt
from tf_boosted.data.table import BARE

MOST_SECONDS, MOST_BYTES = 5, 1 << 30
INTEGERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 5, 11, 255, 1025, 16384, 65531, 65534]
INTEGERS += [2**17, 2**24 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64, 10**400]
NUMBERS = [*INTEGERS, 0.5, -0.0, 1e-45, 3e38, -1e39, 1e308, float("inf"), float("nan")]
ODDITIES = [None, True, "", "c", "é", "\0", "\ud800", "[]", "[1,2]", [], [[]], [None], {}, [{}]]
NUMBER = re.compile(rb"-?\d+(\.\d+)?([eE][-+]?\d+)?")


def training_data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(200) < 0.2, np.nan, rng.standard_normal(200)),
            "city": pd.Categorical(rng.choice(["Oslo", "Lima", "Pune", "Kobe", "Bonn"], 200)),
            "floor": pd.Categorical(rng.choice([-1, 3, 40], 200), ordered=True),
        }
    )
    codes = frame.assign(city=frame["city"].cat.codes, floor=frame["floor"].cat.codes).to_numpy()
    return frame, codes, np.nan_to_num(codes % 2).sum(axis=1)


def xgboost_files():
    frame, codes, y = training_data()
    vectors = {"multi_strategy": "multi_output_tree"}
    files = []
    for x, labels, parameters in (
        (frame, y > 1.5, {"objective": "binary:logistic"}),
        (frame, y // 1.5, {"objective": "multi:softprob", "num_class": 3}),
        (codes, y, {"objective": "reg:tweedie", "booster": "dart", "rate_drop": 0.5}),
        (codes, y, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
        (codes, y, {"objective": "reg:pseudohubererror", "tree_method": "exact", "gamma": 1}),
        (codes, np.column_stack([y, -y]), vectors),
        (codes, y // 1, {"objective": "rank:ndcg", "num_parallel_tree": 2}),
    ):
        types = ["q", "c", "c"] if "booster" in parameters else None
        data = xgb.DMatrix(x, labels, enable_categorical=True, feature_types=types)
        booster = xgb.train({"max_depth": 2, "nthread": 1, **parameters}, data, 2)
        booster.set_attr(best_iteration="1", scikit_learn="{}")
        files += [bytes(booster.save_raw(form)) for form in ("json", "ubj")]
    return files


def lightgbm_files():
    frame, codes, y = training_data()
    small = {"num_leaves": 5, "min_data_per_group": 5, "num_threads": 1, "verbose": -1}
    forest = {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}
    files = []
    for x, labels, parameters, categorical in (
        (frame, y > 1.5, {"objective": "binary"}, "auto"),
        (frame, y // 1.5, {"objective": "multiclass", "num_class": 3}, "auto"),
        (frame.assign(floor=codes[:, 2]), y, {"objective": "huber"}, ["city", "floor"]),
        (codes, y, {"objective": "tweedie", "zero_as_missing": True}, [1]),
        (codes, y, {"objective": "quantile", **forest}, "auto"),
        (codes, y, {"min_gain_to_split": 1e9}, "auto"),
    ):
        data = lgb.Dataset(x, labels, categorical_feature=categorical)
        text = lgb.train({**small, **parameters}, data, 2).model_to_string()
        # Most parameters are never read, and would only soak up mutations.
        files.append(re.sub(r"(?m)^\[(?!alpha|tweedie|categorical).*\]\n", "", text).encode())
    return files


def change_bytes(content, rng, others):
    start = rng.randrange(len(content) + 1)
    end = start + rng.choice([0, 1, 1, 1, 2, 8, 64, len(content)])
    donor = rng.choice(others)
    at = rng.randrange(len(donor))
    inserts = [b"", rng.randbytes(1), bytes([rng.randrange(5)]), b"\xff" * 8, b"[" * 5000]
    insert = rng.choice([*inserts, donor[at : at + rng.randrange(100)]])
    return content[:start] + insert + content[rng.choice([end, start + len(insert)]) :]


def change_number(content, rng, others):
    if not (found := list(NUMBER.finditer(content))):
        return content
    match = rng.choice(found)
    number = rng.choice([rng.choice(NUMBERS), rng.randrange(-6, 8)])
    return content[: match.start()] + json.dumps(number).encode() + content[match.end() :]


def change_line(content, rng, others):
    lines = content.split(b"\n")
    at = rng.randrange(len(lines))
    name = re.match(rb"[^=:]*.?", lines[at])[0]
    donors = rng.choice(others).split(b"\n")
    alike = [line for line in donors if line.startswith(name)] or donors
    odd = name + json.dumps(rng.choice([*ODDITIES, *NUMBERS])).encode()
    lines[at : at + 1] = rng.choice([[], [odd], [rng.choice(alike)], [rng.choice(donors)]])
    return b"\n".join(lines)


def places(value):
    """Every container in a document, with each of its keys."""
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def change_field(content, rng, others):
    try:
        found = list(places(document := json.loads(content)))
    except (ValueError, RecursionError):
        found = []
    if not found:
        return change_bytes(content, rng, others)
    owner, key = rng.choice(found)
    donors = list(places(json.loads(rng.choice([o for o in others if o.startswith(b'{"')]))))
    alike = [donor[name] for donor, name in donors if name == key] or ODDITIES
    if rng.random() < 0.2:
        del owner[key]
    else:
        owner[key] = rng.choice(rng.choice([ODDITIES, NUMBERS, alike, alike]))
    return json.dumps(document).encode()


TARGETS = {
    "xgboost": (tfbt.from_xgboost, xgboost_files, change_field),
    "lightgbm": (tfbt.from_lightgbm, lightgbm_files, change_line),
}


def rows_for(model):
    schema = model._as_trained().schema
    numbers = np.array([0, 1, 2, -1, 0.5, 1e30, -np.inf, np.nan])
    if BARE in schema.widths and not any(spec.kind == "category" for spec in schema.columns):
        first = np.arange(len(numbers))
        shape = (len(numbers), schema.widths[BARE])
        return scipy.sparse.csr_matrix((numbers, (first, first % shape[1])), shape)
    return {spec.name: np.roll(numbers, at) for at, spec in enumerate(schema.columns)}


def attempt(importer, path):
    started = time.process_time()
    try:
        model = importer(path)
    except ValueError as error:
        assert "cannot be imported" in str(error), error
        outcome = "refused"
    else:
        assert len(model.predict(rows_for(model))) == 8
        outcome = "accepted"
    assert time.process_time() - started < MOST_SECONDS, "too slow"
    return outcome


def run(target, numbers, seed=0, faults=None):
    """Tries the inputs with these numbers, and counts the outcomes."""
    importer, make_files, change_structure = TARGETS[target]
    files, outcomes = make_files(), collections.Counter()
    changes = [change_bytes, change_number, change_structure, change_structure]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(folder) / "model"
        for number in numbers:
            rng = random.Random(f"{seed} {number}")
            content = rng.choice(files)
            for _ in range(rng.choice([1, 1, 2, 3, 6])):
                content = rng.choice(changes)(content, rng, files)
            path.write_bytes(content)
            try:
                outcomes[attempt(importer, path)] += 1
            except Exception:
                outcomes["faults"] += 1
                print(f"Input {number}:", traceback.format_exc(limit=-3), flush=True)
                if faults is not None:
                    faults.mkdir(parents=True, exist_ok=True)
                    (faults / f"{target}-{seed}-{number}").write_bytes(content)
    return outcomes


def guarded_numbers(seconds):
    """Counts until the time is up. A hang ends the process, and a huge allocation fails."""
    deadline, hard = time.monotonic() + seconds, resource.getrlimit(resource.RLIMIT_AS)[1]
    for number in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        faulthandler.dump_traceback_later(60 * MOST_SECONDS, exit=True)
        if sys.platform == "linux":
            used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + MOST_BYTES, hard))
        yield number
    faulthandler.cancel_dump_traceback_later()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=Path, help="a folder for the inputs that find a fault")
    options = parser.parse_args()
    faulthandler.enable()
    wall, cpu = time.monotonic(), time.process_time()
    outcomes = run(options.target, guarded_numbers(options.seconds), options.seed, options.faults)
    print(
        f"{options.target}: {outcomes.total():,} inputs, {outcomes['accepted']:,} accepted, "
        f"{outcomes['faults']} faults, in {time.monotonic() - wall:.0f} s "
        f"({time.process_time() - cpu:.0f} s of CPU)"
    )
    sys.exit(outcomes["faults"] > 0)


if __name__ == "__main__":
    main()
