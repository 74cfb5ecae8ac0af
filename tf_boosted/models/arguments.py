"""Checks the arguments that all tree models share, and turns them into a plan and back."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from tf_boosted import _callables, _configs, _given_layers
from tf_boosted._checks import check_choice, check_flag, check_integer, suggest
from tf_boosted._head import Head
from tf_boosted.config import FIELD_NAMES, LearnerConfig
from tf_boosted.training.plan import Plan

_KERAS_ARGUMENTS = ("name", "dtype", "trainable")
_CALLABLES = ("examples_per_layer", "feature_engineering_fn", "logits_modifier_function")
_TASK_ARGUMENTS = (
    "feature_columns",
    "categorical_features",
    "sparse_absent",
    "weight_column_name",
    "offset_column_name",
    "feature_engineering_fn",
    "logits_modifier_function",
)
# What users of other boosters type.
_ELSEWHERE = {
    "n_estimators": "num_trees",
    "iterations": "num_trees",
    "max_depth": "max_tree_depth",
    "max_bin": "num_quantiles",
    "random_state": "seed",
    "reg_lambda": "l2",
    "reg_alpha": "l1",
    "cat_features": "categorical_features",
    "colsample_bytree": "feature_fraction_per_tree",
    "min_child_weight": "min_node_weight",
}


def split_keywords(
    model_class: type, learner_config: Any, keywords: Mapping[str, Any]
) -> tuple[LearnerConfig, dict[str, Any]]:
    """The config with its overrides, and the keywords that are Keras's."""
    for name in keywords.keys() - {*FIELD_NAMES, *_KERAS_ARGUMENTS}:
        own = (c for c in model_class.__mro__ if c.__module__.startswith("tf_boosted"))
        known = [p for c in own for p in inspect.signature(c.__init__).parameters]  # type: ignore[misc]
        hint = suggest(_ELSEWHERE.get(name, name), [*known, *FIELD_NAMES, *_KERAS_ARGUMENTS])
        raise TypeError(f"{model_class.__name__} has no argument {name!r}.{hint}")
    config = LearnerConfig() if learner_config is None else learner_config
    if not isinstance(config, LearnerConfig):
        raise TypeError(f"learner_config must be a LearnerConfig or None; received {config!r}.")
    config = config.replace(**{k: v for k, v in keywords.items() if k in FIELD_NAMES})
    return config, {k: v for k, v in keywords.items() if k in _KERAS_ARGUMENTS}


def column_names(argument: str, names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, (str, Mapping)) or not isinstance(names, Iterable):
        raise TypeError(f"{argument} must be a list of column names; received {names!r}.")
    return tuple(str(name) for name in names)


def task_arguments(head: Head, **given: Any) -> dict[str, Any]:
    for name in ("feature_columns", "categorical_features"):
        given[name] = column_names(name, given[name])
    for name in ("weight_column_name", "offset_column_name"):
        given[name] = None if given[name] is None else str(given[name])
    for name in ("feature_engineering_fn", "logits_modifier_function"):
        _callables.check_callable(name, given[name])
    check_choice("sparse_absent", given["sparse_absent"], ("zero", "missing"))
    if head.weight_column_name is not None:
        if given["weight_column_name"] not in (None, head.weight_column_name):
            raise ValueError("The head and the model have different weight_column_name values.")
        given["weight_column_name"] = head.weight_column_name
    return {"head": head, **given}


def make_plan(
    config: LearnerConfig,
    task: Any,
    examples_per_layer: Any,
    center_bias: Any,
    seed: Any,
    dtype: str,
) -> Plan:
    if examples_per_layer is not None and not callable(examples_per_layer):
        examples_per_layer = check_integer("examples_per_layer", examples_per_layer, 1)
    center_bias, seed = check_flag("center_bias", center_bias), check_integer("seed", seed, 0)
    # Trees give float32 under a mixed-precision policy: there is nothing to gain from less.
    dtype = "float64" if dtype == "float64" else "float32"
    return Plan(config, task, examples_per_layer, center_bias, seed, dtype)


def plan_config(plan: Plan) -> dict[str, Any]:
    config = {
        "learner_config": dataclasses.asdict(plan.config),
        "examples_per_layer": plan.examples_per_layer,
        "center_bias": plan.center_bias,
        "seed": plan.seed,
        **{name: getattr(plan.task, name) for name in _TASK_ARGUMENTS},
    }
    for name in (*_CALLABLES, "feature_columns", "categorical_features"):
        config[name] = _given_layers.serialize(name, config[name])
    return config


def arguments_from_config(config: Mapping[str, Any], custom_objects: Any) -> dict[str, Any]:
    arguments = _configs.deserialize(dict(config), custom_objects)
    for name in arguments.keys() & {"learner_config", "tree_learner_config"}:
        arguments[name] = LearnerConfig().replace(**arguments[name])
    return arguments
