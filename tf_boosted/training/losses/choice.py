"""Picks the objective for a task and a compiled loss."""

from __future__ import annotations

from typing import Any

import keras

from tf_boosted.data.labels import LabelSpec
from tf_boosted.heads import RegressionHead
from tf_boosted.training import conventions
from tf_boosted.training.autodiff import AutodiffObjective
from tf_boosted.training.objectives import (
    LambdaRankObjective,
    NativeObjective,
    Objective,
    PinballObjective,
)
from tf_boosted.training.ranking import QueryTask
from tf_boosted.training.task import Task
from tf_boosted.training.team import Team

# The links that keep a regressor's predictions where these Keras losses are defined.
_LINKS = {
    "poisson": "exp",
    "meansquaredlogarithmicerror": "exp",
    "binarycrossentropy": "sigmoid",
    "binaryfocalcrossentropy": "sigmoid",
}


def _is_heads_own(loss: Any, task: Task, spec: LabelSpec) -> bool:
    name, settings = conventions.builtin_name(loss), conventions.settings_of(loss)
    if spec.classes and spec.num_outputs > 1 and name == "binarycrossentropy":
        raise ValueError(
            f"The loss is binary cross-entropy, but the model has {spec.num_outputs} logits, one "
            "for each class. Leave the loss out, or use 'sparse_categorical_crossentropy'."
        )
    plain = not settings.get("label_smoothing") and settings.get("ignore_class") is None
    return plain and name in [own.replace("_", "") for own in task.head.keras_losses]


def implied_link(task: Task, loss: Any) -> str:
    if not isinstance(task.head, RegressionHead) or task.logits_modifier_function is not None:
        return ""
    from_logits = conventions.settings_of(loss).get("from_logits")
    return "" if from_logits else _LINKS.get(conventions.builtin_name(loss), "")


def choose_objective(
    task: Task, spec: LabelSpec, loss: Any, dtype: str, eager: bool, team: Team
) -> Objective:
    """`loss` is what `compile` was given, resolved, or None."""
    if isinstance(task, QueryTask):
        return LambdaRankObjective()
    if spec.link:
        loss = loss or keras.losses.mean_squared_error
    elif loss is not None and _is_heads_own(loss, task, spec):
        loss = None
    native = task.head.native_loss(spec)
    direct = task.logits_modifier_function is None and task.items_per_example == 1
    if native is not None and loss is None and direct and not task.has_extra_loss:
        return (
            PinballObjective(native.parameters, team)
            if native.name == "pinball"
            else NativeObjective(native)
        )
    return AutodiffObjective(task, spec, loss, dtype, eager, team)
