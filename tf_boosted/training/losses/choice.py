"""Picks the objective for a head and a compiled loss."""

import dataclasses
from collections.abc import Callable

import keras
import tensorflow as tf

from tf_boosted.data.labels import LabelSpec
from tf_boosted.distribute.team import Team
from tf_boosted.heads.base import Head
from tf_boosted.heads.objective import Objective
from tf_boosted.training.losses import conventions
from tf_boosted.training.losses.autodiff import AutodiffObjective
from tf_boosted.training.settings import Settings


def _is_heads_own(loss: Callable[..., tf.Tensor], head: Head, spec: LabelSpec) -> bool:
    name, settings = conventions.builtin_name(loss), conventions.settings_of(loss)
    if spec.classes and spec.num_outputs > 1 and name == "binarycrossentropy":
        raise ValueError(
            f"The loss is binary cross-entropy, but the model has {spec.num_outputs} logits, one "
            "for each class. Leave the loss out, or use 'sparse_categorical_crossentropy'."
        )
    plain = not settings.get("label_smoothing") and settings.get("ignore_class") is None
    return plain and name in [own.replace("_", "") for own in head.keras_losses]


def implied_link(settings: Settings) -> str:
    from_logits = conventions.settings_of(settings.loss).get("from_logits")
    if from_logits or settings.prelude.logits_modifier_function is not None:
        return ""
    return settings.head.link_for(conventions.builtin_name(settings.loss))


def choose_objective(settings: Settings, spec: LabelSpec, team: Team) -> Objective:
    loss = settings.loss
    if spec.link:
        loss = loss or keras.losses.mean_squared_error
    elif loss is not None and _is_heads_own(loss, settings.head, spec):
        loss = None
    own = settings.head.objective(spec, team) if loss is None and settings.is_direct else None
    return own or AutodiffObjective(dataclasses.replace(settings, loss=loss), spec, team)
