"""Trains a classifier on a CSV file, and tests it on a fifth of the rows.

    python from_csv.py passengers.csv survived

Without arguments, it writes a small file of its own. It needs pandas.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tf_boosted as tfbt


def tidy(text):
    """One spelling for text that was typed in several ways."""
    return text.str.normalize("NFKC").str.strip().str.rstrip(".").str.casefold()


def typed(text, decimal):
    """Numbers or dates, if most of the column is. Any other value among them is an error."""
    numbers = text.str.replace("\N{MINUS SIGN}", "-").str.replace(decimal, ".")
    for kind, values, looks, remedy in (
        (
            "numbers",
            pd.to_numeric(numbers, errors="coerce"),
            r"(?!\d+\.\d\d?\.)[-+(]?\d[\d.,' ]*[-)%]?",
            "Correct it, or pass --decimal.",
        ),
        (
            "dates",
            pd.to_datetime(text.str.upper(), format="ISO8601", errors="coerce", utc=True),
            r"\d+[-/. ]+\w+[-/. ]+\d{2,4}([ t]\d+:.*)?|[a-z]+ \d+, \d{4}",
            "Write dates as 2024-12-31.",
        ),
    ):
        if (values.notna() | text.str.fullmatch(looks, na=False)).sum() > 0.9 * text.count():
            if len(odd := text[values.isna()].dropna()):
                raise ValueError(
                    f"Column {text.name!r} holds {kind}, but data row {odd.index[0] + 1} has "
                    f"{odd.iloc[0]!r}. {remedy}"
                )
            return values
    return text


def read(path, label, encoding, decimal):
    """The features and the labels. Text and gaps stay as they are: the model takes both."""
    options = {"sep": None, "engine": "python", "skipinitialspace": True, "index_col": False}
    try:
        table = pd.read_csv(path, dtype=str, encoding=encoding, **options)
    except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
        raise ValueError(
            f"The file is empty, has lines above its header, or has uneven rows ({error})."
        ) from None
    table.columns, (label,) = tidy(table.columns), tidy(pd.Index([label]))
    if label not in table:
        raise ValueError(
            f"The first line must name the columns, {label!r} among them, but it has "
            f"{list(table)[:4]}. Check the name, and remove any lines above the header."
        )
    table = table.apply(tidy).replace("", np.nan).dropna(how="all").dropna(axis=1, how="all")
    if len(table) < 10 or label not in table:
        raise ValueError(f"There are fewer than 10 rows with a value for {label!r}.")
    if len(unlabelled := table.index[table[label].isna()]):
        raise ValueError(f"Data row {unlabelled[0] + 1} has no {label!r}. Fill or remove it.")
    table = table.sort_index(axis=1).apply(typed, decimal=decimal)
    # Names and other text that never repeats say nothing about another row.
    texts = table.select_dtypes(exclude=["number", "datetimetz"])
    unique = [name for name in texts if texts[name].is_unique]
    return table.drop(columns=[label, *unique]), table[label]


def train(features, labels):
    is_test = np.random.default_rng(0).permutation(len(labels)) % 5 == 0
    model = tfbt.GradientBoostedDecisionTreeClassifier(num_trees=100)
    model.fit(features[~is_test], labels[~is_test], verbose=0)
    print("Most important:", ", ".join(list(model.feature_importances())[:3]))
    accuracy = np.mean(model.predict_classes(features[is_test]) == labels[is_test])
    print(f"Test accuracy {accuracy:.3f} on {is_test.sum()} of {len(labels)} rows")


def write_sample(path):
    rng = np.random.default_rng(0)
    plan, calls = rng.choice(["basic", "plus", "family"], 2000), rng.poisson(3, 2000)
    days = rng.integers(0, 1000, 2000)
    risk = calls + 3 * (plan == "basic") + days / 250 + rng.normal(0, 0.3, 2000)
    columns = {
        "plan": plan,
        "support calls": np.where(rng.random(2000) < 0.02, np.nan, calls),
        "joined": np.datetime64("2022-01-01") + days,
        "left": np.where(risk > 7, "yes", "no"),
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?")
parser.add_argument("label", nargs="?", help="the column to predict")
parser.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16")
parser.add_argument("--decimal", default=".", help="the decimal mark")
given = parser.parse_args(None if __name__ == "__main__" else [])
if given.path and not given.label:
    parser.error("name the column to predict after the path")

with tempfile.TemporaryDirectory() as folder:
    path = given.path or write_sample(Path(folder, "customers.csv"))
    try:
        train(*read(path, given.label or "left", given.encoding, given.decimal))
    except UnicodeError as error:
        sys.exit(f"{path} is not in {given.encoding} ({error}). Pass --encoding.")
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: {error}")
