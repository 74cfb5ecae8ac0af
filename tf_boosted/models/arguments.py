"""Checks the arguments that all tree models share, and turns them into a plan and back."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from tf_boosted import _callables, _configs, _given_layers
from tf_boosted._checks import check_choice, check_flag, check_integer
from tf_boosted._head import Head
from tf_boosted._hints import hint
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


def argument_names(model_class: type) -> set[str]:
    """Every keyword that the class takes."""
    names = {*FIELD_NAMES, *_KERAS_ARGUMENTS}
    for base in reversed(model_class.__mro__):
        if base.__module__.startswith("tf_boosted") and "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
            names.update(parameter.name for parameter in named)
    return names - {"self", *getattr(model_class, "_withheld", ())}


def unknown_argument(model_class: type, name: str) -> TypeError:
    advice = hint(name, argument_names(model_class))
    return TypeError(f"{model_class.__name__} has no argument {name!r}.{advice}")


def split_keywords(
    model_class: type, learner_config: Any, keywords: Mapping[str, Any]
) -> tuple[LearnerConfig, dict[str, Any]]:
    """The config with its overrides, and the keywords that are Keras's."""
    for name in keywords.keys() - {*FIELD_NAMES, *_KERAS_ARGUMENTS}:
        raise unknown_argument(model_class, name)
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
