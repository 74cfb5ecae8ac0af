"""Checks the arguments that all tree models share, and turns them into settings and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tf_boosted._util import configs, given_layers
from tf_boosted._util.checks import check_flag, check_integer
from tf_boosted._util.hints import hint
from tf_boosted.config import FIELD_NAMES, LearnerConfig
from tf_boosted.features.prelude import Prelude
from tf_boosted.heads.base import Head
from tf_boosted.heads.classes import ClassHead
from tf_boosted.training.settings import Settings

_KERAS_ARGUMENTS = ("name", "dtype", "trainable")
LayerSize = int | Callable[[int], int] | None


def argument_names(model_class: type) -> set[str]:
    """Every keyword that the class takes."""
    names = {*FIELD_NAMES, *_KERAS_ARGUMENTS}
    for base in reversed(model_class.__mro__):
        if base.__module__.startswith("tf_boosted") and "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
            names.update(parameter.name for parameter in named)
    return names - {"self"}


def split_keywords(model_class: type, keywords: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those that are fields of `LearnerConfig`, and those that are Keras's."""
    for name in keywords.keys() - {*FIELD_NAMES, *_KERAS_ARGUMENTS}:
        advice = hint(name, argument_names(model_class))
        raise TypeError(f"{model_class.__name__} has no argument {name!r}.{advice}")
    return [
        {k: v for k, v in keywords.items() if k in own} for own in (FIELD_NAMES, _KERAS_ARGUMENTS)
    ]


def column_names(argument: str, names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, (str, Mapping)) or not isinstance(names, Iterable):
        raise TypeError(f"{argument} must be a list of column names; received {names!r}.")
    return tuple(str(name) for name in names)


def own_settings(
    head: Head,
    config: LearnerConfig | None,
    examples_per_layer: LayerSize,
    center_bias: bool,
    feature_columns: Sequence[Any] | None,
    prelude: Prelude,
) -> Settings:
    """From the arguments that tree models and combined models name differently."""
    if not isinstance(config, LearnerConfig | None):
        raise TypeError(f"learner_config must be a LearnerConfig or None; received {config!r}.")
    if examples_per_layer is not None and not callable(examples_per_layer):
        examples_per_layer = check_integer("examples_per_layer", examples_per_layer, 1)
    center_bias, columns = (
        check_flag("center_bias", center_bias),
        column_names("feature_columns", feature_columns),
    )
    return Settings(
        head, config or LearnerConfig(), prelude, examples_per_layer, center_bias, columns
    )


def weight_column(head: Head, given: Any) -> str | None:
    name = None if given is None else str(given)
    if name is not None and head.weight_column_name not in (None, name):
        raise ValueError("The head and the model have different weight_column_name values.")
    return name if head.weight_column_name is None else head.weight_column_name


def checked_head(head: Head, label_keys: Sequence[Any] | None) -> Head:
    if not isinstance(head, Head):
        raise TypeError(f"head must be an instance of a class in tf_boosted.heads; got {head!r}.")
    if label_keys is None:
        return head
    if not isinstance(head, ClassHead) or head.label_keys is not None:
        raise ValueError(f"label_keys and {head!r} cannot be combined.")
    return head.from_config({**head.get_config(), "label_keys": label_keys})


def serialized(**arguments: Any) -> dict[str, Any]:
    return {name: given_layers.serialize(name, value) for name, value in arguments.items()}


def arguments_from_config(config: Mapping[str, Any], custom_objects: Any) -> dict[str, Any]:
    arguments = configs.deserialize(dict(config), custom_objects)
    for name in arguments.keys() & {"learner_config", "tree_learner_config"}:
        arguments[name] = LearnerConfig().replace(**arguments[name])
    return arguments
