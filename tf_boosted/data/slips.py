"""Warnings about data that can be used, but is probably not what was meant."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_boosted._util.checks import preview, warn
from tf_boosted.data import columns
from tf_boosted.data.columns import Categories, Column, Numbers
from tf_boosted.data.readers import library_of

_NUMBER = r"[-+]?(\d[\d,. ]*|[.,]\d+)([eE][-+]?\d+)?"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"(1[89]|2[01])\d\d([-/][01]?\d[-/][0-3]?\d|-[01]\d|\.[01]\d\.[0-3]\d)"
    rf"|[0-3]?\d(/[0-3]?\d/(\d\d){{1,2}}|[-.][0-3]?\d[-.]\d{{4}})"
    rf"|(\d\d?[- ]{_MONTH}|{_MONTH} \d\d?,?)[- ](\d\d){{1,2}}"
)
_AMOUNT = rf"[-+(]?[$€£¥₹]? ?{_NUMBER} ?[%$€£)]?"
# What text may look like, in how many distinct values at least, and how to convert it.
_DISGUISES = (
    ("dates or times", rf"({_DAY})([ T]{_CLOCK} ?(Z|UTC|[-+]\d\d:?\d\d)?)?|{_CLOCK}", 1),
    ("numbers", _AMOUNT, 1),
    ("numbers", rf"{_NUMBER} [a-z]{{1,3}}", 10),
)
_FEWEST_BESIDE_PLACEHOLDER = 10
_FEWEST_TELLING_ROWS = 20
_FEW_CATEGORIES = 48
_PROSE_WORDS = 5  # More than most names have.
_FEWEST_EXPECTED = 5  # Rows of a class, for their absence to be more than chance.


def check_text(name: str, column: Categories) -> None:
    """Whether a column of text holds numbers or dates, perhaps with a word for "missing"."""
    counts = column.counts()
    for kind, pattern, fewest in _DISGUISES:
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        alike = [text for text in counts if matches(text.strip())]
        others = sorted(counts.keys() - set(alike))
        odd = sorted(counts[text] for text in others)
        odd = odd[:-1] if len(alike) >= _FEWEST_BESIDE_PLACEHOLDER else odd
        if len(alike) >= fewest and sum(counts[text] for text in alike) >= 4 * sum(odd):
            warn(
                f"Column {name!r} holds text that looks like {kind} ({preview(alike, 3)}"
                f"{f'; also {preview(others, 3)}' if others else ''}) and is read as "
                f"categories. Convert it to {kind}, or list it in categorical_features."
            )
            return


def is_prose(counts: Mapping[str, int]) -> bool:
    """Whether texts, each in so many rows, are mostly different ones of several words."""
    if len(counts) < _FEWEST_TELLING_ROWS or 4 * len(counts) < sum(counts.values()):
        return False
    sample = itertools.islice(counts, 0, None, len(counts) // 256 + 1)
    return np.median([len(re.findall(r"[^\W\d]\w+", text)) for text in sample]) >= _PROSE_WORDS


def check_unseen(name: str, keys: tuple[Any, ...], column: Categories) -> None:
    """For a column in which no row has a known category. A few new ones are no surprise."""
    counts = column.counts()
    is_many = len(counts) > 2 and len(keys) < _FEW_CATEGORIES
    if keys and (is_many or sum(counts.values()) >= _FEWEST_TELLING_ROWS):
        warn(
            f"No value of column {name!r} ({preview(counts, 3)}) was seen in training "
            f"({preview(keys, 3)}), so all count as missing. Check its type and spelling."
        )


def check_alignment(x: Any, y: Any, sample_weight: Any) -> None:
    """Rows are matched by position, which pandas users may take to be by index."""
    x = next(iter(x.values()), None) if isinstance(x, Mapping) else x
    for name, other in (("y", y), ("sample_weight", sample_weight)):
        if not all(library_of(part) == "pandas" and hasattr(part, "iloc") for part in (x, other)):
            continue
        ours, theirs = x.index, other.index
        if len(ours) != len(theirs) or ours.nlevels != theirs.nlevels or ours.equals(theirs):
            continue
        if ours.isin(theirs).all() and theirs.isin(ours).all():
            warn(
                f"x and {name} have the same index in different orders, but rows are matched by "
                f"position. Pass {name}.loc[x.index], or {name}.to_numpy() if the order is right."
            )


def check_label_copies(features: Mapping[str, Column], labels: np.ndarray, is_class: bool) -> None:
    """Whether a feature is the label, or for classes the label under other names."""
    if len(labels) < _FEWEST_TELLING_ROWS:
        return
    # A few rows rule out nearly every column, and all rows settle the rest.
    spread = np.arange(0, len(labels), len(labels) // 32 + 1)
    probes = np.unique(np.r_[labels.argmin(axis=0), labels.argmax(axis=0), spread])
    varying = [label for label in labels.T if label.min() < label.max()]
    kinds = (Numbers, Categories) if is_class else Numbers
    suspects = {name: column for name, column in features.items() if isinstance(column, kinds)}
    for rows in (probes, slice(None)):
        wanted = [_pattern(Numbers(label[rows]), is_class) for label in varying]
        found = {name: _pattern(column.take(rows), is_class) for name, column in suspects.items()}
        shared = set(wanted).intersection(found.values())
        varying = [label for label, own in zip(varying, wanted, strict=True) if own in shared]
        suspects = {name: suspects[name] for name, own in found.items() if own in shared}
        if not suspects:
            return
    warn(
        f"Column {next(iter(suspects))!r} of x holds the labels, so the model will learn nothing "
        "else. Drop it from x."
    )


def _pattern(column: Numbers | Categories, is_class: bool) -> bytes:
    """The same for columns of equal numbers or, for classes, that group the rows alike."""
    values = column.with_nan() if isinstance(column, Numbers) else column.codes
    if is_class:
        _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
        return first[inverse].tobytes()
    with np.errstate(over="ignore"):
        return (values.astype(np.float32) + 0).tobytes()  # Adding makes one zero of two.


def check_classes(classes: tuple[Any, ...], num_rows: int) -> None:
    """Whether classes that were taken from the labels look like amounts."""
    if len(classes) <= _FEWEST_TELLING_ROWS or not all(map(columns.is_number, classes)):
        return
    is_scattered = len(classes) > 100 and classes[-1] - classes[0] > 2 * len(classes)
    if is_scattered or 4 * len(classes) > num_rows:
        warn(
            f"y has {len(classes):,} different numbers in {num_rows:,} rows, and each becomes a "
            "class. For amounts use a regressor; if they are classes, list them in label_keys."
        )


def check_held_out(kept: Column, held: Column) -> None:
    """Whether `validation_split` has left a class on one side only."""
    labels = columns.concatenate("y", [kept, held])
    if isinstance(labels, Numbers) and labels.values.ndim == 2:
        labels = Numbers(labels.values.argmax(axis=1))
    if not isinstance(labels, (Numbers, Categories)):
        return
    classes = columns.as_categories(labels)
    before, after = (classes.take(s).counts() for s in (slice(len(kept)), slice(len(kept), None)))
    enough = _FEWEST_EXPECTED * len(kept) / len(held)
    sides = {
        "training": [name for name in after if name not in before],
        "validation": [name for name, n in before.items() if name not in after and n >= enough],
    }
    for side, absent in sides.items():
        if absent:
            warn(
                f"validation_split holds out the last rows, which leaves no {side} row of class "
                f"{preview(absent, 3)} in y. Shuffle the rows, or pass validation_data."
            )
            return


def check_values(labels: np.ndarray, link: str, dtype: str) -> None:
    """Whether the predictions can come near these labels. `link` is as in `LabelSpec`."""
    if not labels.size:
        return
    least, most = labels.min(axis=0), labels.max(axis=0)
    sizes = np.maximum(-least, most)
    if 0 < sizes.max() < 1e-36:
        warn(f"The labels reach only {sizes.max():.3g}, which float32 cannot hold. Rescale y.")
    elif link and (least.min() < 0 or (link == "sigmoid" and most.max() > 1)):
        warn(
            f"The loss is for labels {'from 0 to 1' if link == 'sigmoid' else 'of 0 or more'}, but "
            f"y runs from {least.min():g} to {most.max():g}. Mend y, or choose another loss."
        )
    elif dtype == "float32" and ((least < most) & (most - least < 2e-5 * sizes)).any():
        warn(
            "y varies too little beside its size for float32 predictions to follow it. Subtract a "
            'constant from y, or make the model with dtype="float64".'
        )
