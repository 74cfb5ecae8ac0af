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

    A split is chosen by its gain: how much it lowers the loss, as estimated from the sums of its
    rows' gradients and Hessians (the loss's first and second derivatives). `l1`, `l2`,
    `tree_complexity` and `min_node_weight` are compared with such sums, as in XGBoost.

    Where the best value depends on the data, the default is None. The first `fit` then chooses a
    value, which is saved with the model and shown by `summary`. A value that you give always holds.

    Args:
        learning_rate: The weight of each new tree. A lower rate needs more trees, and usually
            ends at a slightly lower loss.
        dropout_probability: The chance that a round leaves out each earlier round, and then
            shares their weight with them, as in DART. Rounds then slow as the model grows.
        probability_of_skipping_dropout: The chance that a round leaves nothing out.
        l1: Shrinks each node's sum of gradients towards zero by this much, so that a leaf with
            little evidence predicts nothing.
        l2: Is added to each node's sum of Hessians, which pulls the values of small leaves towards
            zero. Raise it on noisy data. By default it is the Hessian of one typical row. For
            quantiles it is that of 1% of the rows, from 1 to 300, and for a `NormalHead` up to 30.
        tree_complexity: The price of a split, which is taken off its gain.
        min_node_weight: Each child of a split must have a larger sum of Hessians than this, or
            with several outputs a larger norm. By default it is a thousandth of a typical row's
            Hessian, and for a `GammaHead` that of 0.5% of the rows, up to 10.
        max_tree_depth: The most splits on a path from the root to a leaf. If you give it without
            `max_leaves`, trees grow to this depth with no limit on their leaves. By default it is
            14, or 6 for trees that are oblivious, streamed, templated or grown layer by layer.
        max_leaves: The most leaves of a tree, whose best splits are then made first. By default it
            grows with the table, from 16 to 128, and is less for a rare label. If you give it
            without `max_tree_depth`, trees may be 64 deep.
        weak_learner_type: "normal", or "oblivious" for trees that use one test for a whole layer,
            as CatBoost's do.
        growing_mode: "whole_tree", or "layer_by_layer" to compute the gradients anew after each
            layer. A child then adds to its parent's value.
        pruning_mode: "pre_prune" makes no split of negative gain. "post_prune" makes them, and
            removes those that are still of no use in the finished tree.
        each_tree_start: A template: the splits that every tree starts with. It is a dict with
            "feature" and either "threshold" or "categories", and optionally "missing_left" and
            further such dicts as "left" and "right".
        multi_class_strategy: How several classes or outputs are learned. "diagonal_hessian" grows
            one tree a round, whose leaves hold a value for each. "full_hessian" also allows for
            their joint curvature, at several times the cost. "tree_per_class" grows one for each.
        num_quantiles: The most bins into which a numeric column is divided. Splits fall between
            bins. 256 is taken as 255, which with the bin for missing values fits a byte.
        categorical_split: "set" splits a set of categories from the rest, and "equality" only one.
        feature_fraction_per_tree: The share of the columns that is drawn for each tree, of which
            there is at least one. By default all are used.
        feature_fraction_per_level: The share of the columns that is drawn for each layer of a tree.
        max_number_of_unique_feature_columns: Once the model uses so many columns, it takes up no
            more. One layer can overshoot it.
        average_last_n_trees: Predicts with the mean of the models after each of the last so many
            rounds.
        average_last_percent_trees: The same for a share of the rounds, in (0, 1].
        min_examples_per_leaf: The fewest training rows in a leaf.
        subsample: The share of the rows that each round uses. By default it is all of them, or
            from 50,000 rows in memory a sample by gradient of between a half and a quarter.
        sampling_method: "uniform" gives every row the same chance, and uses them all unless you
            give `subsample`. With "gradient" a row's chance grows with its gradient, and it counts
            for the inverse of that chance. By default it is "uniform" if you give `subsample`.
        split_noise: The size of the noise in the choice among splits, in units of what chance alone
            would gain. Near ties then take turns, which smooths the model. The first ten rounds
            have none. By default it is 0.8 on tables from 200 rows to 4 million values, or else 0.
        monotone_constraints: A dict from a column's name to 1, if predictions must never fall as it
            rises, or to -1, if they must never rise.
        interaction_constraints: Lists of the names of columns that may be used together in a tree's
            branch. An empty list gives an additive model.
        category_statistics: Whether trees also get the mean label and the count of each category,
            and of some combinations of columns. By default they do if a column has 48 categories
            or more.
        category_smoothing: Pulls rare categories towards their node's mean when sets are formed,
            as if each had this much more Hessian. Among more than 8 categories, a set that holds
            rarer ones must also gain more to be chosen. By default it is that of 10 typical rows.
        max_categories_per_split: The most categories that the set of a split lists.
        max_step: The largest size of a node's value, before the learning rate. By default it is 30
            on a logit and 3 on a logarithm, is found by trial for a loss of your own, and is
            otherwise unbounded.
        bias_tolerance: A stream's search for the starting constant ends at a step this small. By
            default it ends at 1% of a typical row's step, or when the steps are only noise.
        dead_node_threshold: Each child of a split must have a larger gradient or Hessian than this.
        balance_outputs: Whether outputs of different scales count alike in the choice of splits.
        calendar_parts: Whether a date also gives the trees its hour, weekday, month and so on.
        choose_num_trees: Whether a `fit` that is not told when to stop holds rows out to choose
            the number of trees, and whether a table that is sorted by a date counts as being in
            time order. If False, such a `fit` grows 300 trees.

    Example:
        ```python
        config = tfbt.LearnerConfig(learning_rate=0.1, subsample=0.8)
        model = tfbt.GradientBoostedDecisionTreeRegressor(config, max_tree_depth=8)
        ```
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
        """The defaults of TensorFlow 1's `tf.contrib.boosted_trees`.

        Args:
            **fields: Those to change.

        Returns:
            A config that has all of this package's additions switched off.
        """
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
        """Changes some fields.

        Args:
            **fields: Their new values.

        Returns:
            A changed copy.
        """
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
