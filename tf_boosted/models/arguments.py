"""Checks a model's arguments, when they are passed or assigned, and puts them into configs."""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tf_boosted._util import configs, given_layers
from tf_boosted._util.checks import check_choice, check_flag, check_integer, check_optional_integer
from tf_boosted._util.hints import hint, translation
from tf_boosted.config import FIELD_NAMES, LearnerConfig
from tf_boosted.features.prelude import Prelude
from tf_boosted.features.preprocessing import Preprocessing
from tf_boosted.heads.base import Head
from tf_boosted.heads.classes import ClassHead
from tf_boosted.training.settings import Settings

_KERAS_ARGUMENTS = ("name", "dtype", "trainable")
LayerSize = int | Callable[[int], int] | None
# The settings that can be assigned, with the check of each.
ASSIGNABLE: Mapping[str, Callable[[str, Any], Any]] = {
    "name": lambda _, value: value,
    "trainable": lambda _, value: value,
    "num_trees": functools.partial(check_optional_integer, low=1),
    "output_leaf_index": check_flag,
    "override_global_step_value": functools.partial(check_optional_integer, low=0),
}
_REMEDIES = {
    "learning_rate": "Assign model.optimizer.learning_rate.",
    "global_step": "Call model.global_step.assign.",
    "dtype_policy": "Pass dtype to a new model.",
}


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


def _column_name(argument: str, name: Any) -> str | None:
    if not isinstance(name, str | numbers.Integral | None):
        raise TypeError(f"{argument} must be the name of one column; received {name!r}.")
    return None if name is None else str(name)


def column_roles(categorical: Any, texts: Any, time: Any, group: Any) -> dict[str, Any]:
    """The settings that say what columns are."""
    categorical = column_names("categorical_features", categorical)
    texts = column_names("text_features", texts)
    if both := sorted({*(categorical or ())} & {*(texts or ())}):
        raise ValueError(f"{both[0]!r} is in both categorical_features and text_features.")
    return {
        "categorical_features": categorical,
        "text_features": texts,
        "time_column": _column_name("time_column", time),
        "group_column": _column_name("group_column", group),
    }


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
    center_bias = check_flag("center_bias", center_bias)
    columns = column_names("feature_columns", feature_columns)
    if prelude.network or prelude.logits_modifier_function:
        head.check_by_row("a network" if prelude.network else "logits_modifier_function")
    prelude = dataclasses.replace(prelude, offset_reach=head.offset_reach)
    return Settings(
        head, config or LearnerConfig(), prelude, examples_per_layer, center_bias, columns
    )


def with_preprocessing(prelude: Prelude, layer: Any, roles: Mapping[str, Any]) -> Prelude:
    if layer is None:
        return prelude
    hidden = [*prelude.reserved_columns, *filter(None, [roles["group_column"]])]
    kept = [*hidden, *filter(None, [roles["time_column"]])]
    return dataclasses.replace(prelude, preprocessing=Preprocessing(layer, hidden, kept))


def with_preset(settings: Settings, preset: Any) -> Settings:
    if preset is None:
        return settings
    check_choice("preset", preset, ("accurate",))
    if settings.examples_per_layer is not None:
        raise ValueError(
            "preset and examples_per_layer cannot be combined: a stream cannot be cut into folds."
        )
    if settings.config.average_last_n_trees or settings.config.average_last_percent_trees:
        raise ValueError("preset averages whole models, so it takes no average of the last trees.")
    return dataclasses.replace(settings, preset=preset)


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


@functools.lru_cache(maxsize=1024)
def remedy_for(model_class: type, name: str) -> str:
    """What to do instead. A name that no booster has for a setting is the user's to assign."""
    known = argument_names(model_class)
    if name in _REMEDIES or name in known:
        return _REMEDIES.get(name, "Pass it to a new model, which can load this one's weights.")
    return translation(name, known)
