"""The learner's settings."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tf_boosted._util.checks import check_choice, check_flag, check_integer, check_number, suggest

MAX_DEPTH = 64
_CHOICES = {
    "weak_learner_type": ("normal", "oblivious"),
    "growing_mode": ("whole_tree", "layer_by_layer"),
    "pruning_mode": ("pre_prune", "post_prune"),
    "multi_class_strategy": ("diagonal_hessian", "full_hessian", "tree_per_class"),
    "sampling_method": ("uniform", "gradient"),
    "categorical_split": ("equality", "set"),
}
_INTERVALS = {
    "learning_rate": "(0, inf)",
    "dropout_probability": "[0, 1]",
    "probability_of_skipping_dropout": "[0, 1]",
    "l1": "[0, inf)",
    "l2": "[0, inf)",
    "tree_complexity": "[0, inf)",
    "min_node_weight": "[0, inf)",
    "feature_fraction_per_tree": "(0, 1]",
    "feature_fraction_per_level": "(0, 1]",
    "average_last_percent_trees": "(0, 1]",
    "subsample": "(0, 1]",
    "split_noise": "[0, 100]",
    "category_smoothing": "[0, inf)",
    "max_step": "(0, inf]",
    "bias_tolerance": "(0, inf)",
    "dead_node_threshold": "[0, inf)",
}
_RANGES = {
    "max_tree_depth": (1, MAX_DEPTH),
    "max_leaves": (2, 2**20),
    "num_quantiles": (2, 65535),
    "max_number_of_unique_feature_columns": (0, 2**31 - 1),
    "average_last_n_trees": (1, 2**31 - 1),
    "min_examples_per_leaf": (1, 2**53),
    "max_categories_per_split": (1, 65535),
}
_MAX_OBLIVIOUS_DEPTH = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnerConfig:
    """How trees are grown. Every field is also a keyword of the models.

    Regularisation acts on sums over the examples of a node. Where the best value depends on the
    data, as for `l2` and `max_leaves`, the default is None: one is then chosen at the first `fit`,
    and saved. `docs/settings.md` explains each field.
    """

    learning_rate: float = 0.05
    dropout_probability: float = 0.0
    probability_of_skipping_dropout: float = 0.0

    l1: float = 0.0
    l2: float | None = None
    tree_complexity: float = 0.0
    min_node_weight: float | None = None

    max_tree_depth: int | None = None
    max_leaves: int | None = None
    weak_learner_type: str = "normal"
    growing_mode: str = "whole_tree"
    pruning_mode: str = "pre_prune"
    each_tree_start: Mapping[str, Any] | None = dataclasses.field(default=None, hash=False)

    multi_class_strategy: str = "diagonal_hessian"

    num_quantiles: int = 255
    categorical_split: str = "set"
    feature_fraction_per_tree: float | None = None
    feature_fraction_per_level: float | None = None
    max_number_of_unique_feature_columns: int | None = None

    average_last_n_trees: int | None = None
    average_last_percent_trees: float | None = None

    min_examples_per_leaf: int = 1
    subsample: float | None = None
    sampling_method: str | None = None
    split_noise: float | None = None
    monotone_constraints: Mapping[str, int] | None = dataclasses.field(default=None, hash=False)
    interaction_constraints: Sequence[Sequence[str]] | None = None
    category_statistics: bool | None = None
    category_smoothing: float | None = None
    max_categories_per_split: int = 64
    max_step: float | None = None
    bias_tolerance: float | None = None
    dead_node_threshold: float = 0.0
    balance_outputs: bool = True
    calendar_parts: bool = True
    choose_num_trees: bool = True

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if name in _CHOICES:
                value = check_choice(name, value, _CHOICES[name])
            elif name in _INTERVALS:
                value = check_number(name, value, _INTERVALS[name])
            elif name in _RANGES:
                value = check_integer(name, value, *_RANGES[name])
            elif name == "each_tree_start":
                value = _checked_template(value, self.max_tree_depth or MAX_DEPTH)
            elif name == "monotone_constraints":
                value = _checked_directions(value)
            elif name == "interaction_constraints":
                value = _checked_groups(value)
            else:
                value = check_flag(name, value)
            object.__setattr__(self, name, value)
        self._check_combinations()

    def _check_combinations(self) -> None:
        oblivious = self.weak_learner_type == "oblivious"
        conflicts = {
            "weak_learner_type='oblivious' and pruning_mode='post_prune'": oblivious
            and self.pruning_mode == "post_prune",
            f"weak_learner_type='oblivious' and max_tree_depth above {_MAX_OBLIVIOUS_DEPTH}": (
                oblivious and (self.max_tree_depth or 0) > _MAX_OBLIVIOUS_DEPTH
            ),
            "weak_learner_type='oblivious' and each_tree_start": oblivious and self.each_tree_start,
            "weak_learner_type='oblivious' and max_leaves": oblivious and self.max_leaves,
            "multi_class_strategy='full_hessian' and l1": self.l1
            and self.multi_class_strategy == "full_hessian",
            "feature_fraction_per_tree and feature_fraction_per_level": (
                self.feature_fraction_per_tree and self.feature_fraction_per_level
            ),
            "average_last_n_trees and average_last_percent_trees": self.average_last_n_trees
            and self.average_last_percent_trees,
            "probability_of_skipping_dropout and dropout_probability=0": (
                self.probability_of_skipping_dropout and not self.dropout_probability
            ),
        }
        for options, clash in conflicts.items():
            if clash:
                raise ValueError(f"{options} cannot be combined. Change one of them.")

    @classmethod
    def tfbt(cls, **fields: Any) -> "LearnerConfig":
        """The defaults of TensorFlow 1's `tf.contrib.boosted_trees`, with `fields` changed."""
        oblivious = fields.get("weak_learner_type") == "oblivious"
        original = {
            "learning_rate": 0.1,
            "l2": 0.0,
            "min_node_weight": 0.0,
            "max_tree_depth": None if fields.get("max_leaves") else 6,
            "subsample": 1.0,
            "split_noise": 0.0,
            "category_statistics": False,
            "growing_mode": "layer_by_layer",
            "pruning_mode": "pre_prune" if oblivious else "post_prune",
            "num_quantiles": 100,
            "categorical_split": "equality",
            "category_smoothing": 0.0,
            "max_step": math.inf,
            "bias_tolerance": 0.01,
            "dead_node_threshold": 1e-6,
            "balance_outputs": False,
            "calendar_parts": False,
            "choose_num_trees": False,
        }
        return cls().replace(**{**original, **fields})

    def replace(self, **fields: Any) -> "LearnerConfig":
        """A copy with `fields` changed."""
        for name in fields:
            if name not in FIELD_NAMES:
                raise TypeError(f"LearnerConfig has no field {name!r}.{suggest(name, FIELD_NAMES)}")
        return dataclasses.replace(self, **fields)


FIELD_NAMES = tuple(field.name for field in dataclasses.fields(LearnerConfig))


def _checked_directions(given: Any) -> dict[str, int]:
    if not isinstance(given, Mapping) or not all(d in (-1, 0, 1) for d in given.values()):
        raise ValueError(
            "monotone_constraints must be a dict from a column's name to 1 (never falling) or -1 "
            f"(never rising); received {given!r}."
        )
    return {str(name): int(direction) for name, direction in given.items()}


def _checked_groups(given: Any) -> tuple[tuple[str, ...], ...]:
    lists = (list, tuple, set, frozenset)
    if not isinstance(given, lists) or not all(isinstance(group, lists) for group in given):
        raise ValueError(
            f"interaction_constraints must be a list of lists of column names; received {given!r}."
        )
    return tuple(tuple(sorted(map(str, group))) for group in given)


def _checked_template(split: Any, layers_left: int) -> dict[str, Any]:
    """A private copy, in plain types, of a split and the splits below it."""
    keys = set(split) - {"left", "right", "missing_left"} if isinstance(split, Mapping) else None
    if keys not in ({"feature", "threshold"}, {"feature", "categories"}):
        raise ValueError(
            "each_tree_start must be a dict with 'feature', either 'threshold' or 'categories', "
            f"and optionally 'missing_left', 'left' and 'right'; received {split!r}."
        )
    if layers_left <= 1:
        raise ValueError("each_tree_start must have fewer layers than max_tree_depth.")
    checked = copy.deepcopy(dict(split))
    checked["feature"] = str(split["feature"])
    if "threshold" in split:
        name = "each_tree_start's threshold"
        checked["threshold"] = check_number(name, split["threshold"], "[-inf, inf]")
    elif isinstance(split["categories"], (list, tuple, set)):
        checked["categories"] = list(split["categories"])
    else:
        raise ValueError(f"each_tree_start's categories must be a list; received {split!r}.")
    for side in ("left", "right"):
        if split.get(side) is not None:
            checked[side] = _checked_template(split[side], layers_left - 1)
    return checked
